"""What the policy would see and do if a part of it were left out. An export often lacks one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from rleval.backends.engine import Port
from rleval.checkpoint.spaces import Space, box
from rleval.messages.text import listed
from rleval.policy import transforms
from rleval.policy.lean_policy import LeanPolicy
from rleval.policy.recording import Decision, Rollout
from rleval.policy.wiring import Spaces


@dataclass(frozen=True)
class Variant:
    spaces: Spaces
    steps: Sequence[Decision]
    #: For each part that is left out: a clause on a file that acts like this, and the fix.
    faults: Sequence[tuple[str, str]] = ()


FORGETS = (
    "its state is not fed back: it matches the policy with its memory wiped at every step",
    "Export the state as an input and its next value as an output.",
)


def variants(whole: Variant, lean: LeanPolicy, rollout: Rollout) -> Iterator[Variant]:
    """The whole policy first."""
    yield whole
    # Where several agents played, the network's rows are in another order than the steps.
    row_of = {outputs.tobytes(): row for row, outputs in enumerate(rollout.outputs[0])}
    rows = [row_of[step.outputs[0].tobytes()] for step in whole.steps]
    inputs = [array[rows] for array in rollout.inputs]
    others = len(lean.memory) + lean.wants_action + lean.wants_reward
    count = len(inputs) - others
    both = [whole]
    if work := _work_before_network(lean):
        both.append(_network_alone(whole, lean.network_ports[:count], inputs[:count], work))
        yield both[-1]
    if lean.memory:
        for place, initial in enumerate(lean.memory, count):
            inputs[place][...] = initial
        yield from _without_memory(both, lean, inputs)
        if others > len(lean.memory):
            for array in inputs[count + len(lean.memory) :]:
                array[...] = 0
            yield from _without_memory(both, lean, inputs)


def _work_before_network(lean: LeanPolicy) -> str:
    work = []
    for each in lean.transforms:
        if isinstance(each, transforms.Normalize):
            work.append("apply the observation filter")
        elif isinstance(each, transforms.StackFrames):
            work.append(f"stack the last {each.frames} frames")
        elif isinstance(each, transforms.History):
            work.append("append the last actions and rewards")
    work += [f"do what the connector {name} does" for name in lean.custom]
    return listed(work or ["flatten the observation as RLlib does" for _ in lean.transforms[:1]])


def _network_alone(
    whole: Variant, ports: Sequence[Port], inputs: Sequence[np.ndarray], work: str
) -> Variant:
    boxes = [box(0, 1, port.shape, port.dtype) for port in ports]
    space = boxes[0] if len(boxes) == 1 else Space("tuple", children=dict(enumerate(boxes)))
    steps = [
        replace(step, step=(arrays[0] if len(arrays) == 1 else arrays, *step.step[1:]))
        for step, arrays in zip(whole.steps, zip(*inputs, strict=True), strict=True)
    ]
    fault = (
        f"it matches the network alone: your program must {work}",
        "Put that work in the file before you export it.",
    )
    return Variant(Spaces(space, whole.spaces.action), steps, [fault])


def _without_memory(
    bases: Sequence[Variant], lean: LeanPolicy, inputs: Sequence[np.ndarray]
) -> Iterator[Variant]:
    with torch.no_grad():
        outputs = lean.network(*map(torch.tensor, inputs))[0]
        actions = [each.numpy() for each in lean.decoder.forward(outputs, None)[1]]
    for base in bases:
        steps = [
            replace(step, outputs=[outputs[row].numpy()], action=[each[row] for each in actions])
            for row, step in enumerate(base.steps)
        ]
        yield Variant(base.spaces, steps, [*base.faults, FORGETS])
