"""What a traced call costs a program, beside Langfuse's SDK. Both send to one `seatrial serve` on loopback.

python benchmarks/sdk.py
"""

import json
import statistics
import subprocess
import sys
import tempfile

from harness import ROOT, environment, isolate, machine, report
from receiver import PORT, get, serving

TRACES, SPANS = 2500, 4
URL = f"http://127.0.0.1:{PORT}"

SET_UP = {
    "seatrial": f"from seatrial import configure, flush, tool, trace\nconfigure(endpoint={URL!r})",
    "langfuse": f"""
from langfuse import Langfuse, observe as trace
flush = Langfuse(public_key="pk", secret_key="sk", host={URL!r}).flush
tool = trace(as_type="tool")
""",
}
# It flushes now and then, so that neither SDK saves time by dropping spans.
WORK = f"""
import time
PASSAGE = "Refunds are paid within five working days of the parcel's arrival. " * 6

@tool
def search(query, limit):
    return [{{"title": query, "text": PASSAGE}}]

@trace
def answer(question):
    return [search(question, limit=3) for _ in range({SPANS - 1})][0][0]["text"]

answer("warm up")
flush()
whole, own = time.process_time(), time.thread_time()
for number in range({TRACES}):
    answer(f"When do I get the money for order {{number}}?")
    if number % 250 == 249:
        flush()
print([(time.process_time() - whole) * 1e6 / {TRACES * SPANS}, (time.thread_time() - own) * 1e6 / {TRACES * SPANS}])
"""


def main() -> None:
    programs = {
        "seatrial": environment("seatrial", str(ROOT), fresh=True),
        "langfuse": environment("langfuse", "langfuse"),
    }
    isolate()
    print(machine())
    costs: dict[str, list[list[float]]] = {name: [] for name in programs}
    with (
        tempfile.TemporaryDirectory() as folder,
        serving([programs["seatrial"] / "seatrial", "serve", "--port", str(PORT)], folder),
    ):
        for name in [*programs] * 5:
            done = subprocess.run(
                [programs[name] / "python", "-c", SET_UP[name] + WORK], check=True, stdout=subprocess.PIPE
            )
            costs[name].append(json.loads(done.stdout))
        if (arrived := json.loads(get("/api/stats"))["spans"]) != 10 * (TRACES + 1) * SPANS:
            sys.exit(f"only {arrived:,} spans arrived")
    medians = {name: [statistics.median(column) for column in zip(*runs, strict=True)] for name, runs in costs.items()}
    for name, (whole, own) in medians.items():
        print(f"{name}: {whole:.0f} microseconds of CPU a span, {own:.0f} of them on the caller's thread")
    report("CPU a span, over Langfuse's", medians["seatrial"][0] / medians["langfuse"][0], 0.5)


if __name__ == "__main__":
    main()
