"""The commands that build a set of cases."""

from collections.abc import Sequence
from pathlib import Path

import click

from seatrial.cli.console import Console, command


@click.group()
def cases() -> None:
    """Import, sample, generate and lint cases."""


@command
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--into", metavar="SUITE", help="Add them to this suite or file of cases.  [default: print them]")
@click.option("--column", "columns", multiple=True, metavar="FIELD=COLUMN", help="Read a field from this column.")
@click.option("--without", multiple=True, metavar="KIND", help="Leave out this kind of assertion.")
def import_(
    console: Console, file: Path, into: str | None, columns: Sequence[str], without: Sequence[str], store: str | None
) -> int:
    """Write another tool's eval set as Seatrial cases.

    It reads promptfoo, DeepEval, Inspect, pydantic-evals, OpenAI evals and LangSmith; with --column, any other table.
    """
    from seatrial.curating.importing import import_cases

    done = import_cases(file, into, columns, without, console.tell)
    if done.written or console.as_json:
        console.report(done.json, done.written.text if done.written else str)
    else:
        with console.data_to(None) as out:
            out.write(done.yaml())
    return 0


cases.add_command(import_, "import")
COMMANDS = (cases,)
