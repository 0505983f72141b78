"""`rleval throughput`: many envs in batches, on Ray workers or in one process."""

from collections.abc import Sequence

from rleval.analysis import summary
from rleval.analysis.findings.bottleneck import bottleneck
from rleval.analysis.ratios import speedup
from rleval.analysis.stats import time_interval
from rleval.measure.samples import RunLog
from rleval.messages.text import counted
from rleval.options.declarations import Options
from rleval.pipeline.policy_loop import policy_loop, sampler_loop
from rleval.pipeline.steps import Built, Pipeline
from rleval.report import answers, columns, side_by_side, speed, tables
from rleval.report.view import View, for_one_policy
from rleval.result.estimates import Interval
from rleval.result.model import ACTION_PHASES, LAYOUT_KEYS, Latency, Result, Run
from rleval.result.names import measured
from rleval.result.yardstick import Estimate, LoopGain
from rleval.scenarios.scenario import Layout, Scenario
from rleval.system.cores import too_many_workers, usable_cores


class ThroughputScenario(Scenario):
    """Its headline figure is the steps per second of the whole loop, env time included."""

    name = "throughput"
    has_tail = False
    speed = "the steps per second of the whole loop, with the env's time"

    def in_a_study(self, options: Options) -> Options | None:
        return None if options.without_env else super().in_a_study(options)

    def layouts(self, options: Options) -> list[Layout]:
        cores = usable_cores()
        workers = options.workers or [min(2, cores)]
        if max(workers) > cores and not (options.address or options.oversubscribe):
            raise too_many_workers(max(workers), cores, "this machine")
        return [Layout(count, envs) for count in workers for envs in options.envs_per_worker]

    def build_loop(self, pipeline: Pipeline, size: int) -> Built:
        if not pipeline.runtime.backend.lean:
            return sampler_loop(pipeline, size)
        built = policy_loop(pipeline, size)
        built.replayer = None  # RLlib's samplers have none, and all runs must be treated alike
        return built

    def repeat_us(self, wall_us_per_step: float, action: Latency) -> float:
        return wall_us_per_step

    def turns_us(self, action_p50_ns: Sequence[float]) -> list[float]:
        return []  # a turn keeps its action times, which are not this scenario's figure

    def summarize(self, log: RunLog) -> Run:
        run = super().summarize(log)
        if run.steps:
            run.per_worker = summary.per_worker(log)
            run.bottleneck = bottleneck(run)
        seconds = [repeat.wall_s for repeat in run.repeats if repeat.complete]
        if log.work.episodes and seconds:
            run.intervals["evaluation_s"] = time_interval(seconds)
        return run

    def relate(self, runs: Sequence[Run]) -> None:
        super().relate(runs)
        for run in runs:
            _add_scaling(run, [each for each in runs if each.matches(run, apart_from=LAYOUT_KEYS)])

    def headline_us(self, run: Run) -> Estimate:
        rate = run.intervals.get("steps_per_s") or Interval(value=0)
        time = rate.model_copy(update={"value": run.steps_per_s}).as_time_us()
        return Estimate(time.value, time)

    def compared_time(self, metric: str) -> str:
        return "time per step" if metric == "p50" else super().compared_time(metric)

    def loop_gain(self, run: Run, speedup: float) -> LoopGain | None:
        busy = sum(run.seconds.values()) - run.seconds["idle"]
        rest = busy - sum(run.seconds[phase] for phase in ACTION_PHASES)
        return LoopGain(speedup, busy / rest) if rest > 0 else None

    def layout(self, runs: Sequence[Run]) -> str:
        if len({(run.workers, run.envs_per_worker) for run in runs}) > 1:
            return ""
        envs = counted(runs[0].envs_per_worker, "env")
        if not runs[0].workers:
            return f", with {envs} in one process"
        return f", on {counted(runs[0].workers, 'worker')} with {envs} each"

    def answer(self, result: Result) -> list[str]:
        runs = measured(result)
        best = max(runs, key=lambda run: run.steps_per_s)
        its_figure = f"plays {columns.steps_per_s(best)} steps/s"
        if "evaluation_s" in best.intervals:
            its_figure = f"takes {columns.evaluation_seconds(best)} s for one evaluation"
        sentences = [speed.of_the_best(best, its_figure, runs, result)]
        if helped := speed.whether_more_helped(best, runs):
            sentences.append(" ".join(helped))
        return sentences

    def in_conclusion(self, result: Result) -> list[str]:
        runs = measured(result)
        best = max(runs, key=lambda run: run.steps_per_s)
        sentences = [f"Throughput{self.layout(runs)}: {self.answer(result)[0]}"]
        sentences.append(speed.what_workers_gained(best, runs))
        if "evaluation_s" in best.intervals:
            sentences.append(speed.whether_same_episodes(runs))
        return [" ".join(filter(None, sentences))]

    def view(self) -> View:
        first = [side_by_side.groups, side_by_side.comparisons]
        first += [tables.evaluation, tables.throughput, tables.scaling]
        return View.of_tables(
            answers.answer,
            main=[*first, for_one_policy(tables.phases), tables.policies],
            every=[*first, tables.phases, tables.policies, tables.workers, *tables.ABOUT_RUNS],
            plots=("phases", "scaling", "envs"),
        )


def _add_scaling(run: Run, same_backend: Sequence[Run]) -> None:
    """Set the run against the smallest layout of its own backend."""
    smallest = min(same_backend, key=lambda other: (other.workers, other.envs_per_worker))
    if smallest is not run:
        run.speedup_like_for_like = speedup(smallest, run)
    same_envs = [other for other in same_backend if other.envs_per_worker == run.envs_per_worker]
    fewest = min(same_envs, key=lambda other: other.workers)
    if fewest is not run and (gain := speedup(fewest, run)):
        run.efficiency = gain.ratio * max(1, fewest.workers) / max(1, run.workers)
