"""The stored form of results, runs and spans."""

import dataclasses
import json
import sys
from collections.abc import Iterable
from typing import Any

from seatrial.model.runs import Gate, RunRecord
from seatrial.model.spans import NO_USAGE, Event, RawSpan, Usage
from seatrial.model.trials import Result, Verdict
from seatrial.values import clean, dumps, jsonable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Setting the compressor up takes longer than it is worth below this many bytes.
_COMPRESS_FROM = 512


def _usage_row(usage: Usage) -> list[Any] | None:
    return None if usage is NO_USAGE else [*usage.counts, usage.cost_usd, usage.unpriced_calls, usage.upper_bound]


def _usage(row: list[Any] | None) -> Usage:
    return NO_USAGE if row is None else Usage(*row)


def _verdict_row(verdict: Verdict) -> list[Any]:
    row: list[Any] = [verdict.status, verdict.score, verdict.reason, verdict.check, verdict.dimension, verdict.author]
    if verdict.parts or verdict.usage is not NO_USAGE or verdict.details or verdict.votes:
        parts, votes = (list(map(_verdict_row, inner)) for inner in (verdict.parts, verdict.votes))
        row += [parts, _usage_row(verdict.usage), jsonable(verdict.details), votes]
    return row


def _verdict(row: list[Any]) -> Verdict:
    if len(row) > 6:
        row[6:] = tuple(map(_verdict, row[6])), _usage(row[7]), row[8], tuple(map(_verdict, row[9]))
    return Verdict(*row)


def result_body(result: Result) -> str:
    body = {
        "verdicts": [_verdict_row(verdict) for verdict in result.verdicts],
        "fields": result.fields,
        "version": result.version,
        "output": result.output,
        "error": result.error,
        "latency": result.latency,
        "steps": result.steps,
        "usage": _usage_row(result.usage),
        "models": result.models or None,
        "untraced": result.untraced,
        "messages": result.messages or None,
        "labels": result.labels or None,
        "rerun": result.rerun or None,
    }
    return clean(dumps({key: value for key, value in body.items() if value is not None}))


def read_result(case: str, trial: int, trace_id: str, body: str) -> Result:
    fields = json.loads(body)
    fields["verdicts"] = tuple(map(_verdict, fields["verdicts"]))
    fields["usage"] = _usage(fields.get("usage"))
    fields["messages"] = tuple(fields.get("messages", ()))
    fields["models"] = tuple(fields.get("models", ()))
    return Result(case=case, trial=trial, trace_id=trace_id, **fields)


def run_body(record: RunRecord) -> str:
    return json.dumps(dataclasses.asdict(record))


def read_run(body: str) -> RunRecord:
    fields = json.loads(body)
    return RunRecord(**{**fields, "gate": fields["gate"] and Gate(**fields["gate"])})


def chunk(spans: Iterable[RawSpan]) -> bytes:
    """Spans of one trace, compressed together: each model call repeats the conversation so far."""
    data = dumps([span[1:] for span in spans]).encode("utf-8", "backslashreplace")
    return zstd.compress(data, 1) if len(data) >= _COMPRESS_FROM else data


def read_chunk(trace_id: str, data: bytes) -> list[RawSpan]:
    spans = [RawSpan(trace_id, *row) for row in json.loads(data if data[:1] == b"[" else zstd.decompress(data))]
    return [span._replace(events=tuple(Event(*event) for event in span.events)) for span in spans]
