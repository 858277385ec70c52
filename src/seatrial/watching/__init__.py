"""Checks and alerts on production traces: `Watcher(Watch(path), store_location)`, then `start` and `stop`."""

from seatrial.watching.watch import Watch
from seatrial.watching.watcher import Watcher

__all__ = ["Watch", "Watcher"]
