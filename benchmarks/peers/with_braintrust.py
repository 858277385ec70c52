"""The runner benchmark's work in Braintrust's local mode, which stores nothing."""

import json
import re
import sys
from pathlib import Path

from braintrust import Eval


def equals(output: str, expected: str) -> bool:
    return output == expected


def contains(output: str) -> bool:
    return "answer" in output


def regex(output: str) -> bool:
    return bool(re.search(r"\d+", output))


with Path(sys.argv[1]).open() as lines:
    data = [{"input": case["input"], "expected": case["reference"]} for case in map(json.loads, lines)]
done = Eval(
    "benchmark",
    data=data,
    task=lambda text: f"The answer to {text}",
    scores=[equals, contains, regex],
    no_send_logs=True,
)
print(sum(all(result.scores.values()) for result in done.results), "passed")
