"""The figure by which a scenario's runs are judged. Statistics and reports ask it how."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from rleval.messages.errors import BadInput
from rleval.messages.text import counted
from rleval.result.estimates import Interval
from rleval.result.model import Latency, Result, Run


class Estimate(NamedTuple):
    value: float
    interval: Interval | None


class LoopGain(NamedTuple):
    """How many times as fast the whole loop gets, env time included."""

    #: With a given speedup of the headline figure.
    expected: float
    #: If the actions took no time at all.
    limit: float


class Yardstick:
    """By default, the headline figure is the median time of one call."""

    #: What one timed call gives, and what `steps` counts.
    call = "action"
    unit = "steps"
    #: Whether the action's mean and p99 stand beside the headline figure.
    has_tail = True
    #: Whether it measures within a budget, and does not only judge by one.
    needs_budget = False
    #: Whether its answer is a return with late actions, and its times only serve that.
    plays_late = False

    @property
    def speed(self) -> str:
        """What a speedup is of, for a sentence about a GPU."""
        return f"the speed of one {self.call}, with the copies to and from the GPU"

    def headline_us(self, run: Run) -> Estimate:
        """The headline figure over all calls, as a time."""
        return Estimate(run.latency_us["action"].p50, run.intervals.get("action_p50_us"))

    def repeat_us(self, wall_us_per_step: float, action: Latency) -> float:
        """The headline figure of one repeat, as a time. Speedups and ratios are made of these."""
        return action.p50

    def turns_us(self, action_p50_ns: Sequence[float]) -> list[float]:
        """The same for each short turn of a repeat, given the turns' median action times."""
        return [round(ns) / 1e3 for ns in action_p50_ns]

    def compared_time(self, metric: str) -> str:
        """What a ratio between two policies is of, under this --metric."""
        return f"time per {self.call} ({'median' if metric == 'p50' else metric})"

    def reported_figure(self, metric: str) -> str:
        return self.compared_time(metric)

    def findings_left_out(self, result: Result) -> Collection[str]:
        """The codes of the rules that would mislead here."""
        return ()

    def relate(self, runs: Sequence[Run]) -> None:
        """Set one policy's runs against each other."""

    def cost(self, run: Run, budgeted_us: float) -> float:
        """Of the runs that meet a budget, the one with the lowest cost is chosen."""
        return budgeted_us

    def fix_for_budget(self, run: Run, result: Result) -> str:
        """What to do if the run misses the budget."""
        return "`rleval profile` shows what to shrink."

    def check_budget(self, result: Result, budget: str) -> None:
        """Refuse a budget by which this saved result cannot be judged."""

    def check_comparable(self, base: Result, new: Result, pair: tuple[Run, Run]) -> None:
        """Refuse two results whose runs' figures do not mean the same."""
        before, after = pair
        if before.env != after.env:
            raise BadInput(
                f"The results are of different envs, {before.env} and {after.env}.",
                "Measure both with the same --env.",
            )

    def loop_gain(self, run: Run, speedup: float) -> LoopGain | None:
        """None where no env was timed."""
        env_us = run.latency_us["env"].mean if "env" in run.latency_us else run.env_step_us
        if not env_us:
            return None
        envs_us = env_us * run.batch_size
        action_us = run.latency_us["action"].p50
        loop_us = envs_us + action_us
        return LoopGain(loop_us / (envs_us + action_us / speedup), loop_us / envs_us)

    def work(self, runs: Sequence[Run]) -> str:
        """What each run did, as the start of a sentence."""
        per_repeat = [run.steps // max(1, len(run.repeats)) for run in runs]
        amount = f"{min(per_repeat):,} {self.unit}"
        if max(per_repeat) > min(per_repeat):
            amount = f"between {min(per_repeat):,} and {max(per_repeat):,} {self.unit}"
        counts = sorted({len(run.repeats) for run in runs})
        repeats = counted(counts[-1], "repeat")
        if len(counts) > 1:
            repeats = f"{counts[0]} to {repeats}"
        return f"Each run timed {repeats} of {amount}{self.layout(runs)}"

    def layout(self, runs: Sequence[Run]) -> str:
        """Words for where all the runs played, such as " on 2 workers", if that needs saying."""
        return ""

    def answer(self, result: Result) -> list[str]:
        """How fast it is and which run is fastest, in sentences. The first can stand alone."""
        return []

    def in_conclusion(self, result: Result) -> list[str]:
        """What this command adds to a study's conclusion, in sentences."""
        return self.answer(result)[:1]
