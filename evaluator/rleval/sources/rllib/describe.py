"""What `rleval inspect` says about a checkpoint."""

import os

from rleval.checkpoint.load import read_checkpoint
from rleval.checkpoint.needs import EnvNeed, needs, refusal_of_all
from rleval.checkpoint.plain import plain
from rleval.checkpoint.spec import Checkpoint, PolicySpec
from rleval.checkpoint.stubs import label
from rleval.checkpoint.weights import is_acting
from rleval.messages.notes import Note
from rleval.result.fields import NetworkFacts, PolicyFacts


def describe_path(
    path: str | os.PathLike[str], env_need: EnvNeed
) -> tuple[PolicyFacts, list[Note]]:
    """Also for a checkpoint that cannot run: "refused" then says why.

    `env_need` is `envs.names.env_need`, which knows the installed envs.
    """
    checkpoint = read_checkpoint(path)
    connectors = [*checkpoint.env_to_module, *checkpoint.module_to_env]
    names = [label(connector.cls) for connector in connectors]
    if any(policy.filter for policy in checkpoint.policies.values()):
        names.append("MeanStdFilter")
    refusal = refusal_of_all(checkpoint)
    description: PolicyFacts = {
        "env": plain(label(checkpoint.env)) or None,
        "env_config": plain(checkpoint.env_config),
        "connectors": plain(names),
        "policies": {plain(k): _policy(policy) for k, policy in checkpoint.policies.items()},
        "needs": plain(
            [{"flag": need.flag, "reason": need.reason} for need in needs(checkpoint, env_need)]
        ),
        "refused": plain(str(refusal)) if refusal else None,
    }
    return summary(checkpoint) | description, checkpoint.notes


def summary(checkpoint: Checkpoint) -> PolicyFacts:
    return plain(
        {
            "sha256": checkpoint.sha256,
            "algorithm": checkpoint.algorithm,
            "api_stack": checkpoint.api_stack,
            "layout": checkpoint.saved_as,
            "ray_version": checkpoint.ray_version,
            "training_iteration": checkpoint.iteration,
            "framework": "tensorflow"
            if any(policy.from_tensorflow for policy in checkpoint.policies.values())
            else "torch",
        }
    )


def _policy(policy: PolicySpec) -> NetworkFacts:
    acting = {k: v for k, v in policy.weights.items() if is_acting(k, policy.family)}
    observed = policy.observation_space
    model = label(policy.module_class or policy.model_config.get("custom_model"))
    return {
        "model": plain(model) or "RLlib's default",
        "observation_space": plain(str(observed.original or observed)) if observed else None,
        "action_space": plain(str(policy.action_space)) if policy.action_space else None,
        "parameters": sum(array.size for array in policy.weights.values()),
        "acting_parameters": sum(array.size for array in acting.values()),
        "layers": {plain(name): list(array.shape) for name, array in acting.items()},
    }
