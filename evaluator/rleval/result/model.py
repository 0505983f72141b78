"""What a command returns. Its attributes are the JSON fields; docs/results.md explains them."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, GetPydanticSchema, PrivateAttr

from rleval.result.capacity import Capacity
from rleval.result.checks import Check
from rleval.result.comparing import Comparison, Group
from rleval.result.delay import Delay
from rleval.result.estimates import (
    Interval,
    MeanReturn,
    Record,
    ReturnChange,
    ReturnEpisodes,
    Speedup,
    Undisturbed,
    left_out_if_empty,
)
from rleval.result.fields import (
    Amount,
    Count,
    Details,
    MachineFacts,
    PolicyFacts,
    Signed,
)
from rleval.result.histogram import Histogram
from rleval.result.saving import save_text
from rleval.system.own_files import sealed_json

SCHEMA = 1
ACTION_PHASES = ("preprocess", "forward", "postprocess")
PHASES = (*ACTION_PHASES, "env", "reset", "idle", "other")
#: What tells one run of a command from another.
LAYOUT_KEYS = ("workers", "envs_per_worker", "batch_size")
RUN_KEYS = ("backend", "device", "precision", "threads", *LAYOUT_KEYS)

#: Under --rate: the response, had the system woken the loop on time.
OWN_RESPONSE = "response_if_woken_on_time"

#: The samples that a percentile needs, by MLPerf's rule.
ENOUGH = {"p90": 64, "p99": 662}

#: A TypedDict stays a plain dict, with any keys that a later release adds. `load` checks its types.
AS_DICT = GetPydanticSchema(lambda _, schema_of: schema_of(dict[str, Any]))


class Finding(Record):
    code: str
    message: str
    evidence: dict[str, Any] = {}
    #: The labels of the policies that it is about. Empty for all.
    about: list[str] = left_out_if_empty([])
    #: Whether this case puts nothing in doubt, although its code can.
    harmless: bool = left_out_if_empty(False)


class Latency(Record):
    n: Count
    mean: Amount
    p50: Amount
    p90: Amount | None
    p99: Amount | None
    max: Amount


class Episode(Record):
    index: int
    seed: int
    steps: Count
    return_: float = Field(alias="return")
    action_s: Signed
    env_s: Signed
    complete: bool
    #: Stopped by --max-episode-steps.
    capped: bool = False
    actions: list[Any] | None = left_out_if_empty(None)
    info: dict[str, Signed] = left_out_if_empty({})
    policy_returns: dict[str, Signed] = left_out_if_empty({})

    @property
    def has_ended(self) -> bool:
        return self.complete or self.capped


class Repeat(Record):
    steps: Count
    wall_s: Amount
    steps_per_s: Amount
    #: Over all of its calls: the action's p50, or for throughput the time per step.
    time_us: Amount
    seconds: dict[str, float]
    #: The time that a fixed workload took just before, which shows the machine's own speed.
    reference_us: Amount | None = None
    complete: bool = True
    #: The action's mean and percentiles, and its median in each short turn.
    action_us: dict[str, Amount] = {}
    turns_us: list[Amount] = []
    #: For each of those turns: the median of its undisturbed calls, or 0 if it has too few.
    undisturbed_turns_us: list[Amount] = left_out_if_empty([])
    #: Where there is a deadline: the same figures from the moment that each action was due.
    response_us: dict[str, Amount] = left_out_if_empty({})
    #: By `action` and `response`, where the calls are too few for a p99 that can stand alone.
    rough_p99_us: dict[str, Amount] = left_out_if_empty({})


class WorkerFigures(Record):
    worker: int
    node: str
    gpu: str | None = None
    steps: Count
    discarded_steps: Count
    idle_s: float
    seconds: dict[str, float]


class Agreement(Record):
    actions: float
    #: Of the network's outputs. None for a file that gives only actions.
    max_abs_error: float | None
    inputs: str
    samples: int = 0
    ties: int = 0
    #: For continuous actions: the largest error, as a share of the action's range.
    max_action_error: float | None = None
    #: The share of timed actions that equal those of the policy's first greedy fp32 run.
    timed_actions: float | None = None
    #: The share of RLlib's actions that were one and the same. A constant would agree that often.
    commonest_action: float | None = None

    @property
    def lowest(self) -> float:
        return self.actions if self.timed_actions is None else min(self.actions, self.timed_actions)


class ModelSize(Record):
    """The acting network, per observation. A multiply-add is two FLOPs."""

    parameters: Count
    flops: Count | None
    bytes: Count


class JudgedLimit(Record):
    """One --budget, for one run."""

    #: None if the samples cannot tell.
    met: bool | None
    statistic: str
    limit_us: Amount
    upper_us: Amount | None = None
    #: Why it is not met, where its own estimate does not show that. It follows the run's name.
    cause: str | None = left_out_if_empty(None)


class Budget(JudgedLimit):
    """Its own fields are those of the first limit that is not met, or else of the first limit."""

    #: The key of `latency_us` that was judged.
    of: str = "action"
    limits: list[JudgedLimit] = []

    @property
    def each_limit(self) -> list[JudgedLimit]:
        """Earlier releases had one limit, and no list."""
        return self.limits or [self]


class Point(Record):
    """One stretch of a run: when it ended, what a step cost in it, and the memory in use."""

    t_s: float
    steps: Count
    us_per_step: dict[str, Signed]
    rss_mb: float


class Deadline(Record):
    rate_hz: float | None
    deadline_ms: float
    ticks: int
    missed: int
    miss_rate: float


class PolicyFigures(Record):
    agent_steps: int
    latency_us: dict[str, Latency]


class RunKey(NamedTuple):
    """Tells a run from the others of its result."""

    label: str
    #: The values of RUN_KEYS.
    settings: tuple[str | int, ...]
    has_callbacks: bool


class Run(Record):
    """One combination of backend, device and layout, with all that was measured of it."""

    label: str = ""
    backend: str
    device: str
    precision: str
    threads: Count
    workers: Count
    envs_per_worker: Count
    batch_size: Count
    env: str | None = None
    env_settings: dict[str, Any] = {}
    #: Whether the env is known to end its episodes by itself.
    env_has_time_limit: bool = False
    #: The steps after which the checkpoint's own setting ends an episode.
    horizon: Count | None = left_out_if_empty(None)
    #: The steps per second of the world that the env simulates, if it states that.
    env_rate_hz: Amount | None = left_out_if_empty(None)
    explores: bool = left_out_if_empty(False)
    #: Of an ONNX file: the shape of each input, without the batch, and the free axes' lengths.
    input_shapes: list[list[int]] = left_out_if_empty([])
    axes: dict[str, int] = left_out_if_empty({})
    fused: list[str] = []
    startup_s: float = 0
    startup: dict[str, float] = {}
    first_call_us: float | None = None
    #: For `forward`, whose ledger has no env: an env step while its inputs were recorded.
    env_step_us: float | None = None
    outliers: int = 0
    page_faults: int = 0
    steps: Count = 0
    discarded_steps: Count = 0
    wall_s: Amount = 0
    steps_per_s: Amount = 0
    #: None where too few episodes ended to know how long they are.
    episodes_per_s: float | None = 0
    seconds: dict[str, Amount] = Field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    #: The one time that sentences, tables and plots show. Earlier releases lack it.
    time_us: Interval | None = None
    #: Of its calls. None where the machine was not probed.
    undisturbed_share: Amount | None = None
    undisturbed: Undisturbed | None = left_out_if_empty(None)
    #: The factor by which other programs may have raised the p50 of all calls. None if the machine
    #: was idle, or not probed.
    raised_by: Annotated[float, Field(ge=1, le=1e18)] | None = left_out_if_empty(None)
    latency_us: dict[str, Latency] = {}
    intervals: dict[str, Interval] = {}
    episodes: list[Episode] = []
    episode_totals: dict[str, int | float] = {}
    #: Whether the same seeds give other episodes with another number of workers or envs.
    episodes_follow_layout: bool = left_out_if_empty(False)
    #: Whether its second repeat chose the actions of its first. None where it need not.
    repeats_itself: bool | None = left_out_if_empty(None)
    mean_return: MeanReturn | None = None
    #: Over the episodes of the mean return: the means of entries of their last `info`, and of each
    #: policy's return.
    info: dict[str, MeanReturn] = left_out_if_empty({})
    policy_returns: dict[str, MeanReturn] = left_out_if_empty({})
    #: Where an episode lacked an entry that was asked for: those with a number that it had.
    info_offered: list[str] = left_out_if_empty([])
    #: Whether it is in doubt that the actions are the policy's. The mean then stands here instead.
    return_is_withheld: bool = left_out_if_empty(False)
    withheld_return: MeanReturn | None = left_out_if_empty(None)
    #: If there are any, the mean return is theirs.
    return_episodes: ReturnEpisodes | None = None
    #: Of a lower precision, against the same policy at fp32.
    return_change: ReturnChange | None = None
    info_change: dict[str, ReturnChange] = left_out_if_empty({})
    repeats: list[Repeat] = []
    per_worker: list[WorkerFigures] = []
    policies: dict[str, PolicyFigures] = {}
    speedup: Speedup | None = None
    speedup_like_for_like: Speedup | None = None
    efficiency: float | None = None
    bottleneck: str | None = None
    agreement: Agreement | None = None
    #: Of a lower precision: whether it can stand for the policy.
    fit: Check | None = left_out_if_empty(None)
    deadline: Deadline | None = None
    gpu: dict[str, Any] | None = None
    model: ModelSize | None = None
    budget: Budget | None = None
    capacity: Capacity | None = left_out_if_empty(None)
    delay: Delay | None = left_out_if_empty(None)
    #: What a GPU run had the benefit of, such as pinned memory.
    accelerations: list[str] = []
    #: The operators of a GPU run that the CPU computed.
    left_on_cpu: list[str] = left_out_if_empty([])
    #: So many short turns share a copy of the network. Such a block is the unit of a ratio.
    turns_per_block: Count | None = None
    #: The median action time in each short turn of the whole episode.
    episode_turns_us: list[Amount] = []
    episode_undisturbed_turns_us: list[Amount] = left_out_if_empty([])
    #: Whether the network could not be renewed, so that all blocks share one copy.
    one_copy: bool = False
    #: Whether it kept to the core that the runs share. None unless it is one local CPU thread.
    pinned: bool | None = None
    warmup_settled: bool = True
    oversubscribed: bool = False
    callbacks: list[str] = []
    tracemalloc: bool = False
    distributions: dict[str, Histogram] = {}
    series: list[Point] = []

    @property
    def key(self) -> RunKey:
        return RunKey(self.label, tuple(getattr(self, k) for k in RUN_KEYS), bool(self.callbacks))

    @property
    def on_software_gpu(self) -> bool:
        """Whether its GPU is software on the CPU."""
        return bool(self.gpu and self.gpu.get("software"))

    @property
    def has_copies_in_forward(self) -> bool:
        return bool(self.gpu and self.gpu.get("copies_in_forward"))

    @property
    def on_real_gpu(self) -> bool:
        return self.device != "cpu" and not self.on_software_gpu

    def matches(self, other: "Run", apart_from: Collection[str] = ()) -> bool:
        """Whether both have the same settings, those named excepted. The policy is no setting."""
        return all(getattr(self, k) == getattr(other, k) for k in RUN_KEYS if k not in apart_from)

    def shares_process(self, other: "Run") -> bool:
        """Of two runs of one command. Each backend and device has a process of its own."""
        return self.matches(other, LAYOUT_KEYS) and bool(self.workers) == bool(other.workers)

    def must_play_like(self, other: "Run") -> bool:
        """Whether the two are to choose the same actions, if both are greedy and at fp32."""
        same_layout = all(getattr(self, key) == getattr(other, key) for key in LAYOUT_KEYS)
        by_layout = self.episodes_follow_layout or other.episodes_follow_layout
        return self.label == other.label and (same_layout or not by_layout)

    @property
    def cut_episodes(self) -> int:
        """Of those in the mean return. For an earlier release's result, of all that it played."""
        if self.mean_return is None:
            return 0
        cut = self.mean_return.cut
        return int(self.episode_totals.get("capped", 0)) if cut is None else cut

    def figures(self) -> list[float]:
        return [r.time_us for r in self.repeats if r.complete and r.time_us > 0]


class Skipped(Record):
    """A run that was asked for, and could not be made."""

    backend: str
    device: str
    precision: str
    threads: Count
    workers: Count
    envs_per_worker: Count
    batch_size: Count
    reason: str


class StudyParts(NamedTuple):
    """All runs of a study, twice. Its own result has only those of its first command."""

    #: One result for each command, with all checkpoints in it.
    commands: "list[Result]"
    #: One for each row of `details["cells"]`.
    cells: "list[Result]"
    #: Whether it was opened from its folder. If not, it has just been run.
    reopened: bool


class Result(Record):
    """What a command found. docs/results.md explains each field."""

    schema_: int = Field(default=SCHEMA, alias="schema")
    command: str
    status: Literal["complete", "partial"] = "complete"
    error: str | None = left_out_if_empty(None)
    checkpoint: Annotated[PolicyFacts, AS_DICT] = {}
    checkpoints: list[Annotated[PolicyFacts, AS_DICT]] = []
    machine: Annotated[MachineFacts, AS_DICT] = {}
    options: dict[str, Any] = {}
    #: The names of the options that were given, so that no finding advises one of them.
    flags: list[str] = left_out_if_empty([])
    runs: list[Run] = []
    skipped: list[Skipped] = left_out_if_empty([])
    #: Under a budget: the place in `runs` of the one to choose.
    best: int | None = None
    checks: list[Check] = []
    findings: list[Finding] = []
    comparisons: list[Comparison] = left_out_if_empty([])
    groups: list[Group] = left_out_if_empty([])
    details: Annotated[Details, AS_DICT] = Field(
        default=Details(), exclude_if=lambda value: not value
    )
    #: While a command runs: by each policy's label, the notes about it as they were given.
    _notes: dict[str, list[Finding]] = PrivateAttr(default_factory=dict)
    _study: StudyParts | None = PrivateAttr(default=None)

    @property
    def study_parts(self) -> StudyParts | None:
        return self._study

    def attach(self, parts: StudyParts | None) -> None:
        self._study = parts

    def add_notes(self, by_label: Mapping[str, Sequence[Finding]]) -> None:
        """Add each note to the findings once. One that is not about all policies names its own."""
        about: dict[tuple[str, str, bool], list[str]] = {}
        for label, notes in by_label.items():
            self._notes.setdefault(label, []).extend(notes)
            for each in dict.fromkeys((note.code, note.message, note.harmless) for note in notes):
                about.setdefault(each, []).append(label)
        for (code, message, harmless), labels in about.items():
            finding = Finding(code=code, message=message, harmless=harmless)
            if len(labels) < len(by_label):
                finding.about = labels
                finding.message = f"{', '.join(labels)}: {message}"
            if finding not in self.findings:
                self.findings.append(finding)

    def notes_about(self, label: str) -> list[Finding]:
        return self._notes.get(label, [])

    @property
    def error_cause(self) -> str:
        """The format gives the cause the first line of `error`, and the fix the last."""
        return (self.error or "unfinished").partition("\n")[0]

    def to_dict(self) -> dict[str, Any]:
        return sealed_json(self.model_dump(mode="json"))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Replaces only an unchanged result. A partial one goes beside a complete one."""
        return save_text(to_json(self), Path(path).expanduser(), self.status == "complete")


def to_json(result: Result) -> str:
    return json.dumps(result.to_dict(), indent=1) + "\n"
