"""Typical times come from the undisturbed turns, and a policy's own slowness stays in them."""

import itertools
import random

import pytest
from helpers import TESTS, codes, invoke_json
from spells import BEST, always, measure, never, now_and_then, reading

import evaluator
from evaluator.measure.probe import Reading
from evaluator.runner import lookout
from evaluator.runner.lookout import WANTED_TURNS, Lookout

TWO_BACKENDS = {("a", "rllib"): lambda call: 1000, ("a", "onnx"): lambda call: 100}


def flat(result):
    return " ".join(evaluator.render(result).split())


def test_on_an_idle_machine_all_turns_count_and_nothing_changes():
    rng = random.Random(0)
    result = measure(never, {("a", "onnx"): lambda call: rng.lognormvariate(4, 0.3)})
    (run,) = result.runs
    assert run.undisturbed_share == 1 and "quiet" not in flat(result)
    assert run.time_us.value == pytest.approx(run.latency_us["action"].p50, rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_slow_spells_change_neither_a_time_nor_a_ratio_and_the_deadline_sees_them(seed):
    result = measure(now_and_then(seed), TWO_BACKENDS, budget="p90=150us")
    rllib, onnx = result.runs
    assert (rllib.time_us.value, onnx.time_us.value, onnx.speedup.ratio) == (1000, 100, 10)
    assert onnx.speedup.high < 10.5 and 0.1 < onnx.undisturbed_share < 0.7
    assert onnx.latency_us["action"].p90 == pytest.approx(180, rel=0.01) and not onnx.budget.met


def test_the_answer_gives_both_times_where_they_differ():
    text = flat(measure(lambda turn: 1.8 if turn % 20 > 5 else 1))
    assert text.startswith("onnx takes 100 (") and "takes 180 us and not 100." in text


def test_without_a_quiet_moment_the_intervals_reach_the_truth_and_the_answer_says_why():
    result = measure(always, TWO_BACKENDS)
    _, onnx = result.runs
    assert onnx.time_us.low < 100 and onnx.speedup.low < 10 < onnx.speedup.high
    assert "no quiet moment" in flat(result) and "no-quiet-moment" in codes(result)


@pytest.mark.parametrize(
    "is_slow",
    [
        pytest.param(
            lambda call: call % 3 == 0,
            marks=pytest.mark.xfail(strict=True, reason="one seed misses the time, yet is_enough"),
        ),
        lambda call: call % 96 < 32,
        lambda call: call % 96 >= 32,
    ],
    ids=["every third step", "the first third", "the last two thirds"],
)
def test_a_policys_own_slow_steps_read_as_on_an_idle_machine(is_slow):
    costs = {("a", "onnx"): lambda call: 500 if is_slow(call) else 100}
    (idle,) = measure(never, costs).runs
    assert idle.undisturbed_share == 1 and idle.latency_us["action"].p90 == pytest.approx(500, 0.01)
    assert idle.time_us.value == pytest.approx(idle.latency_us["action"].p50, rel=0.01)
    runs = [measure(now_and_then(seed), costs).runs[0] for seed in range(12)]
    assert all(run.time_us.low < idle.time_us.value < run.time_us.high for run in runs)
    exact = [run.time_us.value == idle.time_us.value for run in runs if run.undisturbed.is_enough]
    assert len(exact) >= 10 and all(exact)


def test_a_policy_that_slows_over_time_keeps_its_time_and_its_finding():
    costs = {("a", "onnx"): lambda call: 100 + call}
    idle = measure(never, costs)
    truth = idle.runs[0].latency_us["action"].p50
    assert idle.runs[0].time_us.value == pytest.approx(truth, rel=0.01) and "drift" in codes(idle)
    times = [measure(now_and_then(seed), costs).runs[0].time_us for seed in range(20)]
    assert sum(time.low < truth < time.high for time in times) >= 18


def test_the_printed_times_give_every_printed_ratio():
    rng = random.Random(1)
    costs = {
        key: lambda call, us=us: us * rng.lognormvariate(0, 0.1)
        for key, us in zip(
            itertools.product("ab", ("rllib", "onnx")), (900, 80, 1100, 170), strict=True
        )
    }
    result = measure(now_and_then(1), costs)
    a_rllib, a_onnx, b_rllib, b_onnx = [run.time_us.value for run in result.runs]
    speedups = [run.speedup.ratio for run in result.runs[1::2]]
    assert speedups == pytest.approx([a_rllib / a_onnx, b_rllib / b_onnx])
    assert [c.ratio for c in result.comparisons] == pytest.approx(
        [b_rllib / a_rllib, b_onnx / a_onnx]
    )
    assert result.to_dict()["runs"][3]["time_us"]["value"] == b_onnx
    assert flat(result).count(f" {b_onnx:.0f} (") == 2, "in the overview, and among the latencies"


def test_compare_sees_a_slowdown_through_spells_and_no_slowdown_in_them():
    def verdict(before, after, us):
        base, new = measure(before), measure(after, {("a", "onnx"): lambda call: us})
        return evaluator.compare(base, new).comparisons[0].verdict

    assert verdict(now_and_then(4), never, 120) == verdict(never, now_and_then(1), 120) == "slower"
    assert verdict(never, now_and_then(2), 100) == verdict(never, always, 100) == "inconclusive"


def looking(slowness_by_ms, seconds=2):
    now = [0]

    def probe():
        now[0] += 1
        return reading(slowness_by_ms(now[0]))

    own = Lookout(seconds, probe, lambda: now[0] / 1000)
    own.begin([])
    return own, now


def test_it_waits_for_a_quiet_moment_within_one_limit_for_the_whole_command():
    own, now = looking(lambda ms: 1 if 700 <= ms < 710 else 1.8)
    assert own.before_turn(True, True, waits=False) == reading(1.8) and now == [1]
    assert own.before_turn(True, True, waits=True) == reading(1) and now == [701]
    for _ in range(20):
        own.after_turn("run", 0, own.before_turn(True, True, waits=True), True)
    assert 2000 < now[0] < 2050 and own.lacks_quiet(0)


def test_it_lacks_quiet_until_each_part_of_a_repeat_has_some():
    own, _ = looking(never)
    for _ in range(WANTED_TURNS):
        assert own.lacks_quiet(0)
        own.after_turn("run", 0, reading(1), True)
    assert not own.lacks_quiet(0) and own.lacks_quiet(1)


def test_a_command_that_is_slow_throughout_knows_that_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLEVAL_CACHE", str(tmp_path / "cache"))

    def disturbance(piece):
        own = Lookout(0, lambda: Reading(piece, piece, BEST.memory))
        after = own.after_turn("run", 0, reading(1), False)
        own.remember()
        return own.best.disturbance(after)

    assert [disturbance(piece) for piece in (20, 10, 11, 22, 22)] == [1, 1, 1, 2, 2]
    monkeypatch.setattr(lookout, "REMEMBERED_SECONDS", 0)
    assert disturbance(22) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "is_chosen"),
    [
        (["latency"], True),
        (["forward", "--batch-size", 1], True),
        (["latency", "--rate", 2000], False),
        (["throughput", "--workers", 0], False),
    ],
)
def test_real_runs_have_a_time_and_only_unpaced_calls_are_chosen(words, is_chosen):
    (run,) = invoke_json(*words, TESTS / "saved/bundle-1", "--steps", 400, "--repeats", 3)["runs"]
    assert run["time_us"]["value"] > 0 and (run["undisturbed_share"] is not None) == is_chosen
    assert run["steps"] == 1200
