"""Runs, results and spans, in a SQLite file or in ClickHouse.

The modules here hold what both engines do alike. The two packages hold the SQL.
"""

from seatrial.store.location import Location, StoreError, store_path
from seatrial.store.store import Store

__all__ = ["Location", "Store", "StoreError", "store_path"]
