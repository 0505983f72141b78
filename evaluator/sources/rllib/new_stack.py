"""A checkpoint of the new API stack, rebuilt in the installed RLlib's classes."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tree
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import NumpyToTensor
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.numpy import convert_to_numpy

from evaluator.backends import torch_engine
from evaluator.backends.engine import Engine
from evaluator.checkpoint.spec import DEFAULT_CONNECTORS, ConnectorSpec
from evaluator.checkpoint.stubs import is_rllib, short_name
from evaluator.measure.agent import Agent
from evaluator.measure.heartbeat import FORWARD, POSTPROCESS, PREPROCESS
from evaluator.measure.ledger import Ledger
from evaluator.policy.decoder import Exploration
from evaluator.policy.lean_policy import LeanPolicy
from evaluator.sources.rllib import connectors, lean_parts
from evaluator.sources.rllib.connector_agent import (
    ConnectorAgent,
    ConnectorWitness,
    EngineInConnectors,
)
from evaluator.sources.rllib.episodes import FRAGMENT_STEPS, Episodes, env_spaces
from evaluator.sources.rllib.hooks import Stopwatch, WorkDone, env_creator, intercept, waiting
from evaluator.sources.rllib.modules import ModuleNetwork, build_module, is_standard
from evaluator.sources.rllib.policies import RllibPolicies, Sampler


class NewStack(RllibPolicies):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        checkpoint, mapping = self.checkpoint, self.mapping
        specs = {name: checkpoint.policies[name] for name in mapping.policies}
        self.modules = {name: build_module(spec, self.code) for name, spec in specs.items()}
        self.timestep = specs[mapping.policies[0]].timestep
        self._networks: dict[str, ModuleNetwork] = {}
        self._watch = Stopwatch()
        self._wait = torch_engine.synchronizer(self.target)
        self._hooked = False
        for module in self.modules.values():
            torch_engine.move(module, self.target)
            if schedule := getattr(module, "epsilon_schedule", None):
                schedule.update(self.timestep)
                schedule.update = lambda _: None  # frozen where training left it
        self.module = self.modules[mapping.policies[0]]
        if mapping.multi_agent:
            self.module = MultiRLModule(rl_module_specs={})
            for name, module in self.modules.items():
                self.module.add_module(name, module)
        self._saved = {
            side: self._saved_pieces(side) for side in ("env_to_module", "module_to_env")
        }
        self.pipelines()  # so that a missing connector is reported now

    def _adds_defaults(self, side: str) -> bool:
        return bool(self.checkpoint.config.get(f"add_default_connectors_to_{side}_pipeline", True))

    def _saved_pieces(self, side: str) -> list[ConnectorSpec]:
        saved = getattr(self.checkpoint, side)
        return [spec for spec in saved if not (spec.is_default and self._adds_defaults(side))]

    def _config(self) -> Any:
        saved, mapping = self.checkpoint.config, self.mapping
        config = PPOConfig().environment(
            normalize_actions=bool(saved.get("normalize_actions", True)),
            clip_actions=bool(saved.get("clip_actions", False)),
            disable_env_checking=True,
        )
        config.episode_lookback_horizon = max(
            int(saved.get("episode_lookback_horizon") or 1),
            connectors.lookback([*self._saved["env_to_module"], *self._saved["module_to_env"]]),
        )
        if mapping.multi_agent:
            config.multi_agent(
                policies=set(mapping.policies),
                policy_mapping_fn=lambda agent, *_, **__: mapping.policy_of(agent),
            )
        replacing = {
            "device": self.target.device,
            "agent_to_module_mapping_fn": config.policy_mapping_fn,
            "rl_module_specs": set(mapping.policies),
        }
        for side, specs in self._saved.items():

            def pieces(*_: Any, specs: list[ConnectorSpec] = specs) -> list[Any]:
                return [connectors.build(spec, self.code, replacing) for spec in specs]

            setattr(config, f"_{side}_connector", pieces)
            setattr(config, f"add_default_connectors_to_{side}_pipeline", self._adds_defaults(side))
        return config

    def pipelines(self) -> tuple[Any, Any]:
        config, spaces = self._config(), {INPUT_ENV_SINGLE_SPACES: env_spaces(self.mapping)}
        to_module = config.build_env_to_module_connector(spaces=spaces, device=self.target.device)
        to_env = config.build_module_to_env_connector(spaces=spaces)
        connectors.restore(to_module, self._saved["env_to_module"], self.code)
        connectors.restore(to_env, self._saved["module_to_env"], self.code)
        return to_module, to_env

    def episodes(self, size: int) -> Episodes:
        return Episodes(self.mapping, size, self._config().episode_lookback_horizon)

    def network(self, policy: str, batch: dict[str, Any]) -> ModuleNetwork:
        """Built from the first batch, which shows what the module takes."""
        if policy not in self._networks:
            space = self.checkpoint.policies[policy].action_space
            assert space
            scaling = lean_parts.scaling_of(self.checkpoint.config)
            self._networks[policy] = ModuleNetwork(self.modules[policy], batch, space, scaling)
        return self._networks[policy]

    def agent(self, size: int, explore: bool) -> Agent:
        agent = ConnectorAgent(self, size, explore)
        self._time_each_policy(lambda: agent.ledger, explore)
        return agent

    def witness(self) -> ConnectorWitness:
        return ConnectorWitness(self, 1, explore=False)

    def around(
        self, engines: dict[str, Callable[[int], Engine]], size: int, explore: bool
    ) -> Agent:
        agent = EngineInConnectors(self, size, explore)
        agent.engines = engines
        return agent

    def lean_policy(self, policy: str, inputs: list[np.ndarray]) -> LeanPolicy:
        network, module = self._networks[policy], self.modules[policy]
        spec = self.checkpoint.policies[policy]
        lean = LeanPolicy(network, lean_parts.network_ports(inputs), network.decoders[0])
        if network.recurrent:
            lean.memory = tree.flatten(convert_to_numpy(module.get_initial_state()))
        agent = next(a for a in self.mapping.spaces if self.mapping.policy_of(a) == policy)
        lean.observation, lean.paths = lean_parts.observation_ports(self.mapping.spaces[agent][0])

        pieces = [c for c in self.pipelines()[0] if type(c).__name__ not in DEFAULT_CONNECTORS]
        for piece in pieces:
            transform = connectors.lean_transform(piece, agent, is_last=piece is pieces[-1])
            lean.transforms += [transform] if transform else []
            lean.custom += [] if transform else [type(piece).__name__]
        after = [short_name(saved.cls) for saved in self._saved["module_to_env"]]
        rearranged = not all(map(self._adds_defaults, self._saved))
        own_columns = set(network.columns) - {Columns.OBS, Columns.STATE_IN}
        if after or rearranged or own_columns:
            lean.custom += after or ["its own pipeline"] * (not lean.custom)
        elif lean.custom and not self.mapping.multi_agent:
            lean.custom_preprocessor = lambda size: connectors.ConnectorPreprocessor(
                self.pipelines()[0], module, self.episodes(size)
            )

        if network.gives_q:
            if lean.custom_preprocessor or not lean.custom:
                lean.exploration = Exploration(float(module.epsilon_schedule.get_current_value()))
        elif not network.direct:
            lean.exploration = Exploration()
        lean.standard = is_standard(spec.module_class) and (
            spec.catalog_class is None or is_rllib(spec.catalog_class)
        )
        return lean

    def _time_each_policy(self, ledger: Callable[[], Ledger], explore: bool) -> None:
        """The connectors serve all policies at once, so only `forward` can be told apart."""

        def timed(policy: str, infer: Callable[..., Any]) -> Callable[..., Any]:
            def timed_infer(batch: dict[str, Any], **kwargs: Any) -> Any:
                book, rows = ledger(), len(tree.flatten(batch[Columns.OBS])[0])
                start = book.clock()
                result = infer(batch, **kwargs)
                book.book_policy(policy, rows, forward=book.clock() - start)
                return result

            return timed_infer

        name = "forward_exploration" if explore else "forward_inference"
        for policy, module in self.modules.items() if self.mapping.multi_agent else ():
            setattr(module, name, timed(policy, waiting(getattr(module, name), self._wait)))

    def sampler(self, size: int, explore: bool, callbacks: dict[str, Any]) -> Sampler:
        watch, module = self._watch, self.module
        runners: list[Any] = []
        if not self._hooked:
            self._hooked = True
            self._time_each_policy(lambda: watch.ledger, explore)
            for name in ("forward_inference", "forward_exploration"):
                setattr(
                    module, name, watch.timed(waiting(getattr(module, name), self._wait), FORWARD)
                )

        def prepare(ledger: Ledger) -> Callable[[int | None], None]:
            watch.follow(ledger)
            if not runners:
                runners.append(self._env_runner(size, callbacks))
            return play

        def play(start_at: int | None) -> None:
            watch.ledger.start(start_at)
            fresh = True
            with contextlib.suppress(WorkDone):
                while True:
                    runners[0].sample(
                        num_timesteps=FRAGMENT_STEPS * size, explore=explore, force_reset=fresh
                    )
                    runners[0].get_metrics()  # as evaluation does; it also frees the episodes
                    fresh = False

        return prepare

    def _env_runner(self, size: int, callbacks: dict[str, Any]) -> Any:
        watch, module, device = self._watch, self.module, self.target.device
        config = self._config().environment(env_creator(watch, self.mapping))
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=size)
        config.in_evaluation = True
        vars(config).update(callbacks)
        base: Any = MultiAgentEnvRunner if self.mapping.multi_agent else SingleAgentEnvRunner

        class Runner(base):
            def make_module(self) -> None:
                self.module = module

        runner = Runner(config=config)
        for piece in runner._env_to_module:
            if isinstance(piece, NumpyToTensor):
                piece._device = device
        connectors.restore(runner._env_to_module, self._saved["env_to_module"], self.code)
        connectors.restore(runner._module_to_env, self._saved["module_to_env"], self.code)
        intercept(
            runner._env_to_module,
            lambda call: watch.opening(watch.timed(waiting(call, self._wait), PREPROCESS)),
        )
        intercept(runner._module_to_env, lambda call: watch.closing(watch.timed(call, POSTPROCESS)))
        return runner
