"""How long each page takes at a million spans, and how much a first visit loads.

    python benchmarks/pages.py [SPANS]

It needs Linux, and ../shared. The runs are of the tau-bench transcripts: 50 cases, 200 trials. The comparison
is of each case's first two trials with its last two.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from harness import ROOT, environment, isolate, machine, report
from receiver import PORT, get, load, milliseconds, serving

TRANSCRIPTS = ROOT.parent / "shared" / "data" / "tau-bench-airline" / "transcripts.jsonl"


def first_visit(path: str) -> float:
    """Kilobytes on the wire: the page and its static files."""
    files = re.findall(r'"(/static/[^"]+)"', get(path).decode())
    size = 0
    for each in (path, *files):
        request = urllib.request.Request(f"http://127.0.0.1:{PORT}{each}", headers={"Accept-Encoding": "gzip"})
        with urllib.request.urlopen(request) as reply:
            size += len(reply.read())
    return size / 1000


def graded(programs: Path, folder: str, *trials: int) -> Any:
    lines = [line for line in TRANSCRIPTS.read_bytes().splitlines(keepends=True) if json.loads(line)["trial"] in trials]
    Path(folder, TRANSCRIPTS.name).write_bytes(b"".join(lines))
    command: list[str | Path] = [programs / "seatrial", "grade", TRANSCRIPTS.name, "--check", "tools", "--json"]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)


def first_milliseconds(path: str) -> float:
    """Before the server has anything about this page in memory."""
    started = time.perf_counter()
    get(path)
    return (time.perf_counter() - started) * 1000


def main() -> None:
    ours = environment("seatrial", str(ROOT), fresh=True)
    isolate()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        old, new, whole = (graded(ours, folder, *trials) for trials in ((0, 1), (2, 3), range(4)))
        with serving([ours / "seatrial", "serve", "--port", str(PORT)], folder) as (pid, _):
            sent = load(ours, pid, int((sys.argv[1:] or [1_001_000])[0]), 1)["sent"]
            while json.loads(get("/api/traces?limit=1"))["backlog"]:
                pass
            print(f"At {sent:,} spans:")
            trace = json.loads(get("/api/traces?until=3d&limit=1"))["traces"][0]
            failed = next(result for result in whole["results"] if result["status"] == "fail")
            pages = {
                "overview": "/",
                "overview, 24 hours": "/?since=24h",
                "overview, one model": "/?model=gpt-4o-mini",
                "overview, from India": "/?zone=Asia/Kolkata",
                "overview, one tool": "/?tool=send_email",
                "traces": "/traces",
                "traces, searched": f"/traces?search={max(trace['input'].split()[:10], key=len)}",
                "sessions": "/sessions",
                "a session": f"/session?id={trace['session']}",
                "a trace": f"/traces/{trace['trace_id']}",
                "a failed trial": f"/traces/{failed['trace_id']}",
                "runs": "/runs",
                "a run": f"/runs/{whole['run']}",
                "a run's causes": f"/runs/{whole['run']}?cause=all",
                "compare": f"/compare?old={old['run']}&new={new['run']}",
                "review": "/review",
                "judges": "/judges",
            }
            for name, path in pages.items():
                report(f"{name} (the first time: {first_milliseconds(path):.0f} ms)", milliseconds(path), 300, "ms")
            report("the heaviest first visit", max(map(first_visit, pages.values())), 200, "KB")


if __name__ == "__main__":
    main()
