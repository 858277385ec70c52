"""Runs, results and spans in one SQLite file that several processes can share."""

from seatrial.store.database import StoreError
from seatrial.store.sqlite import Store, store_path

__all__ = ["Store", "StoreError", "store_path"]
