"""SQLite beside ClickHouse under the standard load, at each of several sizes.

    python benchmarks/stores.py [SPANS...]

By default at one and ten million spans, which takes about an hour and 15 GB of disk. SQLite is filled by senders, and
ClickHouse by `seatrial copy`. Each then takes the standard load. ClickHouse is the embedded engine, so its work is
counted in the server's CPU time and memory. The stores are left in .cache/benchmarks/stores, for profiling.
"""

import itertools
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

from harness import CACHE, ROOT, environment, isolate, machine, report
from receiver import PORT, STANDARD, get, load, milliseconds, peak_megabytes, serving

FOLDER = CACHE / "stores"
SQLITE, CLICKHOUSE = "sqlite.db", f"chdb://{FOLDER}/data"
WEEK = "the week's stats"
SEEDS = itertools.count(1)


def query_times() -> dict[str, float]:
    listed = json.loads(get("/api/traces?until=3d&limit=50"))["traces"]
    paths = {
        "a list, by model and tool": "/api/traces?model=gpt-4o-mini&tool=send_email",
        "a list, by user": "/api/traces?user=u77",
        "a search": f"/api/traces?search={max(listed[0]['input'].split()[:10], key=len)}",
        WEEK: "/api/stats?since=7d",
        "the week's stats of one model": "/api/stats?since=7d&model=gpt-4o-mini",
        "the week's stats of one user": "/api/stats?since=7d&user=u77",
    }
    return {
        "one trace": milliseconds(*(f"/api/traces/{item['trace_id']}" for item in listed)),
        **{name: milliseconds(path) for name, path in paths.items()},
        "the week's stats of one tool": milliseconds(*["/api/stats?since=7d&tool=send_email"] * 2),
    }


def server(programs: Path, store: str) -> AbstractContextManager[tuple[int, float]]:
    return serving([programs / "seatrial", "serve", "--port", str(PORT), "--store", store], FOLDER)


def seatrial(programs: Path, *arguments: str) -> bytes:
    return subprocess.run([programs / "seatrial", *arguments], cwd=FOLDER, check=True, stdout=subprocess.PIPE).stdout


def fill(programs: Path, spans: int) -> int:
    """Two senders, since making up the spans costs as much as storing them."""
    with server(programs, SQLITE) as (pid, _), ThreadPoolExecutor() as pool:
        senders = [pool.submit(load, programs, pid, spans // 2 + 1023, next(SEEDS)) for _ in range(2)]
        return sum(sender.result()["sent"] for sender in senders)


def compare(programs: Path) -> None:
    """Call it while both stores hold the same spans."""
    since = f"--since {time.time() - 5 * 86400:.0f}"
    filters = ("", since, "--model gpt-4o-mini", "--tool send_email", "--user u77", f"--min-duration 12 {since}")
    questions = [*map(" ".join, itertools.product(("stats", "traces"), filters)), "stats --by model"]
    for question in questions:
        ours, theirs = (
            json.loads(seatrial(programs, *question.split(), "--json", "--store", store))
            for store in (SQLITE, CLICKHOUSE)
        )
        if ours != theirs:
            sys.exit(f"the stores differ on: seatrial {question}")
    print(f"The stores give the same answers to {len(questions)} questions", flush=True)


def measure(programs: Path, store: str, held: int) -> int:
    """Returns how many spans it added."""
    with server(programs, store) as (pid, _):
        figures = load(programs, pid, STANDARD, next(SEEDS))
        held += figures["sent"]
        while json.loads(get("/api/traces?limit=1"))["backlog"]:
            pass
        began = time.perf_counter()
        if (counted := json.loads(get("/api/stats"))["spans"]) != held:
            sys.exit(f"{held:,} spans were sent, and {counted:,} are counted")
        first = (time.perf_counter() - began) * 1000
        time.sleep(15)  # For merges.
        times, memory = {"the first stats after the load": first, **query_times()}, peak_megabytes(pid)
    stored = json.loads(seatrial(programs, "prune", "--older-than", "1000d", "--dry-run", "--json", "--store", store))
    print(f"\n{store.partition(':')[0]} at {held:,} spans: {figures}")
    print(f"{stored['bytes'] / held:.0f} bytes a span, {memory:.0f} MB of memory at most")
    print("".join(f"{name}: {took:.0f} ms\n" for name, took in times.items()), end="", flush=True)
    if store == CLICKHOUSE:
        report(f"{WEEK} on ClickHouse", times[WEEK], 1000, "ms")
    return int(figures["sent"])


def main() -> None:
    ours = environment("seatrial-chdb", f"{ROOT}[chdb]", fresh=True)
    isolate()
    print(machine())
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    in_both = in_clickhouse_alone = 0
    for size in sorted(map(int, sys.argv[1:])) or [10**6, 10**7]:
        before, in_both = in_both, in_both + fill(ours, size - in_both - STANDARD)
        in_both += measure(ours, SQLITE, in_both)
        began = time.perf_counter()
        seatrial(ours, "copy", CLICKHOUSE, "--store", SQLITE)
        print(
            f"\nCopied and checked {(in_both - before) / (time.perf_counter() - began):,.0f} spans a second", flush=True
        )
        if not in_clickhouse_alone:
            compare(ours)
        in_clickhouse_alone += measure(ours, CLICKHOUSE, in_both + in_clickhouse_alone)


if __name__ == "__main__":
    main()
