"""The open loop, on a clock that moves only when told to."""

import itertools

import fakes
import numpy as np
import pytest
from fakes import US
from helpers import case_input, open_worker

from rleval.measure.samples import Load
from rleval.measure.serving import arrivals
from rleval.pipeline.policy_loop import agent_maker
from rleval.policy.serving import PolicyServer, batch_sizes


def serve(batch_us, load, largest=1, reading_us=0.5):
    clock = fakes.RunningClock(reading_us)
    return fakes.serve(fakes.Server(clock, batch_us, largest), clock, load)


def due_ns(load):
    return arrivals(load, np.random.default_rng([0, load.number]))


def test_arrivals_are_poisson_and_follow_the_seed():
    load = Load(1000, 20_000, 1)
    gaps = np.diff(due_ns(load)) / 1e6
    assert (gaps.mean(), gaps.std()) == pytest.approx((1, 1), rel=0.03)
    assert (due_ns(load) == due_ns(load)).all() and (
        due_ns(load._replace(number=1)) != due_ns(load)
    ).any()


def test_one_stall_counts_against_every_request_that_it_delays():
    load = Load(2000, 400, 1)
    costs = [100] * 400
    costs[50] = 30_000
    planned = iter(costs)
    samples = serve(lambda _: next(planned, 100), load)
    free_at, expected = 0, []
    for due, cost in zip(due_ns(load), costs, strict=True):
        free_at = max(free_at, due) + (cost + 2) * US  # with four readings of the clock
        expected.append(free_at - due)
    responses = samples.histograms["response"]
    late = sum(ns > 2000 * US for ns in expected)
    assert late > 50 and responses.count_above(2000 * US) == pytest.approx(late, abs=1)
    assert responses.total_ns == pytest.approx(sum(expected), rel=0.002)
    assert samples.histograms["action"].count_above(2000 * US) == 1
    assert sum(samples.ns.values()) == samples.wall_ns and samples.utilisation < 0.3


def test_a_batch_takes_what_is_waiting_up_to_the_largest():
    sizes = []
    samples = serve(lambda n: sizes.append(n) or 1000, Load(5000, 2000, 1), largest=8)
    del sizes[samples.histograms["action"].n :]
    assert sum(sizes) == samples.steps == 2000 and max(sizes) == 8 and 4.5 < np.mean(sizes) < 5.5


def test_a_request_waits_for_company_until_the_batch_is_full():
    alone = serve(lambda _: 100, Load(1, 50, 1, wait_ns=3000 * US), largest=4, reading_us=5)
    assert alone.histograms["response"].percentile(50) == pytest.approx(3115 * US, rel=0.01)
    crowded = serve(lambda _: 100, Load(10_000, 400, 1, wait_ns=50_000 * US), largest=4)
    assert (
        crowded.histograms["action"].n == 100 and crowded.histograms["response"].max_ns < 2000 * US
    )


@pytest.mark.parametrize("largest", [1, 16])
def test_a_queue_grows_from_the_rate_of_full_batches_on(largest):
    for share, number in itertools.product((0.97, 1.01), range(5)):
        load = Load(share * largest * 1000, 700 * largest, 1, number)
        assert serve(lambda _: 996, load, largest, reading_us=1).utilisation == pytest.approx(
            share, abs=0.005
        )


def test_a_slow_spell_after_a_long_schedule_is_no_growing_queue():
    load = Load(40_000, 100_000, 1)
    answered = 0

    def cost(requests):
        nonlocal answered
        answered += requests
        return 1000 if answered > load.requests else 50

    samples = serve(cost, load, largest=16)
    assert samples.histograms["response"].percentile(99) < 200 * US and samples.utilisation < 1


def test_neither_a_flood_nor_a_trickle_takes_long():
    for load in (Load(10**7, 200_000, 1), Load(0.001, 100, 1)):
        clock = fakes.RunningClock(10)
        start = clock.ns
        samples = fakes.serve(fakes.Server(clock, lambda _: 500), clock, load)
        assert clock.ns - start < 0.2e9 and (samples.utilisation > 1) == (load.per_s > 1)
    assert samples.steps * 1e9 / samples.wall_ns == pytest.approx(0.001, rel=0.05)


def test_batches_are_filled_up_by_less_than_a_quarter_on_a_cpu():
    sizes = batch_sizes(100, on_gpu=False)
    assert sizes[-1] == 100 and all(b < 1.25 * (a + 1) for a, b in itertools.pairwise(sizes))
    assert batch_sizes(12, on_gpu=True) == [1, 2, 4, 8, 12]


def agents_and_steps(case):
    path, options = case_input(case)
    worker = open_worker(path, "capacity", **options)
    pipeline = worker.apply(lambda pipeline: pipeline)
    make = agent_maker(pipeline, worker.source.chosen, None, explore=False)
    return make, [each.step for each in pipeline.chosen(pipeline.recordings).rollout.decisions]


@pytest.mark.slow
def test_a_batch_that_is_fed_in_one_copy_acts_as_one_fed_by_row():
    make, steps = agents_and_steps("new_ppo_pendulum_filter")
    server, by_row = PolicyServer([make(1), make(8)], steps), make(8)
    assert server.requests.shape == (len(steps) + 8, 3)
    _, preprocess, forward, postprocess, *_ = server.stages[-1]
    preprocess(server.requests[-11:-3])
    forward()
    by_row.preprocess([*steps[-3:], *steps[:5]])
    by_row.forward()
    assert postprocess().tolist() == by_row.postprocess().tolist()
    assert len(np.unique(postprocess())) > 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "agents", "requests"),
    [("new_ppo_lstm", 200, 3000), ("old_ppo_lstm", 5, 300), ("new_ppo_pong", 20, 120)],
)
def test_agents_in_random_batches_act_as_each_does_alone(case, agents, requests):
    make, steps = agents_and_steps(case)
    by_size = [make(size) for size in batch_sizes(24, on_gpu=False)]
    server = PolicyServer(by_size, steps)
    clock, chance, batches = fakes.RunningClock(10), np.random.default_rng(0), []

    def watched(stages):
        (agent,) = (each for each in by_size if each.engine.batch == stages.rows)

        def remember(asking):
            clock.spend(chance.uniform(0, 3000))
            outputs = agent.engine.peek("outputs")
            batches.append(list(zip(asking, agent.postprocess(), outputs, strict=False)))
            stages.remember(asking)

        return stages._replace(remember=remember)

    server.stages[:] = map(watched, server.stages)
    samples = fakes.serve(server, clock, Load(min(agents * 400, 8000), requests, agents))
    del batches[samples.histograms["action"].n :]
    answers = list(itertools.chain(*batches))
    assert len(answers) == requests and len(set(map(len, batches))) >= min(agents, 6)
    assert len({who for who, *_ in answers}) == agents

    alone, states = make(1), {}
    for number, (who, action, outputs) in enumerate(answers):
        alone.restore(0, states.get(who))
        alone.preprocess([steps[number % len(steps)]])
        alone.forward()
        assert alone.postprocess()[0] == pytest.approx(action, abs=1e-4)
        np.testing.assert_allclose(alone.engine.peek("outputs")[0], outputs, atol=1e-4)
        states[who] = alone.snapshot(0)
