"""Rebuild a checkpoint's policy and let RLlib's serial path act, with no worker around it."""

import json
import pickle
import shutil
from functools import partial

import gymnasium as gym
import numpy as np
from helpers import CORPUS, TESTS

from rleval.backends.engine import Target
from rleval.checkpoint.load import load_checkpoint
from rleval.envs.names import env_need
from rleval.inputs.env_choice import EnvChoice
from rleval.measure.heartbeat import Heartbeat
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop, in_envs
from rleval.measure.samples import Work
from rleval.sources.rllib import rebuild
from rleval.sources.rllib.describe import describe_path
from rleval.user_code.imports import resolve
from rleval.user_code.lookup import UserCode

CASES = TESTS / "cases"
OPENING, EARLY = CASES / "opening", CASES / "early"
POLICY = "policies/default_policy/policy_state.pkl"
MODULE = "learner_group/learner/rl_module/default_policy"


def described(path):
    return describe_path(path, env_need)[0]


def in_env(path, env=None, imports=(), trust=False, env_config=None, fast_env=False):
    """The rebuilt policy, with every note that a result would get, by code."""
    checkpoint = load_checkpoint(path)
    code = UserCode([resolve(entry) for entry in imports], trust)
    choice = EnvChoice(
        rebuild.saved_env(checkpoint), code, env, env_config or {}, fast_env=fast_env
    )
    rebuilt = rebuild.in_env(checkpoint, choice, None, [], Target("rllib"))
    notes = checkpoint.notes + rebuilt.notes
    return rebuilt, {note.code: note.message for note in notes}


def without_env(path, keep_connectors=True, imports=(), trust=False, policy=None):
    code = UserCode([resolve(entry) for entry in imports], trust)
    return rebuild.without_env(load_checkpoint(path), code, policy, keep_connectors)


def act(rebuilt, seed=0, **work):
    """The actions of the first episode."""
    work = work or {"episodes": 1}
    ledger = Ledger(Work(seed, record_actions=True, **work), Heartbeat(None).cells)
    loop = partial(closed_loop, rebuilt.stack.agent(1, False))
    in_envs(loop, [rebuilt.inputs.one()], rebuilt.inputs.policy_of)(ledger)(None)
    return ledger.close().episodes[0].actions


class Replay(gym.Env):
    """Shows a case's reference observations in turn."""

    def __init__(self, folder, action_space, observation_space=None):
        reference = json.loads((folder / "reference.json").read_text())
        self.actions, seen = reference["actions"], np.array(reference["observations"])
        self.seen = seen if observation_space else seen.astype(np.float32)
        self.observation_space = observation_space or gym.spaces.Box(-9, 9, seen.shape[1:])
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.seen[0], {}

    def step(self, action):
        self.t += 1
        return self.seen[self.t % len(self.seen)], 0.0, self.t == len(self.seen), False, {}


def edit(file, change):
    saved = pickle.loads(file.read_bytes())
    change(saved)
    file.write_bytes(pickle.dumps(saved))


def with_config(tmp_path, **settings):
    """A copy of an old-stack CartPole checkpoint whose config has these settings."""
    folder = shutil.copytree(CORPUS / "old_ppo_cartpole/checkpoint", tmp_path / "ckpt")
    edit(folder / "algorithm_state.pkl", lambda saved: saved["config"].update(settings))
    edit(folder / POLICY, lambda saved: saved["policy_spec"]["config"].update(settings))
    return folder


def single_file(folder, state, params=None, name="checkpoint_1/checkpoint-1"):
    """A checkpoint in Ray 1.x's layout, with these states by policy."""
    file = folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps({"worker": pickle.dumps({"filters": {}, "state": state})}))
    if params is not None:
        (folder / "params.json").write_text(json.dumps(params))
    return file


def weights_of(case):
    return next(iter(load_checkpoint(CORPUS / case).policies.values())).weights
