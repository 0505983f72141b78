"""A machine with slow spells, on a replaceable clock. rleval's own loop and probe play on it."""

import bisect
import itertools
import random

import fakes

from rleval.analysis.judging import judge
from rleval.measure.cache_probe import CacheProbe
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop
from rleval.measure.probe import BestTimes, Probe
from rleval.measure.samples import RunLog, Work
from rleval.measure.timed_env import TimedEnv
from rleval.options.reading import read_options
from rleval.options.scenario_table import find_scenario
from rleval.result.model import Run
from rleval.runner.repeat import RepeatInPlay, Turn

BEST_NS, BEST_CACHE_NS = 2000, 70_000
SETTINGS = {"device": "cpu", "precision": "fp32", "threads": 1, "workers": 0, "env": "Fake-v0"}
SETTINGS |= {"envs_per_worker": 1, "batch_size": 1}


def never(ms):
    return 1


def always(ms):
    return 1.8


def now_and_then(seed, slow_ms=60, quiet_ms=50):
    rng = random.Random(seed)
    lengths = [rng.expovariate(1 / mean) for mean in (slow_ms, quiet_ms) * 2000]
    changes = list(itertools.accumulate(lengths))
    return lambda ms: 1 if bisect.bisect(changes, ms) % 2 else 1.8


def measure(slowness, costs=None, repeats=5, turns=8, calls=36, unprobed=(), cache=None, **given):
    """The judged result. `costs` has, by label and backend, the microseconds of each call.

    A spell slows `rllib` more than the others. `cache` is how full the shared cache is, by the
    time. That slows a call by its fifth root, as it does Pong.
    """
    costs = costs or {("a", "onnx"): lambda call: 100}
    clock = fakes.Clock()
    clock.ns = 0
    fullness = cache or never
    rereading = CacheProbe(lambda: BEST_CACHE_NS * fullness(clock() / 1e6))
    probe = Probe(lambda: BEST_NS * slowness(clock() / 1e6), lambda: 0, rereading)
    logs, agents = {}, {}
    for (label, backend), cost in costs.items():
        work = Work(steps=turns * calls, is_probed=backend not in unprobed)
        log = RunLog(Run(label=label, backend=backend, **SETTINGS), work, nodes=["local"])
        log.scenario, log.turns_per_block = find_scenario("latency"), 4
        log.best_times = BestTimes(BEST_NS, BEST_CACHE_NS)
        logs[label, backend] = log

        def forward(cost=cost, power=1.4 if backend == "rllib" else 1, count=itertools.count()):  # noqa: B008
            ms = clock() / 1e6
            return cost(next(count)) * slowness(ms) ** power * fullness(ms) ** 0.2

        agents[label, backend] = {"pre": 0, "post": 0, "observe": 0, "forward": forward}
    for _ in range(repeats):
        playing = {
            key: _armed(logs[key].work, agent, clock, probe) for key, agent in agents.items()
        }
        while playing:
            for key, repeat in list(playing.items()):
                if repeat.take(Turn(calls), None):
                    logs[key].repeats.append([playing.pop(key).ledger.close()])
    result = fakes.result(*logs.values())
    result.checkpoints = [{"label": label} for label in dict.fromkeys(label for label, _ in costs)]
    judge(result, read_options("latency", given))
    return result


def _armed(work, agent, clock, probe):
    def loop(ledger):
        TimedEnv(fakes.Env(clock, step_us=500, reset_us=0), ledger, 0)
        return closed_loop(fakes.FixedAgent(clock, **agent), ledger)

    ledger = Ledger(work, clock=clock)
    ledger.probe = probe if work.is_probed else None
    ledger.watches_cache = True
    return RepeatInPlay(loop, ledger)
