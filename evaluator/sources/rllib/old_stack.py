"""A checkpoint of the old API stack, rebuilt in the installed RLlib's classes."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.models import preprocessors
from ray.rllib.policy.policy_map import PolicyMap
from ray.rllib.utils.numpy import convert_to_numpy

from evaluator.backends import torch_engine
from evaluator.checkpoint.spaces import Space
from evaluator.errors import BadInput
from evaluator.measure.agent import Agent, Step
from evaluator.measure.heartbeat import FORWARD, POSTPROCESS, PREPROCESS
from evaluator.measure.ledger import Ledger
from evaluator.policy.decoder import Exploration
from evaluator.policy.lean_policy import LeanPolicy
from evaluator.sources.rllib import lean_parts
from evaluator.sources.rllib.episodes import FRAGMENT_STEPS
from evaluator.sources.rllib.hooks import Stopwatch, WorkDone, env_creator, intercept
from evaluator.sources.rllib.old_policy import (
    EXPLORATIONS,
    build_policy,
    exploration_type,
    is_custom,
)
from evaluator.sources.rllib.policies import RllibPolicies, Sampler
from evaluator.sources.rllib.policy_agent import ModelClock, SingleActionAgent, SingleActionWitness
from evaluator.sources.rllib.policy_network import PREVIOUS, PolicyNetwork


class OldStack(RllibPolicies):
    def __init__(self, *args: Any, atari: bool) -> None:
        super().__init__(*args)
        self.policies: dict[str, Any] = {}
        self.configs: dict[str, Any] = {}
        #: Whether each policy's model reads the previous action, and the previous reward.
        self.wants: dict[str, tuple[bool, ...]] = {}
        for name in self.mapping.policies:
            spec, spaces = self.checkpoint.policies[name], self._spaces(name)
            policy, config = build_policy(spec, spaces, atari, self.code, self.target)
            self.policies[name], self.configs[name] = policy, config
            views = (
                policy.view_requirements if is_custom(config) else policy.model.view_requirements
            )
            self.wants[name] = tuple(key in views for key in PREVIOUS)
        self._networks: dict[str, PolicyNetwork] = {}
        self._watch = Stopwatch()
        self._model_clock = ModelClock(time.perf_counter_ns, torch_engine.synchronizer(self.target))
        self._hooked = False

    def _spaces(self, policy: str) -> tuple[Space, Space]:
        saved, offered = self.checkpoint.env_spaces(policy), self.mapping.spaces_for(policy)
        # The env's observation bounds, because RLlib checks every observation against them.
        observations, actions = offered or saved
        if not (observations and actions):
            raise BadInput(
                f"The spaces of {policy} are unknown.\nDeclare the env's possible_agents."
            )
        return observations, actions

    def reward_clip(self, policy: str) -> bool | float:
        config = self.configs[policy]
        return config.clip_rewards or config._is_atari

    def network(self, policy: str, batch: dict[str, Any]) -> PolicyNetwork:
        if policy not in self._networks:
            config = self.configs[policy]
            self._networks[policy] = PolicyNetwork(
                self.policies[policy],
                self.checkpoint.policies[policy].family,
                is_custom(config),
                batch,
                self._spaces(policy)[1],
                lean_parts.scaling_of(vars(config)),
            )
        return self._networks[policy]

    def _prepare_timing(self, explore: bool) -> None:
        for name, policy in self.policies.items():
            kind = exploration_type(self.checkpoint.policies[name])
            if explore and kind not in (None, *EXPLORATIONS):
                raise BadInput(
                    f"{name} explores by {kind}, which is not supported.\nDrop --explore."
                )
            policy.config["explore"] = explore
            self._model_clock.watch(policy.model)

    def agent(self, size: int, explore: bool) -> Agent:
        self._prepare_timing(explore)
        return SingleActionAgent(self, explore, self._model_clock)

    def witness(self) -> SingleActionWitness:
        return SingleActionWitness(self, False, self._model_clock)

    def lean_policy(self, policy: str, inputs: list[np.ndarray]) -> LeanPolicy:
        real, network, space = (
            self.policies[policy],
            self._networks[policy],
            self._spaces(policy)[0],
        )
        lean = LeanPolicy(network, lean_parts.network_ports(inputs), network.decoders[0])
        lean.memory = list(convert_to_numpy(real.get_initial_state()))
        lean.wants_action, lean.wants_reward = self.wants[policy]
        lean.reward_clip, lean.standard = self.reward_clip(policy), not network.custom
        lean.observation, lean.paths = lean_parts.observation_ports(space)

        steps = []
        for connector in real.agent_connectors[ObsPreprocessorConnector]:
            if not connector.is_identity():
                steps.append(connector._preprocessor.transform)
                lean.transforms.append(lean_parts.flatten_transform(space, from_start=True))
                lean.custom += _beyond_flattening(connector._preprocessor)
        for connector in real.agent_connectors[SyncedFilterAgentConnector]:
            if steps or lean_parts.is_float_box(space):
                lean.transforms.append(lean_parts.normalize_transform(connector.filter))
            else:
                lean.custom.append("MeanStdFilter")
            steps.append(lambda seen, running=connector.filter: running(seen, update=False))
        if lean.custom:
            lean.custom_preprocessor = lambda size: _Preprocessors(steps)

        explorer = real.exploration
        temperature = real.config.get("categorical_distribution_temperature", 1.0)
        if hasattr(explorer, "epsilon_schedule"):
            lean.exploration = Exploration(float(explorer.epsilon_schedule(0)))
        elif type(explorer).__name__ in ("StochasticSampling", "SoftQ") and not network.direct:
            temperature *= getattr(explorer, "temperature", 1.0)
            lean.exploration = Exploration(None, temperature)
        if exploration_type(self.checkpoint.policies[policy]) not in (None, *EXPLORATIONS):
            lean.exploration = None
        return lean

    def sampler(self, size: int, explore: bool, callbacks: dict[str, Any]) -> Sampler:
        watch = self._watch
        if not self._hooked:
            self._hooked = True
            self._prepare_timing(explore)
            for name, policy in self.policies.items():
                self._hook(name, policy)

        def prepare(ledger: Ledger) -> Callable[[int | None], None]:
            watch.follow(ledger)
            # A RolloutWorker cannot drop its running episodes, so each repeat gets a new one.
            worker = self._rollout_worker(size, callbacks)

            def play(start_at: int | None) -> None:
                ledger.start(start_at)
                with contextlib.suppress(WorkDone):
                    while True:
                        worker.sample()
                        worker.get_metrics()

            return play

        return prepare

    def _hook(self, name: str, policy: Any) -> None:
        watch, compute = self._watch, policy.compute_actions_from_input_dict
        intercept(
            policy.agent_connectors, lambda call: watch.opening(watch.timed(call, PREPROCESS))
        )

        def compute_in_phases(batch: Any, **kwargs: Any) -> Any:
            ledger, start = watch.ledger, watch.ledger.clock()
            self._model_clock.split(start)  # GAE calls the network too, between batches
            result = compute(batch, **kwargs)
            pre, forward = self._model_clock.split(start)
            post = ledger.clock() - start - pre - forward
            watch.pending[PREPROCESS] += pre
            watch.pending[FORWARD] += forward
            watch.pending[POSTPROCESS] += post
            if self.mapping.multi_agent:
                ledger.book_policy(name, len(batch), forward=forward)
            return result

        policy.compute_actions_from_input_dict = watch.timed(compute_in_phases, FORWARD)

    def _rollout_worker(self, size: int, callbacks: dict[str, Any]) -> Any:
        watch, mapping = self._watch, self.mapping
        policies = (
            self.policies
            if mapping.multi_agent
            else {"default_policy": self.policies[mapping.policies[0]]}
        )
        config = self.configs[mapping.policies[0]].copy(copy_frozen=False)
        config.env_runners(num_envs_per_env_runner=size, rollout_fragment_length=FRAGMENT_STEPS)
        config.in_evaluation, config.batch_mode, config.input_ = (
            True,
            "truncate_episodes",
            "sampler",
        )
        vars(config).update(callbacks)
        if mapping.multi_agent:
            config.multi_agent(
                policies={
                    n: (None, p.observation_space, p.action_space, {}) for n, p in policies.items()
                },
                policy_mapping_fn=lambda agent, *_, **__: mapping.policy_of(agent),
            )
        for policy in policies.values():
            for slot in range(size):
                policy.agent_connectors.reset(slot)

        class Worker(RolloutWorker):
            def _update_policy_map(self, **_: Any) -> None:
                self.policy_map = PolicyMap(capacity=max(100, len(policies)))
                for name, policy in policies.items():
                    self.policy_map[name] = policy

        cls = type(next(iter(policies.values())))
        worker = Worker(
            env_creator=env_creator(watch, mapping), config=config, default_policy_class=cls
        )
        runner = worker.sampler._env_runner_obj
        runner._do_policy_eval = watch.timed(runner._do_policy_eval, PREPROCESS)
        runner._process_policy_eval_results = watch.closing(
            watch.timed(runner._process_policy_eval_results, POSTPROCESS)
        )
        return worker


def _beyond_flattening(preprocessor: Any) -> list[str]:
    """The names of the preprocessors in this one that do more than one-hot and flatten."""
    children = getattr(preprocessor, "preprocessors", None)
    if children is None:
        plain = (preprocessors.NoPreprocessor, preprocessors.OneHotPreprocessor)
        return [] if isinstance(preprocessor, plain) else [type(preprocessor).__name__]
    keys: Any = getattr(preprocessor._obs_space, "keys", list)()
    if list(keys) != sorted(keys):
        return [type(preprocessor).__name__]
    return [name for child in children for name in _beyond_flattening(child)]


class _Preprocessors:
    """Runs RLlib's own preprocessor and filter for a lean agent."""

    def __init__(self, steps: Sequence[Callable[[Any], Any]]) -> None:
        self._steps = steps

    def reset(self, slot: int, first: Step) -> None:
        """They keep nothing between steps."""

    def observe(self, slot: int, step: Step, action: Any) -> None:
        """They keep nothing between steps."""

    def arrays(self, latest: Sequence[Step]) -> Sequence[np.ndarray]:
        rows = [step[0] for step in latest]
        for transform in self._steps:
            rows = [transform(row) for row in rows]
        return [np.stack(column) for column in zip(*map(tree.flatten, rows), strict=True)]
