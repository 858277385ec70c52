"""The store's one interface."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from seatrial.errors import SeatrialError
from seatrial.model.runs import RunRecord
from seatrial.model.spans import RawSpan, Refused
from seatrial.model.trials import Label, Result
from seatrial.store import rows
from seatrial.store.chunks import Chunks, read_prices
from seatrial.store.database import Database, StoreError
from seatrial.store.index import Index
from seatrial.store.queries import Queries
from seatrial.store.records import Records
from seatrial.store.schema import connect
from seatrial.values import jsonable

if TYPE_CHECKING:
    from seatrial.model.settings import Price

DEFAULT_PATH = Path(".seatrial/store.db")

_RUN_KEY = "(SELECT key FROM runs WHERE id = ?)"
# A case may have moved in its suite before its run was resumed, and its results must stay together.
_FIRST_POSITION = "min(position) OVER (PARTITION BY case_id)"
_LATEST = f"SELECT max(key) FROM results WHERE run = {_RUN_KEY}"

# Lets one statement store a trial. Each call into SQLite hands the interpreter to another thread, at some cost.
_TRIAL_VIEW = """
CREATE TEMP VIEW new_trial (run, position, case_id, trial, trace_id, body, digest, count, size, spans)
AS VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
CREATE TEMP TRIGGER add_trial INSTEAD OF INSERT ON new_trial BEGIN
    INSERT INTO results (run, position, case_id, trial, trace_id, body)
    VALUES ((SELECT key FROM runs WHERE id = new.run), new.position, new.case_id, new.trial, new.trace_id, new.body);
    INSERT OR IGNORE INTO chunks (trace_id, digest, count, size, spans)
    VALUES (new.trace_id, coalesce(new.digest, last_insert_rowid()), new.count, new.size, new.spans);
END
"""
# An empty chunk tells the index that a trace has new verdicts.
_NO_SPANS = (None, 0, 0, b"[]")


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    location = os.fspath(given or os.environ.get("SEATRIAL_STORE") or DEFAULT_PATH)
    if "://" in location:
        raise SeatrialError("the store is a SQLite file. Give --store a path, not a URL.")
    return Path(location).expanduser().absolute()


class Store:
    """Safe to share between threads. Every write is one transaction, committed before the call returns."""

    def __init__(self, location: str | os.PathLike[str] | None = None, *, create: bool = True) -> None:
        self.path = store_path(location)
        self._has_trial_view = False
        if not create and not self.path.exists():
            raise SeatrialError(
                f"there is no store at {self.path}."
                " Start with `seatrial run` or `seatrial serve`, or name one with --store."
            )
        if not self.path.parent.exists():
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                if self.path.parent.name == DEFAULT_PATH.parent.name:
                    (self.path.parent / ".gitignore").write_text("*\n")
            except OSError as error:
                raise StoreError(f"{self.path}: the store cannot be made: {error}. Choose another.") from error
        self._db = Database(self.path)
        self._read = self._db.run
        self.records = Records(self._db)
        self.chunks = Chunks(self._db)
        self.index = Index(self._db, self.chunks)
        self.traces = Queries(self._db)
        """Answers as of the index, which `index.catch_up` brings up to date."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def _write(self, *statements: tuple[str, Sequence[Any]]) -> None:
        with self._db.transaction(write=True):
            for sql, values in statements:
                self._db.run(sql, *values)

    def receive(self, patience: float) -> None:
        """Sets this connection up for a server. Its commits outlast a power cut, and it waits so long for a lock."""
        for pragma in ("synchronous = FULL", "cache_size = -16000", f"busy_timeout = {round(patience * 1000)}"):
            self._db.run(f"PRAGMA {pragma}")

    def prices(self) -> "dict[str, Price]":
        """The user's own, for production traces."""
        return read_prices(self._db.setting("prices", {}))

    def set_prices(self, prices: "Mapping[str, Price]") -> None:
        """Every stored trace is then priced again."""
        with self._db.transaction(write=True):
            self._db.set("prices", jsonable(prices))
            self.index.reset()

    def save_run(self, record: RunRecord) -> None:
        sql = "INSERT INTO runs (id, record) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record"
        self._write((sql, (record.id, rows.run_body(record))))

    def runs(self) -> list[RunRecord]:
        """Newest first."""
        return [rows.read_run(body) for (body,) in self._read("SELECT record FROM runs ORDER BY key DESC")]

    def find_run(self, prefix: str | None = None) -> RunRecord | None:
        """The run whose id begins so; with no prefix, the last run."""
        sql = "SELECT id, record FROM runs WHERE instr(id, ?) = 1 ORDER BY key DESC LIMIT ?"
        found = self._read(sql, prefix or "", 2 if prefix else 1)
        if len(found) > 1:
            raise SeatrialError(f"{prefix!r} begins several runs' ids ({found[0][0]}, {found[1][0]}). Give more of it.")
        return rows.read_run(found[0][1]) if found else None

    def add_result(self, run: str, position: int, result: Result, spans: Sequence[RawSpan] = ()) -> None:
        """`position` is the case's place in its suite, by which results are listed."""
        values = (run, position, result.case, result.trial, result.trace_id, rows.result_body(result))
        chunk = rows.chunk(spans) if spans else _NO_SPANS
        if not self._has_trial_view:
            with self._db.lock, self._db.plain_errors():
                if not self._has_trial_view:
                    self._db.connection.executescript(_TRIAL_VIEW)
                self._has_trial_view = True
        self._db.run("INSERT INTO new_trial VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *values, *chunk)

    def discard(self, run: str, cases: Iterable[str]) -> None:
        """Forgets the results of cases that were edited or removed before their run was resumed."""
        self._write(*((f"DELETE FROM results WHERE run = {_RUN_KEY} AND case_id = ?", (run, case)) for case in cases))

    def results(self, run: str, case: str | None = None) -> Iterator[Result]:
        """In the suite's order, a few at a time, through a connection of their own that holds up no writer."""
        latest = f"{_LATEST} {'' if case is None else 'AND case_id = ?'} GROUP BY case_id, trial"
        order = f"SELECT key FROM results WHERE key IN ({latest}) ORDER BY {_FIRST_POSITION}, case_id, trial"
        with self._db.plain_errors(), closing(connect(self.path)) as db:
            for key in db.execute(order, (run,) if case is None else (run, case)):
                row = db.execute("SELECT case_id, trial, trace_id, body FROM results WHERE key = ?", key).fetchone()
                yield rows.read_result(*row)

    def add_spans(self, spans: Iterable[RawSpan]) -> Refused:
        return self.chunks.add(spans)

    def spans(self, trace_id: str) -> list[RawSpan]:
        """As they arrived, oldest first."""
        return self.chunks.spans(trace_id)

    def add_label(self, trace_id: str, name: str, value: Any, author: str, when: float | None = None) -> None:
        sql = "INSERT INTO labels (name, trace_id, value, author, time) VALUES (?, ?, ?, ?, ?)"
        self._write((sql, (name, trace_id, json.dumps(value), author, when or time.time())))

    def all_labels(self) -> list[Label]:
        """Oldest first."""
        found = self._read("SELECT trace_id, name, value, author, time FROM labels ORDER BY key")
        return [Label(trace_id, name, json.loads(value), *rest) for trace_id, name, value, *rest in found]

    def labels(self, name: str) -> dict[str, Any]:
        """The latest by trace, so that a label serves every run which scores that trace."""
        found = self._read("SELECT trace_id, value FROM labels WHERE name = ? ORDER BY key", name)
        return {trace_id: json.loads(value) for trace_id, value in found}

    def add_calibration(self, suite: str, check: str, body: dict[str, Any]) -> None:
        self._write(
            ("INSERT INTO calibrations (suite, check_name, body) VALUES (?, ?, ?)", (suite, check, json.dumps(body)))
        )

    def calibrations(self, suite: str, check: str) -> list[dict[str, Any]]:
        """Newest first."""
        found = self._read(
            "SELECT body FROM calibrations WHERE suite = ? AND check_name = ? ORDER BY key DESC", suite, check
        )
        return [json.loads(body) for (body,) in found]

    def reply(self, key: str) -> str | None:
        """A judge's cached reply."""
        return cast("str | None", self.records.get("reply", key))

    def add_reply(self, key: str, text: str) -> None:
        self.records.put("reply", key, text)
