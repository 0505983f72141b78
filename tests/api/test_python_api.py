"""rleval in a notebook or a training script."""

import subprocess
import sys
import tempfile
import threading

import gymnasium as gym
import pytest
from helpers import CORPUS, SUPPORT, TESTS, case_input, open_worker, play

import rleval
from rleval.api.held import as_path
from rleval.api.keywords import in_keywords
from rleval.api.policies import labels_for

CARTPOLE = CORPUS / "new_ppo_cartpole/checkpoint"


@pytest.mark.slow
def test_a_script_times_its_own_algorithm_and_env():
    with tempfile.TemporaryDirectory() as scratch:
        script = [sys.executable, SUPPORT / "notebook_script.py", scratch]
        done = subprocess.run(script, capture_output=True, text=True, timeout=400)
    printed = [line for line in done.stdout.splitlines() if line.startswith("result")]
    assert printed == ["result DataFrame PPO 7.0", "result DataFrame a b c 9.0 9.0 9.0"], (
        done.stderr
    )


def test_the_package_lists_its_functions():
    assert "latency" in dir(rleval) and all(hasattr(rleval, name) for name in rleval.__all__)


def test_a_result_shows_itself():
    result = rleval.load(TESTS / "saved/result-1-latency.json")
    assert isinstance(result, rleval.Result) and len(repr(result)) < 100
    assert "<table" in result._repr_html_() and str(result) == rleval.render(result)
    assert result.to_dataframe().action_p50_us.tolist() == [
        run.latency_us["action"].p50 for run in result.runs
    ]
    figure = result.figures()["phases"]
    assert figure.axes and figure._repr_png_().startswith(b"\x89PNG")


def test_an_env_may_be_a_factory_or_a_name_registered_here():
    def short():
        return gym.make("CartPole-v1", max_episode_steps=3)

    gym.register("Short-v0", short)
    for env in (short, "Short-v0"):
        assert play(open_worker(CARTPOLE, backend="rllib", env=env), episodes=1).steps == 3
    del gym.registry["Short-v0"]


def test_a_class_of_the_callers_needs_no_trust(monkeypatch):
    path, _ = case_input("known_cost")
    source = (path.parent / "user_code.py").read_text()
    exec(source, own := {"__name__": "__main__"})
    for name in ("KnownEnv", "KnownModule", "KnownConnector"):
        monkeypatch.setattr(sys.modules["__main__"], name, own[name], raising=False)
    assert play(open_worker(path, backend="rllib"), episodes=1).steps == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": gym.make("CartPole-v1")}, "Give its class"),
        ({"env_config": {"lock": threading.Lock()}}, "cannot be sent"),
        ({"steps": 0}, "^steps= takes whole"),
        ({"precision": "fp16"}, "Use device='cuda'"),
    ],
)
def test_errors_name_keywords(options, message):
    with pytest.raises(rleval.BadInput, match=message) as caught:
        rleval.latency(CARTPOLE, **options)
    assert "--" not in str(caught.value)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        (
            "Add --trust to run it, or --import a file.",
            "Add trust=True to run it, or imports= a file.",
        ),
        ("Add `--import user_code`.", "Add `imports='user_code'`."),
        ("Use --backend rllib,torch, or --workers 0.", "Use backend='rllib,torch', or workers=0."),
        ("`rleval latency --no-env` times it.", "`latency(..., no_env=True)` times it."),
        ("my--env --unknown --env.", "my--env --unknown env=."),
    ],
)
def test_flags_are_reworded(flags, keywords):
    assert in_keywords(flags) == keywords


def test_objects_are_labelled_by_their_class_and_place():
    module = open_worker(CARTPOLE).source.rebuilt.stack.modules["default_policy"]
    with as_path([module, module]) as paths:
        assert labels_for(paths) == [f"DefaultPPOTorchRLModule-{place}" for place in (1, 2)]
