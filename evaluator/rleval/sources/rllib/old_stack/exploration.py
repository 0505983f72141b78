"""Old API stack: make a policy explore as it did when training stopped, and stay that way."""

import math
from typing import Any

import torch
from ray.rllib.models.torch.modules.noisy_layer import NoisyLayer
from ray.rllib.utils.exploration.parameter_noise import ParameterNoise

from rleval.checkpoint.spec import PolicySpec
from rleval.checkpoint.stubs import Call, fields_of, short_name
from rleval.policy.decoder import Exploration
from rleval.system import ray_internals

#: The kinds that are rebuilt, with their settings. Other keys can name code to import.
SETTINGS = {
    "StochasticSampling": ("random_timesteps",),
    "EpsilonGreedy": ("initial_epsilon", "final_epsilon", "epsilon_timesteps", "warmup_timesteps"),
    "SoftQ": ("temperature",),
    "ParameterNoise": ("initial_stddev", "random_timesteps"),
}
#: These only add to the reward in training, and leave acting to their `sub_exploration`.
INTRINSIC_REWARDS = ("Curiosity", "RE3")
SCHEDULES = {
    "ConstantSchedule": ("value",),
    "PiecewiseSchedule": ("endpoints", "outside_value"),
    "LinearSchedule": ("schedule_timesteps", "initial_p", "final_p"),
    "PolynomialSchedule": ("schedule_timesteps", "initial_p", "final_p", "power"),
    "ExponentialSchedule": ("schedule_timesteps", "initial_p", "decay_rate"),
}


class UnknownExploration(Exception):
    """Holds the name of the class that cannot be rebuilt."""


def type_name(saved: dict[str, Any]) -> str:
    return short_name(saved.get("type")).rpartition(".")[2]


def exploration_config(saved: dict[str, Any]) -> dict[str, Any]:
    """The saved `exploration_config`, reduced to RLlib's own classes and plain settings."""
    kind = type_name(saved).removeprefix("PerWorker")
    inner = saved.get("sub_exploration")
    if kind in INTRINSIC_REWARDS:
        return exploration_config(inner or {"type": "StochasticSampling"})
    if kind not in SETTINGS:
        raise UnknownExploration(kind)
    config = {"type": kind} | {key: saved[key] for key in SETTINGS[kind] if key in saved}
    if kind == "ParameterNoise" and inner:
        config["sub_exploration"] = exploration_config(inner)
    if kind == "EpsilonGreedy" and saved.get("epsilon_schedule") is not None:
        config["epsilon_schedule"] = _schedule(saved["epsilon_schedule"])
    return config


def _schedule(saved: Any) -> dict[str, Any]:
    """From a config dict, or from a pickled schedule, whose attributes mostly have those names."""
    fields = fields_of(saved)
    kind = short_name(saved) if isinstance(saved, Call) else type_name(fields)
    interpolation = short_name(fields.get("interpolation"))
    if kind not in SCHEDULES or (
        interpolation and not interpolation.endswith("linear_interpolation")
    ):
        raise UnknownExploration(f"the epsilon_schedule {kind}")
    if kind == "ConstantSchedule" and isinstance(saved, Call):
        fields = {"value": fields[ray_internals.CONSTANT_SCHEDULE_VALUE]}
    return {"type": kind} | {key: fields[key] for key in SCHEDULES[kind] if key in fields}


def freeze(explorer: Any, spec: PolicySpec) -> None:
    """RLlib moves its schedules on with every action, so later repeats would explore less."""
    if isinstance(explorer, ParameterNoise):
        if spec.noise_stddev is not None:
            explorer.set_state({"cur_stddev": spec.noise_stddev})
        # Building the policy drew noise for the weights that the saved ones have now replaced.
        explorer.weights_are_currently_noisy = False
        explorer.episode_started = True
        explorer.postprocess_trajectory = lambda policy, batch, *_: batch  # it adapts the noise
        explorer = explorer.sub_exploration
    if schedule := getattr(explorer, "epsilon_schedule", None):
        epsilon = schedule(spec.timestep)
        explorer.epsilon_schedule = lambda _: epsilon
    if hasattr(explorer, "random_timesteps"):
        explorer.random_timesteps = math.inf if spec.timestep < explorer.random_timesteps else 0


def lean_exploration(policy: Any, gives_actions: bool) -> Exploration | None:
    explorer = policy.exploration
    if policy.config.get("noisy") or getattr(explorer, "random_timesteps", 0):
        return None
    if hasattr(explorer, "epsilon_schedule"):
        return Exploration(float(explorer.epsilon_schedule(0)))
    if type(explorer).__name__ in ("StochasticSampling", "SoftQ") and not gives_actions:
        temperature = policy.config.get("categorical_distribution_temperature", 1.0)
        return Exploration(None, temperature * getattr(explorer, "temperature", 1.0))
    return None


def remove_noise(model: torch.nn.Module) -> None:
    """Replace each of a noisy DQN's layers by a plain one with its mean weights."""
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, NoisyLayer):
                linear = torch.nn.Linear(layer.in_size, layer.out_size)
                linear.load_state_dict({"weight": layer.w.T, "bias": layer.b})
                after = [] if layer.activation is None else [layer.activation]
                setattr(parent, name, torch.nn.Sequential(linear, *after))
