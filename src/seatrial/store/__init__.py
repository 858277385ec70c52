"""Runs, results and spans in one SQLite file that several processes can share."""

from seatrial.store.sqlite import Store, store_path

__all__ = ["Store", "store_path"]
