"""`forward` and `inspect` on ONNX files that rleval did not write."""

import random
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from helpers import TESTS, codes, open_worker, play
from onnx import parser

import rleval
from rleval import BadInput
from rleval.api.policies import open_saved
from rleval.backends.engine import Target
from rleval.messages.errors import RlevalError
from rleval.policy.file_check import check_without_answers
from rleval.sources.job import Subject

OWN, FILES = TESTS / "cases/deploy/own.onnx", TESTS / "cases/onnx"
QUICK = {"steps": 20, "repeats": 1}
#: Each graph, with its fixed batch size and the shapes of its inputs at batch size 3 or that one.
GRAPHS = {
    "free": ("(float[N,4] x) => (float[N,4] y) {y = Relu(x)}", None, [(3, 4)]),
    "unnamed": ("(float[?,4] x) => (float[?,4] y) {y = Relu(x)}", None, [(3, 4)]),
    "fixed": ("(float[2,4] x) => (float[2,4] y) {y = Relu(x)}", 2, [(2, 4)]),
    "unbatched": ("(float[4] x) => (float[4] y) {y = Relu(x)}", 1, [(4,)]),
    "integers": (
        "(int64[N] i, uint8[N,2] p, bool[N,2] m) => (float[N,2] y) "
        "<float[2,2] table = {1,2,3,4}>"
        "{e = Gather(table, i) f = Cast<to=1>(p) y = Where(m, e, f)}",
        None,
        [(3,), (3, 2), (3, 2)],
    ),
    "state and scalar": (
        "(float[N,4] x, float[2,N,4] h, float t) => (float[2,N,4] y) {s = Add(x, h) y = Mul(s, t)}",
        None,
        [(3, 4), (2, 3, 4), ()],
    ),
    "time first": ("(float[T,batch,4] x) => (float[T,batch,4] y) {y = Relu(x)}", None, [(1, 3, 4)]),
    "random": ("(float[N,4] x) => (float[N,4] y) {y = RandomNormalLike(x)}", None, [(3, 4)]),
}


def saved(tmp_path, graph):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {graph}')
    onnx.save(model, tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def timed_batch(worker, size):
    (recording,) = worker.source.record(1).values()
    return recording.rollout.batches(size)[0]


@pytest.mark.parametrize("kind", GRAPHS)
def test_the_batch_axis_is_found_and_every_input_is_fed(kind, tmp_path):
    graph, fixed, shapes = GRAPHS[kind]
    worker, size = open_worker(saved(tmp_path, graph), "forward"), fixed or 3
    assert worker.job.saved.batch == fixed
    assert [array.shape for array in timed_batch(worker, size)] == shapes
    assert play(worker, envs=size, steps=4).steps == 4 * size
    assert worker.run.agreement is None
    assert ("time-axis" in [note.code for note in worker.notes]) == (kind == "time first")


def test_logged_arrays_feed_the_inputs_by_name_and_set_free_axes(tmp_path):
    path = saved(tmp_path, "(float[N,T] x, float[N,1] b) => (float[N,T] y) {y = Add(x, b)}")
    obs, bias = np.arange(15.0).reshape(3, 5), np.full((3, 1), 7.0)
    np.savez(tmp_path / "log.npz", obs=obs, b=bias)
    worker = open_worker(path, "forward", observations=tmp_path / "log.npz")
    assert [each.tolist() for each in timed_batch(worker, 3)] == [obs.tolist(), bias.tolist()]
    assert not worker.notes


@pytest.mark.slow
def test_a_fixed_batch_size_is_the_default_and_the_only_one(tmp_path):
    path = saved(tmp_path, GRAPHS["fixed"][0])
    result = rleval.forward(path, steps=20, repeats=2, accept="guessed-batch")
    assert [(run.backend, run.batch_size, run.env) for run in result.runs] == [("onnx", 2, None)]
    assert "skipped" not in [finding.code for finding in result.findings]
    with pytest.raises(BadInput, match="fixed batch size of 2"):
        rleval.forward(path, batch_size=8)


def test_weights_are_taken_from_the_files_own_folder_only(tmp_path):
    (tmp_path / "inner").mkdir()
    path = tmp_path / "inner/net.onnx"
    onnx.save(onnx.load(OWN), path, save_as_external_data=True, location="weights")
    parameters = rleval.inspect(OWN).details["network"]["parameters"]
    assert rleval.inspect(path).details["network"]["parameters"] == parameters > 1000
    assert play(open_worker(path, "forward"), steps=2).steps == 2

    (tmp_path / "inner/weights").rename(tmp_path / "ghts")
    path.write_bytes(path.read_bytes().replace(b"weights", b"../ghts"))
    with pytest.raises(BadInput, match="keeps weights in another file"):
        open_saved(path, Subject.NETWORK)


def test_a_bare_network_names_no_env_but_a_bundles_policy_does():
    with pytest.raises(BadInput, match="no_env=True"):
        rleval.latency(OWN)
    in_a_bundle = open_saved(TESTS / "saved/bundle-1/policy.onnx", Subject.ALL_POLICIES)
    assert in_a_bundle.named_code().env == "CartPole-v1"


def test_a_network_that_gives_only_nan_is_not_timed(tmp_path):
    graph = "(float[N,4] x) => (float[N,4] y) {z = Sub(x, x) y = Div(z, z)}"
    with pytest.raises(RlevalError, match="all NaN"):
        open_worker(saved(tmp_path, graph), "forward").build()


def test_a_damaged_file_runs_or_gives_a_named_error(tmp_path):
    path, rng, refused = saved(tmp_path, GRAPHS["integers"][0]), random.Random(0), 0
    intact = path.read_bytes()
    for _ in range(60):
        at = rng.randrange(len(intact))
        path.write_bytes(intact[:at] + rng.choice([b"", rng.randbytes(1) + intact[at + 1 :]]))
        try:
            rleval.render(rleval.inspect(path))
            open_worker(path, "forward").build()
        except BadInput:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize(
    ("name", "given", "batch", "flops", "is_guess"),
    [
        ("fixed32_state_first", {"accept": "guessed-batch"}, 32, 768, True),
        ("fixed32_state_first", {"batch_size": 32}, 32, 768, False),
        ("fixed32_state_first", {"batch_size": 1}, 1, 32 * 768, False),
        ("lstm_20_1", {}, 1, 20 * 2 * 128 * 36, False),
        ("unbatched_4frames_4actions", {}, 1, 2 * 64 * 68, False),
    ],
)
def test_a_fixed_input_is_a_batch_only_if_the_graph_treats_it_so(
    name, given, batch, flops, is_guess, inline_workers
):
    result = rleval.forward(FILES / f"{name}.onnx", **QUICK, **given)
    assert [(run.batch_size, run.model.flops) for run in result.runs] == [(batch, flops)]
    assert ("guessed-batch" in codes(result)) == is_guess


def test_a_batch_that_the_graph_rules_out_is_refused():
    with pytest.raises(BadInput, match="fixed batch size of 1"):
        rleval.forward(FILES / "lstm_20_1.onnx", batch_size=20)


@pytest.mark.parametrize("backend", ["onnx", "c"])
def test_a_fixed_output_runs_at_batch_1_and_the_others_are_skipped(backend, inline_workers):
    result = rleval.forward(FILES / "fixed_output.onnx", backend=backend, **QUICK)
    assert [run.batch_size for run in result.runs] == [1] and result.skipped


def test_free_axes_that_need_a_length_are_named(tmp_path):
    with pytest.raises(BadInput, match=r"(?s)H and W of x.*--observations"):
        open_worker(FILES / "free_hw_k3.onnx", "forward")
    np.savez(tmp_path / "log.npz", obs=np.zeros((2, 3, 5, 5), np.float32))
    worker = open_worker(FILES / "free_hw_k3.onnx", "forward", observations=tmp_path / "log.npz")
    assert play(worker, steps=2).steps == 2


@pytest.mark.parametrize(("name", "size"), [("opset11", 3), ("no_batch_axis", 1)])
def test_c_runs_an_early_opset_and_a_network_without_a_batch(name, size):
    worker = open_worker(FILES / f"{name}.onnx", "forward", "c")
    assert play(worker, envs=size, steps=2).steps == 2 * size


def test_one_whole_number_that_differs_fails_the_check(tmp_path):
    graph = "(float[N,4] x) => (int64[N] y) {y = ArgMax<axis=1, keepdims=0>(x)}"
    (recording,) = open_worker(saved(tmp_path, graph), "forward").source.record(1).values()
    always_zero = SimpleNamespace(batch=1, run=lambda _: [np.zeros(1, np.int64)])
    with pytest.raises(RlevalError, match="computes other outputs"):
        check_without_answers(always_zero, recording, Target("c"))


@pytest.mark.slow
def test_latency_says_whether_a_file_holds_a_rate(tmp_path):
    path = saved(tmp_path, "(float[N,3] x, float[N,2] h) => (float[N,3] y) {y = Tanh(x)}")
    np.savez(tmp_path / "log.npz", obs=np.ones((9, 3)))
    flags = {"observations": tmp_path / "log.npz", "steps": 20, "repeats": 2, "rate": 200}
    result = rleval.latency(path, budget="p50=1s", **flags)
    (run,) = result.runs
    assert (run.backend, run.env, run.steps, run.deadline.ticks) == ("onnx", None, 40, 40)
    assert (run.budget.of, run.budget.met, result.best) == ("response", True, 0)
    assert run.wall_s >= 2 * 19 / 200 and run.agreement is None
    assert "lacks h" in next(f.message for f in result.findings if f.code == "synthetic-inputs")
    with pytest.raises(rleval.RunFailed, match="FAILED: onnx has a p50 of"):
        rleval.latency(path, no_env=True, budget="p50=0.001us", steps=20, repeats=2)


@pytest.mark.slow
def test_latency_counts_one_call_of_a_fixed_shape_as_one_step(tmp_path):
    path = saved(tmp_path, "(float[2,3] x) => (float[2,3] y) {y = Tanh(x)}")
    result = rleval.latency(path, no_env=True, steps=8, repeats=1)
    (run,) = result.runs
    assert (run.steps, run.latency_us["action"].n) == (8, 8)
    assert "guessed-batch" not in codes(result), "the time of a call does not depend on that"


def test_an_input_named_reward_gets_the_logged_rewards(tmp_path):
    path = saved(tmp_path, "(float[N] obs, float[N] reward) => (float[N] y) {y = Add(obs, reward)}")
    np.savez(tmp_path / "log.npz", obs=np.ones(5), reward=np.arange(5))
    worker = open_worker(path, "forward", observations=tmp_path / "log.npz")
    (recording,) = worker.source.record(1).values()
    assert recording.rollout.inputs[1].tolist() == [0, 1, 2, 3, 4] and not worker.notes


def test_nan_fails_the_check_at_a_lower_precision_too(tmp_path):
    path = saved(tmp_path, "(float[N,4] x) => (float[N,4] y) {y = Tanh(x)}")
    (recording,) = open_worker(path, "forward").source.record(1).values()
    broken = SimpleNamespace(batch=1, run=lambda _: [np.full((1, 4), np.nan, np.float32)])
    with pytest.raises(RlevalError, match="NaN or infinite"):
        check_without_answers(broken, recording, Target("onnx", precision="int8"))


def test_another_programs_manifest_does_not_make_a_bundle(tmp_path):
    (tmp_path / "policy.onnx").write_bytes(OWN.read_bytes())
    (tmp_path / "manifest.json").write_text('{"name": "my robot"}')
    assert open_saved(tmp_path / "policy.onnx", Subject.ALL_POLICIES).facts()["saved_as"] == "onnx"


@pytest.mark.parametrize("named", ["policy.onnx", "manifest.json", "."])
def test_no_output_replaces_a_file_of_the_bundle_however_that_is_named(named, tmp_path):
    folder = shutil.copytree(TESTS / "saved/bundle-1", tmp_path / "bundle")
    with pytest.raises(BadInput, match="a file of the bundle"):
        rleval.latency(folder / named, no_env=True, samples=folder / "samples.npz")


def test_a_softmax_before_opset_13_spans_all_later_axes_in_c_too():
    worker = open_worker(TESTS / "cases/onnx/old_softmax.onnx", "forward", "c")
    assert play(worker, steps=2).steps == 2
