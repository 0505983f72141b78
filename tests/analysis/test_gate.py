"""--fail-if-slower judges the same runs in the same way in a command, `compare` and `study`."""

import functools
import random

import fakes
import pytest
from helpers import CORPUS, TESTS, invoke
from made_results import MACHINE, log

import rleval
from rleval import RunFailed
from rleval.api import measuring
from rleval.report.plots import figures as plots
from rleval.sources.rllib import saved

VERDICTS = TESTS / "cases/verdicts"
BASE, NEW = CORPUS / "new_ppo_cartpole", CORPUS / "old_ppo_cartpole"
OLD_TEAM, NEW_TEAM = VERDICTS / "team_old", VERDICTS / "team_new"
LIMIT = 10
read_once = functools.cache(saved.load_checkpoint)


@pytest.fixture
def costs(monkeypatch):
    """Runs of exact cost stand in for the workers.

    By (checkpoint's name, policy id, backend): the microseconds of an action in each repeat.
    """

    def carry_out(plan, result, skipped, progress):
        logs = []
        for job in plan.jobs:
            for (name, policy, backend), repeats in planted.items():
                if name in job.saved.path.parts and policy == job.policy:
                    facts = {"label": job.label, "backend": backend, "steps": 12, "repeats": 1}
                    first, *later = (log(us, result.command, **facts) for us in repeats)
                    first.repeats += [each.repeats[0] for each in later]
                    logs.append(first)
        result.runs = fakes.runs(logs)

    planted = {}
    monkeypatch.setattr(saved, "load_checkpoint", read_once)
    monkeypatch.setattr(measuring, "carry_out", carry_out)
    monkeypatch.setattr(measuring, "describe_machine", lambda: dict(MACHINE))
    monkeypatch.setattr(plots, "figures", lambda *_: {})
    return planted


def judged(command):
    """The gate's outcome and the result. Only a pass returns without an error."""
    try:
        result, passed = command(), True
    except RunFailed as error:
        result, passed = error.result, False
    outcome = result.details["gate"]["outcome"]
    assert (outcome == "passed") == passed
    return outcome, result


def three_ways(base, new, folder):
    flags = {"no_env": True, "fail_if_slower": LIMIT}
    apart = [rleval.latency(path, no_env=True) for path in (base, new)]
    return [
        judged(lambda: rleval.latency(base, new, **flags)),
        judged(lambda: rleval.compare(*apart, fail_if_slower=LIMIT)),
        judged(lambda: rleval.study([base, new], folder, only="latency", **flags)),
    ]


@pytest.mark.parametrize("seed", range(24))
def test_the_gate_passes_only_what_is_paired_and_within_the_limit(seed, costs, tmp_path):
    rng = random.Random(seed)
    base, new, ids = rng.choice(
        [(BASE, NEW, [None]), (OLD_TEAM, NEW_TEAM, ["a_manager", "b_worker"])]
    )
    factors = []
    for policy in ids:
        for backend in ("onnx", "torch"):
            us = rng.uniform(20, 500)
            factors.append(factor := rng.choice([0.5, 1.0, 1.03] * 3 + [1.2, 2.0]))
            for path, typical in ((base, us), (new, us * factor)):
                repeats = [typical * rng.uniform(0.995, 1.005) for _ in range(4)]
                costs[path.name, policy, backend] = repeats
    if lonely := seed % 4 == 0:
        del costs[rng.choice(list(costs))]
    outcomes = [outcome for outcome, _ in three_ways(base, new, tmp_path)]
    assert len(set(outcomes)) == 1
    assert (outcomes[0] == "passed") == (max(factors) < 1.1 and not lonely)


@pytest.mark.parametrize("seed", range(8))
def test_no_noise_lets_an_interval_beyond_the_limit_pass(seed, costs, tmp_path):
    rng = random.Random(seed)
    for path, typical in ((BASE, 100), (NEW, rng.uniform(100, 160))):
        for backend in ("onnx", "torch"):
            costs[path.name, None, backend] = [typical * rng.lognormvariate(0, 0.3) for _ in "abc"]
    for outcome, result in three_ways(BASE, NEW, tmp_path):
        highest = max(each.high or 99 for each in result.comparisons)
        assert (outcome == "passed") == (highest <= 1 + LIMIT / 100)


def test_namesakes_pair_although_another_policy_is_slower_than_both(costs, tmp_path):
    for team, worker_us in ((OLD_TEAM, 20), (NEW_TEAM, 40)):
        costs[team.name, "a_manager", "torch"] = [300, 301, 302]
        costs[team.name, "b_worker", "torch"] = [worker_us + each for each in (0, 0.1, 0.2)]
    for outcome, result in three_ways(OLD_TEAM, NEW_TEAM, tmp_path):
        assert outcome == "failed"
        assert [round(each.ratio) for each in result.comparisons] == [1, 2]


def test_a_result_twice_as_slow_with_a_wide_interval_cannot_be_judged():
    files = VERDICTS / "steady.json", VERDICTS / "slow_with_a_stall.json"
    assert "cannot judge" in invoke("compare", *files, "--fail-if-slower", 10, code=1).stderr


def test_a_study_pairs_bundles_of_two_precisions_as_a_command_does(costs, tmp_path, monkeypatch):
    exact, rounded = TESTS / "saved/bundle-1", TESTS / "saved/3fdf8da/bundle-int8"
    costs[exact.name, None, "onnx"] = [100, 101, 102]
    costs[rounded.name, None, "onnx"] = [152, 153, 154]
    fake = measuring.carry_out

    def at_saved_precision(plan, result, *rest):
        fake(plan, result, *rest)
        for job, run in zip(plan.jobs, result.runs, strict=True):
            run.precision = job.saved.precision

    monkeypatch.setattr(measuring, "carry_out", at_saved_precision)
    assert [outcome for outcome, _ in three_ways(exact, rounded, tmp_path)] == ["failed"] * 3


def test_a_budget_holds_for_all_of_a_checkpoints_policies_or_for_none(costs):
    costs[OLD_TEAM.name, "a_manager", "torch"] = [300, 301, 302]
    costs[OLD_TEAM.name, "b_worker", "torch"] = [20, 21, 22]
    with pytest.raises(RunFailed, match="summed over its policies, has a p50 of 323 us") as failure:
        rleval.latency(OLD_TEAM, no_env=True, budget="p50=100us")
    assert failure.value.result.best is None
    assert rleval.latency(OLD_TEAM, no_env=True, budget="p50=1ms").best == 0


def test_policies_that_each_meet_a_budget_are_judged_by_their_sum(costs):
    for policy in ("a_manager", "b_worker"):
        costs[OLD_TEAM.name, policy, "torch"] = [60, 60.1, 60.2]
    with pytest.raises(RunFailed, match="summed over its policies") as failure:
        rleval.latency(OLD_TEAM, no_env=True, budget="p50=100us")
    result = failure.value.result
    assert all(run.budget.met for run in result.runs) and result.best is None
    assert rleval.latency(OLD_TEAM, no_env=True, budget="p50=130us").checks[0].passed


def test_a_budget_must_be_met_by_each_later_policy_and_not_by_the_first(costs):
    costs[BASE.name, None, "onnx"] = [100, 100.1, 100.2]
    costs[NEW.name, None, "onnx"] = [107, 107.1, 107.2]
    flags = {"no_env": True, "budget": "p50=104us"}
    with pytest.raises(RunFailed, match="new onnx has a p50 of 10"):
        rleval.latency(BASE, NEW, label="old,new", **flags)
    (check,) = rleval.latency(NEW, BASE, label="old,new", **flags).checks
    assert (check.kind, check.subject, check.outcome) == ("budget", "new", "passed")


def test_every_budget_is_judged_and_no_other_limit_is_dropped(costs):
    costs[BASE.name, None, "onnx"] = [100, 101, 102]
    command = ["latency", BASE, "--no-env"]
    assert "p50=1" in invoke(*command, "--budget", "p50=1us", "--budget", "mean=1s", code=1).stderr
    invoke(*command, "--budget", "p50=1ms", "--budget", "mean=1s")
    twice = invoke(*command, NEW, "--fail-if-slower", 5, "--fail-if-slower", 50, code=2)
    assert "--fail-if-slower is given 2 times" in twice.stderr


@pytest.mark.slow
def test_under_a_rate_the_budget_judges_the_response():
    flags = ["--rate", 200_000, "--deadline-ms", 5, "--budget", "p90=2ms", "--steps", 600]
    done = invoke("latency", TESTS / "saved/bundle-1", "--no-env", *flags, "--repeats", 2, code=1)
    assert "longer for a step than --rate allows" in done.stderr and "Lower --rate" in done.stderr
