"""Every option, declared once. The flags, the Python keywords, a result's `options` and a study's
resume check all follow from these declarations. `rleval --help` imports this, so keep it light."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Declaration:
    default: Any
    type: OptionType
    commands: Sequence[str]
    #: None for a keyword that has no flag.
    help: str | None
    effect: Effect


def _option(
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
    declaration = Declaration(default, type, commands, help, effect)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


@dataclass(frozen=True)
class Options:
    """One command's options, checked, with the defaults filled in."""

    #: Only those that the user gave.
    given: Mapping[str, Any]
    #: The same as they were typed, before any file that they name was read.
    typed: Mapping[str, Any]
    #: Set by a study: the episodes to play for the return if there is time, and none are asked for.
    usual_episodes: int = 0

    env: Any = _option(
        None,
        types.ENV,
        LOADING,
        "A Gymnasium id, a short name such as Pong, a registered name or module:Class.  "
        "[the checkpoint's]",
        Effect.IN_RUNS,
    )
    env_config: dict[str, Any] | None = _option(
        None,
        types.JSON_OBJECT,
        LOADING,
        "Merged over the checkpoint's env config. Also @FILE.json.",
        Effect.IN_RUNS,
    )
    no_env: bool = _option(
        False,
        SWITCH,
        ("study", "verify"),
        "Run the whole action path without an env, on random observations.",
    )
    observations: str | None = _option(
        None,
        types.FILE,
        ("study", "export", "profile", "verify"),
        "Logged observations (.npz with obs, and perhaps first and reward) in place of an env.",
        Effect.IN_RUNS,
    )
    fast_env: bool = _option(
        False,
        SWITCH,
        (*MEASURING, "doctor", "profile"),
        "Skip the work of Atari wrappers whose results they discard.",
        Effect.IN_RUNS,
    )
    axis: Sequence[str] = _option(
        (),
        types.AXES,
        (*MEASURING, "profile", "verify"),
        "The length of an ONNX file's free axis, or NAME=batch. Repeatable.",
    )
    port: Sequence[str] = _option(
        (),
        types.PORTS,
        ("study", "verify"),
        "What an ONNX file's input gets, or what its output holds. Repeatable.",
    )
    imports: Sequence[str] = _option(
        (),
        types.MODULES,
        LOADING,
        "Your code, imported first, here and on workers. Repeatable.",
        Effect.NONE,
    )
    trust: bool = _option(
        False, SWITCH, LOADING, "Allow code embedded in the checkpoint to run.", Effect.NONE
    )
    policy: str | None = _option(None, text("ID"), LOADING, "The policy to use, of several.")
    map: Sequence[str] = _option(
        (), types.AGENT_MAP, LOADING, "Which policy plays which agents. Repeatable."
    )
    seed: int = _option(0, count(0, "S"), LOADING, "Episode i is reset with seed S + i.  [0]")
    max_episode_steps: int = _option(108_000, count(1), LOADING, "Cut an endless episode here.")
    stall_timeout: float = _option(
        60, amount("SECONDS"), LOADING, "Give up after this long without a step.", Effect.NONE
    )

    label: Sequence[str] = _option(
        (),
        types.LABELS,
        MEASURING,
        "Names for the policies. Equal names make a group.  [short and distinct]",
        Effect.NONE,
    )
    group_by: Sequence[str] = _option(
        (),
        list_of(text("KEY")),
        MEASURING,
        "Policies that share these settings are replicates.  [trials that differ only in seed]",
        Effect.NONE,
    )
    backend: Sequence[str] | None = _option(
        None,
        list_of(choice(BACKENDS)),
        MEASURING,
        f"{', '.join(BACKENDS)}.  [rllib,onnx; for forward torch,onnx]",
        Effect.IN_RUNS,
    )
    device: Sequence[str] = _option(
        ("cpu",),
        list_of(choice(DEVICE_NAMES, rf"cpu|({'|'.join(GPUS)})(:\d{{1,3}})?")),
        MEASURING,
        f"{', '.join(DEVICE_NAMES)}.",
        Effect.IN_RUNS,
    )
    precision: Sequence[str] = _option(
        ("fp32",),
        list_of(choice(PRECISIONS)),
        (*MEASURING, "export"),
        f"{', '.join(PRECISIONS)}.",
        Effect.IN_RUNS,
    )
    threads: Sequence[int] = _option(
        (1,),
        list_of(count(1, most=MOST_THREADS)),
        MEASURING,
        "Threads for the network.",
        Effect.IN_RUNS,
    )
    steps: int | None = _option(
        None,
        count(1),
        MEASURING,
        "Steps per repeat, over all workers.  [about 2 s on the slowest run]",
    )
    repeats: int = _option(5, count(1), MEASURING, "Repeats of each run. A busy machine adds some.")
    within: float | None = _option(
        None,
        types.percentage(above_zero=True),
        MEASURING,
        "Add repeats until every ratio's interval, or a single run's, is this close.",
    )
    max_seconds: float | None = _option(
        None,
        amount("S"),
        (*MEASURING, "export"),
        f"Start no repeat or episode that would end later.  [{USUAL_MAX_SECONDS} for added ones]",
    )
    episodes: int | None = _option(
        None, count(1), STUDY, "Play exactly episodes 0 to N-1 in each repeat."
    )
    return_episodes: int | None = _option(
        None,
        count(1, most=MAX_LISTED_EPISODES),
        MEASURING,
        "Whole episodes for the return, played once for each policy, outside the timing.",
    )
    info: Sequence[str] = _option(
        (),
        list_of(text("KEY")),
        MEASURING,
        "Entries of an episode's last info, whose means stand beside the return.  "
        f"[{' and '.join(USUAL_INFO)}, where the env has them]",
    )
    explore: bool = _option(False, SWITCH, STUDY, "Sample actions as in training.  [greedy]")
    record_actions: bool = _option(
        False, SWITCH, STUDY, "Put each episode's actions in the JSON result."
    )

    workers: Sequence[int] | None = _option(
        None,
        list_of(count(0, most=MOST_WORKERS)),
        STUDY,
        "Ray workers; 0 means no Ray cluster.  [2, or the core count if lower]",
        Effect.IN_RUNS,
    )
    envs_per_worker: Sequence[int] = _option(
        (8,),
        list_of(count(1, most=MOST_ENVS)),
        STUDY,
        "Envs batched in each worker.",
        Effect.IN_RUNS,
    )
    address: str | None = _option(
        None, text("HOST:PORT"), STUDY, "Join this Ray cluster.", Effect.NONE
    )
    oversubscribe: bool = _option(
        False, SWITCH, STUDY, "Allow more workers than cores.", Effect.IN_RUNS
    )
    callbacks: bool = _option(
        False, SWITCH, STUDY, "Run the checkpoint's callbacks on the rllib backend."
    )
    batch_size: Sequence[int] = _option(
        (1, 8, 64),
        list_of(count(1, most=LARGEST_BATCH)),
        STUDY,
        "Batch sizes.",
        Effect.IN_RUNS,
    )
    rate: float | None = _option(
        None, amount("HZ", LOWEST_RATE), STUDY, "Pace the loop as a controller would.  [unpaced]"
    )
    deadline_ms: float | None = _option(
        None, amount("X"), STUDY, "Count actions later than this as missed.  [one tick]"
    )
    max_wait_ms: float = _option(
        0, types.WAIT_MS, (), "How long a request may wait for its batch to fill.  [0]"
    )
    agents: int | None = _option(
        None,
        count(1, most=MOST_AGENTS),
        (),
        "Test the load of this many agents at --rate, in place of a search. Exit 1 on a miss.",
    )
    delay_steps: Sequence[int] | None = _option(
        None,
        list_of(count(0, most=LONGEST_DELAY)),
        STUDY,
        "The delays to play.  [from 0 up, until the return has clearly fallen]",
    )
    pipelined: bool = _option(
        False, SWITCH, STUDY, "Start a new action at every step.  [one at a time]"
    )
    tolerance: float = _option(
        10, types.PERCENTAGE, STUDY, "The fall in return that still counts as holding."
    )
    extra_ms: float = _option(
        0, types.WAIT_MS, STUDY, "Added to each measured delay, such as a link's time.  [0]"
    )
    c_prefix: str = _option(
        "policy", types.C_NAME, ("export",), "What the names in policy.c and policy.h start with."
    )

    only: Sequence[str] | None = _option(
        None,
        list_of(choice(SCENARIOS)),
        STUDY,
        f"The measurements to take, of {', '.join(SCENARIOS)}.  "
        "[the first three; capacity under --budget, and delay under its flags]",
        Effect.NONE,
    )

    min_effect: float = _option(
        5, types.PERCENTAGE, JUDGING, "The smallest change that gets a verdict."
    )
    fail_if_slower: float | None = _option(
        None, types.PERCENTAGE, JUDGING, "Exit 1 unless a larger slowdown is ruled out."
    )
    fail_if_return_drops: float | None = _option(
        None,
        types.PERCENTAGE,
        JUDGING,
        "Exit 1 unless a larger fall in the return is ruled out.",
    )

    metric: str = _option(
        "p50",
        types.METRICS,
        JUDGING,
        "What is compared: p50, mean, p90, p99. The gate judges each.",
    )
    budget: str | None = _option(
        None,
        types.LIMITS,
        ("compare", "report", "study"),
        "A limit on the action's p50, mean, p90, p99 or max, counted from its due time under "
        "--rate. Repeatable. Exit 1 unless each policy after the first, or the only one, has a run "
        "that is shown to meet all. A study also measures the capacity within it.",
    )
    accept: Sequence[str] = _option(
        (),
        types.ACCEPTED,
        (*JUDGING, "export", "profile", "report", "verify"),
        "Vouch for these doubts, such as module-only.",
        Effect.NONE,
    )
    junit: str | None = _option(
        None,
        types.FILE,
        (*JUDGING, "export", "report", "verify"),
        "Also save the checks as JUnit XML.",
        Effect.NONE,
    )

    samples: str | None = _option(
        None,
        types.FILE,
        (EVERY_SCENARIO,),
        "Stream every step's timings to a CSV file.",
        Effect.NONE,
    )
    progress: bool = _option(False, SWITCH, LOADING, None, Effect.NONE)
    verbose: bool = _option(False, SWITCH, LOADING, None, Effect.NONE)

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
