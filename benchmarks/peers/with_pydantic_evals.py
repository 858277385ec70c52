"""The runner benchmark's work in pydantic-evals, which stores nothing."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected, Evaluator, EvaluatorContext


@dataclass
class Regex(Evaluator):
    def evaluate(self, ctx: EvaluatorContext) -> bool:
        return bool(re.search(r"\d+", ctx.output))


with Path(sys.argv[1]).open() as lines:
    cases = [
        Case(name=row["id"], inputs=row["input"], expected_output=row["reference"]) for row in map(json.loads, lines)
    ]
dataset = Dataset(name="benchmark", cases=cases, evaluators=[EqualsExpected(), Contains("answer"), Regex()])
report = dataset.evaluate_sync(lambda text: f"The answer to {text}", max_concurrency=4, progress=False)
print(sum(all(result.value for result in case.assertions.values()) for case in report.cases), "passed")
