"""What a result of `rleval delay` holds for a run, or for a group."""

from pydantic import Field

from rleval.result.estimates import (
    MeanReturn,
    Record,
    ReturnChange,
    ReturnEpisodes,
    left_out_if_empty,
)
from rleval.result.fields import Amount, Count, Outcome, Signed


class LateReturn(Record):
    """The same episodes with late actions. All but `episodes` is empty where it is withheld."""

    #: None for a group, whose members have them.
    episodes: ReturnEpisodes | None = left_out_if_empty(None)
    mean_return: MeanReturn | None = None
    #: Against the same seeds without a delay.
    return_change: ReturnChange | None = None
    #: Whether a fall beyond --tolerance is ruled out, shown, or neither.
    outcome: Outcome | None = None
    #: In a multi-agent env: the policy whose own return gave that outcome, if one did.
    worst_policy: str | None = left_out_if_empty(None)
    info: dict[str, MeanReturn] = left_out_if_empty({})
    policy_returns: dict[str, MeanReturn] = left_out_if_empty({})


class CurvePoint(LateReturn):
    steps: Count


class RealTime(LateReturn):
    """With delays that are drawn from those of the paced loop."""

    #: The share of the timed actions that were a step late, or more.
    late_share: Amount
    #: The median and the longest delay, with --extra-ms.
    typical_ms: Amount
    longest_ms: Amount
    #: By the delay in steps, how many timed actions had it.
    counts: dict[int, Count] = left_out_if_empty({})
    #: The tolerated delay minus the typical one.
    margin_ms: Signed | None = None
    #: Its mean return minus that of the first policy or group on the same set-up.
    change_from_first: ReturnChange | None = left_out_if_empty(None)


class Delay(Record):
    #: The longest delay that is shown to hold, as are all shorter ones. None while in doubt.
    tolerated_steps: Count | None = None
    #: Only with --rate, as is `measured`.
    tolerated_ms: Amount | None = None
    curve: list[CurvePoint] = Field(min_length=1)
    measured: RealTime | None = None
