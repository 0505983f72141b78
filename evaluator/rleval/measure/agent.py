"""What the closed loop needs from anything that chooses actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rleval.measure.ledger import Ledger

#: What `env.step` returned; after a reset, (observation, 0.0, False, False, info).
Step = tuple[Any, Any, Any, Any, Any]


class Agent:
    """Acts for a batch of envs. The stages are attributes, so that they can be plain C calls."""

    preprocess: Callable[[Sequence[Step]], None]
    forward: Callable[[], None]
    postprocess: Callable[[], Sequence[Any]]
    #: Bookkeeping after each env step, outside the action time.
    observe: Callable[[int, Step], None] | None = None
    #: For an agent whose phases all lie in one call: its (preprocess, forward) nanoseconds.
    split: Callable[[], tuple[int, int]] | None = None
    #: Whether it also acts on an episode's last observation, as RLlib's EnvRunners do. That action
    #: is dropped, but a connector may learn from the call that the episode has ended.
    sees_last_observation = False
    ledger: Ledger

    def begin(self, ledger: Ledger) -> None:
        """A repeat starts."""
        self.ledger = ledger

    def reset(self, slot: int, first: Step, seed: int) -> None:
        """An episode starts in this slot."""
        raise NotImplementedError


@dataclass
class ActiveAgents:
    """Who acts next in one multi-agent env, and what each has earned since it last acted."""

    acting: dict[Any, Step] = field(default_factory=dict)
    _earned: dict[Any, float] = field(default_factory=dict)

    def update(self, step: Step) -> None:
        observations, rewards, terminated, truncated, infos = step
        for agent in self.acting:
            self._earned[agent] = 0.0
        for agent, reward in (rewards or {}).items():
            if agent in self._earned:
                self._earned[agent] += reward
        finished = {a for flags in (terminated, truncated) if flags for a in flags if flags[a]}
        self.acting = {
            agent: (observation, self._earned.get(agent, 0.0), False, False, infos.get(agent, {}))
            for agent, observation in observations.items()
            if agent not in finished
        }
