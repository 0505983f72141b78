"""The worker's part of `rleval export`."""

from pathlib import Path

from rleval.options.declarations import Options
from rleval.pipeline.steps import Pipeline
from rleval.result.fields import PolicyFacts
from rleval.sources.bundle.format import Written

BUNDLE_STEPS = 600


def export_bundle(
    pipeline: Pipeline, folder: Path, checkpoint: PolicyFacts, c_prefix: str = Options.c_prefix
) -> Written:
    """Write a checked bundle at the pipeline's precision."""
    from rleval.sources.bundle.writer import BundleWriter  # it needs torch

    source = pipeline.source
    precision = pipeline.target.precision
    # A lower precision is checked on the very steps that the measuring commands check it on.
    recordings = source.record(BUNDLE_STEPS) if precision == "fp32" else pipeline.recordings
    recording = pipeline.chosen(recordings)
    origin = pipeline.rllib.origin()
    writer = BundleWriter(origin, recording, precision, pipeline.calibration.get(source.chosen))
    return writer.write(folder, checkpoint, c_prefix)
