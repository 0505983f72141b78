"""Name the saved settings of speed and exploration that are not applied."""

from collections.abc import Iterator

from rleval.checkpoint.spec import Checkpoint, PolicySpec
from rleval.checkpoint.stubs import short_name
from rleval.messages.notes import Note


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
    if checkpoint.config.get("torch_compile_worker") is True:
        yield (
            "torch_compile_worker is on in the config, but rllib runs uncompiled here. "
            "The torch-compile backend times the compiled network."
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
