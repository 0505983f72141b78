"""--within, --max-seconds and the gate decide how many repeats are played."""

import fakes
import numpy as np
import pytest
from helpers import TESTS, codes

import rleval
from rleval.analysis.judging import judge
from rleval.analysis.precision import reach
from rleval.api.stopping import StoppingRule
from rleval.options.reading import read_options
from rleval.result.model import Repeat

BUNDLE = TESTS / "saved/bundle-1"
TWO = fakes.result(fakes.log(label="old"), fakes.log(label="new"))
TWO.checkpoints = [{"label": "old"}, {"label": "new"}]


def measure(ratio, noise, seed=0, on_workers=False, **given):
    """Each repeat takes a second. Gives the last look at the result, and the statuses shown."""
    rng, result, looks, shown = np.random.default_rng(seed), TWO.model_copy(deep=True), [], []
    for run in result.runs:
        run.repeats = []

    def so_far():
        looks.append(result.model_copy(update={"options": dict(given)}))
        judge(looks[-1], read_options("latency", given))
        return looks[-1]

    rule = StoppingRule(so_far, read_options("latency", given), True, on_workers)
    while chosen := rule.next_repeat(len(shown), len(shown), 1):
        shown.append(chosen.status)
        for run, us in zip(result.runs, (1, ratio * rng.lognormal(0, noise)), strict=True):
            run.repeats.append(Repeat(steps=1, wall_s=1, steps_per_s=1, time_us=us, seconds={}))
    return looks[-1], shown


def test_by_default_the_repeats_are_fixed():
    assert len(measure(1, 0.2)[1]) == 5 and len(measure(1, 0.2, repeats=300)[1]) == 300


def test_policies_on_workers_add_repeats_unless_the_work_is_given():
    last_look, shown = measure(1, 0.1, on_workers=True)
    assert len(shown) > 5 and 0.04 < reach(last_look) <= 0.05
    assert len(measure(1, 0.01, on_workers=True)[1]) == 5
    assert len(measure(1, 0.9, on_workers=True)[1]) == 60
    for given in ({"repeats": 5}, {"steps": 100}, {"episodes": 2}):
        assert len(measure(1, 0.1, on_workers=True, **given)[1]) == 5


def test_on_workers_only_the_runs_whose_ratio_is_wide_add_repeats():
    logs = [fakes.log(label=label) for label in ("old", "old", "new", "new")]
    result = fakes.result(*logs)
    result.checkpoints = TWO.checkpoints
    for run, backend in zip(result.runs, ("rllib", "onnx") * 2, strict=True):
        run.backend = backend
        times = (1, 2, 1, 2, 1) if (run.label, backend) == ("new", "onnx") else (1,) * 5
        run.repeats = [
            Repeat(steps=1, wall_s=1, steps_per_s=1, time_us=t, seconds={}) for t in times
        ]
    judge(result, read_options("latency", {}))
    rule = StoppingRule(lambda: result, read_options("latency", {}), False, True)
    assert rule.next_repeat(4, 4, 1).places is None
    assert rule.next_repeat(5, 5, 1).places == {1, 3}


def test_within_stops_by_the_width_whatever_the_verdict():
    (same, shown), (_, slower) = (measure(ratio, 0.03, within=1) for ratio in (1, 2))
    assert len(shown) == len(slower) > 20 and 0.008 < reach(same) <= 0.01
    assert shown[2].startswith("repeat 3 of 5, within") and shown[-1][-4:] >= "1.0%"


def test_stopping_by_the_width_keeps_the_interval_honest():
    ratios = [measure(1, 0.03, seed, within=2)[0].comparisons[0] for seed in range(100)]
    assert sum(each.low <= 1 <= each.high for each in ratios) >= 88


def test_repeats_are_the_fewest_and_max_seconds_the_most():
    assert len(measure(1, 0.001, within=5, repeats=9)[1]) == 9
    assert len(measure(1, 0.3, within=1, max_seconds=12)[1]) == 12
    assert len(measure(1, 0.3, within=1)[1]) == 60
    assert len(measure(1, 0.3, max_seconds=3)[1]) == 3


@pytest.mark.parametrize("seed", range(5))
def test_a_gate_measures_on_until_it_can_judge_and_looks_only_when_the_work_has_doubled(seed):
    for ratio, outcome in ((1.2, "failed"), (1.02, "passed")):
        last_look, shown = measure(ratio, 0.06, seed, fail_if_slower=10)
        assert last_look.checks[0].outcome == outcome and len(shown) in (5, 10, 20, 40)
    assert len(measure(1.1, 0.3, seed, fail_if_slower=10, max_seconds=17)[1]) == 17


def test_a_gate_adds_nothing_if_it_can_judge_or_has_its_repeats():
    assert len(measure(1.0, 0.01, fail_if_slower=10)[1]) == 5
    assert len(measure(2.0, 0.01, fail_if_slower=10)[1]) == 5
    assert len(measure(1.14, 0.2, fail_if_slower=10, repeats=4)[1]) == 4


@pytest.mark.slow
def test_a_precision_out_of_reach_ends_with_a_finding():
    result = rleval.forward(BUNDLE, backend="onnx", batch_size=1, within=1e-6, max_seconds=1.5)
    (finding,) = (each for each in result.findings if each.code == "out-of-time")
    assert result.options["within"] == 1e-6 and result.runs[0].wall_s < 3
    assert finding.evidence["reached_percent"] in (None, pytest.approx(100 * reach(result)))


@pytest.mark.slow
def test_the_whole_episode_takes_turns_and_stays_in_the_table(monkeypatch):
    monkeypatch.setattr("rleval.runner.schedule.REPEAT_SECONDS", 0.02)
    monkeypatch.setattr("rleval.runner.schedule.SHORTEST_REPEAT_SECONDS", 0.02)
    result = rleval.latency(BUNDLE, BUNDLE, repeats=2)
    old, new = result.runs
    assert old.episode_turns_us and len(old.episode_turns_us) == len(new.episode_turns_us)
    assert [(e.index, e.complete) for e in old.episodes] == [(0, True)]
    assert old.episodes[0].action_s > 0 and old.steps == new.steps and len(old.repeats) == 2
    assert not {"episodes-differ", "one-copy", "out-of-time"} & set(codes(result))
