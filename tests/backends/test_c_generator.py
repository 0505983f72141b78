"""Generated C computes what torch computes, and refuses with a reason what it cannot."""

import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from rleval.backends.c.controller import Controller
from rleval.backends.c.kernels import KERNELS
from rleval.backends.c.library import CEngine, LoadedLibrary, compile_program, compiler
from rleval.backends.c.literals import literal
from rleval.backends.c.source import write_source
from rleval.backends.c.translate import translate
from rleval.backends.engine import Port
from rleval.backends.onnx.export import export_onnx
from rleval.backends.torch.graph import NetworkGraph
from rleval.messages.errors import Unsupported

STRICT = [*compiler(), "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
FLOATS = [Port("obs", (6,))]


class Network(nn.Module):
    """`function(layers, *inputs)` as a network with one output."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return [self.function(self.layers, *inputs)]


def exported(network, ports=FLOATS):
    return export_onnx(NetworkGraph(network, ports, 0).requires_grad_(False), 1)


def compiled(network, ports=FLOATS):
    translation = translate(exported(network, ports), ports)
    run = LoadedLibrary(compile_program(translation.program))

    def call(*inputs):
        return CEngine(run, translation, ports, ["outputs"], len(inputs[0])).run(inputs)[0]

    return call


def assert_same_as_torch(call, network, *inputs):
    (expected,) = network(*map(torch.from_numpy, inputs))
    np.testing.assert_allclose(call(*inputs), expected.numpy(), rtol=2e-5, atol=2e-6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.slow
def test_dense_layers_of_any_width_at_any_batch_size():
    widths = [6, 1, 17, 33, 4, 49, 64, 5, 100, 3]
    layers = [nn.Linear(a, b, bias=b != 33) for a, b in pairwise(widths)]

    def every_result(layers, x):
        results = []
        for layer in layers:
            results.append(x := layer(x).tanh())
        return torch.cat(results, 1)

    network = Network(every_result, *layers)
    call = compiled(network)
    for rows in (*range(1, 9), 16, 17, 39):
        assert_same_as_torch(call, network, torch.randn(rows, 6).numpy())


ACTIVATIONS = [
    *(nn.Tanh(), nn.Sigmoid(), nn.ReLU(), nn.ELU(0.7), nn.SELU(), nn.LeakyReLU(0.1), nn.SiLU()),
    *(nn.GELU(), nn.GELU("tanh"), nn.Softplus(), nn.Softsign(), nn.Mish(), nn.Hardswish()),
    *(nn.Hardsigmoid(), nn.Hardtanh(), nn.ReLU6(), nn.PReLU(), nn.Softmax(1), nn.LogSoftmax(1)),
]


@pytest.mark.slow
def test_activations_over_their_whole_range_and_nan():
    network = Network(lambda layers, x: torch.stack([f(x) for f in layers], 1), *ACTIVATIONS)
    call = compiled(network)
    sizes = np.geomspace(1e-6, 300, 600, dtype=np.float32)
    x = np.concatenate([sizes, -sizes]).reshape(-1, 6)
    (expected,) = network(torch.from_numpy(x))
    np.testing.assert_allclose(call(x), expected.numpy(), rtol=2e-5, atol=1e-6)
    # A layer norm magnifies small activations, so their relative error must be small too.
    np.testing.assert_allclose(call(x)[:, 0], np.tanh(x.astype(float)), rtol=1e-6)
    assert np.isnan(call(np.full((1, 6), np.nan, np.float32))).all()


@pytest.mark.slow
def test_normalisation_embeddings_entities_and_a_gru():
    def mixed(layers, x, index, memory):
        norm, batch_norm, embedding, per_entity, gru = layers
        entities = per_entity(x.reshape(-1, 3, 2)).transpose(1, 2)
        remembered = gru(x.unsqueeze(0), memory.unsqueeze(0))[1].squeeze(0)
        parts = [norm(x), batch_norm(x), embedding(index), entities.amax(2), entities.mean(1)]
        parts += [remembered, functional.one_hot(index, 4).float(), functional.normalize(x)]
        return torch.cat([*parts, x[:, ::2].clamp(-0.5, 0.5), x.argmin(1, True).float()], 1)

    batch_norm = nn.BatchNorm1d(6)
    batch_norm(3 * torch.randn(20, 6) + 1)
    layers = nn.LayerNorm(6), batch_norm, nn.Embedding(4, 3), nn.Linear(2, 7), nn.GRU(6, 5)
    network = Network(mixed, *layers)
    ports = [*FLOATS, Port("index", (), "int64"), Port("memory", (5,))]
    inputs = torch.randn(19, 6).numpy(), np.arange(19) % 4, torch.randn(19, 5).numpy()
    assert_same_as_torch(compiled(network, ports), network, *inputs)


@pytest.mark.slow
def test_nan_reaches_the_outputs_of_its_own_row_only():
    layers = nn.Linear(6, 20), nn.ReLU(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 2)
    network = Network(lambda layers, x: layers[0](x.clamp(-5, 5)), nn.Sequential(*layers))
    x = torch.randn(7, 6).numpy()
    x[2, 3] = np.nan
    assert np.isnan(compiled(network)(x)).tolist() == [[row == 2] * 2 for row in range(7)]


def test_literals_read_back_exactly():
    bits = np.random.default_rng(0).integers(0, 2**32, 3000, dtype=np.uint32)
    numbers = np.append(bits.view(np.float32), np.float32([0, 1, 1e10, 1e16]))
    for number in numbers[np.isfinite(numbers)]:
        text = literal(number, numbers.dtype)
        assert np.float32(text.removesuffix("f")) == number
        assert "." in text or "e" in text  # "1f" is not C


def test_no_text_of_the_graph_reaches_the_code(tmp_path):
    network = Network(lambda layers, x: layers[0](x).relu(), nn.Linear(6, 8))
    model = onnx.load_from_string(exported(network))
    marked = '*/ MARK"\n#error '.__add__
    model.doc_string = model.producer_name = model.graph.name = marked("")
    for entry in (*model.graph.input, *model.graph.initializer):
        entry.name = marked(entry.name)
    for node in model.graph.node:
        node.name = node.doc_string = marked(node.name)
        for names in (node.input, node.output):
            names[:] = [name if name == "outputs" else marked(name) for name in names]
    files = Controller(model.SerializeToString(), [Port(marked("obs"), (6,))], "policy").files(
        (), {}
    )
    for name, data in files.items():
        assert b"MARK" not in data
        (tmp_path / name).write_bytes(data)
    subprocess.run([*STRICT, "-c", "policy.c"], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_plain_c_for_other_compilers_gives_the_same(monkeypatch):
    network = Network(lambda layers, x: layers[0](x), nn.Linear(6, 70))
    assert "defined(__GNUC__)" in KERNELS["dense"]
    monkeypatch.setitem(KERNELS, "dense", KERNELS["dense"].replace("defined(__GNUC__)", "0"))
    assert_same_as_torch(compiled(network), network, torch.randn(7, 6).numpy())


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        (Network(lambda layers, x: layers[0](x[:, None]), nn.Conv1d(1, 2, 3)), "convolutions"),
        (Network(lambda _, x: x[:, :, None] @ x[:, None]), "attention"),
        (Network(lambda _, x: x.cumsum(1)), "the operator CumSum"),
        (Network(lambda _, x: x + torch.randn(6)), "the operator RandomNormal"),
        (Network(lambda _, x: x.half().float()), "float16"),
        (Network(lambda _, x: x.repeat(1, 50_000)), "300,000 numbers"),
    ],
)
def test_other_networks_are_refused_with_the_reason(network, reason):
    with pytest.raises(Unsupported, match=f"{reason}.*\nUse --backend onnx"):
        translate(exported(network), FLOATS)


def test_an_input_whose_rows_are_not_the_batch_takes_no_batches():
    class Shared(Port):
        def buffer(self, batch):
            return super().buffer(1)

    network = exported(Network(lambda _, x: x + 1))
    assert translate(network, FLOATS).takes_batches
    assert not translate(network, [Shared("obs", (6,))]).takes_batches


def test_a_network_too_large_for_the_stack_is_refused():
    model = exported(Network(lambda _, x: x.repeat(1, 20_000).tanh().sum(1)))
    with pytest.raises(Unsupported, match="bytes of stack"):
        write_source(translate(model, FLOATS).program, 16)


def test_a_damaged_graph_is_refused_or_translated():
    layers = nn.Linear(6, 3), nn.LayerNorm(3), nn.Tanh()
    model = exported(Network(lambda layers, x: layers[0](x)[:, 1:], nn.Sequential(*layers)))
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(model)
        damaged[rng.integers(len(model))] = rng.integers(256)
        try:
            write_source(translate(bytes(damaged), FLOATS).program, 1)
        except Unsupported:
            refused += 1
    assert 20 < refused < 200


@pytest.mark.parametrize(
    ("command", "cause"),
    [("no-such-cc", "not on the PATH"), (Path(sys.executable).as_posix(), "could not compile")],
)
def test_a_missing_or_broken_compiler_is_named(monkeypatch, command, cause):
    monkeypatch.setenv("CC", command)
    with pytest.raises(Unsupported, match=f"{re.escape(command)} .*{cause}.*\n.*CC"):
        compiled(Network(lambda _, x: x + 1))
