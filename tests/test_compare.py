import json

import pytest
from conftest import shared
from helpers import numbered
from scipy import stats

AGENT = """
    import os, seatrial
    def answer(text, wrong=os.environ.get("WRONG", ""), calls=1):
        for _ in range(calls):
            with seatrial.span("chat", kind="model", model="gpt-4o-mini") as step:
                step.record(input_tokens=1000, output_tokens=100)
        return "wrong" if text in wrong.split() else "right"
"""


def test_compare_names_what_broke_and_what_was_fixed(project):
    project.suite(AGENT, [{**case, "category": "ab"[index % 2]} for index, case in enumerate(numbered(10))], trials=5)
    old = project("run", "--json", WRONG="0")
    project("accept")
    project.write("old.json", old.out)
    (project.folder / "seatrial.baseline.json").rename("kept.json")
    new = project("run", "--json", WRONG="1 3 5").json["run"]

    for side in (old.json["run"], "old.json", "kept.json"):
        done = project("compare", side, new, "--json")
        report = done.json
        assert (report["broken"], report["fixed"]) == (["c1", "c3", "c5"], ["c0"])
        assert (done.code, report["gate"]["verdict"], report["difference"]["value"]) == (
            1,
            "regressed",
            pytest.approx(-0.2),
        )
        assert [item["difference"]["value"] for item in report["categories"].values()] == pytest.approx([0.2, -0.6])
        assert report["dimensions"]["cost"]["difference"]["value"] == pytest.approx(0)
    text = project("compare", "kept.json", new).out
    assert "Broke: c1, c3, c5" in text
    assert "-20.0" in text
    assert project("compare", "kept.json", "kept.json").code == 0


def test_two_halves_of_one_agents_trials_do_not_differ(project):
    records = [json.loads(line) for line in shared("data/tau-bench-airline/transcripts.jsonl").read_text().splitlines()]
    runs, means = [], []
    for half in ((0, 1), (2, 3)):
        chosen = sorted((item for item in records if item["trial"] in half), key=lambda item: item["case"])
        path = project.write("half.jsonl", "\n".join(map(json.dumps, chosen)))
        runs.append(project("grade", path, "--check", "label=reward", "--json").json["run"])
        means.append(
            [
                (a["labels"]["reward"] + b["labels"]["reward"]) / 2
                for a, b in zip(chosen[::2], chosen[1::2], strict=True)
            ]
        )

    report = project("compare", *runs, "--json").json

    expected = stats.ttest_rel(means[1], means[0]).confidence_interval()
    assert (report["difference"]["low"], report["difference"]["high"]) == pytest.approx(tuple(expected))
    assert (report["cases"], report["gate"]["verdict"]) == (50, "pass")
    assert report["p_value"] > 0.05


def test_runs_with_no_case_in_common_are_refused(project):
    runs = []
    for cases in (numbered(2), numbered(4)[2:]):
        project.suite(AGENT, cases)
        runs.append(project("run", "--json").json["run"])
    assert project("compare", *runs).code == 2


def test_variants_stand_side_by_side(project):
    project.write("agent.py", AGENT)
    cheap = {"function": "agent.py:answer", "args": {"wrong": "1 2 3"}}
    careful = {"function": "agent.py:answer", "args": {"calls": 3}}
    project.write("seatrial.yaml", {"variants": {"careful": careful, "cheap": cheap}, "cases": numbered(10)})

    done = project("run", "--json")

    first, second = done.json["variants"]
    assert (done.code, second["variant"], second["difference"]["value"]) == (1, "cheap", pytest.approx(-0.3))
    assert first["usage"]["cost_usd"] == pytest.approx(3 * second["usage"]["cost_usd"])
    assert "$0.00063" in project("run").out
    assert project("accept").code == 2
    assert project("accept", first["run"]).code == 0
    assert project("run", "--variant", "careful").code == 0
