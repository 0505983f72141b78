"""Play RLlib's own greedy path for a while, and keep what it saw and did."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tree

from rleval.inputs.inputs import Inputs
from rleval.inputs.logged_env import LoggedEnv
from rleval.measure.agent import ActiveAgents, Agent, Step
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop
from rleval.measure.replay import ReplayEnv
from rleval.measure.samples import Work
from rleval.measure.timed_env import is_over
from rleval.policy.recording import Decision, Rollout
from rleval.sources.rllib.policies import RllibPolicies, StepLog


class Watched(NamedTuple):
    #: By policy.
    rollouts: dict[str, Rollout]
    #: The mean time of a step of the env, if that is a real one.
    env_step_us: float | None


def watch(
    policies: RllibPolicies, inputs: Inputs, work: Work, cells: memoryview | None = None
) -> Watched:
    env = inputs.one()
    if isinstance(env, ReplayEnv | LoggedEnv) and work.steps:
        work = replace(work, steps=min(work.steps, env.steps))  # going round again adds nothing
    agent = RecordingAgent(policies)
    ledger = Ledger(work, cells)
    inputs.playing(partial(closed_loop, agent), lambda: [env])(ledger)(None)
    times = ledger.close().histograms["env"]
    env_step_us = times.total_ns / times.n / 1e3 if inputs.is_real_env else None
    return Watched(agent.rollouts(inputs.kind), env_step_us)


class RecordingAgent(Agent):
    """Acts as RLlib does, and keeps the steps that the lean backends are checked against."""

    def __init__(self, stack: RllibPolicies) -> None:
        self._mapping = stack.mapping
        self._inner = stack.logging_agent()
        self._calls: dict[str, list[Any]] = defaultdict(list)
        #: Each agent's decisions in one episode, by (episode seed, agent id).
        self._streams: dict[tuple[int, Any], list[Decision]] = defaultdict(list)
        self.sees_last_observation = self._inner.sees_last_observation
        self.preprocess = self._preprocess
        self.forward = self._inner.forward
        self.postprocess = self._postprocess
        self.observe = self._observe

    def begin(self, ledger: Ledger) -> None:
        self._inner.begin(ledger)

    def reset(self, slot: int, first: Step, seed: int) -> None:
        self._seed = seed
        self._active = ActiveAgents()
        self._see(first)
        self._inner.reset(slot, first, seed)

    def _see(self, step: Step) -> None:
        # Envs reuse their arrays, and connectors rewrite them.
        step = (copy.deepcopy(step[0]), *step[1:4], copy.copy(step[4]))
        if self._mapping.multi_agent:
            self._active.update(step)
        else:
            self._active.acting = {None: step}

    def _observe(self, slot: int, step: Step) -> None:
        self._see(step)
        self._inner.observe(slot, step)

    def _preprocess(self, latest: Sequence[Step]) -> None:
        self._inner.log = StepLog()
        self._inner.preprocess(latest)
        self._is_dropped = is_over(latest[0][2], latest[0][3])

    def _postprocess(self) -> Sequence[Any]:
        actions = self._inner.postprocess()
        log = self._inner.log
        if self._is_dropped:
            return actions
        for policy, inputs, outputs in log.calls:
            self._calls[policy].append((inputs, outputs))
        for member, (outputs, chosen, action) in log.choices.items():
            stream = self._streams[self._seed, member]
            flat = np.concatenate([np.ravel(leaf) for leaf in tree.flatten(chosen)])
            arrays = [np.array(leaf) for leaf in tree.flatten(action)]
            step = self._active.acting[member]
            stream.append(Decision(step, not stream, outputs, flat, arrays, log.connected))
        return actions

    def rollouts(self, source: str) -> dict[str, Rollout]:
        rollouts = {}
        for policy, calls in self._calls.items():
            inputs, outputs = (
                [np.concatenate(rows) for rows in zip(*side, strict=True)]
                for side in zip(*calls, strict=True)
            )
            rollouts[policy] = Rollout(inputs, outputs, source)
        for (_, member), stream in self._streams.items():
            rollouts[self._mapping.policy_of(member)].decisions += stream
        return rollouts
