"""The worker's part of `rleval export`."""

from pathlib import Path
from typing import Any

from evaluator.pipeline.steps import Pipeline

BUNDLE_STEPS = 600


def export_bundle(pipeline: Pipeline, folder: Path, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Write a checked bundle, and return its manifest."""
    from evaluator.pipeline.bundle_writer import write_bundle  # it needs torch

    source = pipeline.source
    recording = pipeline.chosen(source.record(BUNDLE_STEPS))
    assert recording.lean
    origin = {
        "checkpoint": checkpoint,
        "env": source.env_name,
        "env_settings": source.env_settings,
        "env_step_us": recording.env_step_us,
    }
    return write_bundle(folder, recording.lean, recording.rollout, origin)
