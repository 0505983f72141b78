"""A study's conclusion: a paragraph each on the settings, backends, workers and return."""

from evaluator.analysis.groups import groups_or_singles, unbeaten
from evaluator.options.declarations import FEWEST_CHECKED_EPISODES
from evaluator.report import answers, columns, speed
from evaluator.report.numbers import with_interval
from evaluator.report.side_by_side import judged_figure
from evaluator.result.estimates import MeanReturn
from evaluator.result.model import Result
from evaluator.result.names import group_names, measured, with_precision


def paragraphs(result: Result) -> list[str]:
    outcome = " ".join(answers.checks(result))
    if not measured(result):
        return [outcome]
    backends = speed.what_backends_gained(measured(result))
    of_commands = result.details.get("conclusion", [])
    return [outcome, _settings(result), backends, *of_commands, _returns(result)]


def _settings(result: Result) -> str:
    sentences = [answers.policy_changes(result)] if result.comparisons else []
    rows = groups_or_singles(result)
    named = zip(group_names(rows, result), rows, strict=True)
    if times := [(name, group.time_us) for name, group in named if group.time_us]:
        name, time = min(times, key=lambda each: each[1].value)
        subject = f"The fastest is {name}: its" if len(times) > 1 else f"For {name}, the"
        figure = with_interval(time.value, time)
        sentences.append(f"{subject} {judged_figure(result)} is {figure} us.")
    return " ".join(sentences)


def _returns(result: Result) -> str:
    means: dict[str, MeanReturn] = {}
    for group in groups_or_singles(result):
        if group.mean_return:
            name = with_precision(group.label, result.runs[group.runs[0]])
            means.setdefault(name, group.mean_return)
    runs = measured(result)
    more = f"--return-episodes {FEWEST_CHECKED_EPISODES}"
    if not means:
        has_env = any(run.env and not run.return_is_withheld for run in runs)
        return f"There is no mean return. {more} gives one." if has_env else ""
    if len({run.env for run in runs}) > 1:
        return "The policies play different envs, so their returns do not compare."
    sentences = [_highest_and_lowest(means)]
    sentences += answers.falls(result)[: answers.MOST_LISTED]
    if best := unbeaten(result):
        listed = " or ".join(best)
        sentences.append(f"By the means, no other beats {listed} on both time and return.")
    if all(run.mean_return.n == 1 for run in runs if run.mean_return):
        sentences.append(f"But each return is from one episode. {more} gives a mean to quote.")
    else:
        sentences.append(columns.where_returns_are_from(result))
    return " ".join(filter(None, sentences))


def _highest_and_lowest(means: dict[str, MeanReturn]) -> str:
    lowest, *_ = names = sorted(means, key=lambda name: means[name].value)
    highest = names[-1]
    low, high = (columns.shown_return(means[n], bool(means[n].cut)) for n in (lowest, highest))
    if means[lowest].value == means[highest].value:
        return f"The mean return is {high}{' for all' if len(means) > 1 else ''}."
    return (
        f"The mean return is highest for {highest}, at {high}, and lowest for {lowest}, at {low}."
    )
