"""What a run of `rleval capacity` found."""

from rleval.result.estimates import Interval, Record
from rleval.result.fields import Amount, Count


class LoadPoint(Record):
    """The time from a request's arrival to its action, over the schedules at about one rate."""

    offered_per_s: Amount
    served_per_s: Amount
    p50_us: Amount
    p99_us: Amount | None
    p90_us: Amount | None = None
    mean_us: Amount | None = None
    max_us: Amount | None = None
    requests: Count = 0
    queue_grew: bool = False
    met: bool = False


class Capacity(Record):
    #: The highest rate that was shown to meet the budget, or 0. It is its interval's low end.
    requests_per_s: Interval
    #: The same in agents, if one agent's rate was given.
    agents: Count | None
    mean_batch: Amount
    curve: list[LoadPoint]
    #: The rate at which the run's budget and times were measured.
    offered_per_s: Amount = 0
    queue_grew: bool = False
    #: False if the command ended before the rate was confirmed.
    confirmed: bool = True
    #: The real seconds for which that rate was served. Earlier releases lack it.
    judged_s: Amount | None = None
    #: For the load of --agents: how many of them one process serves, and the cores for them all.
    agents_per_process: Count | None = None
    cores_needed: Count | None = None
    #: How many agents fit if they all ask at the same moment.
    agents_on_one_tick: Count | None = None
    #: The agents whose state was in memory at that rate, if there was no room for all.
    agents_kept: Count | None = None
    #: By each statistic of the budget: the delay of requests that no policy had to answer.
    without_policy_us: dict[str, Amount] = {}
