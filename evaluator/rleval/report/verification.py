"""What `verify` says."""

import numpy as np

from rleval.messages.text import counted
from rleval.report import answers
from rleval.report.document import Table
from rleval.report.view import Row, first_columns
from rleval.result.model import Result

STEPS = {
    "env": "RLlib played them in the env",
    "observations": "They are the logged observations",
    "synthetic": "They are random observations",
}


def answer(result: Result) -> list[str]:
    found = result.details["verification"]
    sentences = answers.checks(result)
    if found["assumed"]:
        sentences.append(f"That assumes that {'; '.join(found['assumed'])}.")
    if episodes := len(found["file_returns"]):
        own, rllibs = np.mean(found["file_returns"]), np.mean(found["rllib_returns"])
        sentences.append(
            f"In {counted(episodes, 'episode')} from the same seeds, its mean return was "
            f"{own:.4g}, and RLlib's {rllibs:.4g}."
        )
    else:
        sentences.append(f"No return was measured, since {found['no_returns']}.")
    return sentences


def setting(result: Result) -> list[str]:
    agreement = result.details["verification"]["agreement"]
    if not agreement:
        return []
    line = f"Steps: {agreement['samples']:,}. {STEPS.get(agreement['inputs'], '')}"
    line += f", from seed {result.options.get('seed', 0)}."
    if agreement["ties"]:
        line += f" In {agreement['ties']}, two actions scored alike, so that either is right."
    if agreement["max_action_error"] is not None:
        line += f" An action was off by up to {agreement['max_action_error']:.2g} of its range."
    if agreement["max_abs_error"] is not None:
        line += f" The network's outputs differ by up to {agreement['max_abs_error']:.2g}."
    return [line]


def tables(result: Result) -> list[Table]:
    ports = result.details["verification"]["ports"]
    return [Table("Ports, as --port takes them", ["port", "role"], [*map(list, ports.items())], 2)]


def rows(result: Result) -> list[Row]:
    found = result.details["verification"]
    (check,) = result.checks
    row = first_columns(result) | {"file": found["file"], "outcome": check.outcome}
    row |= {"agreement": found["agreement"].get("actions"), "reason": check.reason}
    returns = {"return": found["file_returns"], "rllib_return": found["rllib_returns"]}
    return [row | {name: float(np.mean(own)) if own else None for name, own in returns.items()}]
