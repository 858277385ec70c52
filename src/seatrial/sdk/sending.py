"""Where spans go outside a run."""

import atexit
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from seatrial.errors import SeatrialError
from seatrial.model.spans import RawSpan
from seatrial.sdk.batches import EXIT_SECONDS, Batches, log
from seatrial.sdk.provider import join_provider, listener

_batches: Batches | None = None

# SQLite's locks are not safe across a fork, so no connection may be open during one.
_connected = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_connected.acquire, after_in_parent=_connected.release, after_in_child=_connected.release
    )


def configure(*, store: str | os.PathLike[str] | None = None) -> None:
    """From now on, this process's spans go to the store: by default SEATRIAL_STORE, or .seatrial/store.db.

    If the program has its own OpenTelemetry provider, set that first; Seatrial then listens to it.
    """
    from seatrial.store import store_path

    global _batches
    path = store_path(store)
    flush()
    _batches = Batches(lambda spans: _write(path, spans))
    atexit.register(_batches.finish)
    listener.send = _batches.add
    join_provider()


def configure_from_environment() -> None:
    try:
        if _batches is None:
            configure()
    except SeatrialError as error:
        log.warning("Spans are not being recorded: %s", error)


def flush(timeout: float = EXIT_SECONDS) -> bool:
    """Waits until the spans that have ended are written; False if some were not. A normal exit does this itself."""
    return _batches is None or _batches.flush(timeout)


def _write(path: Path, spans: Sequence[RawSpan]) -> None:
    from seatrial.store import Store

    with _connected, Store(path) as store:
        store.add_spans(spans)
