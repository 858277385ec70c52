"""The commands for production traces."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seatrial.cli.console import Console, command, store_option
from seatrial.errors import InvalidValueError, SeatrialError
from seatrial.model.filters import FILTERS, GROUPS

if TYPE_CHECKING:
    from seatrial.store import Store


def filter_options(function: Callable[..., int]) -> Callable[..., int]:
    for name, (metavar, about) in reversed(FILTERS.items()):
        function = click.option(f"--{name.replace('_', '-')}", metavar=metavar, help=about)(function)
    return function


@contextlib.contextmanager
def indexed(console: Console, location: str | None) -> Iterator["Store"]:
    """The store, with all that has arrived in its index."""
    from seatrial.store import Store

    with Store(location, create=False) as store:
        store.index.catch_up(lambda done, total: console.progress(done, 0, total))
        yield store


@click.command()
@store_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=4318, show_default=True, metavar="N", help="For HTTP.")
@click.option("--grpc-port", type=click.IntRange(0, 65535), metavar="N", help="For gRPC; 0 for none.  [default: 4317]")
@click.option("--forward", metavar="URL", help="Pass traces and metrics on to this OTLP endpoint.")
@click.option(
    "--forward-header", multiple=True, metavar="NAME=VALUE", help="For that endpoint. ${VARIABLE} hides a secret."
)
def serve(forward: str | None, forward_header: Sequence[str], **options: Any) -> None:
    """Receive traces over OTLP, and answer questions about them."""
    import logging
    import signal

    from seatrial.web import server

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("seatrial").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        server.serve(server.Serving(forward=_destination(forward, forward_header), **options))
    except SeatrialError as error:
        click.echo(f"error: {error}", err=True)
        raise SystemExit(2) from error


def _destination(url: str | None, headers: Sequence[str]) -> Any:
    if url is None:
        if headers:
            raise SeatrialError("--forward-header needs --forward URL.")
        return None
    from seatrial.exporting.destination import Destination
    from seatrial.validation import from_environment

    if not all("=" in header for header in headers):
        raise SeatrialError("write --forward-header as NAME=VALUE.")
    pairs = (header.partition("=") for header in headers)
    return Destination(url, {name.strip(): from_environment(value.strip()) for name, _, value in pairs}, compress=True)


@command
@filter_options
@click.option("--limit", type=int, default=20, show_default=True, metavar="N", help="How many.")
@click.option("--cursor", metavar="CURSOR", help="Go on from where the last page ended.")
def traces(console: Console, limit: int, cursor: str | None, store: str | None, **filters: str | None) -> int:
    """Find traces, newest first."""
    from seatrial.reports.filters import read_filter
    from seatrial.reports.listing import list_traces

    wanted = read_filter(filters)
    with indexed(console, store) as opened:
        listing = list_traces(opened, wanted, str(limit), cursor)
    console.report(listing.json, listing.text)
    return 0


@command
@filter_options
@click.option("--by", type=click.Choice(GROUPS, case_sensitive=False), help="Split the traces by this.")
def stats(console: Console, by: str | None, store: str | None, **filters: str | None) -> int:
    """Usage and health: tokens, cost, latency, errors, stop reasons and findings."""
    from seatrial.reports.filters import read_filter
    from seatrial.reports.stats import read_stats

    wanted = read_filter(filters)
    with indexed(console, store) as opened:
        found = read_stats(opened, wanted, by)
    console.report(found.json, found.text)
    return 0


@command
@click.argument("model", required=False)
@click.option("--input", type=click.FloatRange(0), metavar="USD", help="For a million uncached input tokens.")
@click.option("--output", type=click.FloatRange(0), metavar="USD", help="For a million output tokens.")
@click.option("--cache-read", type=click.FloatRange(0), metavar="USD", help="[default: as input]")
@click.option("--cache-write", type=click.FloatRange(0), metavar="USD", help="[default: as input]")
@click.option("--remove", is_flag=True, help="Go back to the list price.")
def prices(console: Console, model: str | None, remove: bool, store: str | None, **rates: float | None) -> int:
    """List your own prices for production traces, or set one. Stored traces are priced again."""
    from seatrial.model.settings import Price
    from seatrial.reports.text import harmless, table
    from seatrial.store import Store
    from seatrial.validation import build
    from seatrial.values import jsonable

    given = {name: rate for name, rate in rates.items() if rate is not None}
    if (given or remove) and not model:
        raise SeatrialError("name the model, as in: seatrial prices acme-9 --input 3 --output 15")
    with Store(store, create=bool(given)) as opened:
        own = opened.prices()
        if model and remove:
            if own.pop(model, None) is None:
                raise SeatrialError(f"you have set no price for {model!r}.")
        elif model:
            try:
                own[model] = build(Price, given)
            except InvalidValueError as error:
                raise SeatrialError("give both --input and --output, in dollars a million tokens.") from error
        if model:
            opened.set_prices(own)
    written = jsonable(own)
    names = ("input", "cache_read", "cache_write", "output")
    rows = [
        [name, *("as input" if price[key] is None else f"{price[key]:g}" for key in names)]
        for name, price in written.items()
    ]
    lines = table([("Dollars a million tokens", "Input", "Cache read", "Cache write", "Output"), *rows], "<>>>>")
    console.report(
        lambda: {"prices": written}, lambda: harmless("\n".join(lines)) if own else "Only list prices are in use."
    )
    return 0


@command
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--model", metavar="NAME", help="The model behind Managed Agents events, which do not name it.")
def import_(console: Console, files: Sequence[Path], model: str | None, store: str | None) -> int:
    """Read traces from files. What is there already counts once."""
    from seatrial.reports.text import harmless
    from seatrial.store import Store
    from seatrial.transfer.importing import import_file

    with Store(store) as opened:
        done = [import_file(path, opened, model) for path in files]
    sums = {key: sum(item.json()[key] for item in done) for key in ("traces", "spans", "refused")}
    console.report(
        lambda: {**sums, "files": [item.json() for item in done]},
        lambda: harmless("\n".join(item.text() for item in done)),
    )
    return 2 if sums["refused"] else 0


@command
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@filter_options
def export(console: Console, file: Path | None, store: str | None, **filters: str | None) -> int:
    """Write traces, with their trials and labels, as JSON Lines: to FILE, or to standard output."""
    from seatrial.reports.filters import read_filter
    from seatrial.transfer.archive import write_archive
    from seatrial.values import plural

    wanted = read_filter(filters)
    with indexed(console, store) as opened, console.data_to(file) as out:
        count = write_archive(opened, wanted, out)
    if not console.has_reported:
        console.report(
            lambda: {"file": str(file), "traces": count}, lambda: f"Wrote {plural(count, 'trace')} to {file}."
        )
    return 0


import_.name = "import"
