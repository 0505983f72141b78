"""The worker's part of `rleval profile`."""

import dataclasses

from rleval.backends.engine import Target
from rleval.measure.heartbeat import MEASURING
from rleval.measure.ledger import Ledger
from rleval.measure.samples import Work
from rleval.messages.errors import Unsupported
from rleval.pipeline.steps import Pipeline
from rleval.policy.recording import Recording
from rleval.profiling.memory import bare_memory
from rleval.result.profile import Profile
from rleval.sources.job import Subject

#: How many different observations the layers are timed on.
OBSERVATIONS = 32
#: The sampler's warm-up and its profiled pass. Each ends at the first of its two limits.
WARM_UP, PROFILED = Work(steps=50, seconds=1.0), Work(steps=2000, seconds=3.0)


def profile_policy(pipeline: Pipeline) -> Profile:
    recording = pipeline.chosen(pipeline.recordings)
    profile = _torch_layers(recording) if recording.network.is_torch else _onnx_layers(recording)
    profile.model = pipeline.model_size
    if pipeline.runtime.subject is not Subject.NETWORK:
        _add_connectors_and_wrappers(profile, pipeline)
    try:
        shipped, profile.memory_remark = pipeline.source.shipped(recording)
        memory = bare_memory(shipped)
        profile.memory_mb = memory.peak_mb
        profile.runtime_memory_mb = memory.runtime_mb
    except Unsupported as error:
        profile.memory_remark = f"Not measured. {error.cause}"
    return profile


def _torch_layers(recording: Recording) -> Profile:
    from rleval.profiling.torch_layers import profile_torch  # a bundle runs without torch

    graph = recording.network.as_torch(Target("torch"))
    times = profile_torch(graph, recording.rollout.batches(1, OBSERVATIONS))
    return Profile(runtime="torch", layers=times.layers, forward_us=times.forward_us)


def _onnx_layers(recording: Recording) -> Profile:
    from rleval.profiling.onnx_layers import profile_onnx  # onnx would slow every start-up

    rows = recording.network.smallest_batch
    names = [port.name for port in recording.network.ports]
    batches = recording.rollout.batches(rows, OBSERVATIONS)
    feeds = [dict(zip(names, batch, strict=True)) for batch in batches]
    times = profile_onnx(recording.network.as_onnx(rows), feeds, rows)
    return Profile(runtime="ONNX Runtime", layers=times.layers, forward_us=times.forward_us)


def _add_connectors_and_wrappers(profile: Profile, pipeline: Pipeline) -> None:
    from rleval.profiling.steps import StepProfiler  # a bundle runs without Ray

    inputs = pipeline.source.inputs
    given = pipeline.job.work
    envs = inputs.several(1)
    loop = inputs.playing(pipeline.rllib.sampler(1), envs)
    profiler = StepProfiler(envs()[0])
    with profiler.attached(), pipeline.heartbeat.stage(MEASURING):
        for work in (WARM_UP, PROFILED):
            profiler.forget()
            work = dataclasses.replace(
                work, seed=given.seed, max_episode_steps=given.max_episode_steps
            )
            loop(Ledger(work, pipeline.heartbeat.cells))(None)
    profile.connectors = profiler.connectors()
    if inputs.is_real_env and inputs.env:
        profile.wrappers = profiler.wrappers()
        profile.fast_env_helps = profiler.fast_env_helps()
        profile.env = inputs.env.name
        profile.env_settings = inputs.env.settings
