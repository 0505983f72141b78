"""The probe between the steps, and how calls are rated by it."""

import numpy as np
import pytest

from rleval.measure.probe import MOST_CALLS, Probe, RatedCalls, Reading
from rleval.runner import best_probe
from rleval.runner.best_probe import BestProbe

MS = 1_000_000


def rated(starts, readings):
    calls = RatedCalls()
    calls.add(np.column_stack([starts, np.add(starts, 10)]), readings, turn=0)
    return calls.calls


def test_a_call_is_rated_by_the_worst_reading_in_each_span_before_it():
    readings = [Reading(ms * MS, 9 if ms == 20 else 1) for ms in range(50)]
    calls = rated([ms * MS + 5 for ms in (19, 20, 24, 25, 32, 33)], readings)
    assert calls["before"].tolist() == [
        [1, 1, 1],
        [9, 9, 9],
        [1, 9, 9],
        [1, 1, 9],
        [1, 1, 9],
        [1, 1, 1],
    ]
    assert calls["after"].tolist() == [9, 1, 1, 1, 1, 1]


def test_a_long_gap_between_readings_is_no_evidence_of_calm():
    readings = [Reading(0, 9), Reading(500 * MS, 1)]
    assert rated([501 * MS], readings)["before"].tolist() == [[1, 9, 9]]


@pytest.mark.parametrize("period", [2, 3, 4, 16, 50])
def test_the_sample_of_a_long_repeat_is_bounded_and_even(period):
    calls = RatedCalls()
    for _ in range(100):
        calls.add(np.ones((1000, 4), np.int64), [Reading(0, 1)], turn=0)
    numbers = calls.calls["number"]
    assert MOST_CALLS / 2 < len(numbers) <= MOST_CALLS
    for groups in (numbers % period, numbers * period // calls.seen):
        assert np.bincount(groups) == pytest.approx(len(numbers) / period, rel=0.15)


def test_waiting_for_the_core_is_a_disturbance_unless_it_was_between_turns():
    waited = [0]
    probe = Probe(lambda: 100, lambda: waited[0])
    waited[0] += MS
    probe.resume(MS)
    assert probe.read(2 * MS).ns == 100
    waited[0] += MS // 5
    assert probe.read(3 * MS).ns > 150


def test_one_lucky_reading_does_not_set_the_best_time():
    times = [100]
    probe = Probe(lambda: times[-1], lambda: 0)
    for now in range(50):
        times.append(10 if now == 7 else 100)
        probe.read(now)
    assert probe.best_ns == 100


def test_a_few_readings_give_a_best_time_too():
    probe = Probe(lambda: 100, lambda: 0)
    for now in range(3):
        probe.read(now)
    assert probe.best_ns == 100


def test_a_command_that_is_slow_throughout_knows_that_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLEVAL_CACHE", str(tmp_path / "cache"))

    def best(ns):
        own = BestProbe("probe", 1.3)
        own.see(ns)
        own.remember()
        return own.ns

    assert [best(ns) for ns in (20, 10, 11, 22, 22)] == [20, 10, 11, 11, 11]
    monkeypatch.setattr(best_probe, "REMEMBERED_SECONDS", 0)
    assert best(22) == 22


def test_a_run_whose_own_load_slows_the_probe_is_held_against_its_own_best(monkeypatch):
    monkeypatch.setattr(best_probe, "REMEMBERED_SECONDS", 0)
    best = BestProbe("probe", 1.3)
    assert best.ns_beside("light") is None
    for run, ns in [("light", 100), ("heavy", 106), ("heavy", 130), ("never quiet", 120)]:
        best.see(ns, run)
    runs = ["light", "heavy", "never quiet", "not probed"]
    assert [best.ns_beside(run) for run in runs] == [100, 106, 100, 100]
