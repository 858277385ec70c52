"""What an engine gives a store."""

from abc import ABC, abstractmethod
from pathlib import Path

from seatrial.store.chunks import Chunks
from seatrial.store.index import Index
from seatrial.store.queries import Queries


class Engine(ABC):
    chunks: Chunks
    index: Index
    queries: Queries

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def receive(self, patience: float) -> None:
        """Sets this connection up for a server: its commits outlast a power cut, and it waits so many seconds."""

    @abstractmethod
    def compact(self, *, thoroughly: bool) -> None:
        """Gives back the space of what was deleted. Thoroughly, it leaves no byte of that in the store's files."""

    @abstractmethod
    def size(self) -> int:
        """In bytes on disk."""

    @abstractmethod
    def snapshot(self, file: Path) -> None:
        """Writes the store as it is at one moment."""
