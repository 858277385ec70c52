"""How the calls that were made differ from those that were wanted, whatever their order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from seatrial.explaining.calls import Call, is_prose
from seatrial.values import quote, same

_ABSENT = object()


class Change(NamedTuple):
    path: str
    made: Any
    wanted: Any

    def __str__(self) -> str:
        name = self.path or "it"
        if self.wanted is _ABSENT:
            return f"{name}={quote(self.made)} is extra"
        if self.made is _ABSENT:
            return f"{name}={quote(self.wanted)} is missing"
        return f"{name} is {quote(self.made)}, not {quote(self.wanted)}"

    @property
    def is_extra(self) -> bool:
        return self.wanted is _ABSENT

    @property
    def is_rewording(self) -> bool:
        return is_prose(self.made) and is_prose(self.wanted)


def changes(made: Any, wanted: Any, path: str = "") -> Iterator[Change]:
    if isinstance(made, dict) and isinstance(wanted, dict):
        for key in wanted | made:
            yield from changes(made.get(key, _ABSENT), wanted.get(key, _ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(made, list) and isinstance(wanted, list) and len(made) == len(wanted):
        for index, (ours, theirs) in enumerate(zip(made, wanted, strict=True)):
            yield from changes(ours, theirs, f"{path}[{index}]")
    elif not same(made, wanted):
        yield Change(path, made, wanted)


def told(found: Sequence[Change]) -> str:
    return "; ".join(map(str, found[:3])) + (f"; and {len(found) - 3:,} more" if found[3:] else "")


class Pairing(NamedTuple):
    alike: list[tuple[Call, Call]]
    """Each as the call that was made, and the one that was wanted."""
    altered: list[tuple[Call, Call, list[Change]]]
    extra: list[Call]
    missing: list[Call]

    @property
    def distance(self) -> tuple[int, int]:
        """Changes of state weigh first."""
        unpaired = [*(made for made, _, _ in self.altered), *self.extra, *self.missing]
        return sum(call.writes for call in unpaired), len(unpaired)


def pair(made: Sequence[Call], wanted: Sequence[Call], harmless: Callable[[Change], bool]) -> Pairing:
    """One to one among calls of the same tool, the closest first."""
    candidates = []
    for ours, call in enumerate(made):
        for theirs, other in enumerate(wanted):
            if call.name == other.name:
                unknown = call.arguments is None or other.arguments is None
                found = [] if unknown else list(changes(call.arguments, other.arguments))
                grave = [change for change in found if not harmless(change)]
                candidates.append(((len(grave), unknown, len(found), ours, theirs), call, other, grave))
    partners: dict[Call, tuple[Call, list[Change]]] = {}
    taken: set[Call] = set()
    for _, call, other, grave in sorted(candidates, key=lambda item: item[0]):
        if call not in partners and other not in taken:
            partners[call] = other, grave
            taken.add(other)
    paired = [(call, *partners[call]) for call in made if call in partners]
    return Pairing(
        [(call, other) for call, other, grave in paired if not grave],
        [item for item in paired if item[2]],
        [call for call in made if call not in partners],
        [other for other in wanted if other not in taken],
    )
