"""The accounting, on a fake clock."""

import io
import itertools

import fakes
import numpy as np
import pytest
from fakes import US, play

from rleval.measure.ledger import MAX_STRETCHES, Ledger
from rleval.measure.observations import EnvFault
from rleval.measure.samples import Work
from rleval.measure.timed_env import TimedEnv
from rleval.measure.warmup import Limits, Settling
from rleval.options.declarations import MAX_LISTED_EPISODES
from rleval.result.histogram import Histogram
from rleval.sources.rllib.phase_timer import PhaseTimer


def test_each_cost_goes_to_its_own_phase_and_they_sum_to_wall_time():
    samples = play(Work(episodes=3))
    per_step = {"preprocess": 3, "forward": 20, "postprocess": 5, "env": 50, "other": 1}
    # Each episode pays for its reset, and none follows the last.
    assert samples.ns == {k: 30 * us * US for k, us in per_step.items()} | {
        "reset": 2100 * US,
        "idle": 0,
    }
    assert sum(samples.ns.values()) == samples.wall_ns
    assert play(Work(steps=5)).first_resets_ns == 700 * US, "under --steps, it is start-up"
    assert [(e.action_ns, e.env_ns) for e in samples.episodes] == [(280 * US, 500 * US)] * 3


@pytest.mark.parametrize(("workers", "envs"), [(1, 1), (1, 2), (1, 8), (2, 1), (2, 3)])
def test_every_layout_pays_for_one_reset_an_episode(workers, envs):
    work = Work(episodes=5, workers=workers, envs=envs)
    log = fakes.log("throughput", work, repeats=1, env={"lengths": (3, 40)}, workers=workers)
    (run,) = fakes.result(log).runs
    assert run.seconds["reset"] == pytest.approx(5 * 700e-6)
    assert sum(run.seconds.values()) == pytest.approx(run.wall_s * workers)
    assert run.seconds["other"] == pytest.approx((run.steps + run.discarded_steps) * 1e-6)


def test_a_batch_is_split_equally_among_its_envs():
    samples = play(Work(episodes=4, envs=4))
    assert samples.histograms["action"].n == 10 and samples.histograms["env"].n == 40
    assert {episode.action_ns for episode in samples.episodes} == {70 * US}


@pytest.mark.parametrize(("workers", "envs"), [(1, 1), (1, 8), (2, 1), (2, 8), (3, 2)])
def test_every_layout_plays_the_same_episodes(workers, envs):
    work = Work(seed=5, episodes=7, workers=workers, envs=envs)
    (run,) = fakes.result(
        fakes.log("throughput", work, env={"lengths": (10, 100)}, workers=workers)
    ).runs
    wanted = [(i, 5 + i, (10, 100)[(5 + i) % 2]) for i in range(7)]
    assert [(e.index, e.seed, e.steps) for e in run.episodes] == wanted
    assert run.steps == 3 * sum(steps for *_, steps in wanted)
    assert run.steps + run.discarded_steps == run.latency_us["action"].n * envs
    assert sum(run.seconds.values()) == pytest.approx(run.wall_s * workers)
    assert run.mean_return.value == pytest.approx(run.steps / 21)


def test_a_step_quota_does_not_favour_short_episodes_in_the_mean_return():
    log = fakes.log("throughput", Work(steps=505, envs=2), env={"lengths": (10, 100)})
    (run,) = fakes.result(log).runs
    assert sum(episode.complete for episode in run.episodes) == 55
    assert (run.mean_return.value, run.mean_return.n) == (55, 10)


def test_an_endless_episode_is_cut_and_marked():
    samples = play(Work(episodes=2, max_episode_steps=25), lengths=(10**9,))
    assert [(e.steps, e.complete, e.capped) for e in samples.episodes] == [(25, False, True)] * 2


def test_a_time_limit_leaves_the_episode_incomplete():
    (episode,) = play(Work(episodes=1, seconds=0.01), lengths=(10**9,)).episodes
    assert (
        not episode.complete and not episode.capped and episode.steps == pytest.approx(127, abs=2)
    )


def test_samples_stay_bounded_on_a_long_run():
    samples = play(Work(episodes=30_000), lengths=(1,), step_us=5000)
    assert len(samples.episodes) == MAX_LISTED_EPISODES and samples.finished_episodes == 30_000
    assert len(samples.series) == MAX_STRETCHES
    assert sum(stretch.steps for stretch in samples.series) == 30_000


def test_pacing_books_sleep_to_idle_and_measures_from_the_due_time():
    costs = itertools.chain([20] * 10, [3500], itertools.repeat(20))
    work = Work(steps=100, rate_hz=1000, deadline_ms=1)
    samples = play(work, {"forward": lambda: next(costs)}, lengths=(10**9,))
    # The slow tick is late, and so are the two that it delays by more than the deadline.
    assert samples.missed_deadlines == 3
    assert samples.wall_ns == (99 * 1000 + 79) * US
    assert samples.ns["other"] == 100 * US and samples.ns["idle"] > 85_000 * US


def test_a_slow_reset_misses_no_deadline():
    samples = play(Work(steps=100, rate_hz=1000, deadline_ms=1), reset_us=50_000)
    assert samples.missed_deadlines == 0


def test_the_spool_has_one_row_per_batch():
    spool = io.BytesIO()
    play(Work(steps=4000, envs=2), spool=spool)
    rows = np.frombuffer(spool.getvalue(), np.int64).reshape(-1, 5)
    assert rows[:, 1:].tolist() == [[3 * US, 20 * US, 5 * US, 100 * US]] * 4000


def test_hooks_inside_hooks_book_each_nanosecond_once():
    clock, timer = fakes.Clock(), PhaseTimer()
    timer.begin(ledger := Ledger(Work(), clock=clock))
    ledger.start()
    network = timer.timed(lambda: clock.spend(20), 1)
    timer.timed(lambda: (clock.spend(3), network(), clock.spend(4)), 0)()
    clock.spend(100)
    timer.timed(lambda: clock.spend(5), 2)()
    ledger.book(*timer.spent)
    spent = {phase: ns / US for phase, ns in ledger.close().ns.items() if ns}
    assert spent == {"preprocess": 7, "forward": 20, "postprocess": 5, "other": 100}


@pytest.mark.parametrize(("decay", "settles"), [(0.0, True), (0.05, False)])
def test_warm_up_ends_once_timings_settle(decay, settles):
    clock, calls = fakes.Clock(), itertools.count()
    ledger = Ledger(Work(steps=300), clock=clock)
    settling = Settling(ledger, Limits())
    TimedEnv(fakes.Env(clock), ledger, 0)
    agent = fakes.FixedAgent(clock, forward=lambda: 2000 * (1 + decay) ** (300 - next(calls)))
    fakes.closed_loop(agent, ledger)(None)
    assert settling.settled == settles
    assert (ledger.close().steps < 300) == settles


@pytest.mark.parametrize(
    "bad",
    [np.array([0, np.nan], np.float32), np.full((9, 9), np.nan), {"a": (1, np.array([np.nan]))}],
)
def test_nan_observations_stop_the_run(bad):
    env = fakes.Env(clock := fakes.Clock())
    env.reset = lambda seed: (np.zeros(bad.shape) if isinstance(bad, np.ndarray) else {}, {})
    env.step = lambda action: (bad, 0.0, False, False, {})
    with pytest.raises(EnvFault):
        TimedEnv(env, Ledger(Work(), clock=clock), 0).step(0)


@pytest.mark.parametrize("seed", range(5))
def test_merged_histograms_give_percentiles_within_half_a_percent(seed):
    values = np.random.default_rng(seed).lognormal(6 + 2 * seed, 1, 5000).astype(np.int64) + 200
    whole, merged = Histogram(), Histogram()
    whole.add(values)
    for chunk in np.array_split(values, 7):
        (part := Histogram()).add(chunk)
        merged.merge(part)
    assert merged == whole
    assert (merged.n, merged.total_ns, merged.max_ns) == (5000, values.sum(), values.max())
    for percent in (50, 90, 99):
        true = np.percentile(values, percent, method="inverted_cdf")
        assert merged.percentile(percent) == pytest.approx(true, rel=0.005)


@pytest.mark.parametrize(("steps", "known"), [(63, []), (64, ["p90"]), (662, ["p90", "p99"])])
def test_a_percentile_with_too_few_samples_is_null(steps, known):
    action = fakes.result(fakes.log(work=Work(steps=steps), repeats=1)).runs[0].latency_us["action"]
    assert [name for name in ("p90", "p99") if getattr(action, name)] == known
