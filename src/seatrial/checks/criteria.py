"""A rubric's criteria, as people write them down."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import Field

from seatrial.checks.base import Surroundings
from seatrial.errors import InvalidValueError
from seatrial.validation import Phrase, build, known_keys, options
from seatrial.values import quote

_ITEM = re.compile(r"\s*(?:[-*+•]|\d+[.)])\s+(?:\[[ xX]\]\s+)?(.*)")
_MARK = re.compile(r"\s*[(\[](?:(must[ _-]pass)|weight:?\s*(\d+(?:\.\d+)?))[)\]]", re.IGNORECASE)
_PRAISE = (
    "good|great|nice|fine|ok|okay|excellent|bad|helpful|useful|clear|appropriate|reasonable|acceptable|adequate|proper"
    "|satisfactory|professional|correct|accurate|right|complete|relevant|high.quality|well.written|well|quality|sense"
)
_FILLER = (
    "the|a|an|it|its|is|are|be|was|looks?|seems?|sounds?|feels?|reads?|makes?|has|should|must|very|really|and|or|not"
    "|of|overall|enough|answer|response|reply|output|result|data|text|code|report|summary|writing|work|tone"
)
_VAGUE = re.compile(rf"(?:(?:{_PRAISE}|{_FILLER})\b\W*)+", re.IGNORECASE)


@options
class Criterion:
    criterion: Phrase
    weight: Annotated[float, Field(gt=0)] = 1
    must_pass: bool = False


def read_criteria(written: Any, suite: Surroundings) -> list[Criterion]:
    """From a list, from text, or from the name of a file of either."""
    if (
        isinstance(written, str)
        and "\n" not in written
        and PurePath(written).suffix.casefold() in (".yaml", ".yml", ".json")
    ):
        written = suite.load(suite.folder / written)
    if (
        isinstance(written, Mapping)
        and len(written) == 1
        and str(next(iter(written))).casefold() in ("criteria", "rubric")
    ):
        (written,) = written.values()
    if isinstance(written, str):
        written = _items_in(suite.text_or_file(written, "criteria"))
    if not isinstance(written, list | tuple) or not written:
        raise InvalidValueError(
            "a rubric needs criteria: a list of things that can each be verified, or a file of them."
        )
    criteria = []
    for index, item in enumerate(written):
        try:
            criteria.append(_criterion(item))
        except InvalidValueError as error:
            raise InvalidValueError(f"criterion {index + 1}: {error}", index) from error
    for item in criteria:
        if len(item.criterion) < 200 and _VAGUE.fullmatch(item.criterion.strip()):
            suite.notify(
                f"the criterion {quote(item.criterion)} is vague, so verdicts on it will be noisy."
                ' Say what can be seen, as in "names the refund amount".'
            )
    return criteria


def _criterion(item: Any) -> Criterion:
    if isinstance(item, Mapping):
        fields = known_keys(
            item, ("criterion", "weight", "must_pass"), {"text": "criterion"}, " Put text that holds a colon in quotes."
        )
        return build(Criterion, fields)
    marks = _MARK.findall(str(item))
    weight = next((number for _, number in marks if number), None)
    return build(
        Criterion,
        {"criterion": _MARK.sub("", str(item)), "weight": weight, "must_pass": any(must for must, _ in marks)},
    )


def _items_in(text: str) -> list[str]:
    """A Markdown list's items, or else each line. Headings are no criteria, nor is prose around a list."""
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("#", "```"))]
    if not any(map(_ITEM.match, lines)):
        return [line.strip() for line in lines if line.strip()]
    items: list[str] = []
    open_item = False
    for line in lines:
        if match := _ITEM.match(line):
            items.append(match[1].strip())
        elif open_item and line.strip():
            items[-1] += f" {line.strip()}"
        open_item = bool(match or (open_item and line.strip()))
    return items
