"""The CUDA path, run on the simulated device."""

import gc
import os
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import (
    CORPUS,
    SUPPORT,
    TESTS,
    InProcess,
    assert_same_actions,
    case_input,
    job_for,
    play,
)
from simulated_gpu import SIMULATED_BACKENDS, simulated_gpu
from torch.utils._python_dispatch import TorchDispatchMode

import rleval
from rleval.api.planning import make_setup
from rleval.backends import BACKENDS
from rleval.backends.backend import find_backend
from rleval.backends.devices.cuda import driver as cuda_driver
from rleval.backends.engine import Port, Target
from rleval.backends.torch.engine import TorchEngine
from rleval.backends.torch.graph import NetworkGraph
from rleval.backends.torch.model import TorchModel
from rleval.options.scenario_table import find_scenario

FAST = ["cuda-graphs", "pinned-memory"]
BUNDLES = TESTS / "gpu-bundles"


@pytest.fixture
def gpu():
    with simulated_gpu() as device:
        yield device


def worker_on(device, path, mode, backend, precision="fp32", **options):
    scenario = find_scenario(mode)
    job = job_for(path, scenario.subject, **options)
    return InProcess(job, make_setup(scenario, Target(backend, device, precision)))


def engines_of(network, backend="torch", precision="fp32"):
    target = Target(backend, "cuda", precision)
    model = TorchModel(NetworkGraph(network, [Port("x", (4,))], 0), None)
    return find_backend(backend).compile(model, target, None, None)


class Network(torch.nn.Module):
    def __init__(self, finish=lambda y: y):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.norm, self.finish = torch.nn.Linear(4, 3), torch.nn.LayerNorm(3), finish

    def forward(self, x):
        return [self.finish(self.norm(self.layer(x)))]


def test_the_device_enforces_cudas_rules(gpu):
    placed, pinned = torch.ones(2).to("cuda") * 2, torch.zeros(2).pin_memory()
    with pytest.raises(RuntimeError, match="one device"):
        placed + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        placed[:1].numpy()
    pinned.copy_(placed, non_blocking=True)
    assert pinned.tolist() == [0, 0]
    torch.cuda.synchronize()
    assert pinned.tolist() == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "mode", "backend"),
    [
        ("new_ppo_lstm", "latency", "rllib"),
        ("old_ppo_lstm", "latency", "rllib"),
        ("new_ppo_lstm", "throughput", "rllib"),
        ("old_ppo_lstm", "throughput", "rllib"),
        ("new_multi_agent", "throughput", "rllib"),
        ("new_ppo_lstm", "throughput", "torch"),
        ("old_ppo_lstm", "latency", "torch"),
        ("new_ppo_pendulum_filter", "latency", "torch"),
        ("old_dqn_frozenlake", "latency", "torch"),
        ("new_multi_agent", "latency", "torch-compile"),
        ("new_multi_agent", "throughput", "onnx"),
        ("old_ppo_lstm", "throughput", "onnx"),
    ],
)
def test_the_gpu_plays_as_the_cpu_does(case, mode, backend):
    path, options = case_input(case)
    work = {"envs": 2 if mode == "throughput" else 1, "episodes": 2, "max_episode_steps": 20}
    expected = play(worker_on("cpu", path, mode, "rllib", **options), **work)
    with simulated_gpu() as device:
        worker = worker_on("cuda", path, mode, backend, **options)
        played = play(worker, **work)
    for mine, theirs in zip(played.episodes, expected.episodes, strict=True):
        assert_same_actions(mine.actions, theirs.actions)
    assert worker.run.accelerations == ([] if backend == "rllib" else FAST)
    assert bool(device.replays) == (backend != "rllib")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend", "precision"),
    [
        ("old-stack", "torch-compile", "fp32"),
        ("lstm", "torch", "fp16"),
        ("lstm", "onnx", "fp16"),
        ("conv", "torch", "fp16"),
    ],
)
def test_bundles_run_at_several_batch_sizes(gpu, name, backend, precision):
    worker = worker_on("cuda", BUNDLES / name, "forward", backend, precision)
    for size in (50, 200):
        run = worker.build(size)
        assert run.agreement.actions >= 0.97
        assert set(run.accelerations) - {"half-weights"} == set(FAST)
        assert ("half-weights" in run.accelerations) == (precision == "fp16")


@pytest.mark.slow
def test_a_bundles_whole_policy_plays_on_the_gpu(gpu):
    worker = worker_on("cuda", BUNDLES / "lstm", "latency", "onnx", no_env=True)
    assert play(worker, steps=10, episodes=None).steps == 10
    assert (worker.run.agreement.actions, worker.run.accelerations) == (1, FAST)


@pytest.mark.parametrize("backend", ["torch", "torch-compile", "onnx"])
def test_one_engines_call_leaves_anothers_outputs_alone(gpu, backend):
    networks = [Network(), Network()]
    inputs = np.random.default_rng(0).random((4, 2, 4), np.float32)
    pairs = [network for network in networks for _ in range(2)]
    expected = [n(torch.tensor(x))[0].detach().numpy() for n, x in zip(pairs, inputs, strict=True)]
    makers = [engines_of(network, backend) for network in networks]
    engines = [make(2) for make in makers for _ in range(2)]
    for engine, batch in zip(engines, inputs, strict=True):
        engine.load([batch])
        engine.compute()
    for engine, wanted in zip(engines, expected, strict=True):
        engine.fetch()
        np.testing.assert_allclose(engine.outputs["outputs"], wanted, atol=1e-4)
        assert sorted(engine.accelerations) == FAST


def test_a_network_that_waits_for_the_gpu_is_not_recorded(gpu):
    engine = engines_of(Network(lambda y: y * y.max().item()))(2)
    assert engine.accelerations == ["pinned-memory"] and not gpu.failed_recordings


def test_no_discarded_engines_graph_is_freed_during_a_recording(gpu):
    in_use = [engines_of(Network())(2)]

    def discard(y):
        if gpu.recording:
            assert not gc.isenabled()
            in_use.clear()
            gc.collect()
        return y

    assert sorted(engines_of(Network(discard))(2).accelerations) == FAST
    assert not in_use and not gpu.failed_recordings and gc.isenabled()


def test_a_discarded_engines_graphs_stay_while_others_are_in_use(gpu):
    kept = engines_of(Network())(2)
    engines_of(Network())(2)
    gc.collect()
    kept.compute()
    assert gpu.replays and not gpu.freed_graphs


def test_a_recording_that_gives_other_answers_is_not_used(gpu):
    def on_the_host(y):  # work that the recording does not see
        with torch._C.DisableTorchFunction():
            return y * float(y.numpy()[0, 0])

    assert engines_of(Network(on_the_host))(2).accelerations == ["pinned-memory"]


def test_onnx_falls_back_to_what_it_can_have(gpu):
    make = engines_of(Network(), "onnx")
    batch = [np.ones((2, 4), np.float32)]
    with mock.patch("onnxruntime.InferenceSession", side_effect=RuntimeError("no capture")):
        unrecorded = make(2)
    with mock.patch.object(cuda_driver._library(), "cuMemHostAlloc", lambda *_: 2):
        plain = make(2)
    assert (list(unrecorded.accelerations), list(plain.accelerations)) == (["pinned-memory"], [])
    np.testing.assert_allclose(unrecorded.run(batch), make(2).run(batch))
    np.testing.assert_allclose(plain.run(batch), make(2).run(batch))


def test_fp16_casts_no_weight_in_a_timed_call(gpu):
    cast = []

    class Casts(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten._to_copy.default:
                cast.append(tuple(args[0].shape))
            return func(*args, **(kwargs or {}))

    network = Network()
    engines_of(network, precision="fp16")
    graph = NetworkGraph(network, [Port("x", (4,))], 0)
    engine = TorchEngine(graph, 2, Target("torch", "cuda", "fp16"))
    with Casts():
        engine.compute()
    assert cast and all(shape[0] == 2 for shape in cast), "only the batch itself"
    assert network.norm.weight.dtype == torch.float32


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_tf32_is_refused_on_a_card_without_it(backend):
    with simulated_gpu(capability=7):
        find_backend(backend).prepare(Target(backend, "cuda"))
        with pytest.raises(rleval.BadInput, match="has no tf32"):
            find_backend(backend).prepare(Target(backend, "cuda", "tf32"))


def test_a_missing_cudnn_is_named_before_any_network_runs():
    with simulated_gpu(has_cudnn=False), pytest.raises(rleval.BadInput, match="cuDNN did not"):
        find_backend("onnx").prepare(Target("onnx", "cuda"))


@pytest.fixture
def gpu_in_workers(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{SUPPORT}{os.pathsep}{TESTS.parent}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with mock.patch.dict(BACKENDS, SIMULATED_BACKENDS):
        yield


def verdicts(result):
    return [finding for finding in result.findings if finding.code == "gpu-verdict"]


@pytest.mark.slow
def test_forward_gives_each_policy_its_verdict(gpu_in_workers):
    bundles, work = [BUNDLES / "lstm", BUNDLES / "old-stack"], {"steps": 64, "repeats": 2}
    result = rleval.forward(bundles, backend="onnx", device="cpu,cuda", batch_size="1,8", **work)
    assert [len(verdict.evidence["sizes"]) for verdict in verdicts(result)] == [2, 2]
    for run in result.runs:
        assert run.accelerations == (FAST if run.device == "cuda" else [])


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_capacity_says_whether_the_gpu_pays(backend, gpu_in_workers):
    policy = BUNDLES / "lstm" if backend == "onnx" else CORPUS / "new_ppo_cartpole/checkpoint"
    flags = {"device": "cpu,cuda", "batch_size": 4, "steps": 40, "repeats": 2}
    result = rleval.capacity(policy, backend=backend, budget="p50=10s", **flags)
    assert [run.accelerations for run in result.runs] == [[], FAST]
    assert all(run.agreement.actions == 1 and run.budget.met for run in result.runs)
    assert len(verdicts(result)) == 1 and "its best run serves" in " ".join(str(result).split())


@pytest.mark.slow
def test_latency_runs_several_policies_in_one_process(gpu, inline_workers):
    policies = [CORPUS / case / "checkpoint" for case in ("new_ppo_cartpole", "old_ppo_cartpole")]
    result = rleval.latency(policies, backend="torch", device="cuda", steps=30, repeats=2)
    assert [(run.agreement.actions, run.accelerations) for run in result.runs] == [(1, FAST)] * 2
    assert all(run.model for run in result.runs)


@pytest.mark.slow
def test_every_row_spreads_its_workers_over_the_gpus(gpu_in_workers, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    layout = {"workers": "2,3", "envs_per_worker": 1, "oversubscribe": True}
    result = rleval.throughput(
        TESTS / "saved/bundle-1", device="cuda", steps=30, repeats=1, **layout
    )
    two, three = ([worker.gpu for worker in run.per_worker] for run in result.runs)
    assert len(set(two)) == 2 and three == [*two, two[0]]
    assert all(name.startswith("GPU-") for name in two)
