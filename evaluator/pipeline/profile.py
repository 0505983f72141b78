"""The worker's part of `rleval profile`."""

import dataclasses

from evaluator.backends.engine import Target
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import Unsupported
from evaluator.measure.heartbeat import MEASURING
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import in_envs
from evaluator.measure.samples import Work
from evaluator.pipeline.sizing import smallest_batch
from evaluator.pipeline.steps import Pipeline
from evaluator.policy.recording import Recording
from evaluator.profiling.memory import bare_memory
from evaluator.result.profile import Profile
from evaluator.sources import bundle

#: How many different observations the layers are timed on.
OBSERVATIONS = 32
#: The sampler's warm-up and its profiled pass. Each ends at the first of its two limits.
WARM_UP, PROFILED = Work(steps=50, seconds=1.0), Work(steps=2000, seconds=3.0)


def profile_policy(pipeline: Pipeline) -> Profile:
    recording, saved = pipeline.chosen(pipeline.recordings), pipeline.job.saved
    if isinstance(saved, Checkpoint):
        profile = _torch_layers(recording)
    else:
        profile = _onnx_layers(recording, smallest_batch(saved))
    profile.model = pipeline.model_size
    if pipeline.setup.scenario.whole_policy:
        _add_connectors_and_wrappers(profile, pipeline)
    try:
        exported, profile.memory_remark = _exported(pipeline, recording)
        memory = bare_memory(exported)
        profile.memory_mb, profile.runtime_memory_mb = memory.peak_mb, memory.runtime_mb
    except Unsupported as error:
        profile.memory_remark = f"Not measured. {error.cause}"
    return profile


def _torch_layers(recording: Recording) -> Profile:
    from evaluator.profiling.torch_layers import profile_torch  # a bundle runs without torch

    graph = recording.network.as_torch(Target("torch"))
    times = profile_torch(graph, recording.rollout.batches(1, OBSERVATIONS))
    return Profile(runtime="torch", layers=times.layers, forward_us=times.forward_us)


def _onnx_layers(recording: Recording, rows: int) -> Profile:
    from evaluator.profiling.onnx_layers import profile_onnx  # onnx would slow every start-up

    names = [port.name for port in recording.network.ports]
    batches = recording.rollout.batches(rows, OBSERVATIONS)
    feeds = [dict(zip(names, batch, strict=True)) for batch in batches]
    times = profile_onnx(recording.network.as_onnx(rows), feeds, rows)
    return Profile(runtime="ONNX Runtime", layers=times.layers, forward_us=times.forward_us)


def _add_connectors_and_wrappers(profile: Profile, pipeline: Pipeline) -> None:
    from evaluator.profiling.steps import StepProfiler  # a bundle runs without Ray

    source, given = pipeline.source, pipeline.job.work
    (env,) = source.envs(1)
    loop, profiler = in_envs(source.sampler(1), [env], source.multi_agent), StepProfiler(env)
    with profiler.attached(), pipeline.heartbeat.stage(MEASURING):
        for work in (WARM_UP, PROFILED):
            profiler.forget()
            work = dataclasses.replace(
                work, seed=given.seed, max_episode_steps=given.max_episode_steps
            )
            loop(Ledger(work, pipeline.heartbeat.cells))(None)
    profile.connectors = profiler.connectors()
    if source.can_play:
        profile.wrappers, profile.fast_env_helps = profiler.wrappers(), profiler.fast_env_helps()
        profile.env, profile.env_settings = source.env_name, source.env_settings


def _exported(pipeline: Pipeline, recording: Recording) -> tuple[bytes, str | None]:
    """The ONNX model that would ship, and a remark if that is less than the whole policy."""
    saved, lean = pipeline.job.saved, recording.lean
    if isinstance(saved, bundle.Bundle):
        return saved.read(bundle.POLICY), None
    if not (isinstance(saved, Checkpoint) and lean):
        return recording.network.as_onnx(1), None
    if lean.custom or not pipeline.setup.scenario.whole_policy:
        return recording.network.as_onnx(1), "That is the network, without its connectors."
    from evaluator.backends.torch_model import TorchModel  # a bundle runs without torch
    from evaluator.policy.lean_agent import policy_graph

    graph = policy_graph(lean, explore=False, stack_on_host=False)
    return TorchModel(graph, recording.cache_key).as_onnx(1), None
