"""Success rates and other entries of an episode's last info."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from helpers import ACTING, SIMULATORS, codes, invoke
from made_results import made, succeeding

import rleval
from rleval.analysis.stats import rate_interval
from rleval.measure.infos import numbers_in, numbers_of_agents
from rleval.result.model import Finding

REACHING = ("--import", SIMULATORS, "--env", "simulators:Reaching", "--env-config", '{"length": 5}')
POLICY = ACTING / "new_shared_simulator"


@pytest.mark.parametrize("count", [1, 5, 20, 100])
def test_a_rates_interval_holds_the_truth_at_any_rate(count):
    rng = np.random.default_rng(count)
    for rate in (0.01, 0.1, 0.5, 0.97):
        intervals = [rate_interval(rng.random(count) < rate) for _ in range(300)]
        assert np.mean([each.low <= rate <= each.high for each in intervals]) >= 0.93
        assert all(0 <= each.low < each.high <= 1 for each in intervals)


@pytest.mark.parametrize("rate", [0, 1])
def test_a_rate_of_0_or_1_is_never_certain(rate):
    facts = {label: {"group": label[0]} for label in ("a1", "a2", "b1", "b2")}
    result = made(*(succeeding(label, [rate] * 20) for label in facts), facts=facts)
    own, group = result.runs[0].info["is_success"], result.groups[1]
    assert own.value == rate and own.high - own.low == pytest.approx(0.168, abs=0.001)
    assert 0.05 < group.info["is_success"].high - group.info["is_success"].low < 0.17
    for comparison in (result.comparisons[0], group.comparison):
        change = comparison.info_change["is_success"]
        assert change.value == 0 and change.low < -0.1 and change.high > 0.1


def test_rates_are_paired_by_seed():
    before = np.arange(400) % 2
    after = before * (np.arange(400) % 10 != 1)
    result = made(succeeding("old", before), succeeding("new", after))
    change = result.comparisons[0].info_change["is_success"]
    assert change.value == pytest.approx(-0.1) and -0.14 < change.low < change.high < -0.06


@pytest.mark.parametrize(("successes", "is_said"), [([0, 1] * 30, True), ([0] + [1] * 59, False)])
def test_a_clear_fall_in_success_is_in_the_answer_although_the_gate_passes(successes, is_said):
    options = {"fail_if_return_drops": 10}
    result = made(succeeding("old", [1] * 60), succeeding("new", successes), **options)
    text = " ".join(rleval.render(result).split())
    assert "return passed" in text and ("Fewer episodes succeed" in text) == is_said


def test_a_rate_is_withheld_with_the_return():
    doubt = Finding(code="module-only", message="It has no connectors.")
    assert not made(succeeding("only", [1, 0]), notes=[doubt]).runs[0].info


def test_any_number_in_an_info_counts_and_nothing_else():
    info = {"a": True, "b": np.float32(0.5), "c": np.array([2]), "d": {"e": np.int8(3)}, 7: 1}
    info |= {"text": "1", "none": None, "nan": float("nan"), "many": np.zeros(2)}
    assert numbers_in(info) == {"a": 1, "b": 0.5, "c": 2, "d.e": 3, "7": 1}


def test_a_flag_that_only_the_winner_sets_is_no_rate_of_all_agents():
    infos = {"x1": {"won": True, "goals": 2}, "x2": {"goals": 0}, "o": {"goals": 4}}
    found = numbers_of_agents(infos | {"__common__": {"draw": 0}}, infos, lambda agent: agent[0])
    assert found["goals"] == {"goals": 2, "x.goals": 1, "o.goals": 4}
    assert "won" not in found and found["draw"] == {"draw": 0} and found["x1.won"] == {"x1.won": 1}


@pytest.mark.slow
def test_the_success_rate_needs_no_flag_and_stands_in_every_output(tmp_path):
    twin = shutil.copytree(POLICY, tmp_path / "twin")
    given = (*REACHING, "--backend", "onnx", "--steps", 50, "--repeats", 2, "--return-episodes", 8)
    saved = tmp_path / "result.json"
    shown = invoke("latency", POLICY, twin, *given, "--info", "stats.distance,flag", "--out", saved)
    result = json.loads(saved.read_text())
    assert {key: mean["value"] for key, mean in result["runs"][0]["info"].items()} == {
        "is_success": 0.25,
        "stats.distance": 1.75,
    }
    assert "info-missing" in codes(result) and "(0.032-0.651)" in shown.stdout
    for form in ("markdown", "latex", "html"):
        assert "0.03" in invoke("report", saved, "--format", form).stdout
    row = list(csv.DictReader(io.StringIO(invoke("report", saved, "--format", "csv").stdout)))[1]
    assert (row["info_is_success"], row["info_is_success_change"]) == ("0.25", "0.0")
    assert "change in is_success" in invoke("compare", saved, saved).stdout
    batched = invoke("throughput", POLICY, *given[:-2], "--workers", 0, "--steps", 400)
    assert "is_success" in batched.stdout


@pytest.mark.slow
def test_a_study_has_the_rate(tmp_path, no_figures):
    given = (*REACHING, "--backend", "onnx", "--steps", 50, "--repeats", 2, "--return-episodes", 8)
    invoke(
        "study", POLICY, *given, "--info", "never", "--only", "latency,forward", "--out", tmp_path
    )
    assert "(0.032-0.651)" in (tmp_path / "report.html").read_text()
    rows = csv.DictReader(io.StringIO(invoke("report", tmp_path, "--format", "csv").stdout))
    assert [(row["info_is_success"], row["info_never"]) for row in rows] == [("0.25", "0.0")] * 4


@pytest.mark.slow
def test_a_key_that_no_episode_has_is_an_error_that_keeps_the_result(tmp_path):
    given = (*REACHING, "--backend", "onnx", "--episodes", 2, "--repeats", 1, "--info", "sucess")
    done = invoke("latency", POLICY, *given, "--out", tmp_path / "result.json", code=2)
    assert "'sucess'" in done.stderr and "is_success, never, stats.distance" in done.stderr
    assert json.loads((tmp_path / "result.json").read_text())["runs"][0]["steps"] == 10
