"""Intervals, verdicts and findings, on seeded synthetic data."""

import math

import fakes
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import signal, stats

import rleval
from rleval.analysis.findings.apply import findings_for
from rleval.analysis.ratios import paired_ratio
from rleval.analysis.stats import (
    Mean,
    difference,
    log_interval,
    mean_of,
    middle_mean_over_time,
    steady_rise,
    time_interval,
)
from rleval.cli import main
from rleval.measure.samples import Work
from rleval.report.numbers import with_interval
from rleval.result.estimates import Interval
from rleval.result.model import Repeat, Result, Run


def saved(times, reference=None, command="latency", **fields):
    repeats = [
        Repeat(steps=1, wall_s=1, steps_per_s=1, time_us=t, seconds={}, reference_us=reference)
        for t in times
    ]
    settings = {"backend": "onnx", "device": "cpu", "precision": "fp32", "threads": 1, "workers": 0}
    settings |= {"envs_per_worker": 1, "batch_size": 1, "env": "A-v0", **fields}
    return Result(command=command, runs=[Run(**settings, repeats=repeats)])


def invocation(rng, factor=1.0):
    """Strongly correlated steps, noise between repeats, and a shift that all repeats share."""
    shift = rng.normal(0, 0.02)
    steps = signal.lfilter([1], [1, -0.98], rng.normal(0, 0.01, (5, 500)))
    return saved(100 * factor * np.exp(shift + rng.normal(0, 0.01, 5) + np.median(steps, axis=1)))


def verdict(base, new, **options):
    return rleval.compare(base, new, **options).comparisons[0].verdict


def test_verdicts_are_calibrated_on_correlated_data():
    rng = np.random.default_rng(0)
    same = [(invocation(rng), invocation(rng)) for _ in range(200)]
    assert sum(verdict(*pair) != "inconclusive" for pair in same) <= 10
    assert sum(verdict(*pair, min_effect=0) != "inconclusive" for pair in same) <= 20
    assert (
        sum(verdict(invocation(rng), invocation(rng, 1.2)) == "slower" for _ in range(200)) >= 190
    )


def test_the_interval_covers_the_truth_95_times_in_100():
    rng = np.random.default_rng(1)
    intervals = [log_interval(rng.lognormal(np.log(50), 0.3, 5)) for _ in range(1000)]
    assert 930 <= sum(i.low <= 50 <= i.high for i in intervals) <= 970


def test_many_repeats_on_a_slowly_changing_machine_give_no_falsely_narrow_interval():
    rng = np.random.default_rng(2)
    wandering = signal.lfilter([1], [1, -0.9], rng.normal(0, 0.1, (400, 300)))[:, 100:]
    held = {
        interval: np.mean([(i := interval(np.exp(logs))).low <= 1 <= i.high for logs in wandering])
        for interval in (log_interval, time_interval)
    }
    assert held[log_interval] < 0.5 and held[time_interval] > 0.88


def test_the_ratio_has_welchs_interval():
    base, new = [10, 11, 12, 10.5], [13, 17, 14, 15]
    theirs = stats.ttest_ind(np.log(new), np.log(base), equal_var=False).confidence_interval()
    mine = difference(mean_of(np.log(base)), mean_of(np.log(new))).interval()
    assert [mine.low, mine.high] == pytest.approx(list(theirs))


def test_a_slower_machine_is_no_verdict():
    base, times = saved([100, 101, 99], 50), [120, 121, 119]
    assert verdict(base, saved(times, 50)) == "slower"
    assert verdict(saved(times, 50), base) == "faster"
    result = rleval.compare(base, saved(times, 60))
    assert result.comparisons[0].verdict == "inconclusive"
    assert result.findings[0].code == "machine-speed-changed"
    assert verdict(base, saved([150, 165, 180], 75)) == "inconclusive", "the rest is within noise"
    assert verdict(base, saved([199, 200, 201], 75)) == "slower"


def test_a_run_that_does_not_feel_the_machines_speed_keeps_its_verdict():
    def disturbed(times, calm=2):
        result = saved(times, 80)
        for repeat in result.runs[0].repeats[:calm]:
            repeat.reference_us = 50
        return result

    base = saved([100, 101, 99, 100, 100], 50)
    assert verdict(base, disturbed([120, 123, 122, 123, 124])) == "slower"
    assert verdict(base, disturbed([100, 140, 161, 159, 160])) == "inconclusive"
    assert verdict(base, disturbed([160, 160, 161, 159, 160], calm=1)) == "inconclusive"


def test_two_single_runs_pair_and_their_differences_are_listed():
    new = saved([50, 51], device="cuda", env_settings={"frameskip": 1})
    result = rleval.compare(saved([100, 101]), new)
    assert result.comparisons[0].ratio == pytest.approx(0.5, rel=0.01)
    assert result.details["differences"] == [{"what": "env frameskip", "base": None, "new": 1}]


@pytest.mark.parametrize(
    ("new", "flags", "code", "message"),
    [
        (saved([120, 121, 119]), [], 0, ""),
        (saved([120, 121, 119]), ["--fail-if-slower", "10"], 1, "slower"),
        (saved([90, 160, 120]), ["--fail-if-slower", "10"], 1, "cannot judge"),
        (saved([80, 130, 105]), ["--fail-if-slower", "10"], 1, "cannot judge"),
        (saved([102, 104, 103]), ["--fail-if-slower", "10%"], 0, ""),
        (saved([120]), ["--fail-if-slower", "10"], 1, "cannot judge"),
        (saved([100, 101], command="forward"), [], 2, "one command"),
        (saved([100, 101], env="B-v0"), [], 2, "different envs"),
        (Result(command="latency", runs=saved([1], threads=2).runs * 2), [], 2, "No run matches"),
    ],
)
def test_compare_exit_codes(new, flags, code, message, tmp_path):
    saved([100, 101, 99]).save(tmp_path / "base.json")
    new.save(tmp_path / "new.json")
    done = CliRunner().invoke(
        main, ["compare", str(tmp_path / "base.json"), str(tmp_path / "new.json"), *flags]
    )
    assert done.exit_code == code and message in done.stderr
    assert bool(done.stdout) == (code != 2)


@pytest.mark.parametrize(
    ("value", "low", "high", "shown"),
    [
        (171.234, 168.1, 174.9, "171 (168-175)"),
        (2123.4, 1871.2, 2402.9, "2,120 (1,870-2,400)"),
        (11.9432, 11.901, 11.987, "11.94 (11.90-11.99)"),
        (-20.4, -21.23, -19.57, "-20.4 (-21.2 to -19.6)"),
        (21.0, 21.0, 21.0, "21"),
    ],
)
def test_only_supported_digits_are_printed(value, low, high, shown):
    assert with_interval(value, Interval(value=value, low=low, high=high)) == shown


def test_page_faults_are_named_when_they_cost_time():
    result = fakes.result(fakes.log(), options={"steps": 1})
    for per_step, named in ((1, False), (100, True)):
        result.runs[0].page_faults = per_step * result.runs[0].steps
        assert ("page-faults" in {finding.code for finding in findings_for(result)}) == named


def test_a_trend_is_neither_noise_nor_a_jump_nor_a_plateau():
    x, noise = np.arange(30), np.random.default_rng(0).normal(0, 1, 30)
    assert steady_rise(x, 10 + x + noise).slope == pytest.approx(1, rel=0.1)
    for y in (noise, noise + 20 * (x > 15), np.minimum(x, 10) + noise / 10):
        assert steady_rise(x, y) is None


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, {"env-bound"}),
        ({"agent": {"forward": 900}}, {"model-bound"}),
        ({"agent": {"observe": 900}}, {"framework-bound"}),
        ({"env": {"reset_us": 500}}, {"env-bound", "seeded-resets"}),
        (
            {"env": {"reset_us": 0, "drift_us": 1}, "work": Work(steps=3000), "repeats": 1},
            {"env-bound", "drift"},
        ),
        ({"oversubscribed": True}, {"oversubscribed"}),
        (
            {
                "mode": "throughput",
                "workers": 2,
                "work": Work(episodes=2, workers=2),
                "env": {"lengths": (10, 100), "reset_us": 0},
            },
            {"stragglers"},
        ),
    ],
)
def test_findings_follow_the_evidence(settings, wanted):
    result = fakes.result(fakes.log(**{"env": {"reset_us": 0}, **settings}), options={"steps": 1})
    assert {finding.code for finding in findings_for(result)} == wanted


@pytest.mark.parametrize("freedom", [1, 2, 4, 30])
def test_a_further_scatter_never_narrows_an_interval(freedom):
    for error in (0, 0.001, 0.01, 0.1):
        mean = Mean(0, error, freedom)
        wider = mean.plus_scatter(0.01).margin()
        assert wider == pytest.approx(math.hypot(mean.margin(), 0.0196), rel=0.01)


@pytest.mark.parametrize("count", [10, 20, 80])
@pytest.mark.parametrize("freedom", [1.5, 1000])
def test_the_mean_of_the_middle_half_keeps_its_coverage(count, freedom):
    draws = np.random.default_rng(0).standard_t(freedom, (1000, count))
    means = [middle_mean_over_time(each) for each in draws]
    assert 0.935 <= np.mean([abs(mean.value) <= mean.margin() for mean in means]) <= 0.995


def test_a_few_blocks_in_which_the_machine_changed_speed_do_not_move_a_ratio():
    def run(turns_us):
        (made,) = saved([100] * 5).runs
        made.turns_per_block = 4
        for repeat, own in zip(made.repeats, np.split(turns_us, 5), strict=True):
            repeat.turns_us = own.tolist()
        return made

    base, copy = np.random.default_rng(0).normal(100, 0.5, (2, 80))
    copy[8:16] *= 1.15
    copy[40:48] *= 1.15
    assert paired_ratio(run(base), run(copy)).value == pytest.approx(1, abs=0.005)
