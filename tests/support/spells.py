"""A machine with slow spells, on a replaceable clock. rleval's own loop plays on it in turns."""

import itertools
import random

import fakes

from evaluator.analysis.judging import judge
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import closed_loop
from evaluator.measure.probe import Best, Reading
from evaluator.measure.samples import RunLog, Work
from evaluator.measure.timed_env import TimedEnv
from evaluator.options.reading import read_options
from evaluator.options.scenario_table import find_scenario
from evaluator.result.model import Run
from evaluator.runner.repeat import RepeatInPlay, Turn

BEST = Best(piece=15_000, memory=100_000)
SETTINGS = {"device": "cpu", "precision": "fp32", "threads": 1, "workers": 0, "env": "Fake-v0"}
SETTINGS |= {"envs_per_worker": 1, "batch_size": 1}


def never(turn):
    return 1


def always(turn):
    return 1.8


def now_and_then(seed):
    """By the turn: slow for about 15 of them, then quiet for about 10."""
    rng, states = random.Random(seed), [True]
    while len(states) < 2000:
        states.append(states[-1] != (rng.random() < (1 / 15 if states[-1] else 1 / 10)))
    return lambda turn: 1.8 if states[turn] else 1


def reading(slowness):
    return Reading(BEST.piece * slowness * 1.04, BEST.piece, BEST.memory)


def measure(slowness, costs=None, repeats=5, turns=16, calls=6, **given):
    """The judged result. `costs` has, by label and backend, the microseconds of each call.

    A spell slows `rllib` more than the others.
    """
    costs = costs or {("a", "onnx"): lambda call: 100}
    work, turn = Work(steps=turns * calls), 0
    logs, agents = {}, {}
    for (label, backend), cost in costs.items():
        log = RunLog(Run(label=label, backend=backend, **SETTINGS), work, nodes=["local"])
        log.scenario, log.best_probe, log.turns_per_block = find_scenario("latency"), BEST, 4
        logs[label, backend] = log

        def forward(cost=cost, power=1.4 if backend == "rllib" else 1, count=itertools.count()):  # noqa: B008
            return cost(next(count)) * slowness(turn) ** power

        agents[label, backend] = {"pre": 0, "post": 0, "observe": 0, "forward": forward}
    for _ in range(repeats):
        playing = {key: _armed(work, agent) for key, agent in agents.items()}
        while playing:
            for key, repeat in list(playing.items()):
                has_ended = repeat.take(Turn(calls), None)
                samples = repeat.ledger.samples
                samples.readings.append((reading(slowness(turn)), reading(slowness(turn + 1))))
                turn += 1
                if has_ended:
                    logs[key].repeats.append([playing.pop(key).ledger.close()])
    result = fakes.result(*logs.values())
    result.checkpoints = [{"label": label} for label in dict.fromkeys(label for label, _ in costs)]
    judge(result, read_options("latency", given))
    return result


def _armed(work, agent):
    clock = fakes.Clock()

    def loop(ledger):
        TimedEnv(fakes.Env(clock, reset_us=0), ledger, 0)
        return closed_loop(fakes.FixedAgent(clock, **agent), ledger)

    return RepeatInPlay(loop, Ledger(work, clock=clock))
