"""`rleval delay`: the return when actions come late."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from rleval.analysis import summary
from rleval.analysis.delays import as_played
from rleval.measure.samples import RunLog
from rleval.messages.errors import BadInput
from rleval.options.declarations import Options
from rleval.pipeline.policy_loop import policy_loop
from rleval.pipeline.steps import Built, Pipeline
from rleval.report import delay, delay_answer, tables
from rleval.report.view import View
from rleval.result.model import Result, Run
from rleval.scenarios.scenario import Layout, Scenario

#: With any of these flags, a study plays the delays too.
OWN_OPTIONS = {"delay_steps", "pipelined", "tolerance", "extra_ms"}
#: This loop drops the ticks that it is late for, and its timed steps are no whole episode.
NEVER_APPLY = ("falls-behind", "deadline-missed", "long-episode", "out-of-time", "gpu-verdict")
#: Without --rate, no figure is a time.
ABOUT_TIMES = (
    *("drift", "tail-grew", "too-few-repeats", "noisy-machine", "outliers", "page-faults"),
    *("warmup-unsettled", "not-pinned", "one-copy", "on-battery", "seeded-resets", "tracemalloc"),
    *("work-differs", "oversubscribed"),
)


class DelayScenario(Scenario):
    """Its repeats show which runs act alike, which is fastest, and under --rate how late it is."""

    name = "delay"
    plays_late = True

    def in_a_study(self, options: Options) -> Options | None:
        return None if options.without_env else options.for_command(self.name)

    def is_usual_in_a_study(self, options: Options) -> bool:
        return bool(OWN_OPTIONS & options.given.keys())

    def for_timing(self, options: Options) -> Options:
        """Here --episodes counts those at each delay."""
        timing = options.without("episodes")
        return timing.with_values(return_episodes=options.episodes) if options.episodes else timing

    def layouts(self, options: Options) -> list[Layout]:
        if options.extra_ms and not options.rate:
            raise BadInput(
                "--extra-ms is added to measured delays, and without --rate none are measured.",
                "Add the controller's rate, such as --rate 50.",
            )
        return [Layout()]

    def build_loop(self, pipeline: Pipeline, size: int) -> Built:
        return policy_loop(pipeline, size)

    def summarize(self, log: RunLog) -> Run:
        run = summary.summarize(log, self)
        run.delay = as_played(log, run)
        return run

    def reported_figure(self, metric: str) -> str:
        return "mean return when actions take effect late, while the env holds the last one"

    def findings_left_out(self, result: Result) -> Collection[str]:
        return NEVER_APPLY if "rate" in result.options else NEVER_APPLY + ABOUT_TIMES

    def check_comparable(self, base: Result, new: Result, pair: tuple[Run, Run]) -> None:
        raise BadInput(
            "`compare` judges times and undelayed returns, and these results are about delays.",
            "Name both policies in one `rleval delay`, or show both files with `rleval report`.",
        )

    def work(self, runs: Sequence[Run]) -> str:
        return delay.work(runs) or super().work(runs)

    def answer(self, result: Result) -> list[str]:
        return delay_answer.answer(result)

    def in_conclusion(self, result: Result) -> list[str]:
        return [" ".join(delay_answer.findings_in_words(result))]

    def view(self) -> View:
        main = [delay.tolerated, delay.real_time, delay.curve]
        every = [*main, delay.curves_of_members, *tables.ABOUT_RUNS]
        view = View.of_tables(delay_answer.answer, main, every, plots=("delay",))
        return replace(view, rows=delay.rows)
