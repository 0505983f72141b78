"""Choose the recorded steps that a bundle's selftest.c holds."""

import numpy as np

from rleval.backends.c.selftest import Expected, RecordedStep
from rleval.backends.engine import OUTPUTS
from rleval.policy.acting import GraphAgent
from rleval.policy.agreement import (
    ACTION_TOLERANCE,
    CHECK_STEPS,
    MASKED,
    OUTPUT_TOLERANCE,
    action_range,
    allowed_error,
    largest_error,
)
from rleval.policy.recording import Recording
from rleval.policy.segments import decide

#: The steps are to fit a microcontroller's flash beside the weights. But there are always a few.
MOST_BYTES, FEWEST_STEPS = 16 * 2**10, 16


def expected_steps(agent: GraphAgent, recording: Recording) -> Expected:
    steps = _steps(agent, recording)
    errors = {}
    for name, span in agent.graph.spans.items():
        values = np.array([step.arrays[name] for step in steps])
        ranges = action_range(values, span).max(0)
        errors[name] = ranges * (ACTION_TOLERANCE if values.dtype.kind == "f" else 0)
    source = recording.rollout.source
    inputs = "synthetic" if source == "synthetic" else "bundle"
    return Expected(steps, errors, OUTPUT_TOLERANCE, MASKED, inputs)


def _steps(agent: GraphAgent, recording: Recording) -> list[RecordedStep]:
    """The self-test carries its own state, as this agent does.

    So an episode is left where rounding has added up, or where a tie could send it another way.
    """
    inputs = {k: v for k, v in agent.engine.inputs.items() if k not in agent.state}
    steps: list[RecordedStep] = []
    is_on_track = False
    for decision in recording.rollout.decisions:
        if steps and len(steps) == _most_steps(steps[0]):
            break
        first = decision.first or not steps
        if first:
            agent.reset(0, decision.step, 0)
        elif not is_on_track:
            continue
        agent.preprocess([decision.step])
        arrays = {name: buffer[0].copy() for name, buffer in inputs.items()}
        agent.forward()
        agent.postprocess()
        outputs = decision.outputs[0]
        allowed = allowed_error(outputs)
        is_close = largest_error(agent.engine.peek(OUTPUTS)[0], outputs) <= allowed / 2
        is_tie = bool(decide(recording.segments, outputs)[1] <= 2 * allowed)
        is_on_track = not agent.state or (is_close and not is_tie)
        if is_close or first:
            arrays |= dict(zip(agent.graph.spans, decision.action, strict=True))
            steps.append(RecordedStep(first, is_tie, arrays | {OUTPUTS: outputs}))
    return steps


def _most_steps(step: RecordedStep) -> int:
    step_bytes = sum(np.asarray(array).nbytes for array in step.arrays.values())
    return min(max(MOST_BYTES // step_bytes, FEWEST_STEPS), CHECK_STEPS)
