"""One model call that two libraries recorded, each in a trace of its own. The index counts it in one of them."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

from seatrial.model.spans import Span
from seatrial.store.database import Database, listed
from seatrial.store.rows import short_hash

# Two records of one call end within moments of each other, so in one period or in neighbours.
_PERIOD = 600 * 10**9


class Call(NamedTuple):
    period: int
    id: int
    trace: int
    scope: int
    start: int
    length: int
    rank: int
    """The record with the higher one is counted: it has token counts, cache counts, a parent."""


def call_of(span: Span, trace_key: int) -> Call | None:
    if span.kind != "model" or not span.call_id:
        return None
    usage = span.usage
    rank = 4 * (usage.output_tokens is not None) + 2 * (usage.cache_read_tokens is not None) + bool(span.parent_id)
    call_id, scope = (text.encode("utf-8", "replace") for text in (span.call_id, span.scope))
    return Call(
        span.end // _PERIOD, short_hash(call_id), trace_key, zlib.crc32(scope), span.start, span.end - span.start, rank
    )


def record_calls(database: Database, calls: Iterable[Call]) -> dict[Call, int]:
    """Returns those, new or old, that repeat another trace's call, each with that trace's key."""
    new = list(calls)
    database.insert("INSERT OR REPLACE INTO calls", new)
    scopes = set(database.setting("call_scopes", []))
    if not scopes >= (seen := {call.scope for call in new}):
        database.set("call_scopes", sorted(scopes := scopes | seen))
    if len(scopes) < 2:  # One library does not record a call twice.
        return {}
    pairs = database.run(
        """SELECT new.key, other.* FROM json_each(?) new CROSS JOIN calls other
        ON other.period IN (json_extract(new.value, '$[0]'), json_extract(new.value, '$[1]'))
            AND other.id = json_extract(new.value, '$[2]') AND other.scope != json_extract(new.value, '$[3]')
            AND other.start <= json_extract(new.value, '$[5]')
            AND other.start + other.length >= json_extract(new.value, '$[4]')""",
        listed(
            (call.period, _neighbour(call), call.id, call.scope, call.start, call.start + call.length) for call in new
        ),
    )
    copies: dict[Call, int] = {}
    for position, *row in pairs:
        copy, counted = sorted((new[position], Call(*row)), key=lambda call: (call.rank, -call.start, call.scope))
        if copy.trace != counted.trace:
            copies[copy] = counted.trace
    for copy in copies:
        database.run("DELETE FROM calls WHERE period = ? AND id = ? AND trace = ? AND start = ?", *copy[:3], copy.start)
    return copies


def _neighbour(call: Call) -> int:
    return call.period + (1 if (call.start + call.length) % _PERIOD > _PERIOD // 2 else -1)
