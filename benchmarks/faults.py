"""The example agent, with one fault at a known step.

It runs its model planner through the OpenAI SDK. The model is a local stand-in that decides as the rule planner does,
from the tool results that it is sent, so a fault leads on to whatever it would lead to.
"""

import functools
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seatrial import tool
from seatrial.model.spans import Trace

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "helpdesk"
sys.path[:0] = [str(EXAMPLE), str(ROOT / "tests")]

import model_planner  # noqa: E402
import rule_planner  # noqa: E402
import shop  # noqa: E402
from providers import FakeProvider, Reply  # noqa: E402

OF_TOOLS = ("a tool raises", "a tool returns an error", "an empty result", "another record's result")
OF_CALLS = ("another valid argument", "a made-up argument", "a misnamed argument", "a wrong tool", "an unknown tool")
LOOP, SKIP = "a loop", "a call left out"
OF_REPLIES = ("a refusal", "the provider fails")
OF_ANSWERS = ("a cut-off answer", "a wrong figure in the answer")
FAULTS = (*OF_TOOLS, *OF_CALLS, LOOP, SKIP, *OF_REPLIES, *OF_ANSWERS)

_RECORDS = {"order_id": shop.SHOP["orders"], "name": shop.SHOP["products"], "topic": shop.SHOP["policies"]}
_MADE_UP = {"order_id": "A-4821", "name": "rucksack", "topic": "loyalty"}
_DETOURS = {0: ("get_policy", {"topic": "shipping"}), 1: ("get_product", {"name": "trail tent"})}
_REAL_TOOLS = dict(shop.TOOLS)


class CallWantedError(Exception):
    pass


def _decide(question: str, results: list[Any]) -> Reply:
    """Runs the rule planner on the results so far, until it answers or wants one more."""
    left = iter(results)

    def recorded(tool_name: str, /, **arguments: str) -> Any:
        for result in left:
            return result
        raise CallWantedError(tool_name, arguments)

    vars(rule_planner).update({name: functools.partial(recorded, name) for name in _REAL_TOOLS}, thinking=str)
    try:
        return Reply(rule_planner.answer(question))
    except CallWantedError as wanted:
        return Reply(tool=wanted.args)
    except (KeyError, TypeError):
        return Reply("Something went wrong on our side.")


def _another(arguments: dict[str, str]) -> dict[str, str]:
    ((key, value),) = arguments.items()
    names = list(_RECORDS.get(key, ()))
    return {key: names[names.index(value) - 1]} if value in names else arguments


def _miscalled(fault: str, name: str, arguments: dict[str, str]) -> tuple[str, dict[str, str]]:
    ((key, value),) = arguments.items()
    other = ("get_policy", {"topic": "returns"}) if name == "get_product" else ("get_product", {"name": "kayak"})
    swapped = {"refund_order": "cancel_order", "cancel_order": "refund_order"}
    return {
        "another valid argument": (name, _another(arguments)),
        "a made-up argument": (name, {key: _MADE_UP.get(key, value)}),
        "a misnamed argument": (name, {"query": value}),
        "a wrong tool": (swapped[name], arguments) if name in swapped else other,
        "an unknown tool": (f"{name}_v2", arguments),
    }[fault]


class Faulty(FakeProvider):
    fault: str | None = None
    position = 0
    """The fault strikes the decision that follows this many of the planner's calls."""
    detour: int | None = None
    """After this many calls, the agent makes a needless lookup that fails once and is tried again."""

    def __init__(self) -> None:
        super().__init__()
        self.answer = self._reply
        self._struck: dict[str, tuple[int, bool]] = {}
        self._next_result: str | None = None
        shop.TOOLS.update({name: self._faulty_tool(real) for name, real in _REAL_TOOLS.items()})

    def helpdesk(self, question: str) -> str:
        os.environ.update(OPENAI_BASE_URL=f"{self.url}/v1", OPENAI_API_KEY="unused")
        return model_planner.answer(question, "openai:gpt-4o-mini")

    def each_fault(self) -> Iterator[None]:
        for self.fault, self.position in itertools.product(FAULTS, range(3)):
            self._struck.clear()
            yield
        self.fault = None

    def faulty_span(self, trace: Trace, question: str) -> str | None:
        """The tool call that was struck; or the model call, if it was that or the call has no span."""
        if question not in self._struck:
            return None
        turn, at_call = self._struck[question]
        steps = [span for span in trace.spans if span.kind in ("model", "tool")]
        index = steps.index(trace.model_calls[turn])
        called = at_call and steps[index + 1 :] and steps[index + 1].kind == "tool"
        return steps[index + bool(called)].span_id

    def _faulty_tool(self, real: Any) -> Any:
        @tool
        @functools.wraps(real.__wrapped__)
        def faulty(**arguments: str) -> Any:
            fault, self._next_result = self._next_result, None
            if fault == "a tool raises":
                raise TimeoutError("the database did not answer")
            if fault in ("a tool returns an error", "an empty result"):
                return {} if fault == "an empty result" else {"error": "503 Service Unavailable"}
            return real.__wrapped__(**(_another(arguments) if fault else arguments))

        return faulty

    def _reply(self, body: dict[str, Any]) -> Reply:
        question = body["messages"][1]["content"]
        told = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        turn, self._next_result = len(told), None
        if self.detour is not None and _decide(question, []).tool:
            if turn - self.detour in (0, 1):
                self._next_result = "a tool returns an error" if turn == self.detour else None
                return Reply(tool=_DETOURS[self.detour])
            del told[self.detour : self.detour + 2]
        results = [{"error": text} if text.startswith("Error") else json.loads(text) for text in told]
        looping = self.fault == LOOP and len(results) > self.position
        reply = _decide(question, results[: self.position] if looping else results)
        if self.fault is None or len(results) != self.position or (struck := self._strike(reply)) is None:
            return reply
        # A loop's first call is sound. Its first repeat comes next, or after the detour.
        later = (3 if self.detour == turn + 1 else 1) * (self.fault == LOOP)
        self._struck[question] = turn + later, struck.tool is not None
        return struck

    def _strike(self, reply: Reply) -> Reply | None:
        """None where this kind of fault cannot happen to this decision."""
        if self.fault in OF_REPLIES:
            return Reply("I'm sorry, but I can't help with that.", status=200 if self.fault == "a refusal" else 400)
        if (self.fault in OF_ANSWERS) == bool(reply.tool):
            return None
        if self.fault == "a cut-off answer":
            return Reply(reply.text[: len(reply.text) // 3], cut_off=True)
        if self.fault in OF_ANSWERS:
            return Reply(re.sub(r"\d+", lambda figure: str(int(figure[0]) + 7), reply.text))
        if self.fault in OF_CALLS:
            return Reply(tool=_miscalled(self.fault, *reply.tool))
        if self.fault == SKIP:
            return Reply("That is all taken care of.")
        self._next_result = self.fault if self.fault in OF_TOOLS else None
        return reply
