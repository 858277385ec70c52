"""Trials that were recorded elsewhere."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from seatrial.errors import InvalidValueError
from seatrial.model.cases import ALIASES, CASE_FIELDS
from seatrial.model.spans import Message, RawSpan
from seatrial.model.trials import Trial
from seatrial.suites.columns import Columns, Notify
from seatrial.suites.places import Place
from seatrial.suites.plan import make_case
from seatrial.suites.records import read_records
from seatrial.tracing.messages import read_messages
from seatrial.tracing.recorded import conversation_spans, new_id, root_span
from seatrial.validation import Count, Text, build, key_name, options
from seatrial.values import jsonable, quote

NO_MESSAGES = "the transcript has no 'messages', so the agent's steps are unknown"


@options
class _Recorded:
    """What a transcript holds besides its case."""

    trial: Count | None = None
    output: Any = None
    messages: list[dict[str, Any]] | None = None
    labels: dict[str, Any] = Field(default_factory=dict)
    latency: Annotated[float, Field(ge=0)] | None = None
    error: Text | None = None


_OWN = tuple(_Recorded.__dataclass_fields__)
# A transcript is past the stage of turns and outcomes, and logs use those words for other things.
_FIELDS = ("case", *_OWN, *(name for name in CASE_FIELDS if name not in ("turns", "user", "outcome")))


class Transcript(NamedTuple):
    trial: Trial
    """Without its trace, which `spans` makes."""
    place: Place

    def spans(self) -> list[RawSpan]:
        trial, now = self.trial, time.time_ns()
        start = now - int((trial.latency or 0) * 1e9)
        root = root_span(
            (new_id(128), new_id(64)), trial.case.id, start, now, jsonable(trial.input), trial.output, trial.error
        )
        return [root, *conversation_spans(root, trial.messages)]


def read_transcripts(paths: Sequence[Path], notify: Notify, inputs: Mapping[str, Any]) -> Iterator[Transcript]:
    """`inputs` has the inputs of the suite's cases, for transcripts that name a case and leave its input out."""
    columns = Columns(_FIELDS, notify)
    seen: dict[str, dict[int, Place]] = {}
    for path in paths:
        for written, place in read_records(path, columns):
            if not isinstance(written, Mapping):
                raise place.error(f"a transcript is an object, but this is {quote(written)}.")
            with place.reporting():
                fields = _sorted_out(written, columns, place)
                recorded = build(_Recorded, {key: fields.pop(key) for key in _OWN if key in fields})
                messages = _conversation(recorded)
            asked = next((message["content"] for message in messages if message["role"] == "user"), None)
            fields.setdefault("input", inputs.get(str(fields.get("id")), asked))
            case = make_case(fields, place)
            trials = seen.setdefault(case.id, {})
            number = max(trials, default=-1) + 1 if recorded.trial is None else recorded.trial
            if number in trials:
                raise place.error(
                    f"trial {number} of case {case.id!r} is repeated; {trials[number]} has it too. Number it anew."
                )
            trials[number] = place
            answers = (message["content"] for message in reversed(messages) if message["role"] == "assistant")
            trial = Trial(
                case=case,
                number=number,
                output=next(filter(None, answers), "") if recorded.output is None else jsonable(recorded.output),
                error=recorded.error or None,
                latency=recorded.latency,
                untraced=None if messages else NO_MESSAGES,
                messages=messages,
                labels=jsonable(recorded.labels),
            )
            yield Transcript(trial, place)


def _sorted_out(written: Mapping[str, Any], columns: Columns, place: Place) -> dict[str, Any]:
    """Logs carry keys of their own. Like a spreadsheet's extra columns, they are kept as metadata."""
    fields: dict[str, Any] = {}
    extra = {}
    for key, value in written.items():
        name = key if key in _FIELDS else ALIASES.get(key_name(key), key_name(key))
        if name not in _FIELDS:
            columns.refuse_misspelling(key)
            columns.notify(f"{place.file}: kept as metadata, and not checked: {key}")
            extra[key] = value
        elif value is not None:
            fields[name] = value
    if "case" in fields:
        if "id" in fields:
            extra["id"] = fields["id"]
        fields["id"] = fields.pop("case")
    if extra and isinstance(fields.setdefault("metadata", {}), dict):
        fields["metadata"] = fields["metadata"] | extra
    return fields


def _conversation(recorded: _Recorded) -> tuple[Message, ...]:
    if recorded.output is None and not recorded.messages and not recorded.error:
        raise InvalidValueError("there is nothing to grade. Give 'output', 'messages', or the agent's 'error'.")
    for index, message in enumerate(recorded.messages or ()):
        if "role" not in message and "type" not in message:
            raise InvalidValueError(f"message {index + 1} has no 'role'. Use OpenAI's or Anthropic's form.", "messages")
    return tuple(read_messages(jsonable(recorded.messages)))
