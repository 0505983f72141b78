"""An ONNX axis is the batch, or one step of time, only where its name or the graph says so."""

import numpy as np
import onnx
import pytest
import torch
from helpers import codes, invoke, invoke_json
from onnx import parser

import rleval
from rleval import BadInput
from rleval.sources.onnx_file.reading import read_graph

QUICK = ["--steps", 20, "--repeats", 2]
WEIGHT = "<float[3,2] w = {1,2,3,4,5,6}>"
MOVES = (
    "(float[2] obs, float[{},3] moves) => (float[?] y) <float[3,2] w = {{1,2,3,4,5,6}}>"
    "{{a = MatMul(moves, w) y = MatMul(a, obs)}}"
)
IMAGE = (
    "(float[batch,1,height,width] x) => (float[batch,1,1,1] y) <float[1,1,1,1] w = {2}>"
    "{a = Conv(x, w) y = GlobalAveragePool(a)}"
)
LSTM = (
    "<float[1,4,1] w = {1,1,1,1}, float[1,4,1] r = {1,1,1,1}>"
    '{y = LSTM<hidden_size=1>(x, w, r, "", "", %s)}'
)
#: Each graph, with its batch axes and its axes of one step.
GRAPHS = {
    "named": (IMAGE, "batch", ""),
    "unnamed": ("(float[?,3] x, float[?,3] h) => (float[?,3] y) {y = Add(x, h)}", "x.0 h.0", ""),
    "made-up name": (
        f"(float[unk__7,3] x) => (float[?,2] y) {WEIGHT}{{y = MatMul(x, w)}}",
        "unk__7",
        "",
    ),
    "moves": (MOVES.format("n_moves"), "", ""),
    "moves called N": (MOVES.format("N"), "", ""),
    "moves alone": (f"(float[n_moves,3] x) => (float[?,2] y) {WEIGHT}{{y = MatMul(x, w)}}", "", ""),
    "moves beside a batch": (
        "(float[batch,3] x, float[?,3] m) => (float[?,?] y) {t = Transpose(m) y = MatMul(x, t)}",
        "batch",
        "",
    ),
    "pooled": ("(float[N,3] x) => (float[3] y) {y = ReduceMean<axes=[0], keepdims=0>(x)}", "", ""),
    "a choice of rows": ("(float[N,3] x) => (float[N,3] y) {y = Softmax<axis=0>(x)}", "", ""),
    "attention": (
        "(float[batch,time,3] x) => (float[batch,time,3] y)"
        "{t = Transpose<perm=[0,2,1]>(x) a = MatMul(x, t) y = MatMul(a, x)}",
        "batch",
        "",
    ),
    "time by name": ("(float[N,time,3] x) => (float[N,time,3] y) {y = Relu(x)}", "N", "time"),
    "with a state": (
        "(float[seq,rows,1] x, float[1,rows,1] h) => (float[?,?,?,?] y)" + LSTM % "h, h",
        "rows",
        "seq",
    ),
    "without a state": ("(float[time,?,1] x) => (float[?,?,?,?] y)" + LSTM % '"", ""', "x.1", ""),
}


def saved(tmp_path, graph):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {graph}')
    onnx.save(model, tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.mark.parametrize("kind", GRAPHS)
def test_what_an_axis_is_taken_for(kind, tmp_path):
    graph, batch, time = GRAPHS[kind]
    assert read_graph(saved(tmp_path, graph)).axes == (set(batch.split()), set(time.split()))


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
def test_torchs_export_of_a_recurrent_policy_needs_no_flag(named, tmp_path):
    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.memory = torch.nn.Linear(4, 8), torch.nn.GRU(8, 8, batch_first=True)

        def forward(self, obs, state):
            return self.memory(self.inner(obs), state)

    axes = (
        {"obs": {0: "n", 1: "seq"}, "state": {1: "n"}} if named else {"obs": [0, 1], "state": [1]}
    )
    example = torch.zeros(1, 1, 4), torch.zeros(1, 1, 8)
    file = tmp_path / "gru.onnx"
    torch.onnx.export(
        Policy(), example, file, input_names=list(axes), dynamic_axes=axes, dynamo=False
    )
    result = invoke_json("forward", file, *QUICK)
    assert [run["batch_size"] for run in result["runs"]] == [1, 8, 64]
    assert "time-axis" in codes(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "latency --no-env --budget p50=1s",
        "forward",
        "capacity --budget p50=1s --batch-size 2",
        "profile",
    ],
)
def test_an_image_gets_no_figure_until_its_size_is_given(command, tmp_path, inline_workers):
    name, *flags = command.split()
    flags = [name, saved(tmp_path, IMAGE), *flags, *([] if name == "profile" else QUICK)]
    assert "--axis height=LENGTH --axis width=LENGTH" in invoke(*flags, code=2).stderr
    assert "--axis width=LENGTH," in invoke(*flags, "--axis", "height=9", code=2).stderr
    result = invoke_json(*flags, "--axis", "height=9", "--axis", "width=7")
    size = result["details"]["model"] if name == "profile" else result["runs"][0]["model"]
    assert size["flops"] == 2 * 9 * 7 and "free-axis" not in codes(result)


@pytest.mark.slow
def test_a_call_that_scores_any_number_of_moves_is_one_decision(tmp_path, inline_workers):
    file = saved(tmp_path, MOVES.format("n_moves"))
    assert "--axis n_moves=LENGTH" in invoke("forward", file, code=2).stderr
    (run,) = rleval.forward(file, axis={"n_moves": 30}, steps=20, repeats=1).runs
    np.savez(tmp_path / "log.npz", obs=np.ones((20, 2)), moves=np.ones((20, 30, 3)))
    (logged,) = rleval.latency(file, observations=tmp_path / "log.npz", steps=20, repeats=1).runs
    assert run.batch_size == 1 and run.model.flops == logged.model.flops > 30 * 12
    as_batch = rleval.forward(file, axis="n_moves=batch", steps=64, repeats=1)
    assert [each.batch_size for each in as_batch.runs] == [1, 8, 64]


@pytest.mark.slow
def test_a_fixed_shape_that_may_hold_a_batch_gets_no_rate_by_guess(tmp_path, inline_workers):
    file = saved(tmp_path, "(float[5,3] x) => (float[5,3] y) {y = Relu(x)}")
    assert "--batch-size 1 or --batch-size 5" in invoke("forward", file, code=2).stderr


@pytest.mark.slow
def test_random_inputs_are_refused_only_where_values_steer_the_work(tmp_path, inline_workers):
    file = saved(tmp_path, "(float[1,3] x) => (int64[2,?] y) {a = Relu(x) y = NonZero(a)}")
    with pytest.raises(BadInput, match="steer the operator NonZero"):
        rleval.latency(file, no_env=True)
    by_shape = "(float[batch,3] x) => (int64[1,?] y) {a = Shape(x) y = NonZero(a)}"
    assert not read_graph(saved(tmp_path, by_shape)).steering


@pytest.mark.slow
def test_inputs_of_two_lengths_are_not_the_same_work(tmp_path):
    free = saved(tmp_path, MOVES.format("n_moves")).rename(tmp_path / "free.onnx")
    fixed = saved(tmp_path, MOVES.format(8))
    given = ("--no-env", *QUICK, "--axis", "n_moves=256", "--fail-if-slower", 1000)
    result = invoke_json("latency", free, fixed, *given, "--accept", "guessed-batch", code=1)
    assert "[work-differs]" in result["checks"][0]["reason"]
    invoke("latency", free, free, *given, "--accept", "guessed-batch")
