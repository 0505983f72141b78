"""A study's conclusion: a paragraph each on the settings, backends, workers and return."""

from collections.abc import Sequence

from rleval.analysis.groups import groups_or_singles
from rleval.analysis.ranking import close_rivals, earners
from rleval.messages.text import counted
from rleval.options.declarations import FEWEST_CHECKED_EPISODES
from rleval.report import answers, columns, speed
from rleval.report.numbers import with_interval
from rleval.report.side_by_side import judged_figure
from rleval.result.estimates import MeanReturn
from rleval.result.model import Result
from rleval.result.names import group_names, measured, yardstick_of


def paragraphs(result: Result) -> list[str]:
    outcome = " ".join(answers.checks(result))
    if not measured(result):
        return [outcome]
    of_commands = result.details.get("conclusion", [])
    if yardstick_of(result).plays_late:  # its few timed steps only serve the delays
        return [outcome, *of_commands]
    backends = speed.what_backends_gained(measured(result))
    return [outcome, _settings(result), backends, *of_commands, _returns(result)]


def _settings(result: Result) -> str:
    sentences = [answers.policy_changes(result)] if result.comparisons else []
    rows = groups_or_singles(result)
    names = group_names(rows, result)
    if timed := [(row.time_us, row) for row in rows if row.time_us]:
        time, best = min(timed, key=lambda each: each[0].value)
        name = names[rows.index(best)]
        figure = f"{judged_figure(result)} is {with_interval(time.value, time)} us"
        rivals = [names[rows.index(row)] for row in close_rivals(best, rows, result)]
        if len(timed) > 1 and not rivals:
            sentences.append(f"The fastest is {name}: its {figure}.")
        else:
            sentences.append(f"For {name}, the {figure}.")
        if rivals:
            sentences.append(f"It is not shown to be faster than {_listed(rivals, 'or')}.")
    return " ".join([*sentences, *answers.unsteadiness(result)])


def _listed(names: Sequence[str], word: str) -> str:
    shown = list(names[: answers.MOST_LISTED])
    if more := len(names) - len(shown):
        shown.append(counted(more, "other"))
    return f" {word} ".join(shown)


def _returns(result: Result) -> str:
    rows = earners(result)
    means = {name: row.mean_return for name, row in rows.items() if row.mean_return}
    runs = measured(result)
    more = f"--return-episodes {FEWEST_CHECKED_EPISODES}"
    if not means:
        has_env = any(run.env and not run.return_is_withheld for run in runs)
        return f"There is no mean return. {more} gives one." if has_env else ""
    if len({run.env for run in runs}) > 1:
        return "The policies play different envs, so their returns do not compare."
    sentences = []
    if any(finding.code == "policies-differ" for finding in result.findings):
        sentences.append(
            "The policies' env settings differ, which can change the return by itself."
        )
    if lacking := [name for name in rows if name not in means]:
        sentences.append(f"The return of {_listed(lacking, 'and')} is withheld.")
    sentences.append(_range_of(means, result.details.get("returns_differ", False), bool(lacking)))
    sentences += answers.falls(result)[: answers.MOST_LISTED]
    if beaten := result.details.get("beaten"):
        sentences.append(f"For {_listed(beaten, 'and')}, another is both faster and earns more.")
    if all(run.mean_return.n == 1 for run in runs if run.mean_return):
        sentences.append(f"But each return is from one episode. {more} gives a mean to quote.")
    else:
        sentences.append(columns.episodes_each(result))
    return " ".join(filter(None, sentences))


def _range_of(means: dict[str, MeanReturn], differ: bool, others_lack_one: bool) -> str:
    lowest, *_ = names = sorted(means, key=lambda name: means[name].value)
    highest = names[-1]
    low, high = (columns.shown_return(means[n], bool(means[n].cut)) for n in (lowest, highest))
    if means[lowest].value == means[highest].value:
        whose = _listed(names, "and") if others_lack_one else "all"
        return f"The mean return is {high}" + (
            f" for {whose}." if others_lack_one or names[1:] else "."
        )
    if differ:
        return f"The mean return is higher for {highest}, at {high}, than for {lowest}, at {low}."
    return (
        f"The mean return ranges from {low} for {lowest} to {high} for {highest}, "
        "and that difference is not shown to be more than chance."
    )
