"""`rleval capacity`: the most requests per second that one process answers within a budget."""

import dataclasses
from collections.abc import Sequence

from rleval.analysis import summary
from rleval.analysis.capacity import as_repeat, capacity_of, searched_rate
from rleval.analysis.findings.capacity import broken_by_stalls, has_stalled, waits_too_long
from rleval.analysis.load_search import LoadSearch
from rleval.backends.backend import Backend
from rleval.measure.samples import LoadLog, RunLog, Served
from rleval.messages.errors import BadInput, Unsupported
from rleval.options.declarations import Options
from rleval.pipeline.server_loop import server_loop
from rleval.pipeline.steps import Built, Pipeline
from rleval.report import capacity, side_by_side, tables
from rleval.report.view import View
from rleval.result.model import Result, Run
from rleval.result.yardstick import Estimate
from rleval.scenarios.scenario import Layout, Scenario
from rleval.sources.job import Subject

#: The limit on the requests per second of all agents.
HIGHEST_RATE = 10_000_000
LARGEST_BATCH = 4096


class CapacityScenario(Scenario):
    """A repeat is one search, whose time per request is one over the rate that it found.

    With --agents, a repeat is one schedule, and its time per request the median response.
    """

    name = "capacity"
    subject = Subject.SERVED_POLICY
    backends = ("onnx",)
    call = "batch"
    unit = "requests"
    has_tail = False
    speed = "the speed of serving requests within the budget"
    needs_budget = True
    needs_in_a_study = ("a budget", "Add one, such as --budget p99=5ms.")

    def in_a_study(self, options: Options) -> Options | None:
        """Its --steps would be the requests of a schedule, which the study's are not meant for."""
        return self.with_lean_backends(options).without("steps") if options.budget else None

    def in_conclusion(self, result: Result) -> list[str]:
        return [f"Capacity: {sentence}" for sentence in self.answer(result)[:1]]

    def layouts(self, options: Options) -> list[Layout]:
        _check(options)
        return [Layout(size=largest) for largest in options.batch_size]

    def why_not(self, backend: Backend) -> Unsupported | None:
        if backend.lean:
            return None
        return Unsupported(
            "RLlib's own code cannot serve requests.", "Use --backend onnx or torch."
        )

    def envs_per_worker(self, size: int) -> int:
        return 0

    def build_loop(self, pipeline: Pipeline, size: int) -> Built:
        return server_loop(pipeline, size)

    def search(self, options: Options, size: int, steps_per_s: float) -> LoadSearch:
        return LoadSearch(options, size, steps_per_s)

    def summarize(self, log: RunLog) -> Run:
        """The run's own times and steps are those at the rate that is reported."""
        loads = log.loads
        judged = _at_reported_rate(loads) if loads else []
        run = self._summary_of(judged, log)
        if not (loads and judged):
            return run
        run.budget = loads.budget
        run.capacity = capacity_of(loads, judged, run)
        # Batches differ in size, and schedules are far apart, so none of these means anything.
        run.outliers = 0
        run.series = []
        if loads.agents:
            short = self._summary_of(loads.repeats, log)
            run.intervals = {k: v for k, v in short.intervals.items() if k == "response_p50_us"}
            run.repeats = short.repeats
            for repeat in run.repeats:
                repeat.time_us = repeat.response_us["p50"]
                repeat.action_us = repeat.rough_p99_us = {}
        else:
            run.repeats = list(map(as_repeat, loads.searches))
            run.intervals = {"requests_per_s": searched_rate(loads)}
        if run.oversubscribed:
            run.bottleneck = "too few cores"
        return run

    def _summary_of(self, schedules: Sequence[Served], log: RunLog) -> Run:
        repeats = [[each.samples] for each in schedules]
        return summary.summarize(dataclasses.replace(log, repeats=repeats), self)

    def headline_us(self, run: Run) -> Estimate:
        if rate := run.intervals.get("requests_per_s"):
            time = rate.as_time_us()
            return Estimate(time.value, time)
        return Estimate(run.latency_us["response"].p50, run.intervals.get("response_p50_us"))

    def compared_time(self, metric: str) -> str:
        return "time per request"

    def cost(self, run: Run, budgeted_us: float) -> float:
        if run.capacity and "requests_per_s" in run.intervals:
            return -run.capacity.requests_per_s.value
        return budgeted_us

    def fix_for_budget(self, run: Run, result: Result) -> str:
        if broken_by_stalls(run):
            return "The machine's own stalls break it. Use a quieter one, or raise the budget."
        if waits_too_long(run, result):
            return "Lower --max-wait-ms, or raise the budget."
        if has_stalled(run):
            return "Find what stops the server, or raise the budget."
        if run.capacity and run.capacity.agents_per_process:
            return f"Give each process at most {run.capacity.agents_per_process:,} agents."
        if run.budget and run.budget.met is None:
            return "Raise --max-seconds, or measure on a quieter machine."
        return super().fix_for_budget(run, result)

    def check_budget(self, result: Result, budget: str) -> None:
        if budget != result.options.get("budget"):
            raise BadInput(
                f"This capacity was found for the budget {result.options.get('budget')}, and says "
                "nothing of another.",
                f"Run `rleval capacity` with --budget {budget}.",
            )

    def check_comparable(self, base: Result, new: Result, pair: tuple[Run, Run]) -> None:
        names = ["budget", "agents"]
        if "agents" in base.options:  # otherwise --rate only turns requests into agents
            names.append("rate")
        for name in names:
            if base.options.get(name) != new.options.get(name):
                raise BadInput(
                    f"The results differ in --{name}, so their figures do not mean the same.",
                    f"Measure both with the same --{name}.",
                )

    def loop_gain(self, run: Run, speedup: float) -> None:
        return None

    def work(self, runs: Sequence[Run]) -> str:
        return "Requests arrived at random (Poisson), and each was timed from its arrival"

    def answer(self, result: Result) -> list[str]:
        return capacity.answer(result)

    def view(self) -> View:
        first = [capacity.served, side_by_side.groups, side_by_side.comparisons]
        return View.of_tables(
            capacity.answer,
            main=first,
            every=[*first, capacity.searched, capacity.curve, tables.budget, *tables.ABOUT_RUNS],
            plots=("load",),
        )


def _at_reported_rate(loads: LoadLog) -> list[Served]:
    """Until a rate is confirmed, the middle one of those that the searches found stands in."""
    found = sorted((each for each in loads.searches if each.per_s), key=lambda each: each.per_s)
    if loads.budget or not found:
        return loads.judged or loads.repeats
    rate, schedules = found[(len(found) - 1) // 2]
    return [each for each in schedules if each.load.per_s == rate]


def _check(options: Options) -> None:
    if not options.budget:
        raise BadInput(
            "A capacity is the most requests that meet a budget, and none is given.",
            "Add one, such as --budget p99=5ms.",
        )
    if options.agents and not options.rate:
        raise BadInput(
            "--agents makes no load without the rate at which each of them asks.",
            "Add it, such as --rate 10.",
        )
    if (load := (options.agents or 1) * (options.rate or 0)) > HIGHEST_RATE:
        raise BadInput(
            f"A load of {load:,.0f} requests/s is beyond the limit of {HIGHEST_RATE:,}.",
            "Give the share of --agents and --rate that one process is to serve.",
        )
    if (largest := max(options.batch_size)) > LARGEST_BATCH:
        raise BadInput(
            f"--batch-size {largest} is beyond a server's limit of {LARGEST_BATCH:,}.",
            "Give a smaller number.",
        )
