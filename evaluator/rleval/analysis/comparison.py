"""Set one saved result against another."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from rleval.analysis.findings.apply import findings_for
from rleval.analysis.findings.registry import notes_in
from rleval.analysis.judging import judge
from rleval.analysis.pairing import Candidate, Gap, by_label, candidates, pair_runs
from rleval.analysis.policies import without_figure
from rleval.analysis.ratios import separate_ratio
from rleval.analysis.verdicts import compare_runs
from rleval.messages.codes import DOUBTS
from rleval.messages.errors import BadInput
from rleval.options.declarations import Effect, Options
from rleval.options.scenario_table import SCENARIOS
from rleval.result.fields import Difference, PolicyFacts
from rleval.result.model import Finding, Result, Run
from rleval.result.names import checkpoint_of, places_by_key, run_names, yardstick_of

#: What a result calls a checkpoint, which says nothing about the checkpoint.
NAMING = ("name", "label", "part_of", "policy_id", "group")
#: Times of the machine's fixed workload within this factor count as one machine speed.
SAME_SPEED = 1.1
#: A comparison finds these out itself, or has no use for them.
NOT_CARRIED = ("policies-differ", "work-differs", "low-agreement", "one-action")


def compare_results(base: Result, new: Result, options: Options) -> Result:
    """Judges the runs of both as those of one result, and then leaves the runs out."""
    pairs = _pairs(base, new)
    both = _joined(base, new)
    both.options = options.with_effect(Effect.RECORDED)
    names = _names(base, new)
    before, after = places_by_key(base), places_by_key(new)
    places = [(before[first.key], len(base.runs) + after[second.key]) for first, second in pairs]
    partial = [side for side, r in (("base", base), ("new", new)) if r.status == "partial"]
    both.details = {
        "measured": base.command,
        "base": checkpoint_of(pairs[0][0], base).get("name"),
        "new": checkpoint_of(pairs[0][1], new).get("name"),
        "partial": partial,
        "differences": _differences(base, new, pairs[0]),
    }
    gaps = _add_comparisons(both, places, names, options, base.machine, new.machine)
    both.details["unmatched"] = len(both.runs) - 2 * len(both.comparisons)
    unfinished = [Gap(side, f"the {side} result is partial", "Measure again.") for side in partial]
    baselines = {each.label for each in candidates(both)[: len(candidates(base))]}
    judge(both, options, lambda *_: gaps, unfinished, baselines)
    if not (both.comparisons or both.checks):
        raise BadInput(f"Nothing can be compared: {gaps[0].reason}.", "Measure again.")
    for each in both.comparisons:
        each.base_run = each.new_run = None
    without_runs: dict[str, Any] = {"runs": [], "groups": [], "checkpoints": [], "best": None}
    return both.model_copy(update=without_runs)


def _add_comparisons(
    both: Result,
    places: Sequence[tuple[int, int]],
    names: Sequence[str],
    options: Options,
    *machines: Mapping[str, Any],
) -> list[Gap]:
    same_cpu = machines[0].get("cpu") == machines[1].get("cpu")
    gaps = []
    for first, second in places:
        pair = both.runs[first], both.runs[second]
        machine = _machine_ratio(*pair) if same_cpu else None
        own = names[first], names[second]
        if each := compare_runs(pair, own, separate_ratio, options):
            each.machine_ratio = machine
            each.machine_explains = _explained(*pair, machine)
            if pair[0].undisturbed and pair[1].undisturbed:
                probes = pair[1].undisturbed.probe_us / pair[0].undisturbed.probe_us
                each.probe_ratio = probes if same_cpu else 1
            each.base_run, each.new_run = first, second
            both.comparisons.append(each)
        else:
            gaps.append(without_figure(names[second], options))
    paired = {place for pair in places for place in pair}
    alone = [name for place, name in enumerate(names) if place not in paired]
    return gaps + [Gap(name, f"{name} is in only one result") for name in alone]


def _joined(base: Result, new: Result) -> Result:
    """Each label gets its side's name. Groups stay only where the sides' policies are others."""
    both = Result(command="compare")
    digests = [{facts.get("sha256") for facts in side.checkpoints} for side in (base, new)]
    several = max(len(base.checkpoints), len(new.checkpoints)) > 1
    for name, side in (("base", base), ("new", new)):

        def renamed(label: str, name: str = name) -> str:
            return f"{name} {label}" if several else name

        for label, run in {run.label: run for run in side.runs}.items():
            facts = checkpoint_of(run, side) | PolicyFacts(label=renamed(label))
            if "part_of" in facts:
                facts["part_of"] = renamed(facts["part_of"])
            if (group := facts.pop("group", None)) and digests[0] != digests[1]:
                facts["group"] = renamed(group)
            both.checkpoints.append(facts)
        for run in side.runs:  # an earlier release's runs do not say that they explored
            own = {"label": renamed(run.label), "explores": bool(side.options.get("explore"))}
            both.runs.append(run.model_copy(update=own, deep=True))
        for doubt in _doubts_of(side):
            about = doubt.about or dict.fromkeys(run.label for run in side.runs)
            about_it = {
                "about": list(map(renamed, about)),
                "message": f"In {name}: {doubt.message}",
            }
            both.findings.append(doubt.model_copy(update=about_it))
    return both


def _doubts_of(side: Result) -> list[Finding]:
    """But for those that were vouched for when it was measured."""
    settled = {*side.options.get("accept", ()), *NOT_CARRIED}
    found = [*findings_for(side, only=DOUBTS), *notes_in(side)]
    return [each for each in found if each.code in {*DOUBTS} - settled and not each.harmless]


def _names(base: Result, new: Result) -> list[str]:
    """Of the runs of both. Labels tell policies apart only where a result has several."""
    several = max(len(base.checkpoints), len(new.checkpoints)) > 1
    return run_names([*base.runs, *new.runs], without=() if several else ("label",))


def _counterparts(base: Result, new: Result) -> list[tuple[Candidate, Candidate]]:
    """Policies pair by label, or else by their files. The rest pair in order, if any can."""
    if shared := [(a, b) for a in by_label(base) for b in by_label(new) if a.label == b.label]:
        return shared
    before, after = candidates(base), candidates(new)
    same = []
    for first in list(before):
        digest = checkpoint_of(first.runs[0], base).get("sha256")
        copies = (b for b in after if checkpoint_of(b.runs[0], new).get("sha256") == digest)
        if digest and (second := next(copies, None)):
            same.append((first, second))
            before.remove(first)
            after.remove(second)
    is_unclear = same and len(before) != len(after)
    return same if is_unclear else [*same, *zip(before, after, strict=False)]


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
        names = _names(base, new)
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


def _explained(before: Run, after: Run, machine: float | None) -> float | None:
    """The ratio that the machine's change of speed could have caused in figures of all calls."""
    if machine is None or not (before.figures() and after.figures()):
        return None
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
            "checkpoint": {k: v for k, v in checkpoint_of(run, result).items() if k not in NAMING},
            "machine": {k: result.machine.get(k) for k in ("cpu", "cores", "os", "gpu")},
            "power": {"from battery": result.machine.get("on_battery") or None},
            "version": versions if isinstance(versions, dict) else {},
            "p50": {"counts": "undisturbed calls" if run.undisturbed else "every call"},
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
