"""Check a backend against what RLlib did: greedy, and open loop on recorded steps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rleval.backends.engine import MEMORY, OUTPUTS, PREVIOUS_ACTION, Engine, Target
from rleval.inputs.array_names import paths_in, value_at
from rleval.messages.errors import RunFailed
from rleval.policy.acting import GraphAgent
from rleval.policy.finite import all_finite, not_finite_in_rllib
from rleval.policy.recording import Decision, Recording
from rleval.policy.segments import Segment, decide
from rleval.result.model import Agreement

#: The steps to check on.
CHECK_STEPS = 200
#: A lower precision needs more, to tell 97% agreement from 99%.
LOW_PRECISION_STEPS = 1000
OUTPUT_TOLERANCE = 1e-4
#: For a network that computes in float16 itself: a few of its rounding steps.
HALF_OUTPUT_TOLERANCE = 4e-3
#: The share of its range by which a continuous action may differ and still count as the same.
ACTION_TOLERANCE = 1e-3
LOW_PRECISION_ACTION_TOLERANCE = 1e-2
#: A score below minus this is a masked action's.
MASKED = 1e9
#: A range wider than this counts as no bounds.
UNBOUNDED = 1e9
#: The rows of a batch run this many different steps, so that mixed-up rows show.
LAGS = 4


class Outcome(NamedTuple):
    """What one side made of one step."""

    outputs: Sequence[np.ndarray]
    action: Sequence[Any]


class ActionShape(NamedTuple):
    segments: Sequence[Segment]
    #: For each array of the action, the range of its numbers.
    spans: Sequence[Any]


@dataclass
class Tally:
    """Counts how a backend's answers compare with RLlib's."""

    samples: int = 0
    same: int = 0
    ties: int = 0
    max_abs_error: float = 0.0
    #: As a share of the action's range. None while no continuous action was seen.
    max_action_error: float | None = None
    beyond_tolerance: bool = False
    not_finite: int = 0
    is_random: bool = False
    #: For each policy: the shape of its actions, and those that RLlib chose.
    _expected: list[tuple[ActionShape, list[Sequence[Any]]]] = field(default_factory=list)

    @property
    def wrong(self) -> int:
        return self.samples - self.same - self.ties

    def add(self, got: Outcome, expected: Outcome, shape: ActionShape, target: Target) -> None:
        if not all_finite(shape.segments, expected.outputs):
            raise not_finite_in_rllib()
        self.samples += 1
        if not self._expected or self._expected[-1][0] is not shape:
            self._expected.append((shape, []))
        self._expected[-1][1].append(expected.action)
        errors = list(map(largest_error, got.outputs, expected.outputs))
        if not (all_finite(shape.segments, got.outputs) and np.isfinite(errors).all()):
            self.not_finite += 1
            return
        allowed = list(map(allowed_error, expected.outputs))
        self.max_abs_error = max(self.max_abs_error, *errors)
        self.beyond_tolerance |= bool(np.greater(errors, allowed).any())
        exact = target.precision == "fp32" and not _came_from_float16(expected.outputs[0])
        if self._same_action(got.action, expected.action, shape.spans, exact):
            self.same += 1
        elif decide(shape.segments, expected.outputs[0])[1] <= 2 * allowed[0]:
            self.ties += 1

    def _same_action(
        self, got: Sequence[Any], expected: Sequence[Any], spans: Sequence[Any], exact: bool
    ) -> bool:
        same = True
        for mine, theirs, span in zip(got, expected, spans, strict=True):
            if np.asarray(theirs).dtype.kind == "f":
                error = _share_of_range(mine, theirs, span)
                self.max_action_error = max(self.max_action_error or 0.0, error)
                same &= error <= (ACTION_TOLERANCE if exact else LOW_PRECISION_ACTION_TOLERANCE)
            else:
                same &= np.array_equal(mine, theirs)
        return same

    def report(self, target: Target, source: str) -> Agreement:
        if self.not_finite:
            exact = target.precision == "fp32"
            fix = f"Leave {target.backend} out of --backend." if exact else "Use --precision fp32."
            raise RunFailed(
                f"{target.backend} at {target.precision} gives NaN or infinite outputs on "
                f"{self.not_finite} of {self.samples} steps, where RLlib's are finite.",
                fix,
            )
        wrong = self.wrong
        if self.is_random and (wrong or self.beyond_tolerance):
            raise RunFailed(
                "RLlib's own network answers the same observation in several ways: it is random, "
                f"or keeps a state. So {target.backend} cannot be checked against it.",
                "Time it with `latency` or `throughput`, and --backend rllib.",
            )
        if target.precision == "fp32" and (wrong or self.beyond_tolerance):
            raise RunFailed(
                f"{target.backend} disagrees with rllib: {wrong} of {self.samples} actions differ, "
                f"and outputs by up to {self.max_abs_error:.2g} (the limit is "
                f"{OUTPUT_TOLERANCE}, times the output where that is over 1).",
                "The network may keep a state of its own, or branch on its input in Python, which "
                f"an export cannot follow. Leave {target.backend} out of --backend.",
            )
        return self.agreement(source)

    def agreement(self, source: str) -> Agreement:
        return Agreement(
            actions=self.same / self.samples,
            max_abs_error=self.max_abs_error,
            inputs=source,
            samples=self.samples,
            ties=self.ties,
            max_action_error=self.max_action_error,
            commonest_action=max(_commonest_share(*each) for each in self._expected),
        )


def _commonest_share(shape: ActionShape, actions: Sequence[Sequence[Any]]) -> float:
    """How often the best fixed action would agree."""
    if all(np.asarray(array).dtype.kind != "f" for array in actions[0]):
        counts = Counter(tuple(np.hstack([*map(np.ravel, action)]).tolist()) for action in actions)
        return max(counts.values()) / len(actions)
    # For continuous actions the median stands in. It is the best wherever one agrees most often.
    same = np.ones(len(actions), bool)
    for column, span in zip(zip(*actions, strict=True), shape.spans, strict=True):
        values = np.array(column)
        usual = np.quantile(values.astype(float), 0.5, axis=0, method="lower")
        if values.dtype.kind == "f":
            errors = np.array([_share_of_range(usual, each, span) for each in values])
            same &= errors <= ACTION_TOLERANCE
        else:
            same &= (values == usual).reshape(len(values), -1).all(1)
    return float(same.mean())


def largest_error(mine: np.ndarray, theirs: np.ndarray) -> float:
    unmasked = theirs > -MASKED
    return float(np.abs(mine[unmasked] - theirs[unmasked]).max(initial=0))


def allowed_error(theirs: np.ndarray) -> float:
    """float32 has 7 digits, so the tolerance grows with outputs beyond 1."""
    scores = theirs[theirs > -MASKED]
    tolerance = HALF_OUTPUT_TOLERANCE if _came_from_float16(scores) else OUTPUT_TOLERANCE
    return tolerance * float(np.abs(scores).max(initial=1))


def _came_from_float16(outputs: np.ndarray) -> bool:
    """Only one float32 in 8,192 is a float16 too. Whole numbers are no sign of it."""
    with np.errstate(all="ignore"):
        return bool((outputs.astype(np.float16) == outputs).all() and (outputs % 1).any())


def action_range(values: Any, span: Any) -> np.ndarray:
    """A number without bounds is taken to range from -1 to 1, or as far as its own size."""
    bounded = (span > 0) & (span < UNBOUNDED)
    return np.where(bounded, span, 2 * np.maximum(1, np.abs(values)))


def _share_of_range(mine: Any, theirs: Any, span: Any) -> float:
    return float((np.abs(mine - theirs) / action_range(theirs, span)).max(initial=0))


class Moment(NamedTuple):
    """One step of a replay: what RLlib did in each row, and what the agent got and did."""

    decisions: list[Decision]
    inputs: dict[str, np.ndarray]
    actions: Sequence[Any]
    outputs: list[np.ndarray]


def replay(agent: GraphAgent, decisions: Sequence[Decision]) -> Iterator[Moment]:
    """Feed the agent the recorded steps. After each, yield what to compare, then correct it."""
    if agent.graph.custom_preprocessor and decisions[0].connected:
        agent, decisions = _after_connectors(agent, decisions)
    rows = range(agent.engine.batch)
    last = len(decisions) - 1
    for time in range(last + min(len(rows), LAGS)):  # until the row that lags most has ended
        current = [decisions[min(max(time - row % LAGS, 0), last)] for row in rows]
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
            if decision.outputs:
                _take_rllibs_state(agent, row, memory, decision)


def _after_connectors(
    agent: GraphAgent, decisions: Sequence[Decision]
) -> tuple[GraphAgent, list[Decision]]:
    """A connector's state cannot follow a replay. It was checked while RLlib was recorded."""
    observed = {name: (place,) for place, name in enumerate(agent.graph.observed)}
    graph = replace(agent.graph, observed=observed, custom_preprocessor=None)
    connected = [replace(each, step=(each.connected, *each.step[1:])) for each in decisions]
    return GraphAgent(graph, agent.engine), connected


def _take_rllibs_state(
    agent: GraphAgent, row: int, memory: Sequence[np.ndarray], decision: Decision
) -> None:
    """So that each step is judged by itself, and no rounding adds up."""
    for state, recorded in zip(memory, decision.outputs[1:], strict=True):
        state[row] = recorded
    if PREVIOUS_ACTION in agent.state:
        agent.state[PREVIOUS_ACTION][row] = decision.chosen


def check_agent(agent: GraphAgent, recording: Recording, target: Target, tally: Tally) -> None:
    rollout = recording.rollout
    tally.is_random |= rollout.is_random
    spans = agent.graph.spans
    paths = dict(paths_in(agent.graph.action))
    shape = ActionShape(recording.segments, list(spans.values()))
    steps = len(rollout.decisions)
    for time, moment in enumerate(replay(agent, rollout.decisions)):
        if target.precision == "fp32" and time < steps:
            rollout.line_up(moment.decisions[0], moment.outputs[0][0])
        # Each step is judged once, and the rows take turns. A row is `row % LAGS` steps behind.
        for step in range(max(time - LAGS + 1, rollout.checked_from), min(time + 1, steps)):
            row = step % agent.engine.batch
            if row % LAGS == time - step:
                decision = moment.decisions[row]
                action = [value_at(moment.actions[row], paths[name]) for name in spans]
                got = Outcome([output[row] for output in moment.outputs], action)
                tally.add(got, Outcome(decision.outputs, decision.action), shape, target)


def check_network(engine: Engine, recording: Recording, target: Target, tally: Tally) -> None:
    rollout = recording.rollout
    tally.is_random |= rollout.is_random
    segments = recording.segments
    results = [engine.run(batch) for batch in rollout.batches(engine.batch)]
    outputs = [np.concatenate(column) for column in zip(*results, strict=True)]
    shape = ActionShape(segments, [segment.span for segment in segments])

    def outcome(arrays: Sequence[np.ndarray], row: int) -> Outcome:
        return Outcome([array[row] for array in arrays], decide(segments, arrays[0][row])[0])

    for row in range(len(rollout.outputs[0])):
        tally.add(outcome(outputs, row), outcome(rollout.outputs, row), shape, target)
