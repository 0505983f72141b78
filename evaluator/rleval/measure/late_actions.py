"""Play a policy whose actions take effect some steps late, while the env holds the last one.

The policy sees only the observations that it acts on, as if the steps between them were one step.
"""

import copy
from collections.abc import Sequence
from itertools import accumulate
from random import Random
from typing import Any

import numpy as np

from rleval.measure.agent import ActiveAgents, Agent, Step
from rleval.measure.ledger import Ledger
from rleval.measure.samples import Delays
from rleval.measure.timed_env import is_over
from rleval.messages.codes import MASKED_ACTION
from rleval.messages.errors import BadInput
from rleval.messages.text import counted


class LateAgent(Agent):
    """For one env. All agents of a multi-agent env act together, and are equally late."""

    def __init__(self, agent: Agent, delays: Delays) -> None:
        self._agent, self._delays = agent, delays
        self._reached = list(accumulate(delays.weights))
        self.sees_last_observation = agent.sees_last_observation
        self.preprocess = self._start_action
        self.forward = lambda: agent.forward() if self._acts else None
        self.postprocess = self._action_in_effect
        self.observe = self._observe

    def begin(self, ledger: Ledger) -> None:
        super().begin(ledger)
        self._agent.begin(ledger)
        self._is_multi_agent = ledger.envs[0].multi_agent

    def reset(self, slot: int, first: Step, seed: int) -> None:
        self._agent.reset(slot, first, seed)
        self._chance = Random(f"delays {seed}")  # a stream apart from the env's
        self._step = 0
        self._acts, self._is_over = True, False
        self._latest = self._seen = first
        #: The steps since the policy last acted, as one.
        self._unseen: Step | None = None
        #: The actions on their way, oldest first, each with the step at which it takes effect.
        self._coming: list[tuple[int, Any]] = []
        self._held: Any = None
        self._active = ActiveAgents()
        if self._is_multi_agent:
            self._active.update(first)

    def _start_action(self, latest: Sequence[Step]) -> None:
        if self._acts:
            self._agent.preprocess([self._seen])

    def _action_in_effect(self) -> Sequence[Any]:
        if self._acts:
            action = self._agent.postprocess()[0]
            if self._is_over:
                return [action]
            (delay,) = self._chance.choices(self._delays.steps, cum_weights=self._reached)
            self._coming.append((self._step + delay, action))
            if not (self._step and delay):  # an episode's first action is on time
                self._held = action
                self._drop_arrived()
                return [_own_copy(action)]
        self._drop_arrived()
        return [_own_copy(self._checked(self._held))]

    def _drop_arrived(self) -> None:
        """The newest of them takes effect. One that it has overtaken never does."""
        for place in reversed(range(len(self._coming))):
            if self._coming[place][0] <= self._step:
                self._held = self._coming[place][1]
                del self._coming[: place + 1]
                return

    def _observe(self, slot: int, step: Step) -> None:
        self._step += 1
        self._latest = step
        self._is_over = is_over(step[2], step[3])
        if self._is_multi_agent:
            moved = set(self._active.acting)
            self._active.update(step)
            self._refuse_turns(moved, step)
        merge = _merged_by_agent if self._is_multi_agent else _merged
        self._unseen = merge(self._unseen, step) if self._unseen else step
        self._drop_arrived()
        self._acts = self._is_over or self._delays.pipelined or not self._coming
        if self._acts:
            self._seen, self._unseen = self._unseen, None
            if self._agent.observe:
                self._agent.observe(slot, self._seen)
        elif self._is_multi_agent:  # the env may reuse its dicts and arrays
            self._unseen = copy.deepcopy(self._unseen[:4]) + (dict(self._unseen[4]),)  # noqa: RUF005

    def _refuse_turns(self, moved: set[Any], step: Step) -> None:
        left = {agent for flags in step[2:4] for agent in flags if flags[agent]}
        if any(self._delays.steps) and not self._is_over:
            for agent in (moved - left) ^ self._active.acting.keys():
                raise BadInput(
                    f"The agent {agent} does not act at every step of this env, so there is no "
                    "action to hold for it. A game whose agents take turns waits for each of them.",
                    "`rleval latency --deadline-ms X` counts the moves that take too long.",
                )

    def _checked(self, action: Any) -> Any:
        """It was chosen for an earlier observation."""
        if not self._is_multi_agent:
            self._refuse_masked(action, self._latest[0])
            return action
        for agent, (observation, *_) in self._active.acting.items():
            self._refuse_masked(action[agent], observation)
        return {agent: action[agent] for agent in self._active.acting}

    def _refuse_masked(self, action: Any, observation: Any) -> None:
        if self._delays.allows_masked or not isinstance(observation, dict):
            return
        if not isinstance(action, int | np.integer):
            return
        for key in (key for key in observation if "mask" in str(key).lower()):
            mask = np.asarray(observation[key])
            # Some masks are 1 and 0, and others 0 and minus infinity.
            if mask.ndim == 1 and 0 <= action < len(mask) and mask[action] < mask.max():
                raise BadInput(
                    f"With a delay of up to {counted(max(self._delays.steps), 'step')}, the env "
                    f"would get the action {action} when its {key} no longer allows that.",
                    "Only the env can say what happens then. If it takes such an action as the "
                    f"real system would, add --accept {MASKED_ACTION}.",
                )


def _own_copy(action: Any) -> Any:
    """An env may change an action in place, and gets a held one again."""
    return action if isinstance(action, int | np.generic) else copy.deepcopy(action)


def _merged(earlier: Step, later: Step) -> Step:
    return later[0], earlier[1] + later[1], later[2], later[3], later[4]


def _merged_by_agent(earlier: Step, later: Step) -> Step:
    """An agent that has left in between keeps its last observation."""
    rewards = earlier[1] | {a: earlier[1].get(a, 0) + reward for a, reward in later[1].items()}
    terminated, truncated = (
        earlier[part] | {a: flag or earlier[part].get(a, False) for a, flag in later[part].items()}
        for part in (2, 3)
    )
    return earlier[0] | later[0], rewards, terminated, truncated, earlier[4] | later[4]
