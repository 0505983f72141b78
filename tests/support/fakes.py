"""A clock that moves only when told to, with an env and an agent whose costs are exact."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from evaluator.measure.agent import Agent
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import closed_loop, forward_loop
from evaluator.measure.samples import RunLog, Work
from evaluator.measure.timed_env import TimedEnv
from evaluator.options.scenario_table import find_scenario
from evaluator.result.model import Result, Run
from evaluator.scenarios.scenario import summarize_runs

US = 1000


class Clock:
    def __init__(self):
        self.ns = 10**12

    def __call__(self):
        return self.ns

    def spend(self, us):
        self.ns += round(us * US)

    def sleep(self, seconds):
        self.spend(seconds * 1e6)


class Env:
    """The seed picks the episode's length."""

    def __init__(self, clock, step_us=50, reset_us=700, lengths=(10,), drift_us=0):
        self.clock, self.step_us, self.reset_us = clock, step_us, reset_us
        self.lengths, self.drift_us = lengths, drift_us

    def reset(self, seed):
        self.clock.spend(self.reset_us)
        self.left = self.lengths[seed % len(self.lengths)]
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.clock.spend(self.step_us)
        self.step_us += self.drift_us
        self.left -= 1
        return np.zeros(2, np.float32), 1.0, self.left == 0, False, {}


class FixedAgent(Agent):
    def __init__(self, clock, pre=3, forward=20, post=5, observe=1):
        self.preprocess = lambda latest: clock.spend(pre)
        self.forward = lambda: clock.spend(forward() if callable(forward) else forward)
        self.postprocess = lambda: clock.spend(post) or [0] * 64
        self.observe = lambda slot, step: clock.spend(observe)

    def reset(self, slot, first, seed):
        pass


def play(work, agent=None, spool=None, **env):
    clock = Clock()
    ledger = Ledger(work, clock=clock, sleep=clock.sleep, spool=spool)
    for slot in range(work.envs):
        TimedEnv(Env(clock, **env), ledger, slot)
    closed_loop(FixedAgent(clock, **(agent or {})), ledger)(None)
    return ledger.close()


def play_network(work, agent):
    clock = Clock()
    ledger, costs = Ledger(work, clock=clock), FixedAgent(clock, **(agent or {}))
    network = SimpleNamespace(load=costs.preprocess, compute=costs.forward, fetch=costs.postprocess)
    forward_loop(network, [None], ledger)(None)
    return ledger.close()


def log(mode="latency", work=None, repeats=3, agent=None, env=None, **facts):
    work = work or Work(steps=100)
    settings = {"backend": "onnx", "device": "cpu", "precision": "fp32", "threads": 1, "workers": 0}
    settings |= {"envs_per_worker": work.envs, "batch_size": work.envs, "env": "Fake-v0", **facts}
    shares = [Work(**vars(work) | {"worker": i}) for i in range(work.workers)]
    once = play_network if mode == "forward" else partial(play, **(env or {}))
    played = [[once(share, agent) for share in shares] for _ in range(repeats)]
    made = RunLog(Run(**settings), work, played, nodes=["local"] * work.workers)
    made.scenario = find_scenario(mode)
    return made


def runs(logs):
    return summarize_runs([(each.scenario, each) for each in logs])


def result(*logs, **fields):
    return Result(command=logs[0].scenario.name, runs=runs(logs), **fields)
