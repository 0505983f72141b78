"""The outcome of something that the user asked rleval to make sure of."""

from typing import Literal

from rleval.result.estimates import Record, left_out_if_empty
from rleval.result.fields import Outcome, Signed

Kind = Literal["slowdown", "return", "budget", "agreement"]
#: What a command can play more of.
Evidence = Literal["repeats", "episodes"]


class Check(Record):
    kind: Kind
    #: The run, policy or group that is judged.
    subject: str
    outcome: Outcome
    #: A clause that names the subject, without a full stop.
    reason: str
    #: Unless it passed: what the user can do.
    fix: str = left_out_if_empty("")
    #: Of a slowdown: the statistic that is judged.
    metric: str | None = left_out_if_empty(None)
    #: The largest slowdown or fall that the interval leaves open, as a share.
    worst: Signed | None = left_out_if_empty(None)
    #: If it cannot judge: more of what could settle it.
    lacks: Evidence | None = left_out_if_empty(None)

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"
