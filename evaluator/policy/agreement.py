"""Check a backend against what RLlib did: greedy, and open loop on recorded steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evaluator.backends.engine import MEMORY, OUTPUTS, PREVIOUS_ACTION, Engine, Target
from evaluator.errors import RunFailed
from evaluator.measure.agent import Step
from evaluator.policy.segments import Segment, decide
from evaluator.result.model import Agreement

if TYPE_CHECKING:  # a bundle's ONNX path must not need torch
    from evaluator.policy.lean_agent import LeanAgent

#: Steps to check on. Lower precision needs more, to tell 97% agreement from 99%.
CHECK_STEPS, LOW_PRECISION_STEPS = 200, 1000
OUTPUT_TOLERANCE = 1e-4
ACTION_TOLERANCE = 1e-3
#: Outputs beyond this stand for masked actions.
MASKED = 1e9
#: The rows of a batch run this many different steps, so that mixed-up rows show.
LAGS = 4


@dataclass
class Decision:
    """One action of one agent, as RLlib chose it."""

    step: Step
    first: bool
    #: The network's outputs, then its next memory.
    outputs: list[np.ndarray]
    #: The action's numbers side by side, before unsquashing.
    chosen: np.ndarray
    #: The action's arrays, as the env got them.
    action: list[np.ndarray]


@dataclass
class Rollout:
    """What RLlib did with one policy. `inputs` and `outputs` are the network's, row by row."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    source: str
    decisions: list[Decision] = field(default_factory=list)

    def batches(self, size: int, limit: int | None = None) -> list[list[np.ndarray]]:
        """The rows as batches, wrapping round; views, so that large batches stay affordable."""
        rows = len(self.inputs[0])
        order = np.arange(rows + size) % rows
        pool = [array[order] for array in self.inputs]
        starts = range(0, rows, size if limit is None else max(1, rows // limit))
        return [[array[start : start + size] for array in pool] for start in starts]


@dataclass
class Tally:
    """Counts how a backend's answers compare with RLlib's."""

    samples: int = 0
    same: int = 0
    ties: int = 0
    max_abs_error: float = 0.0
    beyond_tolerance: bool = False

    def add(
        self, got: Sequence[np.ndarray], expected: Sequence[np.ndarray], same: bool, margin: float
    ) -> None:
        """Count one action. `margin` is how far the rollout was from choosing another."""
        allowed = []
        for mine, theirs in zip(got, expected, strict=True):
            live = np.abs(theirs) < MASKED
            # float32 has 7 digits, so the tolerance grows with outputs beyond 1.
            allowed.append(OUTPUT_TOLERANCE * max(1.0, float(np.abs(theirs[live]).max(initial=0))))
            error = float(np.abs(mine[live] - theirs[live]).max(initial=0))
            error = error if np.isfinite(error) else MASKED
            self.max_abs_error = max(self.max_abs_error, error)
            self.beyond_tolerance |= error > allowed[-1]
        self.samples += 1
        self.same += same
        self.ties += not same and margin <= 2 * allowed[0]

    def report(self, target: Target, source: str) -> Agreement:
        wrong = self.samples - self.same - self.ties
        if target.precision == "fp32" and (wrong or self.beyond_tolerance):
            raise RunFailed(
                f"{target.backend} disagrees with rllib: {wrong} of {self.samples} actions differ, "
                f"and outputs by up to {self.max_abs_error:.2g} (the limit is "
                f"{OUTPUT_TOLERANCE}).\n"
                "The network may be random, or branch on its input in Python, which an export "
                f"cannot follow. Leave {target.backend} out of --backend."
            )
        return Agreement(
            actions=self.same / self.samples,
            max_abs_error=self.max_abs_error,
            inputs=source,
            samples=self.samples,
            ties=self.ties,
        )


def same_action(mine: Sequence[Any], theirs: Sequence[Any], target: Target) -> bool:
    # Lower precision moves every continuous action a little; 1% counts as the same.
    tolerance = ACTION_TOLERANCE if target.precision == "fp32" else 1e-2
    return all(
        np.allclose(a, b, rtol=tolerance, atol=tolerance)
        if np.asarray(b).dtype.kind == "f"
        else np.array_equal(a, b)
        for a, b in zip(mine, theirs, strict=True)
    )


class Moment(NamedTuple):
    """One step of a replay: what RLlib did in each row, and what the agent got and did."""

    decisions: list[Decision]
    inputs: dict[str, np.ndarray]
    actions: Sequence[Any]
    outputs: list[np.ndarray]


def replay(agent: "LeanAgent", decisions: Sequence[Decision]) -> Iterator[Moment]:
    """Feed the agent the recorded steps. After each, yield what to compare, then correct it."""
    for time in range(len(decisions)):
        current = [decisions[max(time - row % LAGS, 0)] for row in range(agent.engine.batch)]
        for row, decision in enumerate(current):
            if decision.first:
                agent.reset(row, decision.step, 0)
            elif agent.observe:
                agent.observe(row, decision.step)
        agent.preprocess([decision.step for decision in current])
        inputs = {name: buffer.copy() for name, buffer in agent.engine.inputs.items()}
        agent.forward()
        actions = agent.postprocess()
        memory = [state for name, state in agent.state.items() if name.startswith(MEMORY)]
        yield Moment(current, inputs, actions, [agent.engine.peek(OUTPUTS), *memory])
        for row, decision in enumerate(current):
            for state, recorded in zip(memory, decision.outputs[1:], strict=True):
                state[row] = recorded
            if PREVIOUS_ACTION in agent.state:
                agent.state[PREVIOUS_ACTION][row] = decision.chosen


def check_agent(agent: "LeanAgent", rollout: Rollout, target: Target, tally: Tally) -> None:
    import tree

    for time, (current, _, actions, outputs) in enumerate(replay(agent, rollout.decisions)):
        row = time % len(current)
        decision = current[row]
        same = same_action(tree.flatten(actions[row]), decision.action, target)
        _, margin = decide(agent.lean.decoder.segments, decision.outputs[0])
        tally.add([output[row] for output in outputs], decision.outputs, same, margin)


def check_network(
    engine: Engine,
    rollout: Rollout,
    segments: Sequence[Segment],
    target: Target,
    tally: Tally,
) -> None:
    results = [engine.run(batch) for batch in rollout.batches(engine.batch)]
    outputs = [np.concatenate(column) for column in zip(*results, strict=True)]
    for row in range(len(rollout.outputs[0])):
        expected = [output[row] for output in rollout.outputs]
        action, margin = decide(segments, expected[0])
        same = same_action(decide(segments, outputs[0][row])[0], action, target)
        tally.add([output[row] for output in outputs], expected, same, margin)
