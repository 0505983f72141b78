"""The sentences that answer a measuring command's question, from its result alone."""

import math
from collections.abc import Iterator, Sequence

from evaluator.analysis.agreement_rules import LOW_AGREEMENT
from evaluator.analysis.budget import candidates_over_budget, choices
from evaluator.analysis.ratios import speedup
from evaluator.option_types import Limit, shown_limits
from evaluator.report import columns
from evaluator.report.numbers import counted, ends, figure, times, with_interval
from evaluator.report.side_by_side import first_policy, judged_figure
from evaluator.result.model import Comparison, Result, Run, Speedup
from evaluator.result.names import measured, policy_labels, run_names, scenario_of
from evaluator.scenarios import Scenario

#: The settings of which a user asks whether more helped.
AMOUNTS = {"workers": "workers", "envs_per_worker": "envs", "threads": "threads"}
RELATIONS = {
    "slower": "slower than",
    "faster": "faster than",
    "inconclusive": "not clearly different from",
}
#: Beyond this many comparisons or reasons, the answer counts them.
MOST_LISTED = 2


def answer(result: Result) -> list[str]:
    """How fast, and what is fastest. A gate's or a budget's outcome takes the second place."""
    scenario = scenario_of(result)
    if not (scenario and measured(result)):
        return gate(result)
    first, *rest = _speed(result, scenario)
    if result.comparisons:
        first, rest = changes(result, first_policy(result)), [first]
    return [first, *(gate(result) + _budget(result) or rest[:1])]


def _speed(result: Result, scenario: Scenario) -> Iterator[str]:
    runs = measured(result)
    names = dict(zip(map(id, runs), run_names(runs), strict=True))
    most = max(runs, key=lambda run: run.steps_per_s)
    # A batch's time only compares with that of a batch of the same size.
    smallest = min(run.batch_size for run in runs)
    rivals = [run for run in runs if scenario.closed_loop or run.batch_size == smallest]
    best = most if scenario.on_workers else min(rivals, key=lambda r: r.latency_us["action"].p50)
    own = [run for run in rivals if run.label == best.label]
    sentence = f"{names[id(best)]} {_figure(best, scenario)}"
    if len(policy_labels(result)) > 1:
        sentence = f"The fastest run, {names[id(best)]}, {_figure(best, scenario)}"
    elif others := [run for run in own if run is not best]:
        # The first run is the one to beat, unless it won: then the runner-up is.
        other = own[0] if own[0] is not best else min(others, key=_time)
        sentence += _against(_gain(other, best, own[0], scenario), names[id(other)])
    if best.agreement and best.agreement.lowest < LOW_AGREEMENT:
        sentence += f", but only {columns.agreement(best)} of its actions are RLlib's"
    yield f"{sentence}."

    clauses = list(_whether_more_helped(best, own, scenario))
    if not scenario.closed_loop and len({run.batch_size for run in runs}) > 1:
        rate = f"{figure(most.steps_per_s)} {scenario.unit}/s"
        clauses.insert(0, f"the highest rate is {rate}, from {names[id(most)]}")
    alone = best.latency_us.get("action_alone", best.latency_us["action"])
    if not clauses and alone != best.latency_us["action"]:
        clauses.append(f"alone, with no env between the calls, it takes {figure(alone.p50)} us")
    if text := "; ".join(clauses):
        yield f"{text[0].upper()}{text[1:]}."


def _time(run: Run) -> float:
    return min(run.figures(), default=run.latency_us["action"].p50)


def _figure(run: Run, scenario: Scenario) -> str:
    if scenario.on_workers:
        return f"reaches {columns.steps_per_s(run)} {scenario.unit}/s"
    p50 = with_interval(run.latency_us["action"].p50, run.intervals.get("action_p50_us"))
    return f"takes {p50} us per {'action' if scenario.whole_policy else 'forward pass'} (p50)"


def _gain(base: Run, new: Run, first: Run, scenario: Scenario) -> Speedup | None:
    """The saved speedup where there is one, so that the tables show the same figure."""
    saved = new.speedup if scenario.closed_loop else new.speedup_like_for_like
    return (saved if base is first else None) or speedup(base, new)


def _direction(gain: Speedup) -> str | None:
    """None if too few repeats leave it open."""
    if not (interval := ends(gain.ratio, gain)):
        return None
    return "faster" if interval[0] > 1 else "slower" if interval[1] < 1 else "inconclusive"


def _against(gain: Speedup | None, name: str) -> str:
    if gain is None:
        return ""
    caveat = {None: ", from too few repeats to be sure", "inconclusive": ": no clear difference"}
    return f", {times(gain)} the speed of {name}{caveat.get(_direction(gain), '')}"


def _whether_more_helped(best: Run, runs: Sequence[Run], scenario: Scenario) -> Iterator[str]:
    """For each amount that varies: the most against the fewest, all else as in the best run."""
    words = {"faster": "helped", "slower": "hurt", "inconclusive": "did not clearly help"}
    for key, noun in AMOUNTS.items():
        # A worker's batch is its envs, so those two only vary together.
        apart = (key, "batch_size") if key == scenario.size_option else (key,)
        family = sorted((r for r in runs if r.matches(best, apart)), key=lambda r: getattr(r, key))
        fewest = family[0]
        most = family[-1] if best is fewest else best
        if most is not fewest and (gain := _gain(fewest, most, runs[0], scenario)):
            verb = words[_direction(gain) or "inconclusive"]
            amounts = f"{getattr(most, key)} against {getattr(fewest, key)}"
            yield f"more {noun} {verb}: {times(gain)} at {amounts}"


def changes(result: Result, base: str, new: str = "") -> str:
    """Which is faster, and by how much. `new` names the policy, if the runs' names do not."""
    every, what = result.comparisons, judged_figure(result)

    def clause(each: Comparison) -> str:
        subject, other = (f"{each.new} in {new}", base) if new else (each.new, each.base)
        return f"{subject} is {RELATIONS[each.verdict]} {other}, at {times(each)} the {what}"

    if len(every) <= MOST_LISTED:
        return "; ".join(map(clause, every)) + "."
    parts = []
    for verdict, extreme in (("slower", max), ("faster", min)):
        if found := [each for each in every if each.verdict == verdict]:
            most = extreme(found, key=lambda each: each.ratio)
            parts.append(
                f"{_are(len(found))} {verdict} ({'most of all ' if len(found) > 1 else ''}"
                f"{most.new}, at {times(most)} the {what})"
            )
    if unclear := sum(each.verdict == "inconclusive" for each in every):
        parts.append(f"{_are(unclear)} not clearly different" if parts else "none clearly differs")
    subject = f"{len(every)} runs in {new}" if new else f"{len(every)} runs"
    return f"Of {subject} set against {base}, {', '.join(parts)}."


def _are(count: int) -> str:
    return f"{count} {'is' if count == 1 else 'are'}"


def gate(result: Result) -> list[str]:
    """Only a gate that passed gives exit code 0."""
    if (limit := result.options.get("fail_if_slower")) is None:
        return []
    name, recorded = f"The gate at {limit:g}%", result.details.get("gate")
    if recorded is None:  # an earlier release recorded no outcome
        unfinished = result.status == "partial"
        return [f"{name} FAILED: it cannot judge an unfinished measurement."] if unfinished else []
    reasons = "; ".join(recorded["reasons"][:MOST_LISTED])
    if (more := len(recorded["reasons"]) - MOST_LISTED) > 0:
        reasons += f"; and {counted(more, 'other reason')}"
    if recorded["outcome"] == "cannot judge":
        return [f"{name} FAILED, since it cannot judge: {reasons}."]
    if recorded["outcome"] == "failed":
        slower = recorded.get("slower") or [c.new for c in result.comparisons if c.gate == "failed"]
        which = slower[0] + " is" if len(slower) == 1 else f"{len(slower)} runs are"
        return [f"{name} FAILED: {which} slower by more than that."]
    if (highest := recorded.get("highest_ratio")) is None:
        return [f"{name} passed."]
    if highest <= 1:
        return [f"{name} passed: the intervals rule out any slowdown."]
    percent = math.ceil(round((highest - 1) * 1000, 6)) / 10  # a bound is never rounded down
    return [f"{name} passed: the intervals leave open a slowdown of up to {percent:g}%."]


def _budget(result: Result) -> list[str]:
    runs = measured(result)
    first = next((run.budget for run in runs if run.budget), None)
    if first is None:
        return []
    limits = shown_limits(Limit(each.statistic, each.limit_us) for each in first.each_limit)
    name = f"budget {limits}" + (" on the response" if first.of == "response" else "")
    if result.best is not None:
        sentences = [f"For the {name}, {_choice(result, result.runs[result.best])}."]
        if over := candidates_over_budget(result):
            sentences.append(f"No run of {', '.join(over)} is shown to meet it.")
        return sentences
    if any(choice.is_within_budget for choice in choices(result)):
        return [f"The {name} is met only by runs that do not act as RLlib does."]
    if any(run.budget and run.budget.met for run in runs):
        return [f"No checkpoint is shown to meet the {name} with all of its policies."]
    return [f"No run is shown to meet the {name}."]


def _choice(result: Result, best: Run) -> str:
    """`best` is the slowest policy of the choice, if that has several."""
    every = choices(result)
    chosen = next((each for each in every if any(run is best for run in each.runs)), None)
    several = chosen is not None and len(chosen.runs) > 1
    names = run_names(result.runs, without=["label"] if several else [])
    name = names[result.best or 0]
    members = chosen.runs if chosen else [best]
    by_limit = zip(*(run.budget.each_limit for run in members if run.budget), strict=True)
    bounds = " and ".join(
        f"{own[0].statistic} is at most {figure(max(each.upper_us or 0 for each in own))} us"
        for own in by_limit
    )
    if chosen and several:
        return f"choose {chosen.candidate.label} on {name}: for each of its policies, the {bounds}"
    met = sum(choice.is_within_budget for choice in every)
    return f"choose {name}, whose {bounds} ({met} of {counted(len(every), 'run')} met it)"
