"""Trials with their verdicts. They are only appended: of the rows for one trial, the latest wins."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from seatrial.store.rows import Chunk

DISCARDED = -1
"""The position of a row that takes its trial out of the run. The trace is still known as that run's."""


class ResultRow(NamedTuple):
    run: str
    position: int
    """The case's place in its suite."""
    case_id: str
    trial: int
    trace_id: str
    body: str


class Results(ABC):
    @abstractmethod
    def add(self, trials: Sequence[tuple[ResultRow, Chunk]]) -> None:
        """No row is ever stored without its chunk."""

    @abstractmethod
    def latest(self, run: str, case: str | None = None) -> Iterator[ResultRow]:
        """By case and trial, a few at a time. A case that moved in its suite keeps its first position."""

    @abstractmethod
    def history(self, run: str) -> Iterator[ResultRow]:
        """Oldest first, with those that were replaced or discarded."""

    @abstractmethod
    def of_traces(self, trace_ids: Collection[str]) -> list[ResultRow]:
        """Oldest first."""

    @abstractmethod
    def delete_run(self, run: str) -> None: ...

    @abstractmethod
    def delete_traces(self, trace_ids: Collection[str]) -> None: ...
