"""What a run was asked to do, and how its gate decided."""

from dataclasses import dataclass, field
from typing import Any, Literal

GateVerdict = Literal["pass", "regressed", "inconclusive", "failed", "error"]

_OPTIONS = {"shard": "--shard", "ids": "--case", "categories": "--category", "checks": "--check"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Gate:
    verdict: GateVerdict
    reasons: list[str] = field(default_factory=list)
    """Why it did not pass."""
    notes: list[str] = field(default_factory=list)
    """What a reader should know either way."""
    exit_code: int = 0
    broken: list[str] = field(default_factory=list)
    """Cases that always passed in the baseline, and have now failed too often for chance."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRecord:
    """A run apart from its results."""

    id: str
    suite: str
    """The suite's name."""
    path: str | None
    """The suite's file, if it has one."""
    started: float
    source: Literal["run", "grade"] = "run"
    baseline: str | None = None
    """Where the suite's baseline is, or would be."""
    needs_baseline: bool = False
    """The suite names that file, so its absence may be a mistake."""
    store: str | None = None
    """Where the store was when those paths were right."""
    variant: str | None = None
    agent: str | None = None
    """How the agent was named, without its secrets."""
    agent_version: str | None = None
    """A hash of the agent's settings and of the file that defines it."""
    commit: str | None = None
    trials: int = 1
    """Trials of each case in one round."""
    planned: int = 0
    """How many cases the run set out to cover."""
    selection: dict[str, Any] = field(default_factory=dict)
    """The filters that made this run less than the whole suite."""
    missing: list[str] = field(default_factory=list)
    """The suite's cases that `grade` was given no trial of, the critical ones first."""
    unfinished: list[str] = field(default_factory=list)
    """The incomplete runs that `grade` took trials from."""
    checks: dict[str, str] = field(default_factory=dict)
    """The version of each check that the suite gives to every case."""
    judge: str | None = None
    """The judge's version, if any check asks one."""
    judge_models: list[str] = field(default_factory=list)
    judged: dict[str, str] = field(default_factory=dict)
    """For each check that asks the judge, the version of its prompt and judge together."""
    kinds: dict[str, str] = field(default_factory=dict)
    """The built-in behind each check that was given another name."""
    calibrations: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the baseline knew of those checks' calibration."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The suite's `scorecard`, `gate` and `prices`, as JSON."""
    complete: bool = False
    gate: Gate | None = None

    @property
    def revision(self) -> str | None:
        """The commit, whether or not files had been edited since."""
        return self.commit and self.commit.removesuffix("-dirty")

    @property
    def filters(self) -> str:
        """The selection, as the user would type it."""
        values = ((key, self.selection[key]) for key in _OPTIONS if key in self.selection)
        typed = (f"{_OPTIONS[key]} {item}" for key, value in values for item in ([value] if key == "shard" else value))
        return " ".join(typed) or "some of its trials"
