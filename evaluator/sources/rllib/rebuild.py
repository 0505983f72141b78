"""From a checkpoint's plain data and the user's flags to a policy that can act in its env."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from evaluator import installation, ray_internals
from evaluator.backends.engine import Target
from evaluator.checkpoint import inferred, layers, needs
from evaluator.checkpoint.spaces import Space
from evaluator.checkpoint.spec import Checkpoint, PolicySpec
from evaluator.checkpoint.stubs import Ref
from evaluator.checkpoint.training_config import saved_callbacks
from evaluator.envs import atari, names
from evaluator.envs.factory import EnvDescription
from evaluator.envs.spaces import SyntheticEnv
from evaluator.errors import BadInput, RlevalError, summarize
from evaluator.notes import Note
from evaluator.sources.rllib.agent_mapping import AgentMapping, map_agents, only_policy
from evaluator.sources.rllib.container import only_as_a_whole
from evaluator.sources.rllib.env_choice import EnvChoice
from evaluator.sources.rllib.policies import RllibPolicies
from evaluator.sources.rllib.tensorflow import has_separate_value_branch
from evaluator.sources.rllib.user_code import UserCode
from evaluator.sources.rllib.weights import within_saved_size

WITHOUT_ENV = "`rleval latency --no-env` times the policy without its env."
ON_THE_CPU = Target("rllib")
FULLY_CONNECTED = Ref("ray.rllib.models.torch.fcnet", "FullyConnectedNetwork")


@dataclass
class Rebuilt:
    """A checkpoint's policies in the installed RLlib's classes, and the envs that they act in."""

    stack: RllibPolicies
    make_env: Callable[[int], Any]
    #: Made once and reused by every run, since some take long to start.
    envs: list[Any]
    #: None without an env.
    description: EnvDescription | None = None
    #: Whether the spaces are a guess from the weights: good for timing, but not for deploying.
    assumed_spaces: bool = False
    notes: list[Note] = field(default_factory=list)

    def env(self, slot: int) -> Any:
        while len(self.envs) <= slot:
            self.envs.append(self.make_env(len(self.envs)))
        return self.envs[slot]


def in_env(
    choice: EnvChoice, policy: str | None, patterns: Sequence[tuple[str, str]], target: Target
) -> Rebuilt:
    checkpoint = choice.checkpoint
    if len(checkpoint.policies) == 1:  # before the env, whose absence would hide the true cause
        _require_runnable(checkpoint, list(checkpoint.policies), whole_path=True)
    try:
        factory = choice.factory()
        env = factory.make(0)
    except BadInput as error:
        if choice.typed or choice.overrides:
            raise
        raise error.with_another_fix(WITHOUT_ENV) from error
    about = factory.describe(env)
    mapping = map_agents(checkpoint, env, about.name, choice.code, policy, patterns)
    if checkpoint.container and not mapping.multi_agent:
        raise only_as_a_whole(checkpoint.container)
    _require_runnable(checkpoint, mapping.policies, whole_path=True)
    stack = _stack(checkpoint, mapping, choice.code, target, atari.is_game(env))
    notes = choice.notes + about.notes
    return Rebuilt(stack, factory.make, [env], about, notes=notes)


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
    mapping = AgentMapping(False, lambda _: name, [name], {None: (observations, actions)})
    stack = _stack(checkpoint, mapping, code, target, is_atari)

    def make_env(slot: int) -> SyntheticEnv:
        return SyntheticEnv(observations, actions)

    return Rebuilt(stack, make_env, [], assumed_spaces=bool(notes), notes=notes)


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
            raise ray_internals.RayMismatch(cause, fix) from error
        raise BadInput(
            f"The policy cannot be rebuilt from this checkpoint: {summarize(error)}",
            "If it has custom classes, --import the version that it was trained with. "
            "--verbose shows where it failed.",
        ) from error


def _build(
    checkpoint: Checkpoint, mapping: AgentMapping, code: UserCode, target: Target, is_atari: bool
) -> RllibPolicies:
    if checkpoint.api_stack == "new":
        from evaluator.sources.rllib.new_stack import NewStack

        return NewStack(checkpoint, mapping, code, target)
    from evaluator.sources.rllib.old_stack import OldStack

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
