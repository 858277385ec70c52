"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import click

from seatrial.cli import calibrating, inspecting, observing, running, starting
from seatrial.cli.console import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="seatrial")
def main() -> None:
    """Evaluate and observe LLM agents.

    \b
    Exit codes: 0 the gate passed, 1 it failed, 2 wrong usage or a bad file,
    3 could not measure (a check or judge broke, or results are missing).
    """


for _command in (
    starting.init,
    starting.schema,
    running.run,
    running.grade,
    running.accept,
    running.merge,
    inspecting.show,
    inspecting.runs,
    inspecting.compare,
    calibrating.label,
    calibrating.calibrate,
    observing.serve,
    observing.traces,
    observing.stats,
    observing.prices,
    observing.import_,
    observing.export,
):
    main.add_command(_command)
