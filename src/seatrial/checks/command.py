"""A program decides."""

import functools
from typing import Any, ClassVar

from seatrial.checks.base import BuiltIn
from seatrial.model.trials import Trial, Verdict
from seatrial.processes import CommandLine, find_program, run_program
from seatrial.validation import Seconds, options

# What a shell answers when it could not run the program at all.
_DID_NOT_RUN = (126, 127)


@options
class Command(BuiltIn):
    """The program exits with 0. It runs in the suite's folder, without a shell, with the answer on its stdin."""

    main: ClassVar[str] = "command"
    command: CommandLine
    timeout: Seconds = 60

    def prepare(self) -> Any:
        return self._program[1:]

    @functools.cached_property
    def _program(self) -> list[str]:
        return find_program(self.command, self.suite.folder)

    def __call__(self, trial: Trial) -> Verdict:
        name = self.command[0]
        try:
            done = run_program(
                self._program, trial.text, self.suite.folder, self.timeout, {"SEATRIAL_CASE": trial.case.id}
            )
        except OSError as error:
            return Verdict.error(f"{name}: {error}")
        if done.status < 0 or done.status in _DID_NOT_RUN:
            return Verdict.error(f"{name} {done.complaint}")
        return Verdict.of(done.status == 0, f"{name} {done.complaint if done.status else 'exited with 0'}")
