"""From a checkpoint's plain data and the user's flags to a policy that can act in its env."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from rleval.backends.engine import Target
from rleval.checkpoint import evaluation, inferred, layers, needs
from rleval.checkpoint.spaces import Space, box
from rleval.checkpoint.spec import Checkpoint, PolicySpec
from rleval.checkpoint.stubs import Ref
from rleval.checkpoint.training_config import saved_callbacks
from rleval.envs import atari, names, vector
from rleval.envs.spaces import SyntheticEnv
from rleval.inputs.env_choice import EnvChoice, SavedEnv
from rleval.inputs.inputs import Inputs
from rleval.inputs.real_envs import RealEnvs
from rleval.messages.errors import WITHOUT_ENV, BadInput, RlevalError, summarize
from rleval.messages.notes import Note
from rleval.sources.rllib.agent_mapping import AgentMapping, map_agents, only_policy
from rleval.sources.rllib.new_stack.container import only_as_a_whole
from rleval.sources.rllib.old_stack.key_order import is_ambiguous
from rleval.sources.rllib.old_stack.tensorflow import has_separate_value_branch
from rleval.sources.rllib.policies import RllibPolicies
from rleval.sources.rllib.weights import within_saved_size
from rleval.system import installation, ray_internals
from rleval.system.private_names import LibraryMismatch
from rleval.user_code.lookup import UserCode

ON_THE_CPU = Target("rllib")
FULLY_CONNECTED = Ref("ray.rllib.models.torch.fcnet", "FullyConnectedNetwork")


@dataclass
class Rebuilt:
    """A checkpoint's policies in the installed RLlib's classes, and the envs that they act in."""

    stack: RllibPolicies
    inputs: Inputs
    #: Whether the spaces are a guess from the weights: good for timing, but not for deploying.
    assumed_spaces: bool = False
    notes: list[Note] = field(default_factory=list)


def saved_env(checkpoint: Checkpoint) -> SavedEnv:
    is_early = checkpoint.saved_as == "single-file" or re.match(
        r"2\.[0-2]\.", checkpoint.ray_version or ""
    )
    config = checkpoint.config
    return SavedEnv(
        "checkpoint",
        checkpoint.env,
        checkpoint.env_config | ({vector.SIZE: 1} if evaluation.is_vectorized(config) else {}),
        evaluation.horizon(config),
        _seen_by_first_policy(checkpoint),
        skips_only_if_asked=checkpoint.api_stack == "old" and not is_early,  # from Ray 2.3 on
        notes=evaluation.unplayed_settings(config),
    )


def _seen_by_first_policy(checkpoint: Checkpoint) -> Space | None:
    policy = next(iter(checkpoint.policies.values()))
    observed, _ = checkpoint.env_spaces(policy.id)
    if observed or policy.config.get("preprocessor_pref", "deepmind") != "deepmind":
        return observed if observed and observed.kind == "box" else None
    # No space was saved, so this is what RLlib's Atari wrappers would have given.
    size = policy.model_config.get("dim", 84)
    frames = 4 if policy.model_config.get("framestack", True) else 1
    return box(0, 255, (size, size, frames), "uint8")


def in_env(
    checkpoint: Checkpoint,
    choice: EnvChoice,
    policy: str | None,
    patterns: Sequence[tuple[str, str]],
    target: Target,
) -> Rebuilt:
    if len(checkpoint.policies) == 1:  # before the env, whose absence would hide the true cause
        _require_runnable(checkpoint, list(checkpoint.policies), whole_path=True)
    try:
        factory = choice.factory()
        env = factory.make(0)
    except BadInput as error:
        if choice.typed or choice.overrides:
            raise
        raise error.with_another_fix(WITHOUT_ENV) from error
    envs = RealEnvs(factory, env)
    try:
        mapping = map_agents(checkpoint, env, envs.about.name, choice.code, policy, patterns)
        if checkpoint.container and not mapping.multi_agent:
            raise only_as_a_whole(checkpoint.container)
        _require_runnable(checkpoint, mapping.policies, whole_path=True)
        stack = _stack(checkpoint, mapping, choice.code, target, atari.is_game(env))
    except BadInput:
        envs.close()  # another attempt may need the simulator
        raise
    envs.policy_of = mapping.policy_of if mapping.multi_agent else None
    return Rebuilt(stack, envs, notes=choice.notes + envs.about.notes)


def without_env(
    checkpoint: Checkpoint,
    code: UserCode,
    policy: str | None,
    keep_connectors: bool,
    target: Target = ON_THE_CPU,
) -> Rebuilt:
    """One policy on seeded random observations. The network alone needs no connector's code."""
    if checkpoint.container:
        raise only_as_a_whole(checkpoint.container)
    name = only_policy(checkpoint, policy)
    _require_runnable(checkpoint, [name], whole_path=keep_connectors)
    is_atari = isinstance(checkpoint.env, str) and names.is_atari(checkpoint.env)
    if not keep_connectors:
        checkpoint = _network_alone(checkpoint, name)
    observations, actions = checkpoint.env_spaces(name)
    notes = []
    if not (observations and actions):
        observations, actions = _assume_spaces(checkpoint.policies[name])
        message = (
            f"The checkpoint holds no spaces. From its weights, these are assumed: observations "
            f"{observations}, actions {actions}. They give the network its true size, but the "
            "steps before and after it may differ in the env; --env gives the real ones."
        )
        notes.append(Note("assumed-spaces", message))
    assumed_spaces = bool(notes)
    flattened = checkpoint.policies[name].observation_space
    if keep_connectors and flattened and flattened.original and is_ambiguous(observations):
        message = (
            "RLlib flattens this Dict in the order of its space if the env gives an OrderedDict, "
            "and sorted by key if it gives a plain dict. The first is assumed; --env settles it."
        )
        notes.append(Note("assumed-config", message))
    mapping = AgentMapping(False, lambda _: name, [name], {None: (observations, actions)})
    stack = _stack(checkpoint, mapping, code, target, is_atari)
    inputs = Inputs("synthetic", partial(SyntheticEnv, observations, actions))
    return Rebuilt(stack, inputs, assumed_spaces, notes)


def _network_alone(checkpoint: Checkpoint, policy: str) -> Checkpoint:
    policies = {policy: dataclasses.replace(checkpoint.policies[policy], policy_class=None)}
    return dataclasses.replace(
        checkpoint, policies=policies, env_to_module=[], module_to_env=[], config={}
    )


def _require_runnable(checkpoint: Checkpoint, policies: list[str], whole_path: bool) -> None:
    for name in policies:
        spec = checkpoint.policies[name]
        if why := needs.refusal(spec) or (spec.network_only if whole_path else None):
            raise why


def _assume_spaces(spec: PolicySpec) -> tuple[Space, Space]:
    try:
        return inferred.assume_spaces(spec)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:  # from a saved setting
        raise BadInput(
            f"The spaces of {spec.id} were not saved, and its config and weights do not tell "
            f"them ({summarize(error, 120)}).",
            "Give its env with --env.",
        ) from error


def _as_trained(spec: PolicySpec, spaces: tuple[Space, Space] | None) -> PolicySpec:
    """Earlier Rays flattened a matrix into a plain network, where today's builds a branched one."""
    observed = spaces[0] if spaces else spec.observation_space
    model = spec.model_config
    if spec.family == "SAC" or model.get("custom_model") or not (observed and observed.has_matrix):
        return spec
    if layers.is_nameless(spec) or not inferred.is_fully_connected(spec):
        return spec
    shared = not has_separate_value_branch(spec, "")
    changed = {"custom_model": FULLY_CONNECTED, "vf_share_layers": shared}
    return dataclasses.replace(spec, model_config=model | changed)


def _stack(
    checkpoint: Checkpoint, mapping: AgentMapping, code: UserCode, target: Target, is_atari: bool
) -> RllibPolicies:
    built = checkpoint.policies if checkpoint.container else mapping.policies
    try:
        with within_saved_size(checkpoint.policies[name] for name in built):
            return _build(checkpoint, mapping, code, target, is_atari)
    except RlevalError:
        raise
    except Exception as error:  # saved settings and the user's classes can raise anything
        if fix := installation.fix_for_untested_ray():
            cause = f"The policy cannot be rebuilt: {summarize(error)}"
            raise LibraryMismatch(cause, fix) from error
        raise BadInput(
            f"The policy cannot be rebuilt from this checkpoint: {summarize(error)}",
            "If it has custom classes, --import the version that it was trained with. "
            "--verbose shows where it failed.",
        ) from error


def _build(
    checkpoint: Checkpoint, mapping: AgentMapping, code: UserCode, target: Target, is_atari: bool
) -> RllibPolicies:
    if checkpoint.api_stack == "new":
        from rleval.sources.rllib.new_stack.stack import NewStack

        return NewStack(checkpoint, mapping, code, target)
    from rleval.sources.rllib.old_stack.stack import OldStack

    used = {n: _as_trained(checkpoint.policies[n], mapping.spaces_for(n)) for n in mapping.policies}
    checkpoint = dataclasses.replace(checkpoint, policies=checkpoint.policies | used)
    # RLlib does not recognise every game as Atari. It then resizes the frames with a preprocessor,
    # which leaves the env's own space in the checkpoint.
    preprocessed = any(s.observation_space and s.observation_space.original for s in used.values())
    return OldStack(checkpoint, mapping, code, target, atari=is_atari and not preprocessed)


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
