"""What one worker is asked to play in one repeat, and what it brings back."""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rleval.measure.probe import BestTimes, RatedCalls
from rleval.options.types import Limit
from rleval.result.estimates import ReturnEpisodes
from rleval.result.histogram import Histogram
from rleval.result.model import PHASES, Budget, Run


class Load(NamedTuple):
    """One schedule of requests for a server."""

    per_s: float
    requests: int
    agents: int
    #: With the work's seed, it decides when the requests arrive.
    number: int = 0
    #: How long a request may wait for its batch to fill.
    wait_ns: int = 0
    #: Answer each at once with no policy, which shows the delays of the machine itself.
    without_policy: bool = False
    #: It skips long waits, but only as far as that leaves so many real seconds.
    real_seconds: float = 0
    #: It is given up once so many requests have waited longer than `late_ns`.
    most_late: int = sys.maxsize
    late_ns: int = sys.maxsize
    #: If set, so many requests arrive at once on each tick, and none between.
    burst: int = 0


class Delays(NamedTuple):
    """How late actions are. Each one's delay is drawn from these, in steps of the env."""

    steps: tuple[int, ...]
    weights: tuple[int, ...] = (1,)
    #: Whether an action is started at every step, and not only once the last has arrived.
    pipelined: bool = False
    #: Whether the env may get an action that its mask no longer allows.
    allows_masked: bool = False


@dataclass(frozen=True)
class Work:
    """What one worker plays in one repeat. It ends at whichever limit comes first."""

    seed: int = 0
    #: Episodes 0 to N - 1, over all workers.
    episodes: int | None = None
    #: Steps for each env, or calls for `forward`.
    steps: int | None = None
    seconds: float | None = None
    worker: int = 0
    workers: int = 1
    envs: int = 1
    max_episode_steps: int = sys.maxsize
    record_actions: bool = False
    #: Keep the first actions, for the check that all backends played alike.
    keep_actions: bool = False
    #: Whether the policy keeps what it remembers across episodes, so that a leak there adds up.
    resumes: bool = False
    #: For messages: the number of the first episode, where earlier ones were played apart.
    first_episode: int = 0
    #: The entries to keep of each episode's last info.
    info_keys: tuple[str, ...] = ()
    rate_hz: float | None = None
    deadline_ms: float | None = None
    #: For a server. Without one, it takes full batches back to back.
    load: Load | None = None
    #: Whether the machine is probed between the steps.
    is_probed: bool = False
    #: Whether a paced loop leaves out the ticks that it is too late for.
    drops_ticks: bool = False
    #: What a delay has beside the measured response, such as a network link.
    extra_ms: float = 0
    delays: Delays | None = None

    def unpaced(self) -> "Work":
        return replace(self, rate_hz=None, deadline_ms=None)


class EpisodeSample(NamedTuple):
    number: int
    steps: int
    total_reward: float
    action_ns: int
    env_ns: int
    complete: bool
    capped: bool
    actions: list[Any] | None
    info: dict[str, float]
    #: Only in a multi-agent env.
    policy_returns: dict[str, float]


class Stretch(NamedTuple):
    """The time between two flushes of the ledger."""

    steps: int
    ns: tuple[int, ...]  # by phase
    rss_bytes: int

    def plus(self, later: "Stretch") -> "Stretch":
        ns = tuple(a + b for a, b in zip(self.ns, later.ns, strict=True))
        return Stretch(self.steps + later.steps, ns, later.rss_bytes)


def thinned(series: list[Stretch], limit: int) -> list[Stretch]:
    """Merge the shortest neighbours until the series fits, so that it stays evenly spaced."""
    series = list(series)
    while len(series) > limit:
        lengths = [sum(stretch.ns) for stretch in series]
        at = min(range(len(series) - 1), key=lambda i: lengths[i] + lengths[i + 1])
        series[at : at + 2] = [series[at].plus(series[at + 1])]
    return series


@dataclass
class Samples:
    """What one worker measured in one repeat."""

    wall_ns: int = 0
    ns: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PHASES, 0))
    steps: int = 0
    discarded_steps: int = 0
    #: By phase name; for multi-agent runs also by (policy, phase).
    histograms: defaultdict[Any, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    agent_steps: Counter[str] = field(default_factory=Counter)
    episodes: list[EpisodeSample] = field(default_factory=list)
    #: By episode: the numbers of its first actions, a row per step.
    actions: dict[int, np.ndarray] = field(default_factory=dict)
    #: The names of the numbers in the last info of an episode.
    info_offered: set[str] = field(default_factory=set)
    #: Of all episodes that ended, listed or not: their returns' sum, and sum of squares.
    ended_returns: tuple[float, float] = (0.0, 0.0)
    #: Each short turn's median action time.
    turn_p50_ns: list[float] = field(default_factory=list)
    #: Where the machine was probed: the calls in the loop and alone, and the probe's best time.
    rated: RatedCalls = field(default_factory=RatedCalls)
    rated_alone: RatedCalls = field(default_factory=RatedCalls)
    best_probe_ns: float = np.inf
    best_cache_ns: float = np.inf
    finished_episodes: int = 0
    capped_episodes: int = 0
    total_reward: float = 0.0
    missed_deadlines: int = 0
    #: Of a server: the rate of requests over that of its full batches. Infinite if it was stopped.
    utilisation: float = 0.0
    #: The responses in each of its successive stretches.
    stretches: list[Histogram] = field(default_factory=list)
    #: The size and the nanoseconds of each batch, unless there were very many.
    batches: np.ndarray | None = None
    #: The part of `wall_ns` that was only jumped over.
    skipped_ns: int = 0
    #: How many of its agents had a state of their own.
    agents_kept: int = 0
    series: list[Stretch] = field(default_factory=list)
    first_call_ns: int | None = None
    first_resets_ns: int = 0
    fixed_workload_ns: int | None = None
    page_faults: int = 0
    gpu: dict[str, Any] | None = None
    tracemalloc: bool = False
    #: Whether the network could not be renewed.
    one_copy: bool = False
    #: Whether it kept to the core of its turns. None unless it is one local thread on a CPU.
    pinned: bool | None = None
    complete: bool = False


class Served(NamedTuple):
    """A schedule, and what came of it."""

    load: Load
    samples: Samples

    @property
    def real_seconds(self) -> float:
        return (self.samples.wall_ns - self.samples.skipped_ns) / 1e9


class Searched(NamedTuple):
    #: The highest rate that met the budget, or 0.
    per_s: float
    schedules: list[Served]


@dataclass
class LoadLog:
    """All schedules that a server was given."""

    limits: list[Limit]
    #: One agent's requests per second, if that is known.
    agent_hz: float | None
    #: Set if one load was tested, and none was searched for.
    agents: int | None
    #: The largest batch, and about how long it takes.
    largest: int
    full_batch_ns: float
    searches: list[Searched] = field(default_factory=list)
    #: With `agents`: the short schedules of their load, by which policies are compared.
    repeats: list[Served] = field(default_factory=list)
    #: Those at the rate that is reported, and what they came to. None until that is final.
    judged: list[Served] = field(default_factory=list)
    budget: Budget | None = None
    #: All others.
    others: list[Served] = field(default_factory=list)
    without_policy: Samples | None = None
    #: The rate that one process was shown to serve. For `agents` that are too many, a lower one.
    served_per_s: float = 0
    agents_on_one_tick: int | None = None

    @property
    def schedules(self) -> list[Served]:
        searched = (each for search in self.searches for each in search.schedules)
        every = (*searched, *self.repeats, *self.others, *self.judged)
        return list({each.load.number: each for each in every}.values())


@dataclass
class RunLog:
    """Everything measured for one run of a command, before any statistics."""

    #: With the fields that are known without measuring: settings, start-up and agreement.
    run: Run
    work: Work = field(default_factory=Work)
    #: For each repeat, each worker's samples.
    repeats: list[list[Samples]] = field(default_factory=list)
    whole_episode: Samples | None = None
    #: Shared by all runs of its policy and precision.
    return_episodes: ReturnEpisodes | None = None
    #: Likewise shared: by the delay in steps, the same episodes with late actions.
    late_episodes: dict[int, ReturnEpisodes] = field(default_factory=dict)
    #: The delays that were measured for this run, and the episodes that were played with them.
    in_real_time: tuple[Delays, ReturnEpisodes] | None = None
    info_offered: set[str] = field(default_factory=set)
    #: So many short turns share a copy of the network. None without short turns.
    turns_per_block: int | None = None
    #: Where the machine was probed: the best time known for it.
    best_times: BestTimes | None = None
    loads: LoadLog | None = None
    nodes: list[str] = field(default_factory=list)
    settled: bool = True
    greedy: bool = True
