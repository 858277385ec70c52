"""What the checks that ask a judge share."""

import functools
from pathlib import Path
from typing import Any, ClassVar

from seatrial.checks.base import BuiltIn
from seatrial.errors import InvalidValueError
from seatrial.judges.judge import Judge
from seatrial.model.trials import Trial
from seatrial.validation import Phrase, options
from seatrial.values import jsonable


@options
class Judged(BuiltIn):
    default_prompt: ClassVar[str]

    prompt: Phrase | None = None
    """Replaces the instructions: the text itself, or the name of a .md or .txt file. The material follows it."""

    @functools.cached_property
    def judge(self) -> Judge:
        judge: Judge | None = self.suite.judge()
        if judge is None:
            raise InvalidValueError(
                "this check asks a judge, and the suite has none. Add a line such as: judge: anthropic:claude-haiku-4-5"
            )
        return judge

    @functools.cached_property
    def instructions(self) -> str:
        return self.text_or_file(self.prompt, "prompt") if self.prompt else self.default_prompt

    def text_or_file(self, written: str, option: str) -> str:
        names_file = "\n" not in written and Path(written).suffix.casefold() in (".md", ".txt")
        return str(self.suite.read(written, option)) if names_file else written

    def prepare(self) -> Any:
        return self.judge and self.instructions


def exchange(trial: Trial) -> dict[str, Any]:
    """What was asked and answered, as blocks for a judge."""
    turns = [message for message in trial.messages if message["role"] in ("user", "assistant") and message["content"]]
    several = sum(message["role"] == "user" for message in turns) > 1
    conversation = [{"role": message["role"], "content": message["content"]} for message in turns]
    return {"input": jsonable(trial.input), "conversation": conversation if several else None, "answer": trial.output}
