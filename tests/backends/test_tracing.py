"""An export is the network for every observation, or there is none."""

import os
import sys

import numpy as np
import onnxruntime as ort
import pytest
import torch
from helpers import TESTS, open_worker

from rleval.backends.engine import Port
from rleval.backends.onnx import export as onnx_export
from rleval.backends.onnx import export_cache
from rleval.backends.torch.graph import NetworkGraph
from rleval.backends.torch.model import TorchModel
from rleval.messages.errors import Unsupported

DEPLOY = TESTS / "cases/deploy"
FROZEN = [DEPLOY / "acme_rl/envs/entities.py", DEPLOY / "acme_rl/models/transformer.py"]


class Net(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.scale = body, torch.nn.Parameter(torch.ones(()))

    def forward(self, x):
        return [self.body(self, x)]


def graph_of(body):
    return NetworkGraph(Net(body), [Port("x", (3,))], 0)


def assigned(net, x):
    flags = torch.zeros(x.shape[0], 2)
    flags[:, 0] = x[:, 0]
    return x * 2 if flags.any() else x


def checked(net, x):
    assert not torch.isnan(x).any()
    if (x > 1e9).any():
        raise ValueError("too large")
    return torch.distributions.Normal(x, x.exp()).mean


FREEZING = {
    "if": lambda net, x: x * 2 if x.sum() > 0 else x,
    "item": lambda net, x: x * x.max().item(),
    "int": lambda net, x: x * int(x[0, 0]),
    "tolist": lambda net, x: x * x.tolist()[0][0],
    "numpy": lambda net, x: x + torch.from_numpy(np.tanh(x.numpy())),
    "asarray": lambda net, x: x + float(np.asarray(x).sum()),
    "equal": lambda net, x: x if torch.equal(x, x * 0) else x * 2,
    "list": lambda net, x: x + torch.tensor([x[0, 0], x[0, 1], x[0, 2]]),
    "mask size": lambda net, x: x * 2 if x[x > 0].shape[0] else x,
    "nonzero": lambda net, x: x * 2 if len(x.nonzero()) else x,
    "loop": lambda net, x: x + sum(1 for _ in x[x > 0]),
    "assigned": assigned,
}
HARMLESS = {
    "shape": lambda net, x: x * 2 if x.shape[1] == 3 else x,
    "size": lambda net, x: x / float(x.size(1)) ** 0.5,
    "weight": lambda net, x: x * net.scale.item(),
    "constant": lambda net, x: x + torch.tensor([1.0, 2.0, 3.0]),
    "copy": lambda net, x: torch.tensor(x) + torch.as_tensor(x),
    "lengths": lambda net, x: x * int(torch.ones_like(x[:, 0]).max()),
    "len": lambda net, x: x + net.scale.repeat([len(x), 3]),
    "checks": checked,
}


@pytest.mark.parametrize("kind", FREEZING)
def test_a_value_taken_into_python_is_named(kind):
    with pytest.raises(onnx_export.FrozenValue, match=r"test_tracing\.py:\d+"), torch.no_grad():
        onnx_export._trace(graph_of(FREEZING[kind]), (torch.zeros(2, 3),))


@pytest.mark.parametrize("kind", HARMLESS)
def test_sizes_weights_and_checks_are_traced(kind, monkeypatch):
    monkeypatch.setattr(onnx_export, "_capture", None)
    graph, x = graph_of(HARMLESS[kind]), np.random.default_rng(0).random((5, 3), np.float32)
    (got,) = ort.InferenceSession(onnx_export.export_onnx(graph, 2)).run(None, {"x": x})
    np.testing.assert_allclose(got, graph(torch.from_numpy(x))[0].detach(), rtol=1e-5)
    assert "len" not in globals()


@pytest.mark.slow
def test_the_newer_exporter_takes_over_where_it_can_follow():
    model = onnx_export.export_onnx(graph_of(FREEZING["item"]), 2)
    x = np.full((2, 3), 3, np.float32)
    np.testing.assert_allclose(ort.InferenceSession(model).run(None, {"x": x})[0], 9)


@pytest.mark.slow
def test_a_branch_that_the_check_never_meets_still_stops_onnx():
    config = {"rush": 250, "horizon": 600}
    worker = open_worker(DEPLOY / "frozen-branch", imports=FROZEN, env_config=config)
    with pytest.raises(Unsupported, match=r"transformer\.py:29 \(`if crowded\.any\(\):`\)"):
        worker.build()


@pytest.mark.slow
def test_the_cache_does_not_serve_an_activation_that_has_changed(monkeypatch):
    case = TESTS / "cases/faults/stale-cache"
    for version in ("v1", "v2"):
        monkeypatch.setenv("ACT", version)
        run = open_worker(case / "checkpoint", imports=case / "my_act.py").build()
        assert run.agreement.max_abs_error < 1e-5
    del sys.modules["my_act"]


class Clipped(torch.nn.Hardtanh):
    pass


def test_the_cache_follows_settings_and_numbers_and_leaves_out_the_users_classes(monkeypatch):
    exports = []
    monkeypatch.setattr(onnx_export, "export_onnx", lambda *_: exports.append(1) or b"model")

    def is_exported(network):
        before = len(exports)
        TorchModel(NetworkGraph(network, [Port("x", (3,))], 0), "same checkpoint").as_onnx(1)
        return len(exports) > before

    assert is_exported(torch.nn.Hardtanh(0, 1)) and not is_exported(torch.nn.Hardtanh(0, 1))
    assert is_exported(torch.nn.Hardtanh(0, 2))
    assert is_exported(torch.nn.PReLU(init=0.1)) and is_exported(torch.nn.Linear(3, 3))
    assert is_exported(torch.nn.Linear(3, 3)), "other weights"
    assert is_exported(Clipped()) and is_exported(Clipped())


def test_the_cache_is_bounded_in_bytes_and_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("RLEVAL_CACHE", str(tmp_path))
    monkeypatch.setattr(export_cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        known = set(tmp_path.iterdir())
        export_cache.cached(key, lambda: bytes(1000))
        os.utime(*set(tmp_path.iterdir()) - known, (age, age))
    export_cache.cached("a", None)
    export_cache.cached("d", lambda: bytes(1000))
    export_cache.cached("too large", lambda: bytes(4000))
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 3500
    assert [export_cache.cached(key, bytes) != b"" for key in "acdb"] == [True, True, True, False]
