"""`selftest.c`: a program that checks `policy.c` on recorded steps, and times it on any board."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template
from typing import NamedTuple

import numpy as np

from rleval.backends.c.controller import Controller, Field
from rleval.backends.c.literals import literal
from rleval.backends.engine import OUTPUTS
from rleval.version import __version__

SELFTEST_FILE = "selftest.c"


class RecordedStep(NamedTuple):
    #: Whether an episode starts with it.
    first: bool
    #: Whether two actions scored so alike that either is right.
    is_tie: bool
    #: What the policy got and what RLlib made of it, by the graph's names.
    arrays: Mapping[str, np.ndarray]


class Expected(NamedTuple):
    steps: Sequence[RecordedStep]
    #: By the name of each array of the action: how far each of its numbers may be off.
    action_errors: Mapping[str, np.ndarray]
    #: The same for the network's outputs, as a share of the largest if that is over 1.
    output_tolerance: float
    #: An output below minus this is a masked action's.
    masked: float
    #: Where the observations came from, as a result names it.
    inputs: str


def selftest_file(controller: Controller, expected: Expected, sha256: str | None) -> bytes:
    """`sha256` is the checkpoint's, by which two results show that they are of one policy."""
    actions = {name: field for name, field in controller.returned.items() if name != OUTPUTS}
    steps = [
        f"{{{step.first:d}, {step.is_tie:d}, {_struct(controller.given, step.arrays)}, "
        f"{_struct(controller.returned, step.arrays)}}},"
        for step in expected.steps
    ]
    template = resources.files(__package__).joinpath("selftest_template.c").read_text("utf-8")
    code = Template(template).substitute(
        prefix=controller.prefix,
        version=__version__,
        sha256=sha256 if re.fullmatch(r"[0-9a-f]+", sha256 or "") else "",
        inputs=expected.inputs,
        output_tolerance=expected.output_tolerance,
        masked=expected.masked,
        steps="\n".join(map(_wrapped, steps)),
        action_errors=_wrapped(_struct(actions, expected.action_errors)),
        compare_actions="\n".join(f"    COMPARE({field.name})" for field in actions.values()),
    )
    return code.encode()


def _struct(fields: Mapping[str, Field], arrays: Mapping[str, np.ndarray]) -> str:
    members = []
    for name, field in fields.items():
        dtype = field.array.dtype
        numbers = np.ravel(arrays[name]).astype(dtype).tolist()
        members.append(f".{field.name} = {{{', '.join(literal(n, dtype) for n in numbers)}}}")
    return f"{{{', '.join(members) or 0}}}"


def _wrapped(text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
    )
