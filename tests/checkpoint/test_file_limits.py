"""Small files that ask for much memory, and checkpoints that name code with side effects."""

import base64
import io
import pickle
import shutil
import subprocess
import sys
import zlib

import msgpack
import numpy as np
import pytest
from helpers import CORPUS, only_on_linux
from opening_helpers import CASES, MODULE, POLICY, described, edit, in_env, with_config, without_env

from rleval import BadInput
from rleval.checkpoint import limits
from rleval.checkpoint.files import Files
from rleval.checkpoint.load import load_checkpoint
from rleval.checkpoint.spaces import read_space
from rleval.checkpoint.stubs import Ref
from rleval.user_code.lookup import MissingCode, UserCode

UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from rleval import BadInput
from rleval.checkpoint.load import load_checkpoint
for path in sys.argv[1:]:
    try:
        load_checkpoint(path)
    except BadInput as error:
        print(str(error).splitlines()[0])
"""


@pytest.mark.slow
@only_on_linux("it caps the memory")
def test_each_expanding_file_is_refused_within_a_gigabyte(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread's buffer counts toward the cap
    paths = sorted((CASES / "faults/expanding").iterdir())
    lines = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *paths], text=True)
    assert ["the limit" in line for line in lines.splitlines()] == [True] * 3


@pytest.fixture
def small_allowance():
    with limits.one_allowance() as allowance:
        allowance.values, allowance.bytes, allowance.spaces = 10_000, 2**20, 100
        yield


@pytest.mark.parametrize(
    ("name", "content"),
    [
        # The first two have no end, so only counting while parsing names the limit.
        ("lists.pkl", b"\x80\x04" + b"]" * 20_000),
        ("memo.pkl", b"\x80\x04N" + b"\x94" * 20_000),
        ("lists.json", b"[" + b"[]," * 20_000),
        ("lists.msgpack", msgpack.packb([[]] * 20_000)[:-1]),
        # One list of a thousand items, made into a set twenty times.
        (
            "sets.pkl",
            b"\x80\x04cbuiltins\nset\n\x94(" + b"N" * 999 + b"l\x85\x94" + b"h\0h\1R" * 20,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_are_counted_while_parsing(name, content, tmp_path, small_allowance):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match="more than the limit of 5,000,000 values"):
        Files().load(tmp_path / name)


def packed(array):
    np.save(stream := io.BytesIO(), array)
    return base64.b64encode(zlib.compress(stream.getvalue())).decode()


def shared(space, times):
    return {"space": "tuple", "spaces": [space] * times}


BOUND = np.zeros(2**15, np.float32)
TWO = {"space": "discrete", "n": 2}


@pytest.mark.parametrize(
    "space",
    [
        shared({"space": "box", "low": packed(BOUND), "high": packed(BOUND)}, 9),
        shared({"space": "box", "low": BOUND, "high": BOUND}, 9),
        shared(shared(TWO, 20), 20),
        {"space": "discrete", "n": 10**9},
        {"space": "multi-discrete", "nvec": np.array([2**62] * 4)},
        {"space": "repeated", "max_len": 10**6, "child_space": TWO},
    ],
)
def test_all_spaces_share_one_allowance(space, small_allowance):
    with pytest.raises(limits.LimitExceeded):
        read_space(space)


def test_an_array_is_paid_for_under_each_name(tmp_path):
    weights = dict.fromkeys(map(str, range(500)), np.zeros(2**18, np.float32))
    edit((folder := with_config(tmp_path)) / POLICY, lambda saved: saved.update(weights=weights))
    with pytest.raises(BadInput, match="limit of 256 MiB"):
        load_checkpoint(folder)


def test_a_network_is_not_built_beyond_its_saved_weights(tmp_path):
    folder = with_config(tmp_path, model={"fcnet_hiddens": [4096] * 60})
    with pytest.raises(BadInput, match=r"over the limit: 16,[\d,]+ or more parameters"):
        without_env(folder)


def test_a_connector_cannot_ask_for_a_vast_history(tmp_path):
    folder = shutil.copytree(CORPUS / "new_ppo_pong/checkpoint", tmp_path / "ckpt")
    file = folder / "env_runner/env_to_module_connector/class_and_ctor_args.pkl"
    edit(file, lambda s: s["ctor_args_and_kwargs"][1]["connectors"][0][2].update(num_frames=10**6))
    with pytest.raises(BadInput, match="limit of 256 MiB"):
        load_checkpoint(folder)


def test_rllibs_example_env_touches_no_file_unasked(tmp_path):
    folder = shutil.copytree(CASES / "faults/example-env", tmp_path / "ckpt")
    (kept := tmp_path / "kept").touch()
    files = {f"tmp_file{number}": str(kept) for number in range(1, 5)}
    edit(folder / "algorithm_state.pkl", lambda saved: saved["config"].update(env_config=files))
    (need,) = described(folder)["needs"]
    with pytest.raises(BadInput, match=f"{need['flag']}`, or --trust"):
        in_env(folder)
    assert kept.exists()


def test_an_example_env_plays_once_it_is_imported(tmp_path):
    module = "ray.rllib.examples.envs.classes.cartpole_crashing"
    folder = with_config(tmp_path, env=f"{module}.CartPoleCrashing")
    for flags in ({"imports": [module]}, {"trust": True}):
        assert type(in_env(folder, **flags)[0].inputs.one()).__name__ == "CartPoleCrashing"
    with pytest.raises(MissingCode):  # although it is loaded by now
        in_env(folder)


def test_an_example_module_that_unpickles_a_path_needs_a_flag(tmp_path):
    from ray.rllib.examples.rl_modules.classes.modelv2_to_rlm import ModelV2ToRLModule

    folder = shutil.copytree(CORPUS / "new_ppo_cartpole/checkpoint", tmp_path / "ckpt")
    edit(
        folder / MODULE / "class_and_ctor_args.pkl",
        lambda s: s.update({"class": ModelV2ToRLModule}),
    )
    with pytest.raises(MissingCode, match="--trust"):
        without_env(folder)


@pytest.mark.parametrize(
    "saved",
    [
        Ref("gymnasium.wrappers", "RecordVideo"),
        Ref("gymnasium.envs.registration", "gym.wrappers.RecordVideo"),
        Ref("ray.rllib.env.multi_agent_env", "MultiAgentEnv"),
    ],
)
def test_a_loaded_library_class_is_no_env_for_a_checkpoint_to_name(saved):
    import gymnasium

    with pytest.raises(MissingCode):
        UserCode([], trust=False).find(saved, "env", gymnasium.Env)


def test_python_2_and_bfloat16_weights_read_back():
    import torch

    from rleval.checkpoint import unpickle

    halved = torch.tensor([1.5, -2.25], dtype=torch.bfloat16)
    assert unpickle.loads(pickle.dumps(halved)).tolist() == [1.5, -2.25]
    assert unpickle.loads(b"\x80\x02U\x02\xe9t.") == "ét"
