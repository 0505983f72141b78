"""A checkpoint of the old API stack, rebuilt in the installed RLlib's classes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tree
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.models import preprocessors
from ray.rllib.policy.policy_map import PolicyMap
from ray.rllib.utils.numpy import convert_to_numpy

from rleval.backends.torch.engine import synchronizer
from rleval.checkpoint.spaces import Space
from rleval.measure.agent import Agent, Step
from rleval.measure.heartbeat import PREPROCESS
from rleval.measure.ledger import Ledger
from rleval.measure.loops import Loop, Play
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note
from rleval.policy.lean_policy import LeanPolicy
from rleval.policy.recording import Rollout
from rleval.sources.rllib import lean_parts
from rleval.sources.rllib.ignored_settings import predates_connectors
from rleval.sources.rllib.new_stack.episodes import FRAGMENT_STEPS
from rleval.sources.rllib.old_stack import exploration
from rleval.sources.rllib.old_stack.agent import LoggingSingleActionAgent, SingleActionAgent
from rleval.sources.rllib.old_stack.key_order import flattened_paths
from rleval.sources.rllib.old_stack.policy import OldPolicy, build_policy
from rleval.sources.rllib.phase_timer import PhaseTimer
from rleval.sources.rllib.policies import RllibPolicies
from rleval.sources.rllib.sampler_hooks import SamplerHooks, env_creator, intercept
from rleval.system import ray_internals

#: Every way in which a policy calls its network while acting.
MODEL_ENTRIES = (
    "forward",
    "value_function",
    "get_q_value_distributions",
    "get_state_value",
    "get_action_model_outputs",
)


class OldStack(RllibPolicies):
    """Policy objects, each with its own model, preprocessor and filter."""

    def __init__(self, *args: Any, atari: bool) -> None:
        super().__init__(*args)
        self._atari = atari
        self.policies = {name: self._build(name) for name in self.mapping.policies}
        self._noisy = [n for n, each in self.policies.items() if each.policy.config.get("noisy")]
        if self._noisy:
            note = (
                "The network is noisy (noisy=True): RLlib draws new weights at every call, even "
                "for greedy actions, and rllib is timed so. The other backends use the mean "
                "weights, so they do less work and play other episodes. Their agreement is with "
                "RLlib without the noise."
            )
            self.notes.append(Note("noisy-network", note))

    def _build(self, name: str) -> OldPolicy:
        spec = self.checkpoint.policies[name]
        early = predates_connectors(self.checkpoint)
        return build_policy(spec, self._spaces(name), self._atari, early, self.code, self.target)

    @cached_property
    def _noiseless(self) -> dict[str, OldPolicy]:
        """For recording and the lean backends: no check can pass on a network that is random."""
        policies = dict(self.policies)
        for name in self._noisy:
            policies[name] = self._build(name)
            exploration.remove_noise(policies[name].policy.model)
        return policies

    def _spaces(self, policy: str) -> tuple[Space, Space]:
        saved = self.checkpoint.env_spaces(policy)
        offered = self.mapping.spaces_for(policy)
        # The env's observation bounds, because RLlib checks every observation against them.
        observations, actions = offered or saved
        if not (observations and actions):
            raise BadInput(
                f"The spaces of {policy} are unknown.", "Declare the env's possible_agents."
            )
        return observations, actions

    @cached_property
    def _timer(self) -> PhaseTimer:
        """One for all agents and samplers, since they share the models that it is hooked into."""
        timer = PhaseTimer(synchronizer(self.target))
        for rebuilt in self.policies.values():
            model = rebuilt.policy.model
            for name in MODEL_ENTRIES:
                if hasattr(model, name):
                    setattr(model, name, timer.network(getattr(model, name)))
        return timer

    def _check_exploration(self, explore: bool) -> None:
        for name, rebuilt in self.policies.items():
            if explore and (kind := rebuilt.unknown_exploration):
                raise BadInput(
                    f"{name} explores by {kind}, which is not supported.", "Drop --explore."
                )

    def networks(self) -> list[Any]:
        return [rebuilt.policy.model for rebuilt in self.policies.values()]

    def agent(self, size: int, explore: bool) -> Agent:
        self._check_exploration(explore)
        return SingleActionAgent(self.mapping, self.policies, explore, self._timer)

    def logging_agent(self) -> LoggingSingleActionAgent:
        return LoggingSingleActionAgent(self.mapping, self._noiseless, False, PhaseTimer())

    def lean_policy(self, policy: str, rollout: Rollout) -> LeanPolicy:
        rebuilt = self._noiseless[policy]
        real = rebuilt.connected(False)
        network = rebuilt.network()
        space = rebuilt.spaces[0]
        lean = LeanPolicy(network, lean_parts.network_ports(rollout.inputs), network.decoders[0])
        lean.memory = list(convert_to_numpy(real.get_initial_state()))
        lean.wants_action, lean.wants_reward = rebuilt.wants
        lean.reward_clip = rebuilt.reward_clip
        lean.standard = not network.custom
        lean.observation, lean.paths = lean_parts.observation_ports(space)

        steps = []
        for connector in real.agent_connectors[ObsPreprocessorConnector]:
            if not connector.is_identity():
                preprocessor = ray_internals.preprocessor_of(connector)
                steps.append(preprocessor.transform)
                first, *others = (flattened_paths(space, d.step[0]) for d in rollout.decisions)
                if first and all(paths == first for paths in others):
                    lean.order = [lean.paths.index(path) for path in first]
                    lean.custom += _beyond_flattening(preprocessor)
                else:
                    lean.custom.append(type(preprocessor).__name__)
                lean.transforms.append(lean_parts.flatten_transform(space, True, lean.order))
        for connector in real.agent_connectors[SyncedFilterAgentConnector]:
            if steps or lean_parts.is_float_box(space):
                lean.transforms.append(lean_parts.normalize_transform(connector.filter))
            else:
                lean.custom.append("MeanStdFilter")
            steps.append(lambda seen, running=connector.filter: running(seen, update=False))
        if lean.custom:
            lean.custom_preprocessor = lambda size, explore: _Preprocessors(steps)

        if not rebuilt.unknown_exploration:
            lean.exploration = exploration.lean_exploration(real, network.direct)
        return lean

    def sampler(self, size: int, explore: bool, callbacks: dict[str, Any]) -> Loop:
        self._check_exploration(explore)

        def prepare(ledger: Ledger) -> Play:
            if ledger.step_together:
                raise BadInput(
                    "RLlib's sampler of the old API stack cannot play a Gymnasium vector env.",
                    "Use --envs-per-worker 1, or leave rllib out of --backend.",
                )
            # A RolloutWorker cannot drop its running episodes, so each repeat gets a new one.
            hooks = SamplerHooks(self._timer)
            hooks.ledger = ledger
            worker = self._rollout_worker(hooks, size, explore, callbacks)

            def sample() -> None:
                worker.sample()
                worker.get_metrics()

            return hooks.begin_repeat(ledger, sample)

        return prepare

    def _timed_policy(self, name: str, hooks: SamplerHooks, explore: bool) -> Any:
        policy = self.policies[name].connected(explore)
        intercept(policy.agent_connectors, hooks.opening)
        compute = self._timer.timed(policy.compute_actions_from_input_dict, PREPROCESS)
        if self.mapping.multi_agent:
            compute = self._timer.for_policy(compute, name, len)
        policy.compute_actions_from_input_dict = compute
        return policy

    def _rollout_worker(
        self, hooks: SamplerHooks, size: int, explore: bool, callbacks: dict[str, Any]
    ) -> Any:
        mapping = self.mapping
        policies = PolicyMap(capacity=max(100, len(self.policies)))
        for name in self.policies:
            policy = self._timed_policy(name, hooks, explore)
            policies[name if mapping.multi_agent else "default_policy"] = policy
        config = self.policies[mapping.policies[0]].config.copy(copy_frozen=False)
        config.env_runners(num_envs_per_env_runner=size, rollout_fragment_length=FRAGMENT_STEPS)
        config.in_evaluation = True
        config.batch_mode = "truncate_episodes"
        config.input_ = "sampler"
        vars(config).update(callbacks)
        if mapping.multi_agent:
            config.multi_agent(
                policies={
                    n: (None, p.observation_space, p.action_space, {}) for n, p in policies.items()
                },
                policy_mapping_fn=lambda agent, *_, **__: mapping.policy_of(agent),
            )
        worker = ray_internals.worker_class_with(policies)(
            env_creator=env_creator(hooks, mapping),
            config=config,
            default_policy_class=type(policy),
        )
        ray_internals.hook_rollout_worker(
            worker,
            lambda call: self._timer.timed(call, PREPROCESS),
            lambda call: hooks.closing(call, _network_outputs),
        )
        return worker


def _network_outputs(arguments: dict[str, Any], _: Any) -> Any:
    results = arguments["eval_results"].values()
    return [extra.get("action_dist_inputs", []) for _actions, _memory, extra in results]


def _beyond_flattening(preprocessor: Any) -> list[str]:
    """The names of the preprocessors in this one that do more than one-hot and flatten."""
    children = getattr(preprocessor, "preprocessors", None)
    if children is None:
        plain = (preprocessors.NoPreprocessor, preprocessors.OneHotPreprocessor)
        return [] if isinstance(preprocessor, plain) else [type(preprocessor).__name__]
    return [name for child in children for name in _beyond_flattening(child)]


class _Preprocessors:
    """Runs RLlib's own preprocessor and filter for a lean agent."""

    keeps_state = False

    def __init__(self, steps: Sequence[Callable[[Any], Any]]) -> None:
        self._steps = steps

    def begin(self, resumes: bool) -> None:
        """They keep nothing between steps."""

    def reset(self, slot: int, first: Step, dropped_action: Any) -> None:
        """They keep nothing between steps."""

    def observe(self, slot: int, step: Step, action: Any) -> None:
        """They keep nothing between steps."""

    def arrays(self, latest: Sequence[Step]) -> Sequence[np.ndarray]:
        rows = [step[0] for step in latest]
        for transform in self._steps:
            rows = [transform(row) for row in rows]
        return [np.stack(column) for column in zip(*map(tree.flatten, rows), strict=True)]
