"""Feed a file recorded steps under one reading of its ports, and count how it agrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rleval.analysis.findings.agreement import LOW_AGREEMENT
from rleval.backends.engine import Engine, Target
from rleval.inputs.array_names import nested_names, paths_in, value_at
from rleval.messages.errors import RunFailed
from rleval.policy.agreement import MASKED, ActionShape, Outcome, Tally, allowed_error
from rleval.policy.recording import Decision
from rleval.policy.wired_agent import WiredAgent
from rleval.policy.wiring import Wiring
from rleval.result.model import Agreement

#: Every reading is tried on so many steps, and so many of the best on all.
FIRST_STEPS, FINALISTS = 60, 6
#: A score this far below the highest counts as masked, whatever number the file masks with.
OUT_OF_REACH = 1000


@dataclass
class Attempt:
    wiring: Wiring
    steps: Sequence[Decision]
    is_exact: bool
    tally: Tally = field(default_factory=Tally)
    #: By name, a row for each step: the outputs that are no wider than RLlib's own.
    outputs: dict[str, list[np.ndarray]] = field(default_factory=dict)
    #: Why an output was no action at all, if that happened.
    fault: str = ""

    @property
    def share(self) -> float:
        return 1 - self.tally.wrong / self.tally.samples

    @property
    def matches(self) -> bool:
        return not self.fault and self.share >= (1 if self.is_exact else LOW_AGREEMENT)

    @property
    def _rllibs_outputs(self) -> np.ndarray:
        return np.array([step.outputs[0] for step in self.steps])

    @property
    def score_error(self) -> float | None:
        """Of the output that is nearest to RLlib's own. None if none has its size.

        A shift of all scores changes no choice, and a log-softmax is one.
        """
        theirs = self._rllibs_outputs
        errors = []
        for rows in (rows for rows in self.outputs.values() if rows[0].size == theirs.shape[1]):
            with np.errstate(all="ignore"):
                own = np.array(rows, float)
                is_out_of_reach = own < own.max(1, keepdims=True) - OUT_OF_REACH
                gaps = np.ma.masked_where((theirs < -MASKED) & is_out_of_reach, own - theirs)
                errors.append(float(np.max(gaps.max(1) - gaps.min(1))) / 2)
        finite = [error for error in errors if math.isfinite(error)]
        return min(finite) if finite and theirs.shape[1] > 1 else None

    @property
    def has_same_scores(self) -> bool:
        error = self.score_error
        return error is not None and error <= allowed_error(self._rllibs_outputs)

    @property
    def has_spread_apart(self) -> bool:
        """Whether an output of its own holds the spread, or its logarithm."""
        theirs = self._rllibs_outputs
        logs = theirs[:, theirs.shape[1] // 2 :]
        return any(
            np.shape(rows) == spread.shape and np.allclose(rows, spread, rtol=1e-2, atol=1e-4)
            for name, rows in self.outputs.items()
            if name not in self.wiring.outputs
            for spread in (logs, np.exp(logs.clip(max=20)))
        )

    def agreement(self, inputs: str) -> Agreement:
        return self.tally.agreement(inputs).model_copy(update={"max_abs_error": self.score_error})


@dataclass(frozen=True)
class Player:
    engine: Engine
    target: Target
    shape: ActionShape

    def best(self, readings: Sequence[Wiring], steps: Sequence[Decision]) -> Attempt | None:
        """The first that matches, or else the one that agrees most."""
        starts = [self.play(reading, steps[:FIRST_STEPS]) for reading in readings]
        attempts = []
        for start in sorted(starts, key=lambda start: -start.share)[:FINALISTS]:
            attempts.append(self.play(start.wiring, steps))
            if attempts[-1].matches:
                return attempts[-1]
        return max(attempts, key=lambda attempt: attempt.share, default=None)

    def play(self, wiring: Wiring, steps: Sequence[Decision]) -> Attempt:
        agent = WiredAgent(wiring, self.engine)
        attempt = Attempt(wiring, steps, self.target.precision == "fp32")
        paths = dict(paths_in(nested_names(wiring.spaces.action, "action")))
        width = steps[0].outputs[0].size
        small = {name: own for name, own in self.engine.outputs.items() if own.size <= width}
        has_parted = False
        for step in steps:
            if step.first:
                agent.reset(0, step.step, 0)
                has_parted = False
            with np.errstate(all="ignore"):  # a wrong reading casts anything to an action
                agent.preprocess([step.step])
                agent.forward()
                (action,) = agent.postprocess()
            for name, output in small.items():
                attempt.outputs.setdefault(name, []).append(output.flatten())
            if not has_parted:
                ties = attempt.tally.ties
                arrays = [value_at(action, paths[name]) for name, _ in wiring.spaces.actions]
                self._count(attempt, agent, arrays, step)
                # After the other side of a tie, it may remember another action than RLlib does.
                has_parted = attempt.tally.ties > ties and len(wiring.inputs) > 1
        return attempt

    def _count(
        self, attempt: Attempt, agent: WiredAgent, action: Sequence[Any], step: Decision
    ) -> None:
        expected = Outcome(step.outputs[:1], step.action)
        arrays = [np.reshape(a, np.shape(b)) for a, b in zip(action, step.action, strict=True)]
        outputs = expected.outputs  # scores are compared apart, since a file need not give any
        try:
            agent.check_outputs()
        except RunFailed as error:
            attempt.fault = error.cause
            outputs = [np.full_like(outputs[0], np.nan)]
        attempt.tally.add(Outcome(outputs, arrays), expected, self.shape, self.target)

    def is_random(self, attempt: Attempt) -> bool:
        """Whether the outputs that give the action differ when the same steps are played again."""
        again = self.play(attempt.wiring, attempt.steps[:FIRST_STEPS])
        return any(
            not np.array_equal(rows, attempt.outputs[name][: len(rows)], equal_nan=True)
            for name, rows in again.outputs.items()
            if name in attempt.wiring.outputs
        )
