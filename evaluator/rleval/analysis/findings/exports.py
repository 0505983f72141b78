"""The rules about a file or a bundle that is measured beside a checkpoint."""

from collections.abc import Iterator
from functools import partial

from rleval.analysis.findings.registry import MEASURING, Found, rule
from rleval.result.model import Result

#: The answer repeats these findings, since a reader would take the two for one policy.
ABOUT_EXPORTS = ("other-actions", "other-checkpoint", "not-checked")


def _with_outcome(outcome: str, result: Result) -> Iterator[Found]:
    for facts in result.checkpoints:
        if "verified" in facts and facts["verified"]["outcome"] == outcome:
            yield Found(f"{facts['verified']['reason']}.").about(facts["label"])


for _code in ABOUT_EXPORTS:
    rule(_code, MEASURING, each=True)(partial(_with_outcome, _code))
