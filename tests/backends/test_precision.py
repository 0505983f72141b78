"""The int8 and fp16 forms of a policy, checked on a CPU."""

import numpy as np
import onnx
import pytest
from helpers import CORPUS, EXAMPLES, TESTS, case_input, open_worker
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from rleval.backends.onnx import engine as onnx_engine
from rleval.backends.onnx.precision import onnx_at
from rleval.policy.decoder import RANDOM_ACTION_NOISE


@pytest.fixture
def timed(monkeypatch):
    """The models that sessions were opened on."""
    models, opener = [], onnx_engine.open_session
    monkeypatch.setattr(
        onnx_engine, "open_session", lambda data, *rest: models.append(data) or opener(data, *rest)
    )
    return models


@pytest.mark.slow
def test_int8_does_not_saturate_on_raw_pixels(monkeypatch):
    monkeypatch.setattr("rleval.pipeline.steps.LOW_PRECISION_STEPS", 300)
    run = open_worker(EXAMPLES / "pong-old-stack", precision="int8", env="Pong").build()
    # 23% when it saturates. A busy machine records fewer steps, so leave room for chance.
    assert run.agreement.actions >= 0.75


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["forward", "throughput"])
def test_int8_is_one_model_for_every_batch_size_and_cpu(mode, timed):
    worker = open_worker(EXAMPLES / "cartpole", mode, precision="int8")
    worker.build(1)
    first = timed[-1]
    worker.build(7)
    assert timed[-1] == first
    stored = map(numpy_helper.to_array, onnx.load_from_string(first).graph.initializer)
    largest = max(int(np.abs(array).max()) for array in stored if array.dtype == np.int8)
    assert 0 < 2 * 255 * largest < 2**15


def test_fp16_leaves_the_filter_its_digits():
    path = TESTS / "cases/acting/old_filter_offset/checkpoint"
    worker = open_worker(
        path, precision="fp16", imports=TESTS / "cases/acting/lab_envs.py", env="lab_envs:Lab"
    )
    assert worker.build().agreement.actions >= 0.99


def test_fp16_leaves_dqn_its_random_actions(timed):
    open_worker(CORPUS / "new_dqn_cartpole/checkpoint", precision="fp16", explore=True).build()
    noise = np.array([[0.2, 0.7], [0.7, 0.2]], np.float32) * RANDOM_ACTION_NOISE
    # On a CPU, ONNX Runtime would compute in fp32. The reference really rounds.
    runtime = ReferenceEvaluator(onnx.load_from_string(timed[-1]))
    (actions,) = runtime.run(["action"], {"obs": np.zeros((2, 4), np.float32), "noise": noise})
    assert actions.tolist() == [1, 0]


@pytest.mark.parametrize(
    "case", ["new_action_mask", "new_ppo_lstm", "old_ppo_lstm", "ray27_tf2_vision"]
)
def test_fp16_stores_half_weights_and_keeps_masks(case):
    path, options = case_input(case)
    recording = open_worker(path, "forward", **options).apply(lambda p: p.chosen(p.recordings))
    model = onnx.load_from_string(onnx_at(recording.network, "fp16"))
    onnx.checker.check_model(model, full_check=True)
    large = [w for w in model.graph.initializer if len(w.dims) > 1 and np.prod(w.dims) > 16]
    assert {weight.data_type for weight in large} == {TensorProto.FLOAT16}
    ports, rollout = recording.network.ports, recording.rollout
    feed = {port.name: values[:2] for port, values in zip(ports, rollout.inputs, strict=True)}
    outputs = ReferenceEvaluator(model).run(None, feed)
    for got, expected in zip(outputs, rollout.outputs, strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(
            got, expected[:2], rtol=0.01, atol=0.01 * np.abs(got[got > -1e9]).max()
        )
