"""The gate of --fail-if-slower, the same for a command, `compare` and `study`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evaluator.messages.errors import RunFailed
from evaluator.result.comparing import Comparison
from evaluator.result.fields import GateOutcome, GateRecord

#: Times of the machine's fixed workload within this factor count as one machine speed.
SAME_SPEED = 1.1


@dataclass
class Gate:
    """It passes only if every run has a partner, and is estimated to be within the limit."""

    #: The slowdown that is allowed, in percent.
    limit: float
    #: The runs that are shown to be beyond the limit, each with the low end of its ratio.
    slower: dict[str, float] = field(default_factory=dict)
    #: Why other runs cannot be judged.
    reasons: list[str] = field(default_factory=list)
    #: The highest ratio that the interval of a run that passed leaves open.
    highest_ratio: float | None = None

    @classmethod
    def over(
        cls, limit: float, comparisons: Sequence[Comparison], reasons: Sequence[str]
    ) -> "Gate":
        """Also marks each comparison. `reasons` are about the runs that have no comparison."""
        gate = cls(limit, reasons=list(reasons))
        for each in comparisons:
            each.gate = gate._judge(each)
        return gate

    def _judge(self, each: Comparison) -> GateOutcome:
        allowed = 1 + self.limit / 100
        machine = each.machine_explains or 1.0
        if each.low is None or each.high is None:
            why = "has too few repeats for an interval, or too uneven ones"
        elif each.low > allowed * max(1, machine):
            self.slower[each.new] = each.low
            return "failed"
        elif each.low > allowed:
            why = "is slower, but so was the machine"
        elif each.ratio > allowed:
            why = f"seems {each.ratio - 1:.0%} slower, but its interval is too wide to be sure"
        elif machine < 1 / SAME_SPEED and each.ratio > allowed * machine:
            why = "ran on a machine that had become faster, which may hide a slowdown"
        else:
            self.highest_ratio = max(each.high, self.highest_ratio or 0)
            return "passed"
        self.reasons.append(f"{each.new} {why}")
        return "cannot judge"

    def include(self, other: "Gate", command: str) -> None:
        """For a study, whose gate is over all of its commands."""
        self.slower |= {f"{name} in {command}": low for name, low in other.slower.items()}
        self.reasons += [f"in {command}, {why}" for why in other.reasons]
        if other.highest_ratio is not None:
            self.highest_ratio = max(other.highest_ratio, self.highest_ratio or 0)

    @property
    def outcome(self) -> GateOutcome:
        if self.slower:
            return "failed"
        return "cannot judge" if self.reasons or self.highest_ratio is None else "passed"

    def as_json(self) -> GateRecord:
        return {
            "outcome": self.outcome,
            "reasons": self._why_not_judged(),
            "slower": list(self.slower),
            "highest_ratio": self.highest_ratio if self.outcome == "passed" else None,
        }

    def failure(self) -> RunFailed | None:
        """The error to raise, unless the gate passed."""
        for name, low in self.slower.items():
            return RunFailed(
                f"{name} is at least {low - 1:.1%} slower, beyond --fail-if-slower {self.limit:g}."
            )
        if self.outcome == "passed":
            return None
        return RunFailed(
            f"--fail-if-slower cannot judge: {'; '.join(self._why_not_judged())}.",
            "Measure both policies with the same flags, on a quiet machine and with more "
            "--repeats.",
        )

    def _why_not_judged(self) -> list[str]:
        if self.outcome == "cannot judge" and not self.reasons:
            return ["no two runs were compared"]
        return self.reasons
