"""The worker's part of `rleval export`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluator.checkpoint import evaluation
from evaluator.checkpoint.plain import is_exact, plain
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.stubs import label
from evaluator.errors import BadInput
from evaluator.notes import Note
from evaluator.pipeline.steps import Pipeline
from evaluator.sources.bundle_spaces import space_to_json

if TYPE_CHECKING:  # they import Gymnasium, which a bundle can do without
    from evaluator.envs.factory import EnvDescription
    from evaluator.envs.wrappers import EnvWrapper

BUNDLE_STEPS = 600


@dataclass
class Exported:
    manifest: dict[str, Any]
    notes: list[Note]


def export_bundle(pipeline: Pipeline, folder: Path, checkpoint: dict[str, Any]) -> Exported:
    """Write a checked bundle at the pipeline's precision."""
    from evaluator.pipeline.bundle_writer import BundleWriter  # it needs torch
    from evaluator.sources.rllib.source import CheckpointSource

    source, saved, precision = pipeline.source, pipeline.job.saved, pipeline.target.precision
    assert isinstance(saved, Checkpoint) and isinstance(source, CheckpointSource)
    if source.assumed_spaces:
        raise BadInput(
            "This checkpoint does not hold the policy's spaces, and a bundle would turn the "
            "network's outputs into actions by a guess.",
            "Give its env with --env.",
        )
    # A lower precision is checked on the very steps that the measuring commands check it on.
    recordings = source.record(BUNDLE_STEPS) if precision == "fp32" else pipeline.recordings
    recording = pipeline.chosen(recordings)
    writer = BundleWriter(recording, precision, pipeline.calibration.get(source.chosen))
    env = source.saved_env()
    warnings = _wrapper_warnings(env.wrappers if env else [])
    origin = {
        "checkpoint": checkpoint,
        **_about_env(env, saved if pipeline.job.logged else None),
        "horizon": evaluation.horizon(saved.config),
        "env_step_us": recording.env_step_us,
        "observation_space": space_to_json(source.observation_space(), compact=True),
        "warnings": [note.message for note in warnings],
    }
    manifest = writer.write(folder, origin)
    if inexact := manifest["inexact_settings"]:
        message = (
            f"JSON cannot hold the env config's {', '.join(inexact)}, so the manifest only names "
            "it. To play the bundle in its env, give it with --env-config."
        )
        warnings.append(Note("env-config", message))
    return Exported(manifest, warnings + writer.notes)


def _about_env(env: "EnvDescription | None", checkpoint: Checkpoint | None) -> dict[str, Any]:
    """Where the env cannot be made, `checkpoint` still gives its name and its config."""
    if env:
        name, settings, inexact = env.name, env.settings, env.inexact_settings
    elif checkpoint and checkpoint.env:
        name, settings = plain(label(checkpoint.env)), plain(checkpoint.env_config)
        inexact = [plain(str(k)) for k, v in checkpoint.env_config.items() if not is_exact(v)]
    else:
        name, settings, inexact = None, {}, []
    return {
        "env": name,
        "env_settings": settings,
        "inexact_settings": inexact,
        "env_wrappers": list(map(asdict, env.wrappers)) if env else None,
    }


def _wrapper_warnings(wrappers: "list[EnvWrapper]") -> list[Note]:
    holding = [f"{each.name} keeps {each.state}" for each in wrappers if each.state]
    if not holding:
        return []
    message = (
        f"The env's wrappers hold state that is not in the bundle: {'; '.join(holding)}. Your "
        "deployment must do the same before it calls the policy."
    )
    if any("statistics" in each for each in holding):
        message += " RLlib does not save a wrapper's statistics, so take them from training."
    return [Note("stateful-wrappers", message)]
