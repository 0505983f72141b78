"""Files that are made for sharing hold no secret and no home folder, and no cluster is open."""

import json
import random
import shutil

import pytest
from helpers import invoke, invoke_json, words_typed
from made_studies import PPO

import rleval
from rleval.checkpoint.plain import plain
from rleval.system import installation

SECRET = "PLACEHOLDER-123"
REMOTE = f"""
import gymnasium

def make(config):
    if config["api_key"] != {SECRET!r}:
        raise ValueError("the server refused " + config["api_key"])
    return gymnasium.make("CartPole-v1")
"""
pytestmark = pytest.mark.usefixtures("no_figures")


def holders(text, *places):
    files = [file for place in places for file in place.rglob("*") if file.is_file()]
    assert files
    return [file.name for file in files if text.encode() in file.read_bytes()]


def test_a_secret_is_hidden_wherever_it_lies_in_a_config():
    rng = random.Random(0)
    keys = ["api_key", "apiKey", "API-KEY", "token", "hf_token", "db.password", "client_secret"]
    texts = ["https://me:{}@host/a", "wss://host/a?b=1&access_token={}", "user=me;Password={};"]
    keys += ["db_pass", "wandb_key", "OPENAI_KEY", "slack_webhook"]
    texts += ["mongodb://me:{}/b#c@host", "me:{}@host:22", "https://host/?key={}", "sim --token {}"]
    texts += ["Authorization: Bearer {}", '{{"token": "{}"}}']
    for _ in range(300):
        config = rng.choice(
            [{rng.choice(keys): SECRET}, rng.choice(texts).format(SECRET), ["--password", SECRET]]
        )
        for _ in range(rng.randint(0, 3)):
            config = rng.choice([[1, config], {"server": config}, (config,)])
        shown = str(plain(config))
        assert SECRET not in shown and "<secret " in shown and plain(plain(config)) == plain(config)


def test_other_settings_stay_as_they_are():
    config = {"max_tokens": 5, "pad_token": "<p>", "key": "left", "use_auth": False, "token": None}
    config |= {"url": "https://host/a?level=2", "author": "me@host"}
    config |= {
        "obs_key": "observation_0",
        "n_pass": 2,
        "args": ["--auth", "--fast", "--level", "3"],
    }
    config |= {"page": "http://host:80/a@b"}
    assert plain(config) == config


@pytest.mark.slow
def test_a_secret_reaches_the_env_and_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "remote_env.py").write_text(REMOTE)
    code, config = ["--import", "remote_env.py"], ["--env-config", json.dumps({"api_key": SECRET})]
    invoke("export", PPO, "--env", "remote_env:make", *code, *config, "--out", "bundle")
    study = ["study", "bundle", *code, "--only", "latency", "--steps", 20, "--repeats", 2]
    assert "api_key" in invoke(*study, "--out", "without", code=2).stderr
    assert invoke_json(*study, *config, "--out", "study")["runs"][0]["mean_return"]
    assert not holders(SECRET, tmp_path / "bundle", tmp_path / "study")
    wrong = ["--env-config", json.dumps({"api_key": "PLACEHOLDER-456"})]
    refusal = invoke(*study, *wrong, "--out", "study", code=2).stderr
    assert "the server refused <secret" in refusal
    assert not holders("PLACEHOLDER", tmp_path / "study")


def test_a_changed_secret_is_noticed(calls, tmp_path):
    for secret in (SECRET, SECRET, "another one"):
        rleval.study(PPO, tmp_path, only="latency", env_config={"db": {"password": secret}})
    assert len(calls) == 2 and not holders(SECRET, tmp_path)


def test_the_command_of_a_study_does_not_send_the_marker_as_the_secret(calls, tmp_path):
    rleval.study(PPO, tmp_path, only="latency", env_config={"token": SECRET})
    command = words_typed((tmp_path / "command.txt").read_text())[1:]
    assert "Put the value itself" in invoke(*command, code=2).stderr and len(calls) == 1


def test_the_home_folder_is_a_tilde_and_the_command_still_resumes(calls, tmp_path, monkeypatch):
    home = tmp_path / "their-name"
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    checkpoint = shutil.copytree(PPO / "checkpoint", home / "runs/a")
    (code := home / "their_env.py").touch()
    (data := home / "map.txt").touch()
    flags = {"only": "latency", "imports": code, "env_config": {"map": str(data)}}
    rleval.study(checkpoint, out := home / "study", **flags)
    assert not holders("their-name", out)
    invoke(*words_typed((out / "command.txt").read_text())[1:])
    assert len(calls) == 1


@pytest.mark.parametrize("command", ["throughput", "study"])
def test_a_ray_without_tokens_starts_no_cluster_unasked(command, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "installed_versions", lambda *_: {"ray": "2.51.2"})
    words = [command, PPO, "--out", tmp_path / "out"]
    refusal = " ".join(invoke(*words, "--workers", 1, code=2).stderr.split())
    assert all(way in refusal for way in ("--workers 0", "Ray 2.52", "--accept open-cluster"))
    assert not calls
    invoke(*words, "--workers", 1, "--accept", "open-cluster")
    invoke(command, PPO, "--out", tmp_path / "alone", "--workers", 0)
    assert calls


def test_an_error_in_a_junit_file_has_no_home_folder(calls, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "their-name"))
    flags = ["--budget", "p50=1s", "--junit", junit := tmp_path / "j.xml"]
    invoke("latency", PPO, *flags)
    invoke("latency", tmp_path / "their-name/typo", *flags, code=2)
    assert "typo" in junit.read_text() and "their-name" not in junit.read_text()
