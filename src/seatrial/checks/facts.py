"""The answer states what it should, and nothing that it should not."""

from typing import ClassVar

from seatrial.checks.base import BuiltIn
from seatrial.checks.phrases import states, tokens
from seatrial.model.cases import Case
from seatrial.model.trials import Dimension, Trial, Verdict
from seatrial.validation import Phrases, options
from seatrial.values import plural, quote


@options
class Facts(BuiltIn):
    """The case's `expected_facts` are stated and its `forbidden_facts` are not; likewise those given here."""

    main: ClassVar[str] = "expected"
    feeds: ClassVar[Dimension] = "accuracy"
    expected: Phrases = ()
    forbidden: Phrases = ()

    def applies(self, case: Case) -> bool:
        return bool(self.expected or self.forbidden or case.expected_facts or case.forbidden_facts)

    def __call__(self, trial: Trial) -> Verdict:
        expected, forbidden = self.expected + trial.case.expected_facts, self.forbidden + trial.case.forbidden_facts
        text = trial.said
        words = tokens(text)
        missing = [fact for fact in expected if not states(words, fact, text)]
        stated = [fact for fact in forbidden if states(words, fact, text)]
        count = len(expected) + len(forbidden)
        faults = [
            f"{label} {', '.join(map(quote, facts))}"
            for label, facts in (("missing", missing), ("states the forbidden", stated))
            if facts
        ]
        reason = "; ".join(faults) or f"{plural(count, 'fact')} as expected"
        return Verdict.of(not faults, reason, 1 - (len(missing) + len(stated)) / count)
