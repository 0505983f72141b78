"""The worker's part of `rleval export`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from evaluator.checkpoint import evaluation
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput
from evaluator.notes import Note
from evaluator.pipeline.steps import Pipeline
from evaluator.sources.source import Source

BUNDLE_STEPS = 600


@dataclass
class Exported:
    manifest: dict[str, Any]
    notes: list[Note]


def export_bundle(pipeline: Pipeline, folder: Path, checkpoint: dict[str, Any]) -> Exported:
    """Write a checked bundle at the pipeline's precision."""
    from evaluator.pipeline.bundle_writer import BundleWriter  # it needs torch

    source, saved, precision = pipeline.source, pipeline.job.saved, pipeline.target.precision
    assert isinstance(saved, Checkpoint)
    if source.assumed_spaces:
        raise BadInput(
            "This checkpoint does not hold the policy's spaces, and a bundle would turn the "
            "network's outputs into actions by a guess.\nGive its env with --env."
        )
    # A lower precision is checked on the very steps that the measuring commands check it on.
    recordings = source.record(BUNDLE_STEPS) if precision == "fp32" else pipeline.recordings
    recording = pipeline.chosen(recordings)
    writer = BundleWriter(recording, precision, pipeline.calibration.get(source.chosen))
    warnings = _wrapper_warnings(source)
    origin = {
        "checkpoint": checkpoint,
        "env": source.env_name,
        "env_settings": source.env_settings,
        "env_wrappers": list(map(asdict, source.env_wrappers)) if source.env_name else None,
        "horizon": evaluation.horizon(saved.config),
        "env_step_us": recording.env_step_us,
        "warnings": [note.message for note in warnings],
    }
    manifest = writer.write(folder, origin)
    return Exported(manifest, warnings + writer.notes)


def _wrapper_warnings(source: Source) -> list[Note]:
    holding = [f"{each.name} keeps {each.state}" for each in source.env_wrappers if each.state]
    if not holding:
        return []
    message = (
        f"The env's wrappers hold state that is not in the bundle: {'; '.join(holding)}. Your "
        "deployment must do the same before it calls the policy."
    )
    if any("statistics" in each for each in holding):
        message += " RLlib does not save a wrapper's statistics, so take them from training."
    return [Note("stateful-wrappers", message)]
