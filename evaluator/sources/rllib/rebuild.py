"""From a checkpoint's plain data and the user's flags to a policy that can act in its env."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from evaluator import ray_internals
from evaluator.backends.engine import Target
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.training_config import saved_callbacks
from evaluator.envs import atari
from evaluator.envs.spaces import SyntheticEnv
from evaluator.errors import BadInput, RlevalError, summarize
from evaluator.sources.rllib.agent_mapping import AgentMapping, map_agents, only_policy
from evaluator.sources.rllib.env_choice import EnvChoice
from evaluator.sources.rllib.policies import RllibPolicies
from evaluator.sources.rllib.user_code import UserCode


@dataclass
class Rebuilt:
    stack: RllibPolicies
    make_env: Callable[[int], Any]
    #: Made once and reused by every run, since some take long to start.
    envs: list[Any]
    env_name: str | None = None
    env_settings: dict[str, Any] = field(default_factory=dict)

    def env(self, slot: int) -> Any:
        while len(self.envs) <= slot:
            self.envs.append(self.make_env(len(self.envs)))
        return self.envs[slot]


def in_env(
    choice: EnvChoice, policy: str | None, patterns: Sequence[tuple[str, str]], target: Target
) -> Rebuilt:
    factory = choice.factory()
    env = factory.make(0)
    name, settings = factory.describe(env)
    mapping = map_agents(choice.checkpoint, env, name, choice.code, policy, patterns)
    stack = _stack(choice.checkpoint, mapping, choice.code, target, atari.is_game(env))
    return Rebuilt(stack, factory.make, [env], name, settings)


def without_env(
    checkpoint: Checkpoint, code: UserCode, policy: str | None, keep_connectors: bool
) -> Rebuilt:
    """One policy on seeded random observations. The network alone needs no connector's code."""
    name = only_policy(checkpoint, policy)
    if not keep_connectors:
        checkpoint = dataclasses.replace(checkpoint, env_to_module=[], module_to_env=[], config={})
    observations, actions = checkpoint.env_spaces(name)
    if not (observations and actions):
        raise BadInput(
            "This checkpoint does not hold the policy's spaces.\nGive its env with --env."
        )
    mapping = AgentMapping(False, lambda _: name, [name], {None: (observations, actions)})
    stack = _stack(checkpoint, mapping, code, Target("rllib"), is_atari=False)
    return Rebuilt(stack, lambda _: SyntheticEnv(observations, actions), [])


def _stack(
    checkpoint: Checkpoint, mapping: AgentMapping, code: UserCode, target: Target, is_atari: bool
) -> RllibPolicies:
    try:
        if checkpoint.api_stack == "new":
            from evaluator.sources.rllib.new_stack import NewStack

            return NewStack(checkpoint, mapping, code, target)
        from evaluator.sources.rllib.old_stack import OldStack

        return OldStack(checkpoint, mapping, code, target, atari=is_atari)
    except RlevalError:
        raise
    except Exception as error:  # saved settings and the user's classes can raise anything
        raise BadInput(
            f"The policy cannot be rebuilt from this checkpoint: {summarize(error)}\n"
            "If it has custom classes, --import the version that it was trained with. "
            "--verbose shows where it failed."
        ) from error


def callback_settings(checkpoint: Checkpoint, code: UserCode) -> dict[str, Any]:
    """The config entries that make a sampler run the checkpoint's callbacks."""
    settings: dict[str, Any] = {}
    for key, saved in saved_callbacks(checkpoint.config).items():
        found = [code.find(_current_home(entry), "callback", RLlibCallback) for entry in saved]
        if len(found) == 1:
            settings[key] = found[0]
        else:
            is_class = key == "callbacks_class"
            settings[key] = ray_internals.combine_callbacks(found) if is_class else found
    return settings


def _current_home(saved: Any) -> Any:
    if getattr(saved, "module", None) in (
        "ray.rllib.agents.callbacks",
        "ray.rllib.algorithms.callbacks",
    ):
        return dataclasses.replace(saved, module="ray.rllib.callbacks.callbacks")
    return saved
