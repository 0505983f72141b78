"""Set one saved result against another."""

from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

from evaluator.analysis.findings.registry import COMPARE, Found, rule
from evaluator.analysis.gate import SAME_SPEED
from evaluator.analysis.pairing import Candidate, by_label, candidates, pair_runs
from evaluator.analysis.ratios import separate_ratio
from evaluator.analysis.returns import return_change
from evaluator.analysis.verdicts import judge, least_effect, no_figure
from evaluator.messages.errors import BadInput
from evaluator.options.declarations import Effect, Options
from evaluator.options.scenario_table import SCENARIOS
from evaluator.result.fields import Difference
from evaluator.result.model import Result, Run
from evaluator.result.names import run_names, yardstick_of

#: What a result calls a checkpoint, which says nothing about the checkpoint.
NAMING = ("name", "label", "part_of", "policy_id", "group")


def compare_results(base: Result, new: Result, options: Options) -> tuple[Result, list[str]]:
    """The comparison, and the reasons why some runs could not be judged."""
    pairs = _pairs(base, new)
    same_cpu = base.machine.get("cpu") == new.machine.get("cpu")
    recorded = options.with_effect(Effect.RECORDED) | {"min_effect": least_effect(options)}
    result = Result(command="compare", options=recorded)
    names = _names(base, new)
    partial = [side for side, r in (("base", base), ("new", new)) if r.status == "partial"]
    unjudged = [f"the {side} result is partial" for side in partial]
    for before, after in pairs:
        machine = _machine_ratio(before, after) if same_cpu else None
        both = names[id(before)], names[id(after)]
        explained = _explained(before, after, machine)
        if comparison := judge((before, after), both, separate_ratio, options, explained):
            comparison.machine_ratio = machine
            comparison.return_change = return_change(before, after)
            result.comparisons.append(comparison)
        else:
            unjudged.append(no_figure(both[1], options.metric))
    is_gated = options.fail_if_slower is not None or options.fail_if_return_drops is not None
    if not (result.comparisons or is_gated):
        raise BadInput(f"Nothing can be compared: {unjudged[-1]}.", "Measure again.")
    paired = {id(run) for pair in pairs for run in pair}
    unjudged += [
        f"{name} is in only one result" for key, name in names.items() if key not in paired
    ]
    result.details = {
        "measured": base.command,
        "base": base.checkpoint.get("name"),
        "new": new.checkpoint.get("name"),
        "partial": partial,
        "unmatched": len(base.runs) + len(new.runs) - 2 * len(result.comparisons),
        "differences": _differences(base, new, pairs[0]),
    }
    return result, unjudged


def _names(base: Result, new: Result) -> dict[int, str]:
    """By the run's identity. Labels tell policies apart only where a result has several."""
    runs = [*base.runs, *new.runs]
    several = max(len(base.checkpoints), len(new.checkpoints)) > 1
    names = run_names(runs, without=() if several else ("label",))
    return dict(zip(map(id, runs), names, strict=True))


def _counterparts(base: Result, new: Result) -> list[tuple[Candidate, Candidate]]:
    """Policies pair by label. If the results share none, their checkpoints pair in order."""
    shared = [(a, b) for a in by_label(base) for b in by_label(new) if a.label == b.label]
    return shared or list(zip(candidates(base), candidates(new), strict=False))


def _pairs(base: Result, new: Result) -> list[tuple[Run, Run]]:
    if base.command != new.command or base.command not in SCENARIOS:
        raise BadInput(
            f"These results come from `{base.command}` and `{new.command}`.",
            f"Compare two results of one command: {', '.join(SCENARIOS)}.",
        )
    if len(base.runs) == len(new.runs) == 1:  # by naming the files, the user has paired them
        pairs = [(base.runs[0], new.runs[0])]
    else:
        pairs = [pair for both in _counterparts(base, new) for pair in pair_runs(*both).pairs]
    if not pairs:
        names = list(_names(base, new).values())
        raise BadInput(
            f"No run matches. The base has {', '.join(names[: len(base.runs)]) or 'none'}; the new "
            f"result has {', '.join(names[len(base.runs) :]) or 'none'}.",
            "Measure both with the same flags, or save a single run in each file.",
        )
    for pair in pairs:
        yardstick_of(base).check_comparable(base, new, pair)
    return pairs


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
    if machine is None or not (before.figures() and after.figures()):
        return 1.0
    # The fastest and slowest readings are left out: one odd reading may not have hit any repeat.
    first, second = (sorted(_workload_times(run))[1:-1] for run in (before, after))
    if not (first and second):
        return machine
    if max(first[0], second[0]) > SAME_SPEED * min(first[-1], second[-1]):
        return machine
    # The machine's speed also changed within a run. The spread of its repeats then shows how much
    # that slows this work: little, if it mostly waits for an env or a device.
    spread = max(max(run.figures()) / min(run.figures()) for run in (before, after))
    return min(max(machine, 1 / spread), spread)


def _differences(base: Result, new: Result, pair: tuple[Run, Run]) -> list[Difference]:
    def facts(result: Result, run: Run) -> dict[str, Any]:
        versions = result.machine.get("versions")
        groups: dict[str, Mapping[str, Any]] = {
            "checkpoint": {k: v for k, v in result.checkpoint.items() if k not in NAMING},
            "machine": {k: result.machine.get(k) for k in ("cpu", "cores", "os", "gpu")},
            "power": {"from battery": result.machine.get("on_battery") or None},
            "version": versions if isinstance(versions, dict) else {},
            "env": run.env_settings,
            "option": result.options,
        }
        return {f"{group} {k}": v for group, entries in groups.items() for k, v in entries.items()}

    before = facts(base, pair[0])
    after = facts(new, pair[1])
    return [
        {"what": key, "base": before.get(key), "new": after.get(key)}
        for key in before | after
        if before.get(key) != after.get(key)
    ]


@rule("machine-speed-changed", COMPARE)
def machine_speed_changed(result: Result) -> Iterator[Found]:
    ratios = [c.machine_ratio for c in result.comparisons if c.machine_ratio]
    effect = 1 + result.options["min_effect"] / 100
    if ratios and not 1 / effect <= median(ratios) <= effect:
        yield Found(
            f"A fixed workload took {median(ratios):.2f}x as long in the new result, so the "
            "machine itself changed speed. A change that this explains is inconclusive. Two "
            "policies in one measuring command do not have this problem.",
            ratio=median(ratios),
        )


@rule("partial-result", COMPARE)
def partial_result(result: Result) -> Iterator[Found]:
    if result.details["partial"]:
        yield Found("A result is partial; only its finished repeats count.")


@rule("unmatched-runs", COMPARE)
def unmatched_runs(result: Result) -> Iterator[Found]:
    if unmatched := result.details["unmatched"]:
        yield Found(f"{unmatched} runs have no measured match in the other file.")
