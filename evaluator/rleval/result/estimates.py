"""The base of a result's records, and the figures that come with an interval."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from rleval.result.fields import Amount, Count, Signed


class Record(BaseModel):
    # Unknown fields are kept, so that a result from a later release of this schema stays whole.
    model_config = ConfigDict(
        extra="allow",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )


def left_out_if_empty(default: Any) -> Any:
    """For a field that the JSON has only where it says something."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Interval(Record):
    """An estimate with its 95% interval, which a single repeat or episode cannot give."""

    value: Signed
    low: Signed | None = None
    high: Signed | None = None
    #: Whether the ends are left out because they lie too far apart.
    too_wide: bool = left_out_if_empty(False)

    def as_time_us(self) -> "Interval":
        """Of a rate per second: the microseconds for each."""
        time = Interval(value=1e6 / self.value if self.value else 0, too_wide=self.too_wide)
        if self.low and self.high:
            time.low = 1e6 / self.high
            time.high = 1e6 / self.low
        return time


class MeanReturn(Interval):
    #: How many episodes it is the mean of, or a group's members. Earlier releases lack it.
    n: Count | None = None
    #: How many of those were cut by --max-episode-steps.
    cut: Count | None = None


class ReturnChange(MeanReturn):
    """A new mean return minus a base's."""

    #: The base's mean return, over the same episodes.
    base: Signed


class ReturnEpisodes(Record):
    """The whole episodes of --return-episodes, in the order of their seeds."""

    #: The one that played them.
    backend: str
    first_seed: int
    returns: list[Signed] = Field(min_length=1)
    steps: list[Count]
    #: The seeds of those that --max-episode-steps ended.
    cut_seeds: list[int] = []
    #: By the place of each episode that has any.
    info: dict[int, dict[str, Signed]] = left_out_if_empty({})
    policy_returns: dict[int, dict[str, Signed]] = left_out_if_empty({})


class Ratio(Record):
    """New over base time, with what it takes to work out an interval at any level."""

    value: Annotated[float, Field(gt=0, le=1e18)]
    #: The standard error of its logarithm, which a single repeat cannot give.
    error: Amount | None = None
    #: The degrees of freedom of that error.
    freedom: Annotated[float, Field(ge=1)] = 1
    #: A factor by which it may be off as a whole. Its interval also holds the value without it.
    bias: Annotated[float, Field(gt=0, le=1e18)] = 1
    #: Factors by which a disturbed machine may have raised it, or lowered it.
    too_high_by: Annotated[float, Field(ge=1, le=1e18)] = left_out_if_empty(1)
    too_low_by: Annotated[float, Field(ge=1, le=1e18)] = left_out_if_empty(1)


class Speedup(Record):
    ratio: Amount
    low: Amount | None = None
    high: Amount | None = None
    #: Whether the ends are left out because they lie too far apart.
    too_wide: bool = left_out_if_empty(False)


class Undisturbed(Record):
    """What a run took while nothing else slowed the machine."""

    #: The median action, in microseconds. It has the form of a ratio for the sake of its interval.
    action: Ratio
    #: The same with no env between the actions. None on an idle machine.
    alone: Ratio | None = None
    #: The action's median in successive stretches of the repeats. Empty on an idle machine.
    over_time_us: list[Amount] = left_out_if_empty([])
    #: Whether so few calls were disturbed that all of them count.
    is_idle: bool = left_out_if_empty(False)
    #: Whether there were enough such calls. If not, the least disturbed ones stand in.
    is_enough: bool
    #: Whether they are from so few moments that it is worth waiting for more.
    wants_more: bool = left_out_if_empty(False)
    #: The factor by which disturbances may have raised the median of all calls.
    slowing: Annotated[float, Field(ge=1, le=1e18)] = 1
    #: The probe's undisturbed time. Two results with the same one are of equally fast machines.
    probe_us: Annotated[float, Field(gt=0, le=1e18)]
    #: The standard deviation of that time's logarithm, from second to second.
    wander: Annotated[float, Field(ge=0, le=1)] = left_out_if_empty(0)
