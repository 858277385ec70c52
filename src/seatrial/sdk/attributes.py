"""Users' values as span attributes."""

import os
from typing import Any

from seatrial.values import dumps, jsonable

MAX_CHARACTERS = int(os.environ.get("SEATRIAL_MAX_ATTRIBUTE_CHARACTERS", "1000000"))


def cut(value: Any) -> Any:
    """Text past the limit, cut to it and marked as cut."""
    if not isinstance(value, str) or len(value) <= MAX_CHARACTERS:
        return value
    mark = f"... [cut from {len(value):,} characters]"
    return value[: MAX_CHARACTERS - len(mark)] + mark


def attribute(value: object) -> str:
    """Text as it is, anything else as JSON. Taken at once, since the program may change the value later."""
    plain = jsonable(value)
    try:
        return str(cut(plain if isinstance(plain, str) else dumps(plain)))
    except ValueError:  # An integer of thousands of digits.
        return f"<unreadable {type(value).__name__}>"
