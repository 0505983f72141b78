"""What a result holds about several policies: comparisons, and groups of replicates."""

from typing import Any, Literal

from pydantic import Field

from rleval.result.delay import Delay
from rleval.result.estimates import (
    Interval,
    MeanReturn,
    Ratio,
    Record,
    ReturnChange,
    left_out_if_empty,
)
from rleval.result.fields import Count, Outcome


class Comparison(Record):
    base: str
    new: str
    #: Where two studies are compared: the command whose runs these are.
    command: str | None = left_out_if_empty(None)
    base_us: float
    new_us: float
    ratio: float
    low: float | None
    high: float | None
    #: Whether the ends are left out because they lie too far apart.
    too_wide: bool = left_out_if_empty(False)
    verdict: Literal["faster", "slower", "inconclusive"]
    machine_ratio: float | None = None
    #: The ratio that the machine's own change of speed could have caused.
    machine_explains: float | None = None
    #: It takes that one's place for undisturbed times: new over base of the probe's time.
    probe_ratio: float | None = left_out_if_empty(None)
    p99_ratio: float | None = None
    p99_low: float | None = None
    #: By statistic, the ratios that checks judge. Earlier releases lack them.
    by_metric: dict[str, Ratio] = {}
    gate: Outcome | None = None
    #: Within one command: the two runs' places in `runs`.
    base_run: int | None = None
    new_run: int | None = None
    #: New minus base. For two runs, their episodes are paired by seed.
    return_change: ReturnChange | None = None
    #: The same for the entries of `info`, and for each policy's return.
    info_change: dict[str, ReturnChange] = left_out_if_empty({})
    policy_return_change: dict[str, ReturnChange] = left_out_if_empty({})


class Group(Record):
    """Policies that are replicates of each other, such as one trial's seeds, on one set-up."""

    label: str
    #: The members' places in `runs`, and how many they are.
    runs: list[int] = Field(min_length=1)
    n: Count
    #: Those of the members' `settings` that they all share.
    settings: dict[str, Any] = {}
    #: The means over the members. None if one of them lacks the figure.
    time_us: Interval | None = None
    mean_return: MeanReturn | None = None
    info: dict[str, MeanReturn] = left_out_if_empty({})
    policy_returns: dict[str, MeanReturn] = left_out_if_empty({})
    #: Against the first group on the same set-up.
    comparison: Comparison | None = None
    delay: Delay | None = left_out_if_empty(None)
