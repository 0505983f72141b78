"""A checkpoint of the new API stack, rebuilt in the installed RLlib's classes."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import tree
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import NumpyToTensor
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import unbatch

from rleval.backends.engine import Engine
from rleval.backends.torch.engine import move, synchronizer
from rleval.checkpoint.new_stack import SAMPLED_STEPS, is_default_module
from rleval.checkpoint.spec import ConnectorSpec
from rleval.checkpoint.stubs import is_stock, short_name
from rleval.measure.agent import Agent
from rleval.measure.heartbeat import FORWARD
from rleval.measure.ledger import Ledger
from rleval.measure.loops import Loop, Play
from rleval.policy.decoder import Exploration
from rleval.policy.lean_policy import LeanPolicy
from rleval.policy.recording import Rollout
from rleval.policy.transforms import ObservationTransform
from rleval.sources.rllib import lean_parts
from rleval.sources.rllib.new_stack import connectors
from rleval.sources.rllib.new_stack.agent import (
    ActionPath,
    ConnectorAgent,
    EngineInConnectors,
    LoggingConnectorAgent,
)
from rleval.sources.rllib.new_stack.container import build_container, only_as_a_whole
from rleval.sources.rllib.new_stack.episodes import (
    FRAGMENT_STEPS,
    Episodes,
    env_spaces,
    keeping_episodes_whole,
)
from rleval.sources.rllib.new_stack.modules import (
    LatestQValues,
    ModuleNetwork,
    build_module,
    has_float16_weights,
)
from rleval.sources.rllib.new_stack.pipeline_calls import ConnectorPreprocessor, PipelineCalls
from rleval.sources.rllib.phase_timer import PhaseTimer, waiting
from rleval.sources.rllib.policies import RllibPolicies
from rleval.sources.rllib.sampler_hooks import SamplerHooks, env_creator, intercept
from rleval.system import ray_internals

FORWARD_METHODS = ("forward_inference", "forward_exploration")
LEFT_TO_A_LEAN_AGENT = (
    "AddTimeDimToBatchAndZeroPad",
    "AddStatesFromEpisodesToBatch",
    "NumpyToTensor",
)


class NewStack(RllibPolicies):
    """RLModules between two pipelines of connectors."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        checkpoint = self.checkpoint
        mapping = self.mapping
        self._container = None
        if checkpoint.container:
            self._container = build_container(checkpoint, checkpoint.container, self.code)
            self.modules = dict(self._container.items())
        else:
            specs = [checkpoint.policies[name] for name in mapping.policies]
            self.modules = {spec.id: build_module(spec, self.code) for spec in specs}
        self.timestep = checkpoint.policies[mapping.policies[0]].timestep
        self._networks: dict[str, ModuleNetwork] = {}
        self._wait = synchronizer(self.target)
        for module in self.modules.values():
            if isinstance(module, torch.nn.Module):
                move(module, self.target)
            if schedule := getattr(module, "epsilon_schedule", None):
                schedule.update(self.timestep)
                schedule.update = lambda _: None  # frozen where training left it
        self._saved = {
            side: self._saved_pieces(side) for side in ("env_to_module", "module_to_env")
        }
        self.scripted = [name for name in mapping.policies if checkpoint.policies[name].is_scripted]
        saved = (spec for side in self._saved.values() for spec in side)
        self._has_own_connectors = any(map(connectors.is_users_spec, saved))
        self.may_keep_state = self._has_own_connectors or bool(self.scripted)
        self._widens = any(
            checkpoint.policies[name].takes_float16 and not has_float16_weights(module)
            for name, module in self.modules.items()
        )
        self.pipelines()  # so that a missing connector is reported now

    def _adds_defaults(self, side: str) -> bool:
        return bool(self.checkpoint.config.get(f"add_default_connectors_to_{side}_pipeline", True))

    def _saved_pieces(self, side: str) -> list[ConnectorSpec]:
        saved = getattr(self.checkpoint, side)
        return connectors.without_defaults(saved) if self._adds_defaults(side) else list(saved)

    def _config(self) -> Any:
        saved = self.checkpoint.config
        mapping = self.mapping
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

            ray_internals.set_connector_factory(config, side, pieces)
            setattr(config, f"add_default_connectors_to_{side}_pipeline", self._adds_defaults(side))
        return config

    def pipelines(self) -> tuple[Any, Any]:
        config = self._config()
        spaces = {INPUT_ENV_SINGLE_SPACES: env_spaces(self.mapping)}
        to_module = config.build_env_to_module_connector(spaces=spaces, device=self.target.device)
        to_env = config.build_module_to_env_connector(spaces=spaces)
        self._complete(to_module, to_env)
        return to_module, to_env

    def _complete(self, to_module: Any, to_env: Any) -> None:
        connectors.restore([*to_module, *to_env], self.code)
        if self._widens:
            to_module.connectors.append(connectors.WidenFloat16())

    def _episodes(self, size: int) -> Episodes:
        """The user's connectors may read all of an episode. RLlib's evaluation keeps it whole."""
        lookback = None if self._has_own_connectors else self._config().episode_lookback_horizon
        return Episodes(self.mapping, size, lookback)

    def network(self, policy: str, batch: dict[str, Any]) -> ModuleNetwork:
        """Built from the first batch, which shows what the module takes."""
        if policy not in self._networks:
            space = self.checkpoint.policies[policy].action_space
            assert space
            config = self._config()
            unsquash = config.normalize_actions  # this stack does one or the other
            scaling = lean_parts.Scaling(unsquash, config.clip_actions and not unsquash)
            self._networks[policy] = ModuleNetwork(self.modules[policy], batch, space, scaling)
        return self._networks[policy]

    def _joined(self, timer: PhaseTimer | None, seed: int) -> Any:
        """What a sampler calls. With a timer, each policy's share of the time is booked."""
        if self._container:  # it calls its modules as it likes, so only the whole can be timed
            return copy.copy(self._container)
        modules = dict(self.modules)
        for number, name in enumerate(self.scripted):  # so that each run meets the same moves
            modules[name] = copy.deepcopy(modules[name])
            modules[name].action_space.seed(seed * len(self.scripted) + number)
        if timer:
            modules = self._timed(modules, timer)
        if not self.mapping.multi_agent:
            return modules[self.mapping.policies[0]]
        joined = MultiRLModule(rl_module_specs={})
        for name, module in modules.items():
            joined.add_module(name, module)
        return joined

    def _timed(self, modules: dict[str, Any], timer: PhaseTimer) -> dict[str, Any]:
        """Stand-ins that time their calls to the real modules, which others use untimed."""
        stand_ins = {policy: copy.copy(module) for policy, module in modules.items()}
        for policy, module in modules.items():
            for name in (*FORWARD_METHODS, *ray_internals.INNER_FORWARD_METHODS):
                call = timer.timed(waiting(getattr(module, name), self._wait), FORWARD)
                if self.mapping.multi_agent:
                    call = timer.for_policy(call, policy, _rows)
                setattr(stand_ins[policy], name, call)
        return stand_ins

    @cached_property
    def _q_values(self) -> LatestQValues:
        return LatestQValues(self.modules)

    def _path(self, size: int, explore: bool, time_each_policy: bool = False) -> ActionPath:
        timer = PhaseTimer(self._wait)

        def new_calls(seed: int) -> PipelineCalls:
            module = self._joined(timer if time_each_policy else None, seed)
            return PipelineCalls(*self.pipelines(), module, self._episodes(size), explore)

        return ActionPath(
            self.mapping, new_calls, explore, timer, self.timestep, self.network, self.scripted
        )

    def _preprocessor(self, size: int, explore: bool) -> ConnectorPreprocessor:
        def new_calls() -> PipelineCalls:
            to_module, to_env = self.pipelines()
            for name in LEFT_TO_A_LEAN_AGENT:
                to_module.remove(name)
            module = self.modules[self.mapping.policies[0]]
            return PipelineCalls(to_module, to_env, module, self._episodes(size), explore)

        return ConnectorPreprocessor(new_calls)

    def networks(self) -> list[Any]:
        return list(self.modules.values())

    def agent(self, size: int, explore: bool) -> Agent:
        return ConnectorAgent(self._path(size, explore, self.mapping.multi_agent), self._q_values)

    def logging_agent(self) -> LoggingConnectorAgent:
        if self.checkpoint.container:
            raise only_as_a_whole(self.checkpoint.container)
        # A lean agent runs the connectors themselves only if one of them has no lean form.
        is_shadowed = not self.mapping.multi_agent and self._lean_connectors(None)[1]
        shadow = self._preprocessor(1, explore=False) if is_shadowed else None
        return LoggingConnectorAgent(self._path(1, explore=False), shadow)

    def around(
        self, engines: dict[str, Callable[[int], Engine]], size: int, explore: bool
    ) -> Agent:
        return EngineInConnectors(self._path(size, explore), engines)

    def explores_as_it_infers(self, policy: str, rollout: Rollout) -> bool:
        if is_default_module(self.checkpoint.policies[policy].module_class):
            return True
        return self._networks[policy].explores_as_it_infers(rollout.inputs, self.timestep)

    def lean_policy(self, policy: str, rollout: Rollout) -> LeanPolicy:
        network = self._networks[policy]
        module = self.modules[policy]
        spec = self.checkpoint.policies[policy]
        lean = LeanPolicy(network, lean_parts.network_ports(rollout.inputs), network.decoders[0])
        if network.recurrent:
            lean.memory = tree.flatten(convert_to_numpy(module.get_initial_state()))
        agent = next(a for a in self.mapping.spaces if self.mapping.policy_of(a) == policy)
        lean.observation, lean.paths = lean_parts.observation_ports(self.mapping.spaces[agent][0])

        lean.transforms, lean.custom = self._lean_connectors(agent)
        after = [short_name(saved.cls) for saved in self._saved["module_to_env"]]
        rearranged = not all(map(self._adds_defaults, self._saved))
        own_columns = set(network.columns) - {Columns.OBS, Columns.STATE_IN}
        if after or rearranged or own_columns:
            lean.custom = [*lean.custom, *after] or ["its own pipeline"]
        elif lean.custom and all(decision.connected for decision in rollout.decisions):
            lean.custom_preprocessor = self._preprocessor

        if network.gives_q:
            if lean.custom_preprocessor or not lean.custom:
                lean.exploration = Exploration(float(module.epsilon_schedule.get_current_value()))
        elif not network.direct:
            lean.exploration = Exploration()
        lean.standard = is_default_module(spec.module_class) and (
            spec.catalog_class is None or is_stock(spec.catalog_class)
        )
        return lean

    def _lean_connectors(self, agent: Any) -> tuple[list[ObservationTransform], list[str]]:
        """The lean forms of the observation connectors, and the names of those that have none."""
        pieces = [c for c in self.pipelines()[0] if connectors.spec_of(c)]
        if not self._adds_defaults("env_to_module"):
            pieces = [piece for piece in pieces if not connectors.spec_of(piece).is_default]
        transforms, custom = [], []
        for piece in pieces:
            transform = connectors.lean_transform(piece, agent, is_last=piece is pieces[-1])
            if transform:
                transforms.append(transform)
            else:
                custom.append(type(piece).__name__)
        return transforms, custom

    def sampler(self, size: int, explore: bool, callbacks: dict[str, Any]) -> Loop:
        hooks = SamplerHooks(PhaseTimer(self._wait))
        runner: Any = None

        def prepare(ledger: Ledger) -> Play:
            nonlocal runner
            hooks.ledger = ledger
            first = True
            if runner is None or (self.may_keep_state and not ledger.work.resumes):
                runner = self._env_runner(hooks, size, callbacks)
            runner.set_state({SAMPLED_STEPS: self.timestep})

            def sample() -> None:
                nonlocal first
                steps = FRAGMENT_STEPS * size
                runner.sample(num_timesteps=steps, explore=explore, force_reset=first)
                runner.get_metrics()  # as evaluation does; it also frees the episodes
                first = False

            return hooks.begin_repeat(ledger, sample)

        return prepare

    def _env_runner(self, hooks: SamplerHooks, size: int, callbacks: dict[str, Any]) -> Any:
        module = self._joined(hooks.timer, hooks.ledger.work.seed + hooks.ledger.work.worker)
        if self.mapping.multi_agent:  # handing each module its batch counts as forward too
            for name in FORWARD_METHODS:
                call = waiting(getattr(module, name), self._wait if self._container else None)
                setattr(module, name, hooks.timer.timed(call, FORWARD))
        config = self._config().environment(
            ray_internals.as_env_class(env_creator(hooks, self.mapping))
        )
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=size)
        config.in_evaluation = True
        vars(config).update(callbacks)
        base: Any = MultiAgentEnvRunner if self.mapping.multi_agent else SingleAgentEnvRunner

        class Runner(base):
            def make_module(self) -> None:
                self.module = module

        runner = Runner(config=config)
        to_module, to_env = ray_internals.runner_pipelines(runner)
        for piece in to_module:
            if isinstance(piece, NumpyToTensor):
                ray_internals.set_tensor_device(piece, self.target.device)
        self._complete(to_module, to_env)
        if self._has_own_connectors:
            intercept(to_module, keeping_episodes_whole)
            ray_internals.keep_agents_of_running_episodes(runner)
        intercept(to_module, lambda call: hooks.opening(waiting(call, self._wait)))
        q_values = self._q_values

        def network_outputs(_: Any, batch: dict[str, Any]) -> Any:
            return [batch.get(Columns.ACTION_DIST_INPUTS, []), q_values.take()]

        intercept(to_env, lambda call: hooks.closing(call, network_outputs, _env_actions))
        return runner


def _env_actions(batch: dict[str, Any]) -> list[Any]:
    return list(unbatch(batch.get(Columns.ACTIONS_FOR_ENV, batch[Columns.ACTIONS])))


def _rows(batch: dict[str, Any]) -> int:
    return len(tree.flatten(batch[Columns.OBS])[0])
