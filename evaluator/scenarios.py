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
    #: Keys of `report.tables.TABLES` and `report.plots.PLOTS`.
    tables: tuple[str, ...] = ()
    plots: tuple[str, ...] = ()

    @property
    def serial(self) -> bool:
        return self.closed_loop and not self.on_workers


LATENCY = Scenario(
    "latency",
    tables=("action", "loop", "phases", "deadline", "policies", "episodes", "gpus", "startup"),
    plots=("phases", "distribution", "over-time"),
)
THROUGHPUT = Scenario(
    "throughput",
    on_workers=True,
    size_option="envs_per_worker",
    tables=("throughput", "scaling", "phases", "policies", "workers", "gpus", "startup"),
    plots=("phases", "scaling"),
)
FORWARD = Scenario(
    "forward",
    backends=("torch", "onnx"),
    closed_loop=False,
    whole_policy=False,
    size_option="batch_size",
    unit="observations",
    tables=("forward", "forward parts", "gpus", "startup"),
    plots=("batch-size",),
)
#: For the commands that take one whole policy apart, and time no loop.
UNTIMED = Scenario("untimed", closed_loop=False)
SCENARIOS = {scenario.name: scenario for scenario in (LATENCY, THROUGHPUT, FORWARD)}
