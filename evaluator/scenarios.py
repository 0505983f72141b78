"""What sets the measuring commands apart. Other code asks a Scenario, never a command's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scenario:
    """One way to time a policy: its defaults, what its runs vary, and how it is reported."""

    name: str
    #: The default of --backend.
    backends: tuple[str, ...] = ("rllib", "onnx")
    #: Whether the policy plays episodes. If not, one policy is taken alone, and an env is optional.
    closed_loop: bool = True
    #: Whether the work before and after the network counts, so that its code is needed.
    whole_policy: bool = True
    #: Whether envs are batched on workers. The headline figure is then the time per step, and
    #: otherwise the time per action.
    on_workers: bool = False
    #: The option that lists the batch sizes, if there can be several.
    size_option: str | None = None
    unit: str = "steps"
    #: Keys of `report.views.TABLES`: those that a terminal shows without --details, and all.
    main_tables: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()
    #: Keys of `report.plots.PLOTS`.
    plots: tuple[str, ...] = ()

    @property
    def serial(self) -> bool:
        return self.closed_loop and not self.on_workers


#: The plots of all checkpoints together. The first is also the name of their table.
OVERVIEW = ("overview", "model-size", "return")
ABOUT_RUNS = ("model", "gpus", "startup")
LATENCY = Scenario(
    "latency",
    main_tables=(
        *("overview", "comparisons", "action", "budget", "deadline"),
        *("phases of one", "policies", "first episodes", "returns of one"),
    ),
    tables=(
        *("overview", "comparisons", "action", "budget", "deadline", "distribution", "alone"),
        *("loop", "phases", "policies", "episodes", "returns", *ABOUT_RUNS),
    ),
    plots=(*OVERVIEW, "phases", "distribution", "over-time"),
)
THROUGHPUT = Scenario(
    "throughput",
    on_workers=True,
    size_option="envs_per_worker",
    main_tables=("comparisons", "throughput", "scaling", "phases of one", "policies"),
    tables=("comparisons", "throughput", "scaling", "phases", "policies", "workers", *ABOUT_RUNS),
    plots=("phases", "scaling", "envs"),
)
FORWARD = Scenario(
    "forward",
    backends=("torch", "onnx"),
    closed_loop=False,
    whole_policy=False,
    size_option="batch_size",
    unit="observations",
    main_tables=("comparisons", "forward", "budget", "returns"),
    tables=("comparisons", "forward", "budget", "distribution", "parts", "returns", *ABOUT_RUNS),
    plots=("batch-size",),
)
#: For the commands that take one whole policy apart, and time no loop.
UNTIMED = Scenario("untimed", closed_loop=False)
SCENARIOS = {scenario.name: scenario for scenario in (LATENCY, THROUGHPUT, FORWARD)}
