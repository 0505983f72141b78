"""The GPU path as far as it can be tested without one."""

from types import SimpleNamespace

import fakes
import numpy as np
import onnxruntime as ort
import pytest
import torch
from helpers import EXAMPLES, TESTS, invoke

from rleval import BadInput
from rleval.analysis.findings.apply import findings_for
from rleval.backends.devices.cuda.onnx_engines import CudaOnnxEngine
from rleval.backends.devices.cuda.onnx_runtime import PROVIDER
from rleval.backends.devices.onnx_checks import check_placement
from rleval.backends.devices.replay_check import first_faithful
from rleval.backends.engine import Engine, Port, Target
from rleval.backends.onnx import engine as onnx_engine
from rleval.backends.onnx import precision
from rleval.backends.torch.engine import TorchEngine
from rleval.backends.torch.graph import NetworkGraph
from rleval.measure.ledger import Ledger
from rleval.measure.loops import forward_loop
from rleval.measure.samples import Work
from rleval.sources.bundle.format import open_bundle
from rleval.sources.bundle.samples import BundleSamples
from rleval.sources.bundle.torch_program import load_program
from rleval.sources.rllib.phase_timer import PhaseTimer, waiting

BUNDLE = open_bundle(TESTS / "saved/bundle-1")


class AsyncDevice:
    """Launching takes 2 us; the work itself passes only when someone waits for it."""

    def __init__(self):
        self.clock, self.queued = fakes.Clock(), 0

    def launch(self, us):
        self.clock.spend(2)
        self.queued += us

    def synchronize(self):
        self.clock.spend(self.queued)
        self.queued = 0


def phases(engine, device):
    ledger = Ledger(Work(steps=10), clock=device.clock)
    forward_loop(engine, [[np.ones((1, 4), np.float32)]], ledger)(None)
    ns = ledger.close().ns
    return [ns[phase] / 10_000 for phase in ("preprocess", "forward", "postprocess", "other")]


def test_torch_waits_for_the_device_in_each_phase():
    device = AsyncDevice()
    graph = NetworkGraph(lambda x: device.launch(500) or [x], [Port("x", (4,))], 0)
    graph.before = lambda inputs: device.launch(30) or (inputs, None)
    graph.after = lambda outputs, _: device.launch(10) or outputs
    engine = TorchEngine(graph, 1, Target("torch"), synchronize=device.synchronize)
    assert phases(engine, device) == [32, 502, 12, 0]


def test_onnx_has_the_same_boundaries(monkeypatch):
    device, zeros = AsyncDevice(), np.zeros((1, 4), np.float32)
    value = SimpleNamespace(
        update_inplace=lambda _: device.launch(30),
        numpy=lambda: device.launch(10) or device.synchronize() or zeros,
    )
    binding = SimpleNamespace(
        bind_ortvalue_input=lambda *_: None,
        bind_ortvalue_output=lambda *_: None,
        synchronize_inputs=device.synchronize,
        synchronize_outputs=device.synchronize,
        _iobinding=None,
    )
    session = SimpleNamespace(
        get_inputs=lambda: [SimpleNamespace(name="x")],
        get_outputs=lambda: [SimpleNamespace(name="y")],
        run=lambda *_: [zeros.copy()],
        io_binding=lambda: binding,
        _sess=SimpleNamespace(run_with_iobinding=lambda *_: device.launch(500)),
    )
    monkeypatch.setattr(ort.OrtValue, "ortvalue_from_numpy", lambda *_: value)
    engine = CudaOnnxEngine(session, [Port("x", (4,))], ["y"], 1, Target("onnx", "cuda"))
    assert phases(engine, device) == [32, 502, 12, 0]


def test_rllibs_calls_are_made_to_wait():
    device = AsyncDevice()
    start = device.clock()
    waiting(lambda: device.launch(500), device.synchronize)()
    assert device.clock() - start == 502_000
    timer = PhaseTimer(device.synchronize)
    timer.begin(Ledger(Work(), clock=device.clock))
    network = timer.network(lambda: device.launch(500))
    timer.timed(lambda: (device.launch(30), network()), 0)()
    assert timer.spent == [32_000, 502_000, 0]


@pytest.mark.parametrize(
    ("operator", "on_gpu", "refused"),
    [("Shape", ["Gemm"], False), ("FusedConv", ["Gemm"], True), ("Selu", [], True)],
)
def test_a_layer_left_on_the_cpu_is_refused(operator, on_gpu, refused):
    def part(provider, operators):
        nodes = [SimpleNamespace(op_type=each) for each in operators]
        return SimpleNamespace(ep_name=provider, get_nodes=lambda: nodes)

    parts = [part("CPUExecutionProvider", [operator]), part(PROVIDER, on_gpu)]
    session = SimpleNamespace(get_provider_graph_assignment_info=lambda: parts)
    try:
        check_placement(session, PROVIDER, Target("onnx", "cuda"))
    except BadInput as error:
        assert refused and operator in str(error)
    else:
        assert not refused


def test_placement_is_read_as_onnx_runtime_really_reports_it():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(BUNDLE.read("network.onnx"), options, ["CPUExecutionProvider"])
    with pytest.raises(BadInput, match=r"Gemm.* on the CPU"):
        check_placement(session, PROVIDER, Target("onnx", "cuda"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ["forward", "--backend", "onnx", "--device", "cpu,cuda"],
        ["forward", "--backend", "torch", "--device", "cuda"],
        ["latency", "--backend", "rllib", "--device", "cuda:0"],
        ["throughput", "--workers", "1", "--device", "cuda"],
    ],
)
def test_cuda_without_a_gpu_exits_2(command):
    done = invoke(
        command[0], EXAMPLES / "cartpole", *command[1:], code=2, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert "--device cuda" in done.stderr and "--device cpu" in done.stderr and not done.stdout
    assert "--device webgpu" in done.stderr, "for the owner of another GPU"


def test_the_half_precision_models_stay_close():
    rollout = BundleSamples(BUNDLE).of_network()
    model = precision.to_fp16(BUNDLE.read("network.onnx"))
    session = onnx_engine.open_session(model, Target("onnx"), None)
    graph = NetworkGraph(load_program(BUNDLE.read("network.pt2"), Target("torch")), BUNDLE.ports, 0)
    with torch.no_grad():
        eager = TorchEngine(graph, 600, Target("torch", precision="fp16")).run(rollout.inputs)
    for outputs in (session.run(None, {"input.0": rollout.inputs[0]}), eager):
        assert 1e-5 < np.abs(outputs[0] - rollout.outputs[0]).max() < 0.02


def test_the_verdict_gives_the_crossover_and_the_limit_for_the_loop():
    def log(device, size):
        forward = 100 * size if device == "cpu" else 1000 + size
        agent, work = {"pre": 0, "forward": forward, "post": 0}, Work(steps=20, envs=size)
        return fakes.log("forward", work, agent=agent, device=device, env_step_us=400)

    result = fakes.result(*(log(device, size) for device in ("cpu", "cuda") for size in (1, 8, 64)))
    (verdict,) = [finding for finding in findings_for(result) if finding.code == "gpu-verdict"]
    sizes = verdict.evidence["sizes"]
    assert verdict.evidence["wins_from"] == 64
    assert [size["ratio"] for size in sizes] == pytest.approx([100 / 1001, 800 / 1008, 6400 / 1064])
    assert sizes[2]["loop_limit"] == pytest.approx(1.25)
    assert sizes[2]["loop_speedup"] == pytest.approx(32000 / 26664)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64", "bool"])
def test_a_recording_that_repeats_its_first_answer_is_not_used(dtype):
    def engine(is_stale):
        made = Engine([Port("x", (3,), dtype)], 1)
        made.outputs = {"y": np.zeros((1, 3), dtype)}
        made.compute = lambda: is_stale or np.copyto(made.outputs["y"], made.inputs["x"])
        return made

    plain, sound = engine(False), engine(False)
    assert first_faithful([lambda: engine(True), lambda: sound], plain, ["y"]) is sound
