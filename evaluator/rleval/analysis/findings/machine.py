"""The rules about what a laptop does to the timings."""

from collections.abc import Iterator

from rleval.analysis.findings.registry import MEASURING, Found, named_runs, rule
from rleval.analysis.ratios import on_separate_cores
from rleval.result.model import Result

WIDENED = "The intervals of the ratios are widened to allow for cores of unequal speed."


@rule("not-pinned", MEASURING)
def not_pinned(result: Result) -> Iterator[Found]:
    runs = named_runs(result)
    for name, run in runs:
        has_rival = any(on_separate_cores(run, other) for _, other in runs if other is not run)
        if run.pinned is False and not result.machine.get("can_pin", True):
            yield Found(
                "This system cannot pin a run to a core, so a time may be that of a performance "
                f"core or of an efficiency core.{f' {WIDENED}' if has_rival else ''}"
            )
        elif run.pinned is False and has_rival:
            yield Found(
                f"{name} has busy threads or subprocesses, so it was not pinned to a core that "
                f"the runs share. {WIDENED}"
            )


@rule("on-battery")
def on_battery(result: Result) -> Iterator[Found]:
    if result.machine.get("on_battery") and named_runs(result):
        yield Found(
            "This ran on battery, which lets the system slow its cores. Plug it in before you "
            "publish the times."
        )
