"""Old API stack: RLlib's serial action path, `Algorithm.compute_single_action`, unimproved."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import flatten_to_single_ndarray
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from evaluator.measure.agent import ActiveAgents, Agent, Step

if TYPE_CHECKING:
    from evaluator.sources.rllib.old_stack import OldStack

#: Every way in which a policy calls its network while acting.
MODEL_ENTRIES = (
    "forward",
    "value_function",
    "get_q_value_distributions",
    "get_state_value",
    "get_action_model_outputs",
)


class ModelClock:
    """Finds the network's time inside a call that also pre- and postprocesses."""

    def __init__(self, clock: Callable[[], int], wait: Callable[[], None] | None) -> None:
        self.clock, self._wait, self._inside = clock, wait, False
        self.first_entry = self.total = 0

    def watch(self, model: Any) -> None:
        for name in MODEL_ENTRIES:
            if hasattr(model, name):
                setattr(model, name, self._timed(getattr(model, name)))

    def split(self, start: int) -> tuple[int, int]:
        """The time from `start` to the network, and in it. Starts the count anew."""
        result = (self.first_entry or start) - start, self.total
        self.first_entry = self.total = 0
        return result

    def _timed(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed_call(*args: Any, **kwargs: Any) -> Any:
            if self._inside:
                return call(*args, **kwargs)
            if self._wait:
                self._wait()
            self._inside, start = True, self.clock()
            try:
                return call(*args, **kwargs)
            finally:
                if self._wait:
                    self._wait()
                self.total += self.clock() - start
                self.first_entry, self._inside = self.first_entry or start, False

        return timed_call


@dataclass
class _Memory:
    state: list[np.ndarray]
    action: Any


class SingleActionAgent(Agent):
    def __init__(self, stack: "OldStack", explore: bool, model_clock: ModelClock) -> None:
        self._stack, self._explore, self._model_clock = stack, explore, model_clock
        self._multi_agent, self._policy_of = stack.mapping.multi_agent, stack.mapping.policy_of
        # `compute_single_action` reads nothing else of an Algorithm, so this needs no cluster.
        self._algorithms = {
            name: SimpleNamespace(config=config, get_policy=stack.policies.__getitem__)
            for name, config in stack.configs.items()
        }
        self._chosen: Any = None
        for policy in stack.policies.values():
            policy.compute_single_action = self._keeping_action(policy)
        self.preprocess, self.forward = lambda latest: None, self._forward
        self.postprocess, self.observe = lambda: self._actions, self._observe
        self.split = lambda: self._split

    def _keeping_action(self, policy: Any) -> Callable[..., Any]:
        """The next step needs the action as chosen, but the Algorithm returns it unsquashed."""
        compute = type(policy).compute_single_action

        def compute_and_keep(**kwargs: Any) -> Any:
            self._chosen = result = compute(policy, **kwargs)
            return result

        return compute_and_keep

    def reset(self, slot: int, first: Step, seed: int) -> None:
        self._active = ActiveAgents()
        self._memories: dict[Any, _Memory] = {}
        self._observe(slot, first)

    def _observe(self, slot: int, step: Step) -> None:
        if self._multi_agent:
            self._active.update(step)
        else:
            self._active.acting = {None: step}
        for agent in self._active.acting.keys() - self._memories.keys():
            policy = self._stack.policies[self._policy_of(agent)]
            nothing = tree.map_structure(np.zeros_like, _as_arrays(policy.action_space.sample()))
            self._memories[agent] = _Memory(convert_to_numpy(policy.get_initial_state()), nothing)

    def _forward(self) -> None:
        clock, actions, before, network = self.ledger.clock, {}, 0, 0
        for agent, step in self._active.acting.items():
            start, policy = clock(), self._policy_of(agent)
            actions[agent] = self._act(agent, policy, step)
            pre, forward = self._model_clock.split(start)
            before, network = before + pre, network + forward
            if self._multi_agent:
                total = clock() - start
                phases = {
                    "preprocess": pre,
                    "forward": forward,
                    "postprocess": total - pre - forward,
                }
                self.ledger.book_policy(policy, 1, action=total, **phases)
        self._split = before, network
        self._actions = [actions if self._multi_agent else actions[None]]

    def _act(self, agent: Any, policy: str, step: Step) -> Any:
        algorithm, memory = self._algorithms[policy], self._memories[agent]
        config, previous = algorithm.config, {}
        wants_action, wants_reward = self._stack.wants[policy]
        if wants_action:
            flat = tree.is_nested(memory.action) and not config._disable_action_flattening
            previous["prev_action"] = (
                flatten_to_single_ndarray(memory.action) if flat else memory.action
            )
        if wants_reward:
            previous["prev_reward"] = _clipped(step[1], self._stack.reward_clip(policy))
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
        return result[0] if state else result


def _as_arrays(action: Any) -> Any:
    return tree.map_structure(np.asarray, action)


def _clipped(reward: float, limit: bool | float) -> np.float32:
    if limit:
        reward = np.sign(reward) if limit is True else np.clip(reward, -limit, limit)
    return np.float32(reward)


class SingleActionWitness(SingleActionAgent):
    calls: list[tuple[str, list[np.ndarray], list[np.ndarray]]]
    choices: dict[Any, tuple[list[np.ndarray], Any, Any]]

    def _act(self, agent: Any, policy: str, step: Step) -> Any:
        real, batches = self._stack.policies[policy], []

        def keep_batch(input_dict: Any, **kwargs: Any) -> Any:
            batches.append(convert_to_torch_tensor(tree.map_structure(np.array, dict(input_dict))))
            return type(real).compute_actions_from_input_dict(real, input_dict, **kwargs)

        real.compute_actions_from_input_dict = keep_batch
        action = super()._act(agent, policy, step)
        del real.compute_actions_from_input_dict

        chosen, state, extra = self._chosen
        network = self._stack.network(policy, batches[0])
        inputs = network.inputs_of(batches[0])
        if network.direct:
            with torch.no_grad():
                outputs = [output[0].numpy() for output in network(*inputs)]
        else:
            outputs = [np.array(array) for array in (extra["action_dist_inputs"], *state)]
        self.calls.append((policy, [x.numpy() for x in inputs], [o[None] for o in outputs]))
        self.choices[agent] = outputs, chosen, action
        return action
