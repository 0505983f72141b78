"""Choose and build the loop of a run."""

from dataclasses import dataclass

from evaluator.measure.loops import Loop, in_envs
from evaluator.notes import Note
from evaluator.pipeline.bundle_loop import build_bundle_loop
from evaluator.pipeline.network_loop import build_network_loop
from evaluator.pipeline.steps import Built, Pipeline
from evaluator.result.model import Run


@dataclass
class Ready:
    """A run with all that is known of it before it is timed."""

    run: Run
    notes: list[Note]


def describe(pipeline: Pipeline, settings: Run) -> Ready:
    source = pipeline.source
    known = {
        "env": source.env_name,
        "env_settings": source.env_settings,
        "env_has_time_limit": bool(
            source.env_description and source.env_description.has_time_limit
        ),
    }
    return Ready(settings.model_copy(update=known), list(source.notes))


def build(pipeline: Pipeline, settings: Run) -> tuple[Built, Ready]:
    size = pipeline.model_size  # before a backend moves or converts the network
    pipeline.accelerations.clear()
    if pipeline.setup.scenario.closed_loop:
        built = _closed_loop(pipeline, settings.batch_size)
    else:
        built = build_network_loop(pipeline, settings.batch_size)
    ready = describe(pipeline, settings)
    run = ready.run
    run.agreement, run.fused, run.env_step_us = built.agreement, built.fused, built.env_step_us
    run.first_call_us = built.first_call_ns and built.first_call_ns / 1e3
    run.callbacks, run.model = pipeline.source.callbacks, size
    run.startup = run.startup | pipeline.shared_startup | pipeline.startup
    pipeline.startup.clear()
    if pipeline.accelerations:
        run.accelerations = sorted(set.intersection(*pipeline.accelerations))
    ready.notes += built.notes
    return built, ready


def episode_loop(pipeline: Pipeline) -> Loop | None:
    """For a network timed alone: a closed loop at its precision, if there is an env to play."""
    return _closed_loop(pipeline, 1).loop if pipeline.source.can_play else None


def _closed_loop(pipeline: Pipeline, size: int) -> Built:
    source = pipeline.source
    if pipeline.setup.backend.lean:
        if exported := next(iter(pipeline.recordings.values())).exported:
            return build_bundle_loop(pipeline, exported, size)
        from evaluator.pipeline.lean_loop import build_lean_loop  # it needs torch

        return build_lean_loop(pipeline, size)
    if pipeline.setup.scenario.on_workers:
        return Built(in_envs(source.sampler(size), source.envs(size), source.multi_agent))
    return pipeline.closed_loop(source.baseline, size)
