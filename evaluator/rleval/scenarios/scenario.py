"""The base class of the measuring commands. Other code never asks which one it is in."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from rleval.analysis import summary
from rleval.analysis.episodes import add_timed_agreement
from rleval.analysis.load_search import LoadSearch
from rleval.analysis.ratios import speedup
from rleval.analysis.times import typical_time
from rleval.analysis.undisturbed import count_every_call
from rleval.backends.backend import Backend, find_backend
from rleval.measure.loops import Loop
from rleval.measure.samples import RunLog
from rleval.messages.errors import Unsupported
from rleval.options.declarations import Options
from rleval.pipeline.steps import Built, Pipeline
from rleval.report.view import View
from rleval.result.model import Result, Run
from rleval.result.yardstick import Yardstick
from rleval.sources.job import Subject


class Layout(NamedTuple):
    """One way to lay a run out. Each combines with every backend, device and precision."""

    #: Ray workers. With 0, one process plays without Ray.
    workers: int = 0
    #: The observations in one call: one for each of a worker's envs.
    size: int = 1
    #: Also play one episode to its end, apart from the timed repeats.
    whole_episode: bool = False


@dataclass(frozen=True)
class Scenario(Yardstick):
    """One way to time a policy. Its methods stand in the order in which a command calls them."""

    #: Its key in SCENARIOS, which is its command.
    name: ClassVar[str]
    #: What a source has to load for it.
    subject: ClassVar[Subject] = Subject.ALL_POLICIES
    #: The default of --backend.
    backends: ClassVar[tuple[str, ...]] = ("rllib", "onnx")
    #: Whether `episode_loop` is the timed loop, so that a whole episode can count in the ratios.
    times_whole_episode: ClassVar[bool] = True
    #: Whether its figure is a typical time, which comes from the calls that were undisturbed.
    has_typical_time: ClassVar[bool] = False
    #: If `in_a_study` can give None: what the study then lacks, and how to give it that.
    needs_in_a_study: ClassVar[tuple[str, str]] = (
        "an env",
        "Leave out --no-env and --observations.",
    )

    def in_a_study(self, options: Options) -> Options | None:
        """A study's options as this command takes them. None if they rule it out."""
        return options.for_command(self.name)

    def is_usual_in_a_study(self, options: Options) -> bool:
        """Whether a study takes it although --only does not name it."""
        return True

    def with_lean_backends(self, options: Options) -> Options:
        """For a study. In place of rllib, it takes the backend that runs the same network alone."""
        if not options.backend:
            return options.for_command(self.name)
        backends = dict.fromkeys(find_backend(name).lean_twin or name for name in options.backend)
        return options.for_command(self.name, backend=list(backends))

    def for_timing(self, options: Options) -> Options:
        """The options by which its runs are planned, where one means something else here."""
        return options

    def layouts(self, options: Options) -> list[Layout]:
        return [Layout()]

    def why_not(self, backend: Backend) -> Unsupported | None:
        return None

    def envs_per_worker(self, size: int) -> int:
        return size

    @abstractmethod
    def build_loop(self, pipeline: Pipeline, size: int) -> Built:
        """In a worker: the loop to time, checked against RLlib."""

    def episode_loop(self, pipeline: Pipeline, built: Built) -> Loop | None:
        """In a worker: the loop that plays a layout's whole episode, if one can be played."""
        return built.loop

    def search(self, options: Options, size: int, steps_per_s: float) -> LoadSearch | None:
        """For a loop that serves requests: what chooses its loads, given the warm-up's speed."""
        return None

    def summarize(self, log: RunLog) -> Run:
        return summary.summarize(log, self)

    def relate(self, runs: Sequence[Run]) -> None:
        for run in runs[1:]:
            run.speedup = speedup(runs[0], run)

    @abstractmethod
    def answer(self, result: Result) -> list[str]: ...

    @abstractmethod
    def view(self) -> View:
        """The tables and plots of its result."""


def summarize_runs(measured: Sequence[tuple[Scenario, RunLog]]) -> list[Run]:
    """Turn logs into runs. Each has its own scenario, since `rleval doctor` plays several."""
    runs = [scenario.summarize(log) for scenario, log in measured]
    if len({log.work.is_probed for scenario, log in measured if scenario.has_typical_time}) > 1:
        count_every_call(runs)
    groups: dict[tuple[Scenario, str], list[tuple[Run, RunLog]]] = defaultdict(list)
    for run, (scenario, log) in zip(runs, measured, strict=True):
        run.time_us = typical_time(run, scenario)
        groups[scenario, run.label].append((run, log))
    for (scenario, _), group in groups.items():
        scenario.relate([run for run, _ in group])
        add_timed_agreement(group)
    return runs
