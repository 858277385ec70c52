"""The store's one interface."""

import json
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from seatrial.errors import SeatrialError
from seatrial.model.runs import RunRecord
from seatrial.model.spans import RawSpan
from seatrial.model.trials import Result
from seatrial.store import rows
from seatrial.store.schema import connect
from seatrial.values import clean

DEFAULT_PATH = Path(".seatrial/store.db")

_RUN_KEY = "(SELECT key FROM runs WHERE id = ?)"
# A case may have moved in its suite before its run was resumed, and its results must stay together.
_FIRST_POSITION = "min(position) OVER (PARTITION BY case_id)"
_LATEST = f"SELECT max(key) FROM results WHERE run = {_RUN_KEY}"

# Lets one statement store a trial. Each call into SQLite hands the interpreter to another thread, at some cost.
_TRIAL_VIEW = """
CREATE TEMP VIEW new_trial (run, position, case_id, trial, trace_id, body, spans) AS VALUES (0, 0, 0, 0, 0, 0, 0);
CREATE TEMP TRIGGER add_trial INSTEAD OF INSERT ON new_trial BEGIN
    INSERT INTO results (run, position, case_id, trial, trace_id, body)
    VALUES ((SELECT key FROM runs WHERE id = new.run), new.position, new.case_id, new.trial, new.trace_id, new.body);
    INSERT INTO chunks (trace_id, spans) SELECT new.trace_id, new.spans WHERE new.spans IS NOT NULL;
END
"""


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    location = os.fspath(given or os.environ.get("SEATRIAL_STORE") or DEFAULT_PATH)
    if "://" in location:
        raise SeatrialError("the store is a SQLite file. Give --store a path, not a URL.")
    return Path(location).expanduser().absolute()


class Store:
    """Safe to share between threads. Every write is one transaction, committed before the call returns."""

    def __init__(self, location: str | os.PathLike[str] | None = None, *, create: bool = True) -> None:
        self.path = store_path(location)
        self._lock = threading.Lock()
        self._has_trial_view = False
        if not create and not self.path.exists():
            raise SeatrialError(
                f"there is no store at {self.path}. Start with `seatrial run`, or name one with --store."
            )
        with self._plain_errors():
            if not self.path.parent.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                if self.path.parent.name == DEFAULT_PATH.parent.name:
                    (self.path.parent / ".gitignore").write_text("*\n")
            self._db = connect(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise SeatrialError(
                f"{self.path}: the store cannot be used: {error}. Check the disk, or choose another file with --store."
            ) from error

    def _write(self, *statements: tuple[str, Sequence[Any]]) -> None:
        with self._lock, self._plain_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for sql, values in statements:
                self._db.execute(sql, values)

    def _read(self, sql: str, *values: Any) -> list[Any]:
        with self._lock, self._plain_errors():
            return self._db.execute(sql, values).fetchall()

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
        chunk = rows.chunk(spans) if spans else None
        with self._lock, self._plain_errors():
            if not self._has_trial_view:
                self._db.executescript(_TRIAL_VIEW)
                self._has_trial_view = True
            self._db.execute("INSERT INTO new_trial VALUES (?, ?, ?, ?, ?, ?, ?)", (*values, chunk))

    def discard(self, run: str, cases: Iterable[str]) -> None:
        """Forgets the results of cases that were edited or removed before their run was resumed."""
        self._write(*((f"DELETE FROM results WHERE run = {_RUN_KEY} AND case_id = ?", (run, case)) for case in cases))

    def results(self, run: str, case: str | None = None) -> Iterator[Result]:
        """In the suite's order, a few at a time, through a connection of their own that holds up no writer."""
        latest = f"{_LATEST} {'' if case is None else 'AND case_id = ?'} GROUP BY case_id, trial"
        order = f"SELECT key FROM results WHERE key IN ({latest}) ORDER BY {_FIRST_POSITION}, case_id, trial"
        with self._plain_errors(), closing(connect(self.path)) as db:
            for key in db.execute(order, (run,) if case is None else (run, case)):
                row = db.execute("SELECT case_id, trial, trace_id, body FROM results WHERE key = ?", key).fetchone()
                yield rows.read_result(*row)

    def result_of(self, trace_id: str) -> tuple[RunRecord, Result] | None:
        """The latest trial that this trace belongs to, with its run."""
        found = self._read(
            "SELECT record, case_id, trial, trace_id, body FROM results JOIN runs ON runs.key = results.run"
            " WHERE trace_id = ? ORDER BY results.key DESC LIMIT 1",
            trace_id,
        )
        return (rows.read_run(found[0][0]), rows.read_result(*found[0][1:])) if found else None

    def add_spans(self, spans: Iterable[RawSpan]) -> None:
        by_trace = defaultdict(list)
        for span in spans:
            by_trace[span.trace_id].append(span)
        sql = "INSERT INTO chunks (trace_id, spans) VALUES (?, ?)"
        self._write(*((sql, (trace_id, rows.chunk(group))) for trace_id, group in by_trace.items()))

    def spans(self, trace_id: str) -> list[RawSpan]:
        """As they arrived, oldest first."""
        chunks = self._read("SELECT spans FROM chunks WHERE trace_id = ? ORDER BY key", trace_id)
        return [span for (data,) in chunks for span in rows.read_chunk(trace_id, data)]

    def find_trace(self, prefix: str) -> str | None:
        """The id of the trace that begins so."""
        start = prefix.casefold()
        sql = "SELECT DISTINCT trace_id FROM chunks WHERE trace_id >= ? AND trace_id < ? LIMIT 2"
        found = self._read(sql, start, start + "~")
        if len(found) > 1:
            raise SeatrialError(f"{prefix!r} begins several traces' ids. Give more of it.")
        return found[0][0] if found else None

    def add_label(self, trace_id: str, name: str, value: Any, author: str) -> None:
        sql = "INSERT INTO labels (name, trace_id, value, author, time) VALUES (?, ?, ?, ?, ?)"
        self._write((sql, (name, trace_id, json.dumps(value), author, time.time())))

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
        return next((text for (text,) in self._read("SELECT text FROM replies WHERE key = ?", key)), None)

    def add_reply(self, key: str, text: str) -> None:
        self._write(("INSERT OR REPLACE INTO replies VALUES (?, ?)", (key, clean(text))))
