"""What `rleval inspect` says about a checkpoint."""

import re
from typing import Any

from evaluator.checkpoint.spec import Checkpoint, PolicySpec
from evaluator.checkpoint.stubs import Ref, is_embedded, label, plain
from evaluator.checkpoint.weights import is_acting

#: Packages whose classes load by name without --import.
LIBRARY_MODULES = ("ray.rllib.", "gymnasium.", "ale_py.", "torch.nn.")
GYMNASIUM_ID = re.compile(r"(ale_py:)?([\w-]+/)?[\w.-]+-v\d+")


def summary(checkpoint: Checkpoint) -> dict[str, Any]:
    return plain(
        {
            "sha256": checkpoint.sha256,
            "algorithm": checkpoint.algorithm,
            "api_stack": checkpoint.api_stack,
            "layout": checkpoint.saved_as,
            "ray_version": checkpoint.ray_version,
            "framework": "tensorflow"
            if any(policy.from_tensorflow for policy in checkpoint.policies.values())
            else "torch",
        }
    )


def describe(checkpoint: Checkpoint) -> dict[str, Any]:
    connectors = [*checkpoint.env_to_module, *checkpoint.module_to_env]
    filtered = any(policy.filter for policy in checkpoint.policies.values())
    return summary(checkpoint) | {
        "env": plain(label(checkpoint.env)) or None,
        "env_config": plain(checkpoint.env_config),
        "connectors": plain([label(c.cls) for c in connectors] + ["MeanStdFilter"] * filtered),
        "policies": {plain(k): _policy(policy) for k, policy in checkpoint.policies.items()},
        "needs": plain(needs(checkpoint)),
    }


def _policy(policy: PolicySpec) -> dict[str, Any]:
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


def needs(checkpoint: Checkpoint) -> list[dict[str, str]]:
    """The flags that running it takes, each with its reason."""
    reasons: dict[str, list[str]] = {}

    def need(flag: str, reason: str) -> None:
        reasons.setdefault(flag, []).append(reason)

    code = [checkpoint.env, *(c.cls for c in checkpoint.env_to_module + checkpoint.module_to_env)]
    for policy in checkpoint.policies.values():
        model = policy.model_config.get("custom_model")
        code += [policy.module_class, policy.catalog_class, model]
        if isinstance(model, str):
            need("--import FILE", f"your code that registers the model {model!r}")
    for value in code:
        if is_embedded(value):
            need("--trust", label(value))
        elif isinstance(value, Ref) and not value.module.startswith(LIBRARY_MODULES):
            need(f"--import {value.module}", value.name)
    if checkpoint.env is None:
        need("--env NAME", "no env is saved")
    elif isinstance(checkpoint.env, str) and not GYMNASIUM_ID.fullmatch(checkpoint.env):
        need("--env NAME or --import FILE", f"the env is a registered name, {checkpoint.env!r}")
    if len(checkpoint.policies) > 1:
        need("--map AGENT_PATTERN=POLICY or --trust", "there are several policies")
    return [
        {"flag": flag, "reason": ", ".join(dict.fromkeys(why))} for flag, why in reasons.items()
    ]
