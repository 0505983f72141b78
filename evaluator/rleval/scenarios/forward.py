"""`rleval forward`: the network alone, by batch size."""

from collections.abc import Sequence

from rleval.analysis.ratios import speedup
from rleval.analysis.times import shown_time
from rleval.backends.backend import Backend
from rleval.measure.loops import Loop
from rleval.messages.errors import Unsupported
from rleval.messages.figures import figure
from rleval.options.declarations import Options
from rleval.pipeline.network_loop import network_loop
from rleval.pipeline.policy_loop import policy_loop
from rleval.pipeline.steps import Built, Pipeline
from rleval.report import answers, side_by_side, speed, tables
from rleval.report.view import View
from rleval.result.model import Result, Run
from rleval.result.names import measured, name_among
from rleval.scenarios.scenario import Layout, Scenario
from rleval.sources.job import Subject


class ForwardScenario(Scenario):
    name = "forward"
    subject = Subject.NETWORK
    backends = ("torch", "onnx")
    times_whole_episode = False
    has_typical_time = True
    call = "forward pass"
    unit = "observations"

    def in_a_study(self, options: Options) -> Options:
        return self.with_lean_backends(options)

    def layouts(self, options: Options) -> list[Layout]:
        # A lower precision can change the actions, so one episode is played for its return.
        plays_more = options.return_episodes or options.fail_if_return_drops is not None
        shows_return = list(options.precision) != ["fp32"] and not plays_more
        first, *others = options.batch_size
        return [Layout(size=first, whole_episode=shows_return), *(Layout(size=n) for n in others)]

    def why_not(self, backend: Backend) -> Unsupported | None:
        if backend.lean:
            return None
        return Unsupported(
            "`forward` times the network without RLlib.", "Use --backend torch or onnx."
        )

    def envs_per_worker(self, size: int) -> int:
        return 0

    def build_loop(self, pipeline: Pipeline, size: int) -> Built:
        return network_loop(pipeline, size)

    def episode_loop(self, pipeline: Pipeline, built: Built) -> Loop | None:
        return policy_loop(pipeline, 1).loop if pipeline.source.inputs.is_real_env else None

    def relate(self, runs: Sequence[Run]) -> None:
        super().relate(runs)
        for run in runs:
            first = next(other for other in runs if other.batch_size == run.batch_size)
            if first is not run:
                run.speedup_like_for_like = speedup(first, run)

    def cost(self, run: Run, budgeted_us: float) -> float:
        return -run.steps_per_s

    def check_comparable(self, base: Result, new: Result, pair: tuple[Run, Run]) -> None:
        """The env only gives the inputs, so a run without one compares with any."""
        if all(run.env for run in pair):
            super().check_comparable(base, new, pair)

    def answer(self, result: Result) -> list[str]:
        runs = measured(result)
        # The time of a batch compares only with that of another batch of the same size.
        smallest = min(run.batch_size for run in runs)
        rivals = [run for run in runs if run.batch_size == smallest]
        best = min(rivals, key=lambda run: shown_time(run, result).value)
        more = speed.whether_more_helped(best, rivals)
        if len(rivals) < len(runs):
            most = max(runs, key=lambda run: run.steps_per_s)
            rate = f"{figure(most.steps_per_s)} observations/s"
            more.insert(0, f"The highest rate is {rate}, from {name_among(most, runs)}.")
        first = speed.of_the_best(best, speed.time_per_call(best, result), rivals, result)
        return [first, " ".join(more)] if more else [first]

    def in_conclusion(self, result: Result) -> list[str]:
        return [finding.message for finding in result.findings if finding.code == "gpu-verdict"]

    def view(self) -> View:
        first = [side_by_side.groups, side_by_side.comparisons, tables.forward, tables.budget]
        return View.of_tables(
            answers.answer,
            main=[*first, tables.returns],
            every=[*first, tables.distribution, tables.parts, tables.returns, *tables.ABOUT_RUNS],
            plots=("batch-size",),
        )
