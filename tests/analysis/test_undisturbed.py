"""Typical times come from the undisturbed calls, and a policy's own slowness stays in them."""

import itertools
import math
import random

import pytest
from helpers import TESTS, codes, invoke_json
from spells import always, measure, never, now_and_then

import rleval
from rleval.analysis.groups import add_groups
from rleval.analysis.ratios import paired_ratio
from rleval.api.stopping import WAITING_SECONDS, StoppingRule
from rleval.options.reading import read_options

TWO_BACKENDS = {("a", "rllib"): lambda call: 1000, ("a", "onnx"): lambda call: 100}
GROUPS = {"a": 100, "b": 400}


def holds(time, truth):
    return time.too_wide or time.low < truth < time.high


def flat(result):
    return " ".join(rleval.render(result).split())


def test_on_an_idle_machine_all_calls_count_and_nothing_changes():
    rng = random.Random(0)
    result = measure(never, {("a", "onnx"): lambda call: rng.lognormvariate(4, 0.3)})
    (run,) = result.runs
    assert run.undisturbed_share == 1 and "Other programs" not in flat(result)
    assert run.time_us.value == run.latency_us["action"].p50


@pytest.mark.parametrize("seed", range(6))
def test_slow_spells_change_neither_a_time_nor_a_ratio_and_the_deadline_sees_them(seed):
    result = measure(now_and_then(seed), TWO_BACKENDS, budget="p90=150us")
    rllib, onnx = result.runs
    assert (rllib.time_us.value, onnx.time_us.value, onnx.speedup.ratio) == (1000, 100, 10)
    assert onnx.speedup.high < 10.5 and 0.1 < onnx.undisturbed_share < 0.7
    assert onnx.latency_us["action"].p90 == pytest.approx(180, rel=0.01) and not onnx.budget.met


def test_a_light_disturbance_for_most_of_the_time_is_left_out_too():
    (run,) = measure(lambda ms: 1.26 if ms % 150 > 45 else 1, repeats=10).runs
    assert run.latency_us["action"].p50 == pytest.approx(126, rel=0.01)
    assert run.time_us.value == 100


def test_a_ratio_leaves_out_the_light_disturbance_that_its_times_leave_out():
    rllib, onnx = measure(lambda ms: 1.26 if ms % 150 > 45 else 1, TWO_BACKENDS, repeats=10).runs
    rllib.turns_per_block = onnx.turns_per_block = None  # as where a repeat is one turn
    assert onnx.undisturbed_share == 1 and paired_ratio(onnx, rllib).value == pytest.approx(10)


def test_spells_that_the_probe_cannot_see_widen_the_interval():
    def cost(call):
        return 100 if call % 288 < 80 else 112

    (steady,), (run,) = measure(never).runs, measure(never, {("a", "onnx"): cost}).runs
    assert holds(run.time_us, 100) and not holds(steady.time_us, 95)


def test_the_answer_gives_both_times_where_they_differ():
    text = flat(measure(lambda ms: 1.8 if ms % 110 > 35 else 1))
    assert text.startswith("onnx takes 100 (") and "takes 180 us instead of 100." in text


def test_without_a_quiet_moment_the_intervals_reach_the_truth_and_the_answer_says_why():
    result = measure(always, TWO_BACKENDS)
    _, onnx = result.runs
    assert onnx.time_us.low < 100 and onnx.speedup.low < 10 < onnx.speedup.high
    assert "almost throughout" in flat(result) and "no-quiet-moment" in codes(result)


@pytest.mark.parametrize(
    "is_slow",
    [
        lambda call: call % 3 == 0,
        lambda call: call % 3 > 0,
        lambda call: call % 288 < 96,
        lambda call: call % 288 >= 96,
    ],
    ids=["every third step", "two of three steps", "the first third", "the last two thirds"],
)
def test_a_policys_own_slow_steps_read_as_on_an_idle_machine(is_slow):
    costs = {("a", "onnx"): lambda call: 5000 if is_slow(call) else 100}
    (idle,) = measure(never, costs).runs
    assert idle.undisturbed_share == 1 and idle.latency_us["action"].p90 == pytest.approx(
        5000, 0.01
    )
    assert idle.time_us.value == pytest.approx(idle.latency_us["action"].p50, rel=0.01)
    runs = [measure(now_and_then(seed), costs).runs[0] for seed in range(12)]
    assert all(holds(run.time_us, idle.time_us.value) for run in runs)
    exact = [
        run.time_us.value == pytest.approx(idle.time_us.value, 0.01)
        for run in runs
        if run.undisturbed.is_enough
    ]
    assert len(exact) >= 10 and all(exact)


def test_a_policy_that_slows_over_time_keeps_its_time_and_its_finding():
    costs = {("a", "onnx"): lambda call: 100 + call / 5}
    idle = measure(never, costs)
    truth = idle.runs[0].latency_us["action"].p50
    assert idle.runs[0].time_us.value == pytest.approx(truth, rel=0.01) and "drift" in codes(idle)
    results = [measure(now_and_then(seed), costs) for seed in range(20)]
    assert sum(holds(each.runs[0].time_us, truth) for each in results) >= 18
    assert sum("slow down as they go on" in flat(each) for each in results) >= 18


@pytest.mark.parametrize("cost", [lambda call: 100, lambda call: 100 + call % 288])
def test_neither_spells_nor_an_episode_that_gets_harder_are_a_drift(cost):
    results = [measure(now_and_then(seed), {("a", "onnx"): cost}) for seed in range(10)]
    assert not any("drift" in codes(each) for each in results)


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
        return rleval.compare(base, new).comparisons[0].verdict

    assert verdict(now_and_then(4), never, 120) == verdict(never, now_and_then(1), 120) == "slower"
    assert verdict(never, now_and_then(2), 100) == verdict(never, always, 100) == "inconclusive"


def test_a_call_that_outlasts_the_quiet_moments_is_not_called_undisturbed():
    costs = {("a", "onnx"): lambda call: 30_000}
    (run,) = measure(now_and_then(0, slow_ms=20, quiet_ms=10), costs, calls=12).runs
    assert not run.undisturbed.is_enough and run.time_us.low < 30_000


def test_the_quiet_moments_of_a_mostly_busy_machine_give_intervals_that_hold():
    rng = random.Random(0)
    costs = {
        key: lambda call, of=of: of(call) * rng.lognormvariate(0, 0.05)
        for key, of in TWO_BACKENDS.items()
    }
    held = 0
    for seed in range(20):
        rllib, onnx = measure(now_and_then(seed, slow_ms=200, quiet_ms=10), costs).runs
        truths = (rllib.time_us, 1000), (onnx.time_us, 100), (onnx.speedup, 10)
        held += sum(each.low < truth < each.high for each, truth in truths)
    assert held >= 57


@pytest.mark.parametrize(
    ("slowness", "given", "repeats"),
    [(never, {}, 5), (always, {}, 5 + WAITING_SECONDS), (always, {"repeats": 5}, 5)],
)
def test_it_plays_on_for_a_while_if_it_lacks_quiet_moments(slowness, given, repeats, monkeypatch):
    monkeypatch.delenv("RLEVAL_WARMUP_SECONDS")
    result = measure(slowness)
    rule = StoppingRule(lambda: result, read_options("latency", given), False)
    assert next(n for n in itertools.count() if not rule.next_repeat(n, n, 1)) == repeats


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "is_chosen"),
    [
        (["latency"], True),
        (["forward", "--batch-size", 1, "--backend", "onnx"], True),
        (["latency", "--rate", 2000], False),
        (["throughput", "--workers", 0], False),
    ],
)
def test_real_runs_have_a_time_and_only_unpaced_calls_are_chosen(words, is_chosen):
    (run,) = invoke_json(*words, TESTS / "saved/bundle-1", "--steps", 400, "--repeats", 3)["runs"]
    assert run["time_us"]["value"] > 0 and (run["undisturbed_share"] is not None) == is_chosen
    assert run["steps"] == 1200


def deep_from(share, period=288):
    """An early-exit network in an episode that gets harder."""
    return lambda call: 300 if call % period >= (1 - share) * period else 35


@pytest.mark.parametrize(("share", "period"), [(0.56, 288), (0.44, 288), (0.56, 123), (0.65, 100)])
def test_few_quiet_moments_do_not_change_the_mix_of_cheap_and_costly_steps(share, period):
    costs = {("a", "onnx"): lambda call: deep_from(share, period)(call % 288)}
    truth = measure(never, costs).runs[0].time_us.value
    for seed in range(8):
        (run,) = measure(now_and_then(seed, slow_ms=150, quiet_ms=25), costs).runs
        assert holds(run.time_us, truth) and truth / 1.02 < run.time_us.value < truth * 1.9


@pytest.mark.parametrize("slowness", [never, now_and_then(0), now_and_then(1, 150, 25)])
@pytest.mark.parametrize("shares", [(0.46, 0.54), (0.3, 0.65)])
def test_a_ratio_is_that_of_the_medians_though_most_turns_cost_alike(slowness, shares):
    costs = {(label, "onnx"): deep_from(share) for label, share in zip("ab", shares, strict=True)}
    result = measure(slowness, costs, fail_if_slower=50)
    assert [run.time_us.value for run in result.runs] == pytest.approx([35, 300], rel=0.02)
    assert result.checks[0].outcome != "passed"


def test_compare_shows_the_times_and_names_that_the_results_did():
    rng = random.Random(2)
    costs = {(label, "onnx"): lambda call: rng.lognormvariate(4, 0.2) for label in "ab"}
    base = measure(now_and_then(1), {("b", "onnx"): costs["b", "onnx"]})
    new = measure(now_and_then(2), costs)
    new.checkpoints[1] |= {"name": "second"}
    result = rleval.compare(base, new)
    (each,) = result.comparisons
    times = base.runs[0].time_us.value, new.runs[1].time_us.value
    assert (each.base_us, each.new_us) == pytest.approx(times) and result.details["new"] == "second"


def stalling(ms):
    """Another program takes the core now and then."""
    return 40 if ms % 45 < 2 else 1.8 if ms % 45 < 15 else 1


def gate(base, new, **options):
    try:
        return rleval.compare(base, new, fail_if_slower=10, **options).checks[0]
    except rleval.RunFailed as error:
        return error.result.checks[0]


def test_compare_blames_no_policy_for_the_tail_of_a_disturbed_machine():
    idle, disturbed = measure(never), measure(stalling)
    check = gate(idle, disturbed)
    assert check.outcome == "cannot judge" and "other programs disturbed" in check.reason
    assert gate(idle, disturbed, metric="p50").passed and gate(disturbed, idle).passed
    own_stalls = measure(never, {("a", "onnx"): lambda call: 100 if call % 30 else 4000})
    assert gate(idle, own_stalls).outcome == "failed"


@pytest.mark.parametrize("metric", ["mean", "p99"])
def test_a_disturbed_base_hides_no_slowdown(metric):
    base, new = measure(stalling), measure(never, {("a", "onnx"): lambda call: 123})
    assert gate(base, new, metric=metric).outcome == "cannot judge"
    assert rleval.compare(base, new, metric=metric).comparisons[0].verdict == "inconclusive"


def test_a_budget_that_other_programs_may_have_broken_is_missed_and_says_so():
    (tail,), (typical,) = (measure(stalling, budget=b).checks for b in ("p90=150us", "p90=90us"))
    assert tail.outcome == typical.outcome == "failed"
    assert "Other programs" in tail.fix and "Other programs" not in typical.fix
    assert "Other programs disturbed the machine" in flat(measure(stalling))


def test_beside_a_run_that_is_not_probed_the_intervals_reach_the_idle_times():
    result = measure(always, TWO_BACKENDS, unprobed=["rllib"])
    rllib, onnx = result.runs
    assert onnx.undisturbed_share is None and onnx.time_us.value == pytest.approx(180, rel=0.01)
    assert holds(onnx.time_us, 100) and "slowed the machine at times" in flat(result)
    assert holds(rllib.time_us, 1000) and holds(onnx.speedup, 10)
    assert "disturbed" not in flat(measure(never, TWO_BACKENDS, unprobed=["rllib"]))


def test_a_ratio_of_unlike_policies_allows_for_the_next_process():
    costs = {("a", "onnx"): lambda call: 100, ("b", "onnx"): lambda call: 430}
    (unlike,) = measure(never, costs).comparisons
    (alike,) = measure(never, costs | {("b", "onnx"): lambda call: 100}).comparisons
    assert unlike.high > 1.02 * unlike.ratio and alike.high < 1.002


def test_a_disturbance_widens_a_ratio_of_groups_though_their_members_agree():
    costs = {(f"{g}{n}", "onnx"): lambda call, us=us: us for g, us in GROUPS.items() for n in "12"}

    def ratio(slowness):
        result = measure(slowness, costs)
        for facts in result.checkpoints:
            facts["group"] = facts["label"][0]
        add_groups(result)
        return result.groups[1].comparison

    quiet, disturbed = ratio(never), ratio(always)
    assert disturbed.ratio == pytest.approx(quiet.ratio, rel=0.01)
    assert disturbed.low < 0.9 * quiet.low and disturbed.high > 1.1 * quiet.high


def test_seconds_in_which_others_fill_the_shared_cache_are_left_out():
    (run,) = measure(never, cache=lambda ms: 1 if 1700 < ms < 3500 else 2.5, repeats=40).runs
    assert run.latency_us["action"].p50 == pytest.approx(120, rel=0.01)
    assert run.time_us.value == 100 and run.time_us.high < 110


def test_a_cache_that_is_full_throughout_widens_the_interval_and_the_answer_says_so():
    result = measure(never, cache=lambda ms: 2.5)
    assert result.runs[0].time_us.low < 100 and "no-quiet-moment" in codes(result)


def hopping(fast_ms):
    """A machine that has the faster of its two speeds for so long in every 10 ms."""
    return lambda ms: 1 if ms % 10 < fast_ms else 1.22


@pytest.mark.parametrize("fast_ms", [2, 4, 7])
def test_a_machine_that_hops_between_two_speeds_reads_as_at_the_faster(fast_ms):
    (run,) = measure(hopping(fast_ms)).runs
    assert run.time_us.value == pytest.approx(100, rel=0.005) and run.time_us.high < 105
    assert run.undisturbed.probe_us == 2, "the reading that goes with that time"


def test_a_clock_rate_that_wanders_widens_the_times_but_not_their_ratio():
    costs = {("a", "onnx"): lambda call: 2000, ("b", "onnx"): lambda call: 4000}

    def command(start_ms, swing):
        return measure(lambda ms: 1.05 + swing * math.sin((start_ms + ms) / 4000), costs)

    steady, wandering = command(0, 0), [command(start, 0.05) for start in (-4000, 9000)]
    assert steady.runs[0].undisturbed.wander == 0
    for result in wandering:
        time, ratio = result.runs[0].time_us, result.comparisons[0]
        assert time.low < 2010 and time.high > 2190, "the slowest and the fastest next command"
        assert ratio.high < 1.01 * steady.comparisons[0].high


@pytest.mark.parametrize(("cost", "verdict"), [(100, "inconclusive"), (120, "slower")])
@pytest.mark.parametrize("fast_ms", [(2, 7), (7, 2)])
def test_compare_sees_through_the_share_of_time_at_each_speed(cost, verdict, fast_ms):
    base = measure(hopping(fast_ms[0]))
    new = measure(hopping(fast_ms[1]), {("a", "onnx"): lambda call: cost})
    (comparison,) = rleval.compare(base, new).comparisons
    assert (
        comparison.ratio == pytest.approx(cost / 100, rel=0.005) and comparison.verdict == verdict
    )


@pytest.mark.parametrize("slower", [1.13, 1.19, 1.27])
def test_with_spells_and_never_the_faster_speed_the_interval_reaches_it(slower):
    spells = now_and_then(0)
    result = measure(lambda ms: max(spells(ms), slower))
    assert holds(result.runs[0].time_us, 100) and "no-quiet-moment" in codes(result)
