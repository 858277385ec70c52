"""SQLite beside ClickHouse under the standard load, at each of several sizes.

    python benchmarks/stores.py [SPANS...]

By default at one and ten million spans, which takes over an hour and 15 GB of disk. ClickHouse is the embedded engine,
so its work is counted in the server's CPU time and memory.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, environment, isolate, machine, report
from receiver import PORT, get, load, milliseconds, peak_megabytes, serving

WEEK = "the week's stats"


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


def measure(programs: Path, folder: str, store: str, sizes: list[int]) -> dict[str, float]:
    """Each size adds to the last, over the same week."""
    sent, times = 0, {}
    for seed, size in enumerate(sizes):
        with serving([programs / "seatrial", "serve", "--port", str(PORT), "--store", store], folder) as (pid, _):
            figures = load(programs, pid, size - sent + 511, seed)
            sent += figures["sent"]
            while (stats := json.loads(get("/api/stats")))["backlog"]:
                pass
            if stats["spans"] != sent:
                sys.exit(f"{sent:,} spans were sent, and {stats['spans']:,} are counted")
            time.sleep(15)  # For merges, and the last hours' totals.
            times, memory = query_times(), peak_megabytes(pid)
        asked = [programs / "seatrial", "prune", "--older-than", "1000d", "--dry-run", "--json", "--store", store]
        stored = json.loads(subprocess.run(asked, cwd=folder, check=True, capture_output=True).stdout)["bytes"]
        print(f"\n{store.partition(':')[0]} at {sent:,} spans: {figures}")
        print(f"{stored / sent:.0f} bytes a span, {memory:.0f} MB of memory at most")
        print("".join(f"{name}: {took:.0f} ms\n" for name, took in times.items()), end="", flush=True)
    return times


def main() -> None:
    ours = environment("seatrial-chdb", f"{ROOT}[chdb]", fresh=True)
    isolate()
    print(machine())
    sizes = sorted(map(int, sys.argv[1:])) or [10**6, 10**7]
    with tempfile.TemporaryDirectory() as folder:
        report(f"{WEEK} on ClickHouse", measure(ours, folder, f"chdb://{folder}/data", sizes)[WEEK], 1000, "ms")
    with tempfile.TemporaryDirectory() as folder:
        measure(ours, folder, "sqlite.db", sizes)


if __name__ == "__main__":
    main()
