"""Every option, declared once. The flags, the Python keywords, a result's `options` and a study's
resume check all follow from these declarations. `rleval --help` imports this, so keep it light."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rleval.backends import BACKENDS
from rleval.backends.devices import DEVICES, GPUS
from rleval.options import types
from rleval.options.scenario_table import SCENARIOS
from rleval.options.types import SWITCH, OptionType, amount, choice, count, list_of, text

FORMATS = ("table", "json", "csv", "markdown", "latex", "html")
PRECISIONS = ("fp32", "tf32", "fp16", "int8")
DEVICE_NAMES = (*DEVICES, *(f"{gpu}:N" for gpu in GPUS))
#: Stands for every measuring command. What only some of them take is in their rows of SCENARIOS.
EVERY_SCENARIO = "every scenario"
#: The commands that share options.
STUDY = ("study",)
MEASURING = (EVERY_SCENARIO, "study")
LOADING = (*MEASURING, "doctor", "export", "profile", "verify")
JUDGING = (*MEASURING, "compare")
#: Far beyond real use, and low enough to refuse a slip of the finger before it fills the memory.
MOST_THREADS, MOST_WORKERS, MOST_ENVS, LARGEST_BATCH = 1024, 10_000, 16_384, 262_144
MOST_AGENTS, LONGEST_DELAY = 10_000_000, 100_000
LOWEST_RATE = 0.001
#: Without --max-seconds, repeats are added only until the timing has lasted this long.
USUAL_MAX_SECONDS = 60
#: A check of the return first looks after this many episodes, if there is time for them, since a
#: rare crash can decide the mean.
FIRST_LOOK_EPISODES = 500
#: Without --max-seconds it gets this many anyhow. So many equal pairs rule out a fall of 10%.
FEWEST_CHECKED_EPISODES = 40
#: A result lists this many episodes. Later ones count only in its totals.
MAX_LISTED_EPISODES = 10_000
#: The options that make a command exit 1 if a later policy is worse than the first.
GATES = ("fail_if_slower", "fail_if_return_drops")
#: The options that say how runs are judged.
JUDGED_BY = (*GATES, "budget", "metric", "accept")
#: The options that have no effect without an env.
NEED_ENV = ("env", "env_config", "fast_env", "return_episodes", "fail_if_return_drops", "info")
#: The entries of an episode's last info that are reported unasked.
USUAL_INFO = ("is_success", "success")


class Effect(enum.Enum):
    """What an option does to the figures."""

    RECORDED = "changes them, so the result's `options` lists it"
    IN_RUNS = "changes them, and each run shows its value"
    NONE = "leaves them alone, so a study may resume with another value"


class Topic(enum.Enum):
    """The headings under which --help and the reference list the flags, in their order."""

    POLICY = "Loading the policy"
    ENV = "The env and its episodes"
    RUNS = "What to run"
    WORK = "How long to measure"
    REAL_TIME = "Deadlines, delays and load"
    JUDGING = "Comparing and checking"
    OUTPUT = "Output"


@dataclass(frozen=True)
class Declaration:
    topic: Topic
    default: Any
    type: OptionType
    commands: Sequence[str]
    #: None for a keyword that has no flag.
    help: str | None
    effect: Effect


def _option(
    topic: Topic,
    default: Any,
    type: OptionType,
    commands: Sequence[str],
    help: str | None,
    effect: Effect = Effect.RECORDED,
) -> Any:
    """The help gets the default in brackets. Where that is None, it may say what happens then."""
    if help and default:
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
        help += f"  [{shown}]"
    declaration = Declaration(topic, default, type, commands, help, effect)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


_policy, _env = partial(_option, Topic.POLICY), partial(_option, Topic.ENV)
_runs, _work = partial(_option, Topic.RUNS), partial(_option, Topic.WORK)
_real_time, _judging = partial(_option, Topic.REAL_TIME), partial(_option, Topic.JUDGING)
_output = partial(_option, Topic.OUTPUT)


@dataclass(frozen=True)
class Options:
    """One command's options, checked, with the defaults filled in."""

    #: Only those that the user gave.
    given: Mapping[str, Any]
    #: The same as they were typed, before any file that they name was read.
    typed: Mapping[str, Any]
    #: Set by a study: the episodes to play for the return if there is time, and none are asked for.
    usual_episodes: int = 0

    imports: Sequence[str] = _policy(
        (),
        types.MODULES,
        LOADING,
        "Your code that defines or registers the env or the model. Repeatable.",
        Effect.NONE,
    )
    trust: bool = _policy(
        False, SWITCH, LOADING, "Allow code embedded in the checkpoint to run.", Effect.NONE
    )
    policy: str | None = _policy(
        None, text("ID"), LOADING, "The policy to use, if the checkpoint has several."
    )
    map: Sequence[str] = _policy(
        (),
        types.AGENT_MAP,
        LOADING,
        "Which policy plays which agents, as in 'agent_*=main'. Repeatable.",
    )
    axis: Sequence[str] = _policy(
        (),
        types.AXES,
        (*MEASURING, "profile", "verify"),
        "The length of an ONNX file's free axis, or NAME=batch. Repeatable.",
    )
    port: Sequence[str] = _policy(
        (),
        types.PORTS,
        ("study", "verify"),
        "What an ONNX file's input gets, or what its output holds. Repeatable.",
    )

    env: Any = _env(
        None,
        types.ENV,
        LOADING,
        "A Gymnasium id, a short name such as Pong, a registered name or module:Class.  "
        "[the checkpoint's]",
        Effect.IN_RUNS,
    )
    env_config: dict[str, Any] | None = _env(
        None,
        types.JSON_OBJECT,
        LOADING,
        "Merged over the checkpoint's env config. Also @FILE.json.",
        Effect.IN_RUNS,
    )
    no_env: bool = _env(
        False,
        SWITCH,
        ("study", "verify"),
        "Act without an env, on a bundle's samples or on random observations.",
    )
    observations: str | None = _env(
        None,
        types.FILE,
        ("study", "export", "profile", "verify"),
        "Logged observations (.npz with obs, and perhaps first and reward) in place of an env.",
        Effect.IN_RUNS,
    )
    fast_env: bool = _env(
        False,
        SWITCH,
        (*MEASURING, "doctor", "profile"),
        "Speed up an Atari env. Its observations stay the same.",
        Effect.IN_RUNS,
    )
    seed: int = _env(0, count(0, "S"), LOADING, "Episode i is reset with seed S + i.  [0]")
    max_episode_steps: int = _env(108_000, count(1), LOADING, "Cut an endless episode here.")
    stall_timeout: float = _env(
        60, amount("SECONDS"), LOADING, "Give up after this long without a step.", Effect.NONE
    )
    explore: bool = _env(False, SWITCH, STUDY, "Sample actions as in training.  [greedy]")

    backend: Sequence[str] | None = _runs(
        None,
        list_of(choice(BACKENDS)),
        MEASURING,
        f"What runs the policy: {', '.join(BACKENDS)}.  "
        "[rllib,onnx; in forward, torch,onnx; onnx for a bundle or an ONNX file]",
        Effect.IN_RUNS,
    )
    device: Sequence[str] = _runs(
        ("cpu",),
        list_of(choice(DEVICE_NAMES, rf"cpu|({'|'.join(GPUS)})(:\d{{1,3}})?")),
        MEASURING,
        f"Where it runs: {', '.join(DEVICE_NAMES)}.",
        Effect.IN_RUNS,
    )
    precision: Sequence[str] = _runs(
        ("fp32",),
        list_of(choice(PRECISIONS)),
        (*MEASURING, "export"),
        f"The network's number format: {', '.join(PRECISIONS)}.",
        Effect.IN_RUNS,
    )
    threads: Sequence[int] = _runs(
        (1,),
        list_of(count(1, most=MOST_THREADS)),
        MEASURING,
        "Threads for the network.",
        Effect.IN_RUNS,
    )
    workers: Sequence[int] | None = _runs(
        None,
        list_of(count(0, most=MOST_WORKERS)),
        STUDY,
        "Ray workers; 0 means no Ray cluster.  [2, or the core count if lower]",
        Effect.IN_RUNS,
    )
    envs_per_worker: Sequence[int] = _runs(
        (8,),
        list_of(count(1, most=MOST_ENVS)),
        STUDY,
        "Envs batched in each worker.",
        Effect.IN_RUNS,
    )
    address: str | None = _runs(
        None, text("HOST:PORT"), STUDY, "Join this Ray cluster.  [a private one]", Effect.NONE
    )
    oversubscribe: bool = _runs(
        False, SWITCH, STUDY, "Allow more workers than cores.", Effect.IN_RUNS
    )
    callbacks: bool = _runs(
        False, SWITCH, STUDY, "Run the checkpoint's callbacks on the rllib backend."
    )
    batch_size: Sequence[int] = _runs(
        (1, 8, 64),
        list_of(count(1, most=LARGEST_BATCH)),
        STUDY,
        "Observations in one call of the network.",
        Effect.IN_RUNS,
    )
    only: Sequence[str] | None = _runs(
        None,
        list_of(choice(SCENARIOS)),
        STUDY,
        f"The measurements to take, of {', '.join(SCENARIOS)}.  "
        "[the first three; capacity under --budget, and delay under its flags]",
        Effect.NONE,
    )

    steps: int | None = _work(
        None,
        count(1),
        MEASURING,
        "Steps per repeat, over all workers.  [about 2 s on the slowest run]",
    )
    episodes: int | None = _work(
        None, count(1), STUDY, "Whole episodes per repeat, in place of --steps."
    )
    repeats: int = _work(
        5, count(1), MEASURING, "How often each run plays its steps. A busy machine adds some."
    )
    within: float | None = _work(
        None,
        types.percentage(above_zero=True),
        MEASURING,
        "Add repeats until each ratio, or a single run's time, is known this closely.",
    )
    max_seconds: float | None = _work(
        None,
        amount("S"),
        (*MEASURING, "export"),
        f"A limit on the time spent measuring, after the warm-up.  "
        f"[{USUAL_MAX_SECONDS}, for work that rleval adds by itself]",
    )
    return_episodes: int | None = _work(
        None,
        count(1, most=MAX_LISTED_EPISODES),
        MEASURING,
        "Untimed episodes for each policy's mean return.  [30 in a study]",
    )

    rate: float | None = _real_time(
        None,
        amount("HZ", LOWEST_RATE),
        STUDY,
        "Act this many times a second, as a controller would.  [without a pause]",
    )
    deadline_ms: float | None = _real_time(
        None, amount("X"), STUDY, "Count actions later than this as missed.  [one step of --rate]"
    )
    max_wait_ms: float = _real_time(
        0, types.WAIT_MS, (), "How long a request may wait for its batch to fill.  [0]"
    )
    agents: int | None = _real_time(
        None,
        count(1, most=MOST_AGENTS),
        (),
        "Test the load of this many agents at --rate, in place of a search. Exit 1 on a miss.",
    )
    delay_steps: Sequence[int] | None = _real_time(
        None,
        list_of(count(0, most=LONGEST_DELAY)),
        STUDY,
        "The delays to play, in env steps.  [from 0 up, until the return has clearly fallen]",
    )
    pipelined: bool = _real_time(
        False, SWITCH, STUDY, "Start a new action at every step.  [one at a time]"
    )
    tolerance: float = _real_time(
        10, types.PERCENTAGE, STUDY, "The fall in return that still counts as holding."
    )
    extra_ms: float = _real_time(
        0, types.WAIT_MS, STUDY, "Added to each measured delay, such as a link's time.  [0]"
    )

    label: Sequence[str] = _judging(
        (),
        types.LABELS,
        MEASURING,
        "Names for the policies. Equal names make a group.  [short and distinct]",
        Effect.NONE,
    )
    group_by: Sequence[str] = _judging(
        (),
        list_of(text("KEY")),
        MEASURING,
        "Policies that share these settings form a group.  [trials that differ only in seed]",
        Effect.NONE,
    )
    min_effect: float = _judging(
        5, types.PERCENTAGE, JUDGING, "The smallest change that is called faster or slower."
    )
    metric: str = _judging(
        "p50",
        types.METRICS,
        JUDGING,
        "The time to compare: p50, mean, p90, p99. Tables show the first; the gate judges each.",
    )
    fail_if_slower: float | None = _judging(
        None,
        types.PERCENTAGE,
        JUDGING,
        "Exit 1 unless a later policy is shown to be at most this much slower.",
    )
    fail_if_return_drops: float | None = _judging(
        None,
        types.PERCENTAGE,
        JUDGING,
        "Exit 1 unless its return is shown to be at most this much lower.",
    )
    budget: str | None = _judging(
        None,
        types.LIMITS,
        ("compare", "report", "study"),
        "Exit 1 unless the action is shown to meet this limit on its p50, mean, p90, p99 or max, "
        "in us, ms or s. Repeatable. Of several policies, the first need not meet it.",
    )
    accept: Sequence[str] = _judging(
        (),
        types.ACCEPTED,
        (*JUDGING, "export", "profile", "report", "verify"),
        "Go on in spite of these findings, such as module-only.",
        Effect.NONE,
    )

    info: Sequence[str] = _output(
        (),
        list_of(text("KEY")),
        MEASURING,
        "Also report the means of these entries of each episode's last info.  "
        f"[{' and '.join(USUAL_INFO)}, where the env has them]",
    )
    record_actions: bool = _output(
        False, SWITCH, STUDY, "Put each episode's actions in the JSON result."
    )
    samples: str | None = _output(
        None,
        types.FILE,
        (EVERY_SCENARIO,),
        "Stream every step's timings to a CSV file.",
        Effect.NONE,
    )
    junit: str | None = _output(
        None,
        types.FILE,
        (*JUDGING, "export", "report", "verify"),
        "Also save the checks as JUnit XML.",
        Effect.NONE,
    )
    c_prefix: str = _output(
        "policy", types.C_NAME, ("export",), "What the names in policy.c and policy.h start with."
    )
    progress: bool = _output(False, SWITCH, LOADING, None, Effect.NONE)
    verbose: bool = _output(False, SWITCH, LOADING, None, Effect.NONE)

    @property
    def without_env(self) -> bool:
        return self.no_env or self.observations is not None

    @property
    def metrics(self) -> list[str]:
        return self.metric.split(",")

    @property
    def flags(self) -> list[str]:
        """The names of those that were given, and that bear on the figures."""
        return sorted(self.with_effect(Effect.RECORDED, Effect.IN_RUNS))

    def with_effect(self, *effects: Effect) -> dict[str, Any]:
        return {k: v for k, v in self.given.items() if DECLARATIONS[k].effect in effects}

    def for_command(self, command: str, **changes: Any) -> "Options":
        """Those of them that another command takes."""
        own = {k: v for k, v in self.given.items() if k in declared_for(command)} | changes
        return Options(own, self.typed, **own)

    @classmethod
    def to_judge(cls, given: Mapping[str, Any]) -> "Options":
        """Of a saved result's `options`, those that say how it is judged."""
        own = {name: given[name] for name in (*JUDGED_BY, "min_effect") if name in given}
        return cls(own, own, **own)

    def with_values(self, **values: Any) -> "Options":
        own = {**self.given, **values}
        return Options(own, self.typed, **own)

    def without(self, *names: str) -> "Options":
        own = {name: value for name, value in self.given.items() if name not in names}
        return Options(own, self.typed, **own)


DECLARATIONS: dict[str, Declaration] = {
    field.name: field.metadata["declaration"]
    for field in dataclasses.fields(Options)
    if field.metadata
}


def declared_for(command: str) -> dict[str, Declaration]:
    if command not in SCENARIOS:
        return {name: each for name, each in DECLARATIONS.items() if command in each.commands}
    row = SCENARIOS[command]
    return {
        name: dataclasses.replace(each, help=row.helps.get(name, each.help))
        for name, each in DECLARATIONS.items()
        if name in row.options or (EVERY_SCENARIO in each.commands and name not in row.lacks)
    }


def flag(name: str) -> str:
    return "--import" if name == "imports" else f"--{name.replace('_', '-')}"
