"""Senders, eval runs, page loads and pruning at once, on a server that is killed at random.

    python benchmarks/soak.py [MINUTES]

One server lives through it all on the same store, since a process that is killed every minute can hide a leak. At the
end every acknowledged span must be there, unless it was old enough to prune. It needs Linux.
"""

import itertools
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPException
from pathlib import Path

from harness import ROOT, environment, isolate, machine, report

KILLED, STEADY = 14318, 14319
SPANS, TRACES = 8, 8
PAGES = ("/", "/traces", "/traces?search=parcel", "/sessions", "/runs", "/api/stats", "/metrics", "/review")
_DAY = 86400 * 10**9


def ask(port: int, path: str, body: bytes | None = None) -> int:
    """The status, or 0 if there was no reply."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=60) as reply:
            reply.read()
            return int(reply.status)
    except urllib.error.HTTPError as error:
        return error.code
    except (OSError, HTTPException):
        return 0


def request_of(trace_ids: list[str], start: int, rng: random.Random) -> bytes:
    def attributes() -> list[dict[str, object]]:
        given = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini", "user.id": rng.randrange(500)}
        given["gen_ai.output.messages"] = f"Your parcel {rng.randbytes(90).hex(' ', 3)}"
        return [{"key": key, "value": {"stringValue": str(value)}} for key, value in given.items()]

    times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**9)}
    spans = [
        {"traceId": trace_id, "spanId": f"{number + 1:016x}", "name": "chat", "attributes": attributes(), **times}
        for trace_id, number in itertools.product(trace_ids, range(SPANS))
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


class Soak:
    def __init__(self, seatrial: Path, folder: Path) -> None:
        self._seatrial, self._folder = seatrial, folder
        self.over, self.counts = threading.Event(), Counter[str]()
        self.acknowledged: list[str] = []
        self.megabytes: list[float] = []

    def command(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([self._seatrial, *arguments], cwd=self._folder, capture_output=True)

    def serve(self, port: int) -> subprocess.Popen[bytes]:
        with (self._folder / "server.log").open("a") as log:
            return subprocess.Popen([self._seatrial, "serve", "--port", str(port)], cwd=self._folder, stderr=log)

    def send(self, port: int, rng: random.Random) -> None:
        """A third of the traces are old, and are there to be pruned. What gets no 200 is sent again."""
        old, ids = rng.random() < 1 / 3, [rng.randbytes(16).hex() for _ in range(TRACES)]
        body = request_of(ids, time.time_ns() - old * 3 * _DAY, rng)
        while (status := ask(port, "/v1/traces", body)) != 200:
            self.counts[f"sending: {status}"] += 1
            if self.over.wait(0.5):
                return
        self.acknowledged += [] if old else ids

    def browse(self, rng: random.Random) -> None:
        self.counts[f"pages: {ask(STEADY, rng.choice(PAGES))}"] += 1

    def evaluate(self, _: random.Random) -> None:
        self.counts[f"runs: exit {self.command('run', 'helpdesk/seatrial.yaml').returncode}"] += 1

    def prune(self, _: random.Random) -> None:
        self.counts[f"pruning: exit {self.command('prune', '--older-than', '1d').returncode}"] += 1

    def kill(self, rng: random.Random) -> None:
        with self.serve(KILLED) as server:
            self.over.wait(rng.uniform(1, 60))
            server.kill()
        self.counts["kills"] += 1

    def repeat(self, seed: int, work: Callable[[random.Random], object], pause: float) -> None:
        rng = random.Random(seed)
        while not self.over.wait(pause):
            work(rng)

    def run(self, seconds: float) -> None:
        with self.serve(STEADY) as steady, ThreadPoolExecutor(10) as pool:
            status = Path(f"/proc/{steady.pid}/status")
            jobs: list[tuple[Callable[[random.Random], object], float]] = [
                (self.kill, 0),
                *[(lambda rng, port=port: self.send(port, rng), 0.3) for port in (KILLED, KILLED, KILLED, STEADY)],
                (self.browse, 2),
                (self.evaluate, 20),
                (self.prune, 45),
                (lambda _: self.megabytes.append(int(re.findall(r"RssAnon:\s*(\d+)", status.read_text())[0]) / 1e3), 1),
            ]
            running = [pool.submit(self.repeat, seed, *job) for seed, job in enumerate(jobs)]
            time.sleep(seconds)
            self.over.set()
            wait(running)
            steady.terminate()
        for job in running:
            job.result()

    def spans_by_trace(self) -> dict[str, int]:
        self.command("export", "all.jsonl")
        with (self._folder / "all.jsonl").open(encoding="utf-8") as lines:
            traces = (record for record in map(json.loads, lines) if record["type"] == "trace")
            return {trace["trace_id"]: len({span["span_id"] for span in trace["spans"]}) for trace in traces}


def main() -> None:
    ours = environment("seatrial-soak", str(ROOT), fresh=True)
    isolate()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "examples" / "helpdesk", Path(folder, "helpdesk"))
        soak = Soak(ours / "seatrial", Path(folder))
        soak.run(float((sys.argv[1:] or [30])[0]) * 60)
        stored = soak.spans_by_trace()
        listed = json.loads(soak.command("stats", "--since", "1d", "--source", "production", "--json").stdout)["spans"]
        complaints = [line for line in Path(folder, "server.log").read_text().splitlines() if " Serving " not in line]
    print(dict(sorted(soak.counts.items())), *complaints[:20], sep="\n")
    sent = len(soak.acknowledged) * SPANS
    print(f"{sent:,} recent spans were acknowledged, and the totals count {listed:,}")
    report("acknowledged spans that are missing", sum(SPANS - stored.get(each, 0) for each in soak.acknowledged), 0)
    step = len(soak.megabytes) // 6
    sixths = [statistics.median(soak.megabytes[start : start + step]) for start in range(0, 6 * step, step)]
    print(f"The steady server's memory in each sixth of the time: {[round(size) for size in sixths]} MB")
    report("its memory at the end, over that at half time", sixths[5] / sixths[2], 1.1)


if __name__ == "__main__":
    main()
