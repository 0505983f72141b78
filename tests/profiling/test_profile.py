"""`rleval profile` finds where the time goes, and every run knows its model's size."""

import csv
import io
import os
import time

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
from helpers import (
    CORPUS,
    EXAMPLES,
    TESTS,
    case_input,
    codes,
    invoke_json,
    open_worker,
    rleval_json,
)
from ray.rllib.connectors.agent.view_requirement import ViewRequirementAgentConnector
from ray.rllib.connectors.module_to_env import GetActions
from torch import nn

import rleval
from rleval.backends.engine import Port
from rleval.backends.onnx.precision import to_int8
from rleval.backends.torch.graph import NetworkGraph
from rleval.backends.torch.model import TorchModel
from rleval.measure.samples import Work
from rleval.pipeline.profile import profile_policy
from rleval.profiling.memory import bare_memory
from rleval.profiling.model_size import size_in_onnx, size_in_torch
from rleval.profiling.onnx_layers import profile_onnx
from rleval.profiling.own_time import OwnTimer, typical_us
from rleval.profiling.torch_layers import profile_torch
from rleval.result.model import Result
from rleval.result.profile import Layer, Part, Profile

CARTPOLE = {"parameters": 67_586, "flops": 134_144, "bytes": 4 * 67_586}
PLANTED_US = 3000


@pytest.fixture(autouse=True)
def short_passes(monkeypatch):
    monkeypatch.setattr("rleval.pipeline.profile.WARM_UP", Work(steps=3))
    monkeypatch.setattr("rleval.pipeline.profile.PROFILED", Work(steps=60))
    monkeypatch.setattr("rleval.profiling.layers.MAX_PASSES", 20)


def plant(monkeypatch, cls, method):
    real = getattr(cls, method)

    def slowed(*args, **kwargs):
        time.sleep(PLANTED_US / 1e6)
        return real(*args, **kwargs)

    monkeypatch.setattr(cls, method, slowed)


def slow_ones(parts):
    return [part.name for part in parts if part.us >= PLANTED_US]


def report(profile, format="table"):
    return rleval.render(Result(command="profile", details=profile.model_dump()), format)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "layer", "connector"),
    [
        ("new_ppo_cartpole", "pi.net.mlp.0", GetActions),
        ("old_ppo_cartpole", "_logits._model.0", ViewRequirementAgentConnector),
    ],
)
def test_it_finds_a_cost_planted_in_a_layer_a_connector_and_a_wrapper(
    case, layer, connector, monkeypatch
):
    worker = open_worker(CORPUS / case / "checkpoint", "profile")
    worker.apply(lambda pipeline: pipeline.recordings)
    network = worker.apply(
        lambda pipeline: pipeline.chosen(pipeline.recordings).policy.lean.network
    )
    module = next(network.children()).get_submodule(layer)
    plant(monkeypatch, module, "forward")
    plant(monkeypatch, connector, "__call__")
    plant(monkeypatch, gym.wrappers.OrderEnforcing, "step")
    planted = vars(connector)["__call__"]

    profile = worker.apply(profile_policy)
    assert slow_ones(profile.layers) == [layer]
    assert slow_ones(profile.connectors) == [connector.__name__]
    assert slow_ones(profile.wrappers) == ["OrderEnforcing"]
    assert [part.name for part in profile.wrappers][::2] == ["TimeLimit", "CartPoleEnv"]
    assert len(profile.connectors) > 4 and not profile.fast_env_helps
    assert f"The layer to shrink is {layer}" in " ".join(report(profile).split())
    assert vars(connector)["__call__"] is planted


@pytest.mark.slow
def test_the_command_on_cartpole():
    details = invoke_json("profile", EXAMPLES / "cartpole")["details"]
    dense = [layer for layer in details["layers"] if layer["kind"] == "Linear"]
    assert [(layer["name"], layer["output_shape"]) for layer in dense] == [
        ("encoder.actor_encoder.net.mlp.0", [1, 256]),
        ("encoder.actor_encoder.net.mlp.2", [1, 256]),
        ("pi.net.mlp.0", [1, 2]),
    ]
    assert sum(layer["flops"] for layer in dense) == 134_144
    assert details["model"] == CARTPOLE
    # The worker that started the bare process had torch and Ray loaded, which take over 400 MB.
    assert 10 < details["runtime_memory_mb"] < details["memory_mb"] < 200


@pytest.mark.slow
def test_atari_wrappers_down_to_the_emulator():
    profile = open_worker(EXAMPLES / "pong", "profile").apply(profile_policy)
    names = [part.name for part in profile.wrappers]
    assert names[-1] == "AtariEnv" and {"MaxAndSkipEnv", "GrayScaleAndResize"} < set(names)
    assert "FrameStacking" in [part.name for part in profile.connectors]
    assert "--fast-env" in report(profile)


@pytest.mark.slow
def test_without_the_env():
    worker = open_worker(case_input("new_appo_nested")[0], "profile")
    profile = worker.apply(profile_policy)
    assert "synthetic-inputs" in [note.code for note in worker.notes]
    assert profile.layers and profile.connectors and profile.memory_mb
    assert not profile.wrappers


@pytest.mark.slow
def test_without_a_connectors_code_the_network_is_still_profiled(tmp_path):
    code = (CORPUS / "known_cost/user_code.py").read_text()
    (tmp_path / "user_code.py").write_text(code.replace("KnownConnector", "Renamed"))
    result = rleval.profile(CORPUS / "known_cost/checkpoint", imports=tmp_path / "user_code.py")
    assert result.findings[0].code == "network-only"
    assert "KnownConnector" in result.findings[0].message
    assert result.details["layers"] and not result.details["connectors"]
    assert result.to_dataframe()["flops"].sum() == result.details["model"]["flops"]


@pytest.mark.slow
def test_a_bundle_needs_neither_torch_nor_ray(tmp_path):
    for name in ("torch", "ray", "gymnasium"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    environment = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{TESTS.parent}"}
    result = rleval_json("profile", TESTS / "saved/bundle-1", env=environment)
    details = result["details"]
    assert sum(layer["flops"] for layer in details["layers"]) == details["model"]["flops"] > 0
    assert details["memory_mb"] > 10 and not codes(result)


@pytest.mark.slow
@pytest.mark.parametrize("batch", ["any", 4])
def test_an_onnx_file_is_counted_per_observation(batch, tmp_path):
    model = onnx.load_from_string(as_model(nn.Sequential(nn.Linear(6, 9)), 6).as_onnx(1))
    for entry in (*model.graph.input, *model.graph.output):
        axis = entry.type.tensor_type.shape.dim[0]
        setattr(axis, "dim_param" if batch == "any" else "dim_value", batch)
    onnx.save(model, tmp_path / "own.onnx")
    profile = open_worker(tmp_path / "own.onnx", "forward").apply(profile_policy)
    assert profile.model.model_dump() == {"parameters": 63, "flops": 108, "bytes": 252}
    assert [(layer.name, layer.flops) for layer in profile.layers] == [("model.0", 108)]
    assert profile.memory_mb


@pytest.mark.slow
def test_every_backend_gives_the_same_model_size():
    worker = open_worker(EXAMPLES / "cartpole", backend="rllib")
    assert worker.build().model.model_dump() == CARTPOLE
    # RLlib's forward pass is shorter in eval mode, so counting must not leave it there.
    assert all(module.training for module in worker.source.rebuilt.stack.modules.values())
    for mode, backend in (("latency", "torch"), ("throughput", "onnx")):
        worker = open_worker(EXAMPLES / "cartpole", mode, backend)
        assert worker.build().model.model_dump() == CARTPOLE


@pytest.mark.slow
def test_int8_weights_take_one_byte_but_for_the_last_layer():
    size = open_worker(EXAMPLES / "cartpole", "forward", precision="int8").build().model
    quantized = 4 * 256 + 256 * 256
    assert size.bytes == quantized + 4 * (size.parameters - quantized)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["old_ppo_lstm", "new_dqn_cartpole", "new_multi_agent"])
def test_rllib_a_recording_and_onnx_count_alike(case):
    path, options = case_input(case)
    source = open_worker(path, **options).source
    recorded = [recording.network for recording in source.record(20).values()]
    sizes = [size_in_torch(network) for network in recorded]
    assert sizes == [in_onnx(network) for network in recorded]
    spare = [size_in_torch(network) for network in source.rllib.spare_networks()]
    assert sorted(map(str, spare)) == sorted(map(str, sizes))


class Adapter(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return [self.model(x)]


def as_model(module, *shape):
    graph = NetworkGraph(Adapter(module.eval()), [Port("obs", shape)], 0)
    return TorchModel(graph.requires_grad_(False), None)


def feed_for(model):
    return {port.name: port.buffer(1) for port in model.ports}


def in_onnx(model):
    return size_in_onnx(model.as_onnx(1), feed_for(model))


class Recurrent(nn.Module):
    """It also computes a value, as many custom models do."""

    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv1d(2, 4, 3), nn.LSTM(12, 5)
        self.policy, self.value = nn.Linear(5, 3), nn.Linear(5, 1)

    def forward(self, x):
        hidden = self.lstm(self.conv(x).flatten(1)[None])[0][0]
        self.last_value = self.value(hidden)
        return self.policy(hidden)


def test_counts_by_hand_without_the_value_head():
    model = as_model(Recurrent(), 2, 5)
    parameters = (2 * 3 + 1) * 4 + 4 * 5 * (12 + 5 + 2) + (5 + 1) * 3
    flops = 2 * (2 * 3 * 12 + 4 * 5 * (12 + 5) + 5 * 3)
    for size in (size_in_torch(model), in_onnx(model)):
        assert (size.parameters, size.flops, size.bytes) == (parameters, flops, 4 * parameters)
    assert torch.backends.mkldnn.enabled


def test_each_transformer_layer_has_its_row_although_torch_fuses_it():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 8)
    model = as_model(encoder, 4, 8)
    found = profile_torch(model.as_torch(None), [list(feed_for(model).values())]).layers
    assert {f"layers.{i}" for i in range(8)} < {layer.name for layer in found if layer.us}
    weights, attention = 4 * 8 * 8 + 2 * 8 * 16, 2 * 4 * 8
    assert sum(layer.flops for layer in found) == 8 * 4 * 2 * (weights + attention)


def test_products_that_cannot_be_counted_give_no_flops():
    class Bilinear(nn.Linear):
        def forward(self, x):
            return torch.einsum("bi,oi->bo", x, self.weight)

    model = as_model(Bilinear(6, 3, bias=False), 6)
    assert size_in_torch(model).flops == 36
    assert (in_onnx(model).parameters, in_onnx(model).flops) == (18, None)


def test_onnx_layers_keep_their_names_when_the_runtime_fuses_them():
    layers = nn.Conv2d(8, 64, 5), nn.ReLU(), nn.Conv2d(64, 1, 1), nn.Flatten(), nn.Linear(1296, 2)
    model = as_model(nn.Sequential(*layers), 8, 40, 40)
    found = profile_onnx(model.as_onnx(1), [feed_for(model)]).layers
    assert [layer.name for layer in found if layer.flops] == ["model.0", "model.2", "model.4"]
    assert max(found, key=lambda layer: layer.us).name == "model.0"

    nameless = onnx.load_from_string(model.as_onnx(1))
    for node in nameless.graph.node:
        node.name = ""
    found = profile_onnx(nameless.SerializeToString(), [feed_for(model)]).layers
    assert max(found, key=lambda layer: layer.us).name == "Conv_0"


@pytest.mark.slow
def test_quantized_weights_count_for_their_layer():
    model = as_model(nn.Sequential(nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 2)), 6)
    feeds = [{"obs": np.ones((1, 6), np.float32)}]
    found = profile_onnx(to_int8(model.as_onnx(1), feeds), feeds).layers
    weighted = [(layer.name, layer.parameters) for layer in found if layer.parameters]
    assert weighted == [("model.0", 63), ("model.2", 20)]


def test_the_layer_to_shrink_is_one_that_multiplies():
    layers = [Layer(name="clip", kind="Clip", us=9), Layer(name="fc", kind="Gemm", flops=8, us=5)]
    text = " ".join(report(Profile(runtime="torch", layers=layers, forward_us=14)).split())
    assert "slowest layer is clip" in text and "the one to shrink is fc" in text


@pytest.mark.slow
def test_memory_grows_with_the_weights():
    memory = bare_memory(as_model(nn.Linear(2500, 2500), 2500).as_onnx(1))
    assert 25 < memory.peak_mb - memory.runtime_mb < 5 * 25


def test_a_call_gets_only_its_own_time(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "perf_counter_ns", lambda: now[0])

    def spend(ns, then=()):
        now[0] += ns
        for call in then:
            call()

    timer = OwnTimer()
    inner = timer.timed(lambda: spend(5000), "inner")
    timer.timed(lambda: spend(1000, [inner, inner]), "outer")()
    timer.uncounted(inner)()
    assert timer.calls == {"inner": [5000, 5000], "outer": [1000]}
    assert typical_us([1000] * 99 + [10**9], steps=50) == 2.0
    assert typical_us(np.tile([0] * 9 + [10_000], 100).tolist(), 1000) == pytest.approx(0.8, 0.1)


def test_every_format_shows_the_parts_and_keeps_names_as_text():
    name = "=<script>$x^{$\x1b"
    layers = [Layer(name=name, kind="Linear", output_shape=[1, 2], flops=8, us=30)]
    profile = Profile(
        runtime="torch",
        layers=layers,
        forward_us=20,
        connectors=[Part(name="Filter", us=10)],
        wrappers=[Part(name="Resize", us=50), Part(name="Game", us=10)],
    )
    text = " ".join(report(profile).split())
    assert "100 us: env 60%, network 30%, connectors 10%" in text
    assert "slowest wrapper, Resize" in text and "profiler's own cost" in text
    assert "\x1b" not in text
    rows = list(csv.DictReader(io.StringIO(report(profile, "csv"))))
    assert [(row["part"], row["name"][:2]) for row in rows][:2] == [
        ("network", "'="),
        ("connectors", "Fi"),
    ]
    page = report(profile, "html")
    assert "<img" in page and "<script>" not in page
