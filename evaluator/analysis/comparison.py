"""Set one saved result against another."""

from collections.abc import Iterator
from statistics import median
from typing import Any, Literal

from evaluator.analysis.diagnosis import finding
from evaluator.analysis.stats import log_interval, unpaired_ratio
from evaluator.errors import BadInput
from evaluator.result.model import Comparison, Finding, Interval, Result, Run
from evaluator.result.names import run_names
from evaluator.scenarios import SCENARIOS

#: Times of the fixed workload within this factor count as one machine speed.
SAME_SPEED = 1.1


def compare_results(base: Result, new: Result, min_effect: float) -> Result:
    pairs = _pairs(base, new)
    same_cpu = base.machine.get("cpu") == new.machine.get("cpu")
    names = run_names([run for pair in pairs for run in pair])
    result = Result(command="compare", options={"min_effect": min_effect})
    for (before, after), base_name, new_name in zip(pairs, names[::2], names[1::2], strict=True):
        ratio = unpaired_ratio(before.figures(), after.figures())
        machine = _machine_ratio(before, after) if same_cpu else None
        result.comparisons.append(
            Comparison(
                base=base_name,
                new=new_name,
                base_us=log_interval(before.figures()).value,
                new_us=log_interval(after.figures()).value,
                ratio=ratio.value,
                low=ratio.low,
                high=ratio.high,
                verdict=_verdict(ratio, _explained(before, after, machine), 1 + min_effect / 100),
                machine_ratio=machine,
            )
        )
    result.details = {"measured": base.command, "differences": _differences(base, new, pairs[0])}
    result.findings = list(_findings(result, base, new, 1 + min_effect / 100))
    return result


def _pairs(base: Result, new: Result) -> list[tuple[Run, Run]]:
    if base.command != new.command or base.command not in SCENARIOS:
        raise BadInput(
            f"These results come from `{base.command}` and `{new.command}`.\n"
            f"Compare two results of one command: {', '.join(SCENARIOS)}."
        )
    if len(base.runs) == len(new.runs) == 1:
        pairs = [(base.runs[0], new.runs[0])]
    else:
        pairs = [(a, b) for a in base.runs for b in new.runs if a.matches(b)]
    if not pairs:
        names = run_names([*base.runs, *new.runs])
        raise BadInput(
            f"No run matches. The base has {', '.join(names[: len(base.runs)]) or 'none'}; the new "
            f"result has {', '.join(names[len(base.runs) :]) or 'none'}.\n"
            "Measure both with the same flags, or save a single run in each file."
        )
    before, after = pairs[0]
    if before.env != after.env and (
        SCENARIOS[base.command].closed_loop or (before.env and after.env)
    ):
        raise BadInput(
            f"The results are of different envs, {before.env} and {after.env}.\n"
            "Measure both with the same --env."
        )
    if not (finished := [(a, b) for a, b in pairs if a.figures() and b.figures()]):
        raise BadInput("No matching run has a finished repeat in both files.\nMeasure again.")
    return finished


def _workload_times(run: Run) -> list[float]:
    return [repeat.reference_us for repeat in run.repeats if repeat.reference_us]


def _machine_ratio(before: Run, after: Run) -> float | None:
    """New over base time of the fixed workload. tracemalloc would slow that too."""
    times = [_workload_times(before), _workload_times(after)]
    if before.tracemalloc != after.tracemalloc or not all(times):
        return None
    return median(times[1]) / median(times[0])


def _explained(before: Run, after: Run, machine: float | None) -> float:
    """The ratio that the machine's change of speed could have caused by itself."""
    if machine is None:
        return 1.0
    # Less the fastest and the slowest: a single odd reading may be a blip that no repeat felt.
    first, second = (sorted(_workload_times(run))[1:-1] for run in (before, after))
    if not (first and second):
        return machine
    if max(first[0], second[0]) > SAME_SPEED * min(first[-1], second[-1]):
        return machine
    # The machine's speed also changed within a run. The spread of its repeats then shows how much
    # that slows this work: little, if it mostly waits for an env or a device.
    spread = max(max(run.figures()) / min(run.figures()) for run in (before, after))
    return min(max(machine, 1 / spread), spread)


def _verdict(
    ratio: Interval, machine: float, effect: float
) -> Literal["faster", "slower", "inconclusive"]:
    """The whole interval must lie beyond the effect, also with the machine's change taken out."""
    if ratio.low is None or ratio.high is None:
        return "inconclusive"
    if ratio.low > effect * max(1, machine):
        return "slower"
    return "faster" if ratio.high < min(1, machine) / effect else "inconclusive"


def _differences(base: Result, new: Result, pair: tuple[Run, Run]) -> list[dict[str, Any]]:
    def facts(result: Result, run: Run) -> dict[str, Any]:
        versions = result.machine.get("versions")
        groups = {
            "checkpoint": {k: v for k, v in result.checkpoint.items() if k != "name"},
            "machine": {k: result.machine.get(k) for k in ("cpu", "cores", "os", "gpu")},
            "version": versions if isinstance(versions, dict) else {},
            "env": run.env_settings,
            "option": result.options,
        }
        return {
            f"{group} {k}": v for group, entries in groups.items() for k, v in dict(entries).items()
        }

    before, after = facts(base, pair[0]), facts(new, pair[1])
    return [
        {"what": key, "base": before.get(key), "new": after.get(key)}
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _findings(result: Result, base: Result, new: Result, effect: float) -> Iterator[Finding]:
    ratios = [c.machine_ratio for c in result.comparisons if c.machine_ratio]
    if ratios and not 1 / effect <= median(ratios) <= effect:
        message = (
            f"A fixed workload took {median(ratios):.2f}x as long in the new result, so the "
            "machine itself changed speed. A change that this explains is inconclusive; measure "
            "both again."
        )
        yield finding("machine-speed-changed", message, ratio=median(ratios))
    if any(comparison.low is None for comparison in result.comparisons):
        yield finding("too-few-repeats", "One repeat gives no interval. Use --repeats 2 or more.")
    if "partial" in (base.status, new.status):
        yield finding("partial-result", "A result is partial; only its finished repeats count.")
    if unmatched := len(base.runs) + len(new.runs) - 2 * len(result.comparisons):
        yield finding("unmatched-runs", f"{unmatched} runs have no match in the other file.")
