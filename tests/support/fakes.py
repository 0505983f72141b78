"""A clock that moves only when told to, with an env and an agent whose costs are exact."""

import contextlib
from functools import partial
from types import SimpleNamespace

import numpy as np

import rleval
from rleval.analysis.checks.outcome import failure_of
from rleval.analysis.judging import judge
from rleval.analysis.load_search import LoadSearch
from rleval.measure.agent import Agent
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop, forward_loop
from rleval.measure.samples import RunLog, Work
from rleval.measure.serving import Stages, serving_loop
from rleval.measure.timed_env import TimedEnv
from rleval.options.reading import read_options
from rleval.options.scenario_table import find_scenario
from rleval.result.model import Result, Run
from rleval.scenarios.scenario import summarize_runs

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


class RunningClock(Clock):
    """Each reading takes time, so that a loop which spins on it ends."""

    def __init__(self, reading_us=1):
        super().__init__()
        self.reading_us = reading_us

    def __call__(self):
        self.spend(self.reading_us)
        return self.ns


class Server:
    """`batch_us` gives the time of a batch of so many requests."""

    def __init__(self, clock, batch_us, largest=1):
        self.stages = [
            Stages(n, len, lambda n=n: clock.spend(batch_us(n)), list)
            for n in range(1, largest + 1)
        ]
        self.requests = [None] * (1 + largest)

    def admit(self, agents):
        return agents


def serve(server, clock, load, seed=0):
    ledger = Ledger(Work(seed=seed, load=load), clock=clock)
    serving_loop(server, ledger)(None)
    ledger.pause()
    return ledger.close()


def capacity_log(batch_us, largest=1, clock=None, settings=None, seed=0, **flags):
    """A whole search, on a clock that takes no time."""
    clock = clock or RunningClock(batch_us(1) / 50)
    options = read_options("capacity", flags)
    search = LoadSearch(options, largest, largest * 1e6 / batch_us(largest))
    server = Server(clock, batch_us, largest)
    for part in [*[search.repeat] * options.repeats, search.conclude]:
        schedules, samples = part(), None
        with contextlib.suppress(StopIteration):
            while True:
                samples = serve(server, clock, schedules.send(samples), seed)
    made = log(repeats=0, env=None, batch_size=largest, envs_per_worker=0, **settings or {})
    made.run.env, made.loads, made.scenario = None, search.log, find_scenario("capacity")
    made.options = options
    return made


def capacity(*logs):
    """The result, and what the command would raise."""
    options = logs[0].options
    made = result(*logs, options=dict(options.given))
    judge(made, options)
    return rleval.Result.model_construct(**dict(made)), failure_of(made)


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


def play(work, agent=None, spool=None, oversleep_us=0, **env):
    clock = Clock()

    def sleep(seconds):
        clock.sleep(seconds + oversleep_us / 1e6)

    ledger = Ledger(work, clock=clock, sleep=sleep, spool=spool)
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
