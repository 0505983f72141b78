"""Short turns change when a run plays, and nothing else."""

import dataclasses
import io

import fakes
import numpy as np
import pytest
from fakes import US
from helpers import TESTS, case_input, open_worker, play

from rleval.analysis.ratios import as_interval, paired_ratio
from rleval.api.planning import make_plan
from rleval.api.policies import open_policies
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop, in_envs
from rleval.measure.replay import ReplayEnv, TapingEnv
from rleval.measure.samples import Work
from rleval.options.reading import read_options
from rleval.options.scenario_table import find_scenario
from rleval.result.model import Repeat as SavedRepeat
from rleval.runner.repeat import RepeatInPlay, Replay, Turn
from rleval.runner.schedule import Pace, Schedule, balanced, furthest_behind, round_order
from rleval.runner.spec import LoopKey, RunSpec
from rleval.runner.worker import Worker
from rleval.sources.job import Subject
from rleval.system import cores
from rleval.system.os_differences import allowed_cores


class Caches:
    """Three calls after another run's turn are slow. The 250th call of all stalls."""

    def __init__(self, stall=0):
        self.cold, self.calls, self.stall = 0, 0, stall

    def __call__(self):
        self.cold, self.calls = self.cold - 1, self.calls + 1
        return 50_000 if self.calls == self.stall else 90 if self.cold >= 0 else 20


def in_turns(work, batches=7, caches=None, spool=None):
    clock, caches = fakes.Clock(), caches or Caches()

    def loop(env):
        agent = fakes.FixedAgent(clock, forward=caches)
        return in_envs(lambda ledger: closed_loop(agent, ledger), [env], None)

    tape = [[(np.zeros(2), 0.0, False, False, {})] * 5]
    replay = Replay(loop(ReplayEnv(tape)), Ledger(Work(), clock=clock))
    repeat = RepeatInPlay(loop(fakes.Env(clock)), Ledger(work, clock=clock, spool=spool))
    for _ in range(1000):
        clock.spend(30_000)  # the other runs' turns
        caches.cold = 3
        if repeat.take(Turn(batches, warming=3, alone=2), replay):
            return repeat.ledger.close()


@pytest.mark.parametrize("work", [Work(steps=200), Work(episodes=7), Work(steps=7)])
def test_the_books_are_those_of_an_uninterrupted_repeat(work):
    spools = io.BytesIO(), io.BytesIO()
    whole, split = fakes.play(work, spool=spools[0]), in_turns(work, spool=spools[1])
    assert (split.ns, split.wall_ns, split.episodes) == (whole.ns, whole.wall_ns, whole.episodes)
    assert split.histograms["action"] == whole.histograms["action"], "no cold call counts"
    assert spools[0].getvalue() == spools[1].getvalue()
    assert set(split.turn_p50_ns) == {28 * US}
    assert split.histograms["action_alone"].max_ns == 28 * US


@pytest.mark.parametrize("call", range(13, 25))
def test_a_stall_shows_wherever_in_a_turn_it_falls(call):
    histograms = in_turns(Work(steps=50), caches=Caches(stall=call)).histograms
    assert max(histograms[name].max_ns for name in ("action", "action_alone")) > 50_000 * US


def test_each_repeat_keeps_its_own_global_random_numbers():
    def draws(between):
        clock, seen = fakes.Clock(), []
        agent = fakes.FixedAgent(clock, forward=lambda: seen.append(np.random.random()) or 1)
        loop = in_envs(lambda ledger: closed_loop(agent, ledger), [fakes.Env(clock)], None)
        repeat = RepeatInPlay(loop, Ledger(Work(steps=20), clock=clock))
        while not repeat.take(Turn(batches=3), None):
            np.random.random(between)
        return seen

    assert draws(0) == draws(5)


def test_a_replay_gives_what_was_taped_whatever_the_env_does_to_its_arrays():
    class Reusing:
        buffer = np.zeros(1)

        def reset(self, seed):
            return self.buffer, {}

        def step(self, action):
            self.buffer += 1
            return self.buffer, 1.0, False, False, {}

    taping = TapingEnv(Reusing(), tape := [])
    taping.reset(0), taping.step(0), taping.step(0)
    replay = ReplayEnv(tape)
    steps = [replay.reset(), replay.step(9), replay.step(9)]
    assert [step[0][0] for step in steps] == [0, 1, 2] and steps[2][3]


@pytest.mark.parametrize("count", [2, 3, 5])
def test_every_run_is_early_as_often_as_late(count):
    rounds = [balanced(range(count), number) for number in range(2 * count)]
    assert len({sum(order.index(run) for order in rounds) for run in range(count)}) == 1


def test_on_workers_the_policies_of_one_setup_play_back_to_back():
    runs = [RunSpec(setup, workers=2, policy=policy) for policy in (0, 1) for setup in "abc"]
    rounds = [round_order(runs, number) for number in range(12)]
    assert all(order[i].setup == order[i + 1].setup for order in rounds for i in (0, 2, 4))
    assert len({sum(order.index(run) for order in rounds) for run in runs}) == 1


def test_a_fast_runs_slices_are_spread_out_with_its_rivals_beside_them():
    slices = {"slow": 20, "fast": 4}
    done = {RunSpec(setup, workers=2, policy=policy): 0 for policy in (0, 1) for setup in slices}
    played = []
    while done:
        for run in furthest_behind(list(done), done):
            played.append(run)
            done[run] = played.count(run) / slices[run.setup]
            if done[run] == 1:
                del done[run]
    assert all(
        a.without_policy() == b.without_policy() and a != b
        for a, b in zip(played[::2], played[1::2], strict=True)
    )
    fast = [place for place, run in enumerate(played[::2]) if run.setup == "fast"]
    assert len(fast) == 4 and min(np.diff(fast)) >= 5


def test_paired_turns_see_through_a_machine_that_changes_speed():
    rng, runs = np.random.default_rng(0), fakes.result(fakes.log(), fakes.log()).runs
    speed = np.repeat(rng.choice([1, 1.6], 40), rng.integers(15, 60, 40))[:600].reshape(5, 60, 2)
    for side, (run, factor) in enumerate(zip(runs, (100, 110), strict=True)):
        turns = factor * speed[:, :, side] * rng.lognormal(0, 0.02, (5, 60))
        fixed = {"steps": 1, "wall_s": 1, "steps_per_s": 1, "seconds": {}}
        run.repeats = [SavedRepeat(**fixed, time_us=np.median(t), turns_us=list(t)) for t in turns]
        run.turns_per_block = 4
    ratio = as_interval(paired_ratio(*runs))
    assert 1.07 < ratio.low < 1.1 < ratio.high < 1.13


def test_the_interval_covers_how_copies_differ_and_no_more():
    rng, runs = np.random.default_rng(0), fakes.result(fakes.log(), fakes.log()).runs
    fixed = {"steps": 1, "wall_s": 1, "steps_per_s": 1, "seconds": {}, "time_us": 1}

    def ratio(spread):
        for run in runs:
            copies = rng.lognormal(0, spread, (5, 4)).repeat(4, axis=1)
            turns = copies * rng.lognormal(0, 0.002, copies.shape)
            run.repeats = [SavedRepeat(**fixed, turns_us=list(each)) for each in turns]
            run.turns_per_block = 4
        return as_interval(paired_ratio(*runs))

    assert sum(each.low <= 1 <= each.high for each in map(ratio, [0.02] * 200)) >= 184
    assert ratio(0).high < 1.003


def test_the_turns_of_the_whole_episode_count_in_the_ratio():
    base, new = fakes.result(fakes.log(), fakes.log()).runs
    for run, us in ((base, 100), (new, 120)):
        run.turns_per_block, run.episode_turns_us = 4, [us] * 12
        for repeat in run.repeats:
            repeat.turns_us = [100] * 4
    assert paired_ratio(base, new).value == pytest.approx(1.2**0.5), "three blocks of six"


def test_slices_of_time_play_the_same_work_with_the_same_books():
    work, clock = Work(steps=200, envs=3), fakes.Clock()
    envs = [fakes.Env(clock) for _ in range(3)]
    loop = in_envs(lambda ledger: closed_loop(fakes.FixedAgent(clock), ledger), envs, None)
    repeat, ends = RepeatInPlay(loop, Ledger(work, clock=clock)), []
    while not repeat.take(Turn(ns=10_000 * US), None):
        ends.append(repeat.ledger.samples.wall_ns / US)
        clock.spend(30_000)
    split, whole = repeat.ledger.close(), fakes.play(work)
    assert (split.ns, split.wall_ns, split.episodes) == (whole.ns, whole.wall_ns, whole.episodes)
    late = np.diff([0, *ends]) - 10_000
    assert len(ends) == 6 and 0 <= late.min() <= late.max() < 2600, "at most two steps over"


@pytest.mark.skipif(not cores.can_pin(), reason="the system cannot pin")
def test_a_pin_lasts_one_turn():
    before, core = allowed_cores(), cores.quietest_core()
    with cores.pinned(core):
        assert allowed_cores() == {core}
    assert allowed_cores() == before


@pytest.mark.slow
@pytest.mark.parametrize("case", ["new_ppo_lstm", "old_ppo_lstm", "new_multi_agent"])
def test_a_sampler_waits_in_mid_fragment_and_plays_on_as_before(case):
    path, options = case_input(case)
    worker = open_worker(path, backend="rllib", mode="throughput", **options)
    whole = play(worker, envs=2, steps=30)
    key = LoopKey(0, 2)
    work = dataclasses.replace(worker.job.work, envs=2, steps=30, record_actions=True)
    worker.ask(Worker.arm, key, work, False)
    so_far = []
    while isinstance(reply := worker.ask(Worker.play, key, Turn(batches=7)), int):
        so_far.append(reply)
    assert so_far == [14, 28, 42, 56]
    played = [sorted((e.number, e.actions) for e in each.episodes) for each in (whole, reply)]
    assert played[0] == played[1] and sum(reply.ns.values()) == reply.wall_ns


@pytest.mark.parametrize(("backend", "renewed"), [("onnx", [4, 8]), ("c", list(range(1, 9)))])
def test_c_gets_a_fresh_copy_for_each_turn_and_others_for_each_block(backend, renewed):
    options = read_options("latency", {"backend": backend})
    named = open_policies([TESTS / "saved/bundle-1"] * 2, Subject.ALL_POLICIES, options)
    plan, _ = make_plan(find_scenario("latency"), named, options)
    pace = Pace(10_000, 1e-5, may_pin=True, has_replay=True, times_replay=True)
    schedule = Schedule(plan, dict.fromkeys(plan.runs, pace))
    assert [n for n in range(9) if schedule.turn(plan.runs[0], n, None).renews] == renewed
