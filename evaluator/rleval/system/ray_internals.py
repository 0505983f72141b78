"""Every private name of Ray that rleval uses, and every difference between Ray versions.

Each function checks that its names exist, through private_names.py.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rleval.system.private_names import RAY
from rleval.system.replacing import replaced

#: Wraps a call in a hook.
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]

#: Settings of the old API stack that shape how a policy acts. Its models read these two too.
MODEL_FLAGS = ("_disable_preprocessor_api", "_disable_action_flattening")
#: SAC's. Only a whole saved config has it, since nobody sets it by hand.
BETA_FLAG = "_use_beta_distribution"
#: What all of an old-stack Policy's ways to compute an action end in.
ACTION_HELPER = "_compute_action_helper"
#: Ray 2.49's MultiRLModule calls these on its modules; later versions call the public ones.
INNER_FORWARD_METHODS = ("_forward_inference", "_forward_exploration")
#: Where a pickled ConstantSchedule keeps its value.
CONSTANT_SCHEDULE_VALUE = "_v"


# Starting Ray


@contextmanager
def without_api_server() -> Iterator[None]:
    """Ray's API server queries cloud metadata addresses, even with the dashboard off."""
    node = RAY.imported("ray._private.node", "Node")
    RAY.get(node, "start_api_server")
    with replaced(node, "start_api_server", _do_nothing):
        yield


@contextmanager
def without_monitors(keep_logs: bool) -> Iterator[None]:
    """A private cluster has nothing to scale, and no one to show its workers' output to. The two
    processes for that would only take the cores from the workers."""
    node = RAY.imported("ray._private.node", "Node")
    unneeded = ["start_monitor"] if keep_logs else ["start_monitor", "start_log_monitor"]
    with ExitStack() as stack:
        for name in unneeded:
            stack.enter_context(replaced(node, name, _do_nothing))
        yield


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def loopback_options(temp_dir: Path) -> dict[str, str]:
    """For `ray.init`, which refuses a keyword that it does not know."""
    return {"_node_ip_address": "127.0.0.1", "_temp_dir": str(temp_dir)}


# Both API stacks


def registered(category: str, name: str) -> Any:
    """What `register_env` or `register_custom_model` stored under this name, or None."""
    registry = RAY.imported("ray.tune.registry", "_global_registry")
    return registry.get(category, name) if registry.contains(category, name) else None


def combine_callbacks(classes: list[type]) -> Any:
    return RAY.imported("ray.rllib.callbacks.utils", "_make_multi_callbacks")(classes)


def legacy_agent_ids(env: Any) -> list[Any]:
    """Where envs listed their agents before `possible_agents`. Only the env itself sets it."""
    return sorted(getattr(env, "_agent_ids", ()))


def frames_skipped(wrapper: Any) -> int:
    """How many frames one of RLlib's Atari wrappers plays per step."""
    return int(RAY.get(wrapper, "_skip")) if type(wrapper).__name__ == "MaxAndSkipEnv" else 1


def child_distributions(distribution: Any) -> list[Any]:
    """One distribution for each array of the action."""
    if any(cls.__name__ == "TorchMultiDistribution" for cls in type(distribution).__mro__):
        return list(RAY.get(distribution, "_flat_child_distributions"))
    return list(getattr(distribution, "flat_child_distributions", [distribution]))


# The new API stack


def flatten_observations_class() -> Any:
    """Later versions of Ray moved the class, and left a partial function in its old place."""
    found = RAY.imported("ray.rllib.connectors.env_to_module", "FlattenObservations")
    return getattr(found, "func", found)


def flattens_everything(connector: Any) -> bool:
    """Whether a FlattenObservations keeps every key, for every agent."""
    if RAY.get(connector, "_agent_ids"):
        return False
    can_remove = "keys_to_remove" in inspect.signature(type(connector)).parameters  # not in 2.49
    return not (can_remove and RAY.get(connector, "_keys_to_remove"))


def accepted_arguments(connector_class: type, saved: dict[str, Any]) -> dict[str, Any]:
    """Those of an RLlib connector's saved arguments that it takes in this version."""
    accepted = inspect.signature(connector_class).parameters
    if saved.get("keys_to_remove") and "keys_to_remove" not in accepted:
        raise RAY.lacks(
            f"{connector_class.__name__}(keys_to_remove=...), which this checkpoint needs"
        )
    return {key: value for key, value in saved.items() if key in accepted}


def as_env_class(create: Callable[[Any], Any]) -> type:
    """Ray 2.49's EnvRunners take a class or a registered name, but no function."""
    return type("EnvCreator", (), {"__new__": lambda cls, context: create(context)})


def set_connector_factory(config: Any, side: str, factory: Callable[..., list[Any]]) -> None:
    """`side` is env_to_module or module_to_env."""
    RAY.set(config, f"_{side}_connector", factory)


def runner_pipelines(runner: Any) -> tuple[Any, Any]:
    """An EnvRunner's connectors: from the env to the module, and back."""
    return RAY.get(runner, "_env_to_module"), RAY.get(runner, "_module_to_env")


def keep_agents_of_running_episodes(runner: Any) -> None:
    """At a fragment's end, a multi-agent runner drops the agents that have not acted yet."""
    if prune := getattr(runner, "_prune_zero_len_sa_episodes", None):
        runner._prune_zero_len_sa_episodes = lambda episode: episode.is_done and prune(episode)


def set_tensor_device(numpy_to_tensor: Any, device: str) -> None:
    RAY.set(numpy_to_tensor, "_device", device)


def freeze_filter(connector: Any) -> None:
    """A MeanStdFilter connector otherwise keeps learning, even when the policy is greedy."""
    RAY.set(connector, "_update_stats", False)


def filters_by_agent(connector: Any) -> dict[Any, Any]:
    """A MeanStdFilter connector's filters, which it otherwise makes at its first call."""
    if RAY.get(connector, "_filters") is None:
        RAY.get(connector, "_init_new_filters")()
    return dict(RAY.get(connector, "_filters"))


def inner_inference(module_class: type) -> Callable[..., Any]:
    """The function that an RLModule's `forward_inference` wraps."""
    return RAY.get(module_class, "_forward_inference")


def inner_exploration(module_class: type) -> Callable[..., Any]:
    return RAY.get(module_class, "_forward_exploration")


# The old API stack


@cache
def single_action_applies_filter() -> bool:
    """Ray 2.49's `compute_single_action` silently skips the filter. See if this one looks it up."""
    looked_up: dict[type, list[Any]] = defaultdict(list)
    policy = SimpleNamespace(
        agent_connectors=looked_up, compute_single_action=lambda **_: (0, [], {})
    )
    algorithm = SimpleNamespace(get_policy=lambda _: policy)
    compute = RAY.imported("ray.rllib.algorithms.algorithm", "Algorithm").compute_single_action
    compute(algorithm, (0,), unsquash_action=False, clip_action=False)
    return any("Filter" in cls.__name__ for cls in looked_up)


def skips_preprocessor(config: Any) -> bool:
    return bool(RAY.get(config, "_disable_preprocessor_api"))


def flattens_actions(config: Any) -> bool:
    return not RAY.get(config, "_disable_action_flattening")


def set_atari(config: Any, is_atari: bool) -> None:
    """Otherwise RLlib makes an env to find out."""
    RAY.set(config, "_is_atari", is_atari)


def preprocessor_of(connector: Any) -> Any:
    return RAY.get(connector, "_preprocessor")


def hidden_convolutions(vision_network: Any) -> Any:
    """A VisionNetwork's layers before its output layer; None if it has no separate one."""
    return RAY.get(vision_network, "_convs") if RAY.get(vision_network, "_logits") else None


def worker_class_with(policy_map: Any) -> Any:
    """A RolloutWorker that plays these policies instead of building its own."""
    base = RAY.imported("ray.rllib.evaluation.rollout_worker", "RolloutWorker")
    RAY.get(base, "_update_policy_map")

    def use_given(worker: Any, **_: Any) -> None:
        worker.policy_map = policy_map

    return type("Worker", (base,), {"_update_policy_map": use_given})


def hook_rollout_worker(worker: Any, computing: Wrap, finishing: Wrap) -> None:
    """Wrap the two calls of each step: computing the actions, and making them ready for the env."""
    runner = RAY.get(worker.sampler, "_env_runner_obj")
    for name, wrap in (("_do_policy_eval", computing), ("_process_policy_eval_results", finishing)):
        setattr(runner, name, wrap(RAY.get(runner, name)))
