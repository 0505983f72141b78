"""Lean acting for multi-agent envs: one batch per policy, of the agents whose turn it is."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rleval.measure.agent import ActiveAgents, Agent, Step
from rleval.policy.acting import GraphAgent, noise_generator
from rleval.result.model import ACTION_PHASES


@dataclass
class _Batch:
    policy: str
    agent: GraphAgent
    members: list[tuple[int, Any]]
    ns: list[int]


class MultiAgentBatcher(Agent):
    def __init__(
        self, agents: dict[str, Callable[[int], GraphAgent]], policy_of: Callable[[Any], str]
    ) -> None:
        """`agents` gives each policy's agent for a batch size, the same one each time."""
        self._agents = agents
        self._policy_of = policy_of
        self._active: dict[int, ActiveAgents] = {}
        self._states: dict[int, dict[Any, dict[str, np.ndarray]]] = {}
        self._rngs: dict[int, np.random.Generator] = {}
        self._batches: list[_Batch] = []
        self.preprocess = self._preprocess
        self.forward = self._forward
        self.postprocess = self._postprocess
        self.observe = lambda slot, step: self._active[slot].update(step)

    def reset(self, slot: int, first: Step, seed: int) -> None:
        self._active[slot] = ActiveAgents()
        self._states[slot] = {}
        self._rngs[slot] = noise_generator(seed)
        self._active[slot].update(first)

    def _preprocess(self, latest: Sequence[Step]) -> None:
        clock = self.ledger.clock
        by_policy = defaultdict(list)
        for slot, active in self._active.items():
            for member in active.acting:
                by_policy[self._policy_of(member)].append((slot, member))
        self._batches = []
        for policy, members in by_policy.items():
            start = clock()
            agent = self._agents[policy](len(members))
            for row, (slot, member) in enumerate(members):
                agent.restore(row, self._states[slot].get(member))
                agent.generators[row] = self._rngs[slot]
            agent.preprocess([self._active[slot].acting[member] for slot, member in members])
            self._batches.append(_Batch(policy, agent, members, [clock() - start]))

    def _forward(self) -> None:
        clock = self.ledger.clock
        for batch in self._batches:
            start = clock()
            batch.agent.forward()
            batch.ns.append(clock() - start)

    def _postprocess(self) -> list[dict[Any, Any]]:
        ledger = self.ledger
        actions: list[dict[Any, Any]] = [{} for _ in self._active]
        for batch in self._batches:
            start = ledger.clock()
            chosen = batch.agent.postprocess()
            for row, (slot, member) in enumerate(batch.members):
                actions[slot][member] = chosen[row]
                self._states[slot][member] = batch.agent.snapshot(row)
            batch.ns.append(ledger.clock() - start)
            phases = dict(zip(ACTION_PHASES, batch.ns, strict=True))
            ledger.book_policy(batch.policy, len(batch.members), action=sum(batch.ns), **phases)
        return actions
