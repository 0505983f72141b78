"""How a result was measured, as a paragraph to paste into a thesis, and what its plots show."""

import re
from collections.abc import Sequence
from statistics import mean
from typing import Any

from rleval.analysis.findings.registry import qualifies_figures
from rleval.analysis.groups import FEWEST_FOR_INTERVAL
from rleval.analysis.stats import WIDEST_INTERVAL
from rleval.analysis.times import metric_of
from rleval.messages.text import counted, listed
from rleval.report import columns
from rleval.result.model import Result
from rleval.result.names import measured, policy_labels, run_names, yardstick_of

LIBRARIES = {
    "python": "Python",
    "ray": "Ray",
    "torch": "PyTorch",
    "onnxruntime": "ONNX Runtime",
    "onnxruntime-gpu": "ONNX Runtime",
    "gymnasium": "Gymnasium",
}


def paragraphs(whole: Result) -> list[str]:
    """Of a study, or of one command's result."""
    commands = whole.study_parts.commands if whole.study_parts else [whole]
    commands = [each for each in commands if measured(each)]
    if not commands:
        return []
    first = commands[0]
    what = [_machine(first), _policies(first), *map(_work, commands), _timing(commands)]
    # A finding's later sentences are advice to whoever runs the command.
    remarks = [sentences(each.message)[0] for each in whole.findings if qualifies_figures(each)]
    if whole.status == "partial":
        remarks.insert(0, "Not all measurements finished.")
    limits = ["The following qualifies the figures.", *dict.fromkeys(remarks)] if remarks else []
    return [" ".join(filter(None, each)) for each in (what, _statistics(first), limits) if each]


def _machine(result: Result) -> str:
    machine = result.machine
    versions = machine.get("versions", {})
    tool = f"rleval {versions.get('rleval', '')}".strip()
    parts = [
        str(machine.get("cpu")),
        counted(machine["cores"], "core") if machine.get("cores") else "",
        f"{machine['memory_gb']:g} GB of memory" if machine.get("memory_gb") else "",
        machine.get("gpu"),
        machine.get("os"),
        "on battery" if machine.get("on_battery") else "",
    ]
    used = [f"{name} {versions[key]}" for key, name in LIBRARIES.items() if key in versions]
    installed = f" It ran {listed(used)}." if used else ""
    hardware = ", ".join(filter(None, parts))
    return f"The times were measured with {tool} on one machine ({hardware}).{installed}"


def _policies(result: Result) -> str:
    count = len(policy_labels(result))
    envs = list(dict.fromkeys(run.env for run in measured(result) if run.env))
    how = "with actions sampled as in training" if result.options.get("explore") else "greedily"
    where = f"in {listed(envs)}" if envs else "on observations from no env"
    sentence = f"{f'The {count} policies' if count > 1 else 'The policy'} acted {how} {where}."
    if not result.groups:
        return sentence
    sizes = {group.label: group.n for group in result.groups}
    each = " to ".join(map(str, dict.fromkeys([min(sizes.values()), max(sizes.values())])))
    sentence += f" They form {counted(len(sizes), 'group')} of {each} policies"
    seeds: list[Any] = [facts.get("settings", {}).get("seed") for facts in result.checkpoints]
    if all(isinstance(seed, int) for seed in seeds):
        sentence += f", from the training seeds {listed(list(map(str, sorted(set(seeds)))))}"
    return f"{sentence}."


def _work(result: Result) -> str:
    runs = measured(result)
    setups = list(dict.fromkeys(run_names(runs, without=["label"])))
    work = yardstick_of(result).work(runs)
    figure = yardstick_of(result).reported_figure(metric_of(result))
    if budget := result.options.get("budget"):
        work += f". The budget was {budget}"
    return f"For {result.command}, the figure is the {figure}, with {listed(setups)}. {work}."


def _timing(commands: Sequence[Result]) -> str:
    first = commands[0]
    resets = "" if "episodes" in first.options else ", and so is each env's first reset"
    said = [
        "An action is preprocessing, the forward pass and postprocessing together, without the "
        f"env's step. Start-up, export, compilation and warm-up are left out{resets}."
    ]
    if any(len(measured(each)) > 1 for each in commands):
        said.append(
            "The runs took turns, so that a change in the machine's speed affects all alike."
        )
    shares = [run.undisturbed_share or 0 for c in commands for run in c.runs if run.undisturbed]
    if shares:
        probed = [c.command for c in commands if any(run.undisturbed for run in c.runs)]
        said.append(
            "A short fixed task was timed every millisecond, to detect when other programs "
            f"disturbed the machine. The median times of {listed(probed)} are from the "
            f"{mean(shares):.0%} of calls that began undisturbed. All other figures count every "
            "call."
        )
    if any(run.env for run in measured(first)):
        seed = first.options.get("seed", 0)
        said.append(f"Episode i was reset with seed {f'{seed} + ' if seed else ''}i.")
    return " ".join([*said, columns.episodes_each(first)]).strip()


def _statistics(result: Result) -> list[str]:
    said = [
        "Brackets and bars are 95% confidence intervals, from Student's t. A time's interval is "
        "computed from the logarithms of successive parts of its measurement, and allows for how "
        "one process differs from the next."
    ]
    if result.comparisons or any(run.speedup for run in result.runs):
        said.append("A ratio's interval is computed from pairs of turns, one of each run.")
    has_returns = any(run.mean_return for run in result.runs)
    if has_returns:
        said.append("The interval of a policy's return is computed over its episodes.")
    if result.groups:
        said.append(
            "A group's intervals are over its policies, and its time is their geometric mean."
        )
    if has_returns and any(1 < group.n < FEWEST_FOR_INTERVAL for group in result.groups):
        said.append(
            "For two or three policies, their own returns are shown in place of an interval."
        )
    if result.comparisons:
        said.append(
            "A policy counts as faster or slower only if the whole interval of its ratio, widened "
            "for the number of comparisons, shows a change of over "
            f"{result.options.get('min_effect', 5):g}%."
        )
    return [
        *said,
        f"An interval that spans more than a factor of {WIDEST_INTERVAL} is left out.",
        "Outliers are kept.",
    ]


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z`-]|rleval )", text)


def overview_caption(result: Result) -> str:
    """What the marks are, in the plots of all checkpoints together."""
    said = ["Bars are the 95% confidence intervals of the tables."]
    if result.groups:
        said.append("A large mark is a group's mean, and the small dots are its policies.")
    if any(g.mean_return and 1 < g.n < FEWEST_FOR_INTERVAL for g in result.groups):
        said.append("The return of a group of two or three has no bar.")
    return " ".join([*said, columns.episodes_each(result)]).strip()
