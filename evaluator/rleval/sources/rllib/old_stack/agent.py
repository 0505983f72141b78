"""Old API stack: RLlib's serial action path, `Algorithm.compute_single_action`, unimproved."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import clip_action, flatten_to_single_ndarray
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from rleval.measure.agent import ActiveAgents, Agent, Step
from rleval.measure.heartbeat import OTHER, PREPROCESS
from rleval.policy.finite import check_rllib_outputs
from rleval.result.model import ACTION_PHASES
from rleval.sources.rllib.agent_mapping import AgentMapping
from rleval.sources.rllib.old_stack.policy import OldPolicy
from rleval.sources.rllib.phase_timer import PhaseTimer
from rleval.sources.rllib.policies import StepLog
from rleval.system import ray_internals


@dataclass
class _Memory:
    state: list[np.ndarray]
    action: Any


class SingleActionAgent(Agent):
    """Calls `compute_single_action` for each agent whose turn it is, and keeps their memory.

    All three phases lie in that one call. `timer` has hooks on the models, which tell them apart.
    """

    def __init__(
        self, mapping: AgentMapping, rebuilt: dict[str, OldPolicy], explore: bool, timer: PhaseTimer
    ) -> None:
        self._rebuilt = rebuilt
        self._explore = explore
        self._timer = timer
        self._multi_agent = mapping.multi_agent
        self._policy_of = mapping.policy_of
        self._policies = {name: each.connected(explore) for name, each in rebuilt.items()}
        self._wants = {name: each.wants for name, each in rebuilt.items()}
        # `compute_single_action` reads nothing else of an Algorithm, so this needs no cluster.
        self._algorithms = {
            name: SimpleNamespace(config=each.config, get_policy=self._policies.__getitem__)
            for name, each in rebuilt.items()
        }
        self._chosen: Any = None
        for policy in self._policies.values():
            policy.compute_single_action = self._keeping_action(policy)
        self.preprocess = lambda latest: None
        self.forward = self._forward
        self.postprocess = lambda: self._actions
        self.observe = self._observe
        self.split = lambda: self._split

    def _keeping_action(self, policy: Any) -> Callable[..., Any]:
        """The next step needs the action as chosen, but the Algorithm returns it unsquashed."""
        compute = type(policy).compute_single_action
        filters = []
        if not ray_internals.single_action_applies_filter():
            filters = policy.agent_connectors[SyncedFilterAgentConnector]

        def compute_and_keep(**kwargs: Any) -> Any:
            for connector in filters:
                kwargs["obs"] = connector.filter(kwargs["obs"], update=False)
            self._chosen = result = compute(policy, **kwargs)
            return result

        return compute_and_keep

    def reset(self, slot: int, first: Step, seed: int) -> None:
        for policy in self._policies.values():  # ParameterNoise draws its noise by episode
            policy.exploration.on_episode_end(policy)
            policy.exploration.on_episode_start(policy)
        self._active = ActiveAgents()
        self._memories: dict[Any, _Memory] = {}
        self._observe(slot, first)

    def _observe(self, slot: int, step: Step) -> None:
        if self._chosen and (outputs := self._chosen[2].get("action_dist_inputs")) is not None:
            check_rllib_outputs((outputs,))
        if self._multi_agent:
            self._active.update(step)
        else:
            self._active.acting = {None: step}
        for agent in self._active.acting.keys() - self._memories.keys():
            policy = self._policies[self._policy_of(agent)]
            nothing = tree.map_structure(np.zeros_like, _as_arrays(policy.action_space.sample()))
            self._memories[agent] = _Memory(convert_to_numpy(policy.get_initial_state()), nothing)

    def _forward(self) -> None:
        timer = self._timer
        actions = {}
        before = 0
        network = 0
        for agent, step in self._active.acting.items():
            policy = self._policy_of(agent)
            timer.begin(self.ledger)
            timer.switch(PREPROCESS)
            actions[agent] = self._act(agent, policy, step)
            timer.switch(OTHER)
            spent = timer.spent
            before += spent[0]
            network += spent[1]
            if self._multi_agent:
                phases = dict(zip(ACTION_PHASES, spent, strict=True))
                self.ledger.book_policy(policy, 1, action=sum(spent), **phases)
        self._split = before, network
        self._actions = [actions if self._multi_agent else actions[None]]

    def _act(self, agent: Any, policy: str, step: Step) -> Any:
        algorithm = self._algorithms[policy]
        memory = self._memories[agent]
        config = algorithm.config
        previous = {}
        wants_action, wants_reward = self._wants[policy]
        if wants_action:
            flat = tree.is_nested(memory.action) and ray_internals.flattens_actions(config)
            previous["prev_action"] = (
                flatten_to_single_ndarray(memory.action) if flat else memory.action
            )
        if wants_reward:
            previous["prev_reward"] = _clipped(step[1], self._rebuilt[policy].reward_clip)
        result = Algorithm.compute_single_action(
            algorithm,
            step[0],
            memory.state or None,
            policy_id=policy,
            explore=self._explore,
            # Left to its defaults, it never clips.
            unsquash_action=config.normalize_actions,
            clip_action=config.clip_actions,
            **previous,
        )
        memory.action, state, _ = self._chosen
        memory.state = state
        action = result[0] if state else result
        if config.normalize_actions and config.clip_actions:  # a sampler does both
            return clip_action(action, self._policies[policy].action_space_struct)
        return action


def _as_arrays(action: Any) -> Any:
    return tree.map_structure(np.asarray, action)


def _clipped(reward: float, limit: bool | float) -> np.float32:
    if limit:
        reward = np.sign(reward) if limit is True else np.clip(reward, -limit, limit)
    return np.float32(reward)


class LoggingSingleActionAgent(SingleActionAgent):
    log: StepLog

    def _act(self, agent: Any, policy: str, step: Step) -> Any:
        real = self._policies[policy]
        batches = []

        def keep_batch(input_dict: Any, **kwargs: Any) -> Any:
            batches.append(convert_to_torch_tensor(tree.map_structure(np.array, dict(input_dict))))
            return type(real).compute_actions_from_input_dict(real, input_dict, **kwargs)

        real.compute_actions_from_input_dict = keep_batch
        action = super()._act(agent, policy, step)
        del real.compute_actions_from_input_dict

        chosen, state, extra = self._chosen
        network = self._rebuilt[policy].network(batches[0])
        inputs = network.inputs_of(batches[0])
        if network.direct:
            with torch.no_grad():
                outputs = [output[0].numpy() for output in network(*inputs)]
        else:
            outputs = [np.array(array) for array in (extra["action_dist_inputs"], *state)]
        self.log.calls.append((policy, [x.numpy() for x in inputs], [o[None] for o in outputs]))
        self.log.choices[agent] = outputs, chosen, action
        return action
