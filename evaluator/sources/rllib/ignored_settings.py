"""Name the saved settings that can change what RLlib does, and that the rebuilt policy lacks."""

from collections.abc import Iterator

from evaluator.checkpoint.spec import Checkpoint, PolicySpec
from evaluator.checkpoint.stubs import is_rllib, short_name
from evaluator.notes import Note


def predates_connectors(checkpoint: Checkpoint) -> bool:
    """Old API stack: connectors became the default in Ray 2.3, and changed some details."""
    enabled = checkpoint.config.get("enable_connectors")
    return checkpoint.api_stack == "old" and (
        enabled is False or (enabled is None and checkpoint.saved_as == "single-file")
    )


def ignored_settings(checkpoint: Checkpoint, policies: list[str]) -> list[Note]:
    messages = list(_of_checkpoint(checkpoint))
    for name in policies:
        messages += _of_policy(checkpoint.policies[name], checkpoint.api_stack)
    return [Note("setting-ignored", " ".join(dict.fromkeys(messages)))] if messages else []


def _of_checkpoint(checkpoint: Checkpoint) -> Iterator[str]:
    config = checkpoint.config
    if (runner := config.get("env_runner_cls")) and not is_rllib(runner):
        yield (
            f"Training sampled with env_runner_cls={short_name(runner)}, and this plays as "
            "RLlib's own sampler does. Whatever that class does to actions is missing."
        )
    if config.get("torch_compile_worker") is True:
        yield (
            "torch_compile_worker is on in the config, but rllib runs uncompiled here. "
            "The torch-compile backend times the compiled network."
        )
    if not isinstance(config.get("observation_filter"), str | None):
        yield (
            f"The config's own observation_filter {short_name(config['observation_filter'])} is "
            "not applied, so the actions may differ from training. Move its work into the env."
        )


def _of_policy(spec: PolicySpec, api_stack: str) -> Iterator[str]:
    if "PerWorker" in short_name((spec.config.get("exploration_config") or {}).get("type")):
        yield (
            "Training gave each worker an epsilon of its own (PerWorkerEpsilonGreedy). "
            "--explore uses one for all, from the config's initial_epsilon and final_epsilon."
        )
    if api_stack == "new" and spec.family == "DQN" and not spec.timestep:
        yield (
            "The checkpoint does not say how many steps were trained, so --explore uses the "
            "epsilon at the start of its schedule. Greedy actions are not affected."
        )
