"""One rule for every check, and what CI gets of it."""

import itertools
import json
import random
import re
from xml.etree import ElementTree

import fakes
import numpy as np
import pytest
import simulations
from helpers import TESTS, codes, invoke, invoke_json
from made_results import judged, log, made, with_returns
from scipy import stats

import rleval
from rleval.analysis.stats import group_difference, lowest_mean
from rleval.measure.samples import Work
from rleval.result.model import Agreement, Finding

SAVED = TESTS / "saved/f145f45"
TITLES = {"slowdown": "gate on the time", "return": "gate on the return", "budget": "The budget"}


def opening(result):
    return " ".join(rleval.render(result).partition("\n\n")[0].split())


def name_of(case):
    return f"{case[0].__name__}{case[1]}{case[2] or ''}"


@pytest.mark.slow
@pytest.mark.parametrize("case", simulations.VIOLATIONS, ids=name_of)
def test_a_change_at_the_limit_seldom_passes(case, draws=20):
    """The file of the simulations measures the share itself, on many more draws."""
    simulate, arguments, flags = case
    assert simulations.share(simulate, "passed", draws, *arguments, **flags) <= 0.15


@pytest.mark.parametrize("case", simulations.SOUND, ids=name_of)
def test_what_is_well_within_its_limit_passes(case, draws=10):
    simulate, arguments, flags = case
    assert simulations.share(simulate, "passed", draws, *arguments, **flags) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("case", simulations.ALARMS, ids=lambda case: case[0])
def test_many_comparisons_share_the_risk_of_a_false_alarm(case, draws=20):
    outcome, simulate, arguments, flags = case
    assert simulations.share(simulate, outcome, draws, *arguments, **flags) <= 0.1


@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (5, 2), (2, 5), (5, 5)])
def test_groups_of_unequal_scatter_are_covered(sizes, draws=2000):
    rng = np.random.default_rng(0)
    means = (
        group_difference(rng.normal(0, 1, sizes[0]), rng.normal(0, 3, sizes[1]))
        for _ in range(draws)
    )
    assert sum(abs(mean.value) <= mean.margin() for mean in means) >= 0.935 * draws


@pytest.mark.parametrize(("count", "losses"), [(20, 0), (100, 0), (100, 3), (500, 40), (40, 20)])
def test_the_bound_for_losses_of_one_size_is_clopper_and_pearsons(count, losses):
    values = [-1] * losses + [0] * (count - losses)
    exact = stats.beta.ppf(0.975, losses + 1, count - losses)
    assert -lowest_mean(values, -1, 0.025) == pytest.approx(exact, rel=0.015)


def drawn_command(rng):
    """Policies that may be slower, earn less or be in doubt, under some of the checks."""
    labels = ["old", "new", "newer", "newest"][: rng.choice([2, 2, 3, 4])]
    episodes, repeats = rng.choice([1, 20, 200]), rng.choice([1, 3, 3, 3])
    logs = []
    for label in labels:
        us, earned = 100 * rng.choice([1, 1, 1, 1.1, 2]), rng.choice([100, 100, 100, 90, 30])
        facts = {"label": label, "repeats": repeats, "steps": 12}
        if rng.random() < 0.2:
            agreement = Agreement(actions=rng.choice([0.8, 1]), max_abs_error=1, inputs="env")
            facts |= {"precision": "int8", "agreement": agreement}
        logs.append(with_returns(log(us, **facts), [rng.gauss(earned, 3) for _ in range(episodes)]))
    asked = {"fail_if_slower": 10, "fail_if_return_drops": 10, "budget": "p50=150us"}
    asked = dict(rng.sample(sorted(asked.items()), rng.randint(1, 3)))
    groups = (
        {k: {"group": "ab"[i // 2]} for i, k in enumerate(labels)} if rng.random() < 0.3 else {}
    )
    code = rng.choice([None] * 5 + ["module-only", "free-axis", "wrappers-differ"])
    notes = [Finding(code=code, message="A doubt.")] if code else []
    return judged(*logs, facts=groups, notes=notes, **asked), asked, code


@pytest.mark.parametrize("seed", range(60))
def test_the_exit_code_the_answer_and_the_junit_file_agree_with_the_checks(seed, tmp_path):
    (result, failure), asked, doubt = drawn_command(random.Random(seed))
    is_sound = all(check.passed for check in result.checks)
    assert (failure is None) == is_sound and len({c.kind for c in result.checks}) == len(asked)
    result.save(file := tmp_path / "r.json")
    done = invoke("report", file, "--junit", tmp_path / "r.xml", code=0 if is_sound else 1)
    answer = " ".join(done.stdout.partition("\n\n")[0].split())
    for kind, title in TITLES.items():
        outcomes = {check.outcome for check in result.checks if check.kind == kind}
        said = re.findall(rf"{title}[^:]*?(passed|FAILED, since it cannot judge|FAILED):", answer)
        if "failed" in outcomes:
            assert said == ["FAILED"]
        elif "cannot judge" in outcomes:
            assert said == ["FAILED, since it cannot judge"]
        else:
            assert said == ["passed"] * len(outcomes)
    assert is_sound or "Choose " not in answer
    blocked = {"free-axis": ("slowdown", "budget"), None: ()}.get(doubt, ("return",))
    assert all(c.outcome == "cannot judge" for c in result.checks if c.kind in blocked)
    if doubt == "module-only":
        assert "[module-only]" in answer and "returns " not in answer
    for each in (*result.comparisons, *(group.comparison for group in result.groups)):
        if each and each.gate == "passed":
            assert each.high <= 1.1
        if each and each.gate == "failed":
            assert each.verdict == "slower"
    cases = ElementTree.parse(tmp_path / "r.xml").findall(".//testcase")
    tags = {"passed": "system-out", "failed": "failure", "cannot judge": "error"}
    assert [case[0].tag for case in cases] == [tags[check.outcome] for check in result.checks]


def stalling(label, every, steps=700):
    costs = itertools.cycle([100] * (every - 1) + [20_000 if every > 1 else 100])
    return fakes.log(work=Work(steps=steps), agent={"forward": lambda: next(costs)}, label=label)


@pytest.mark.parametrize("steps", [700, 240])
def test_the_gate_fails_a_stall_that_the_median_hides(steps):
    logs = stalling("old", 1, steps), stalling("new", 40, steps)
    result, failure = judged(*logs, fail_if_slower=20)
    assert "times as slow as old onnx, in time per action (mean)" in failure.cause
    assert "not clearly different" not in opening(result)
    assert not judged(*logs, fail_if_slower=20, metric="p50")[1]
    result, _ = judged(*logs, fail_if_slower=20, metric="p50,p99")
    assert [(c.metric, c.outcome) for c in result.checks] == [("p50", "passed"), ("p99", "failed")]


def test_a_tail_alone_fails_the_gate_too():
    costs = itertools.cycle([100] * 49 + [400])
    new = fakes.log(work=Work(steps=240), agent={"forward": lambda: next(costs)}, label="new")
    assert (
        "time per action (p99)" in judged(stalling("old", 1, 240), new, fail_if_slower=20)[1].cause
    )


def test_a_small_difference_says_why_it_gets_no_verdict():
    assert "which is not clearly over 5% (--min-effect)" in opening(
        made(log(100), log(104, label="new"))
    )


@pytest.mark.parametrize(("oversleep_us", "forward_us"), [(200, 20), (0, 200)])
def test_a_late_response_is_blamed_on_its_true_cause(oversleep_us, forward_us):
    work = Work(steps=50, rate_hz=500, deadline_ms=0.1)
    paced = fakes.log(work=work, agent={"forward": forward_us}, env={"oversleep_us": oversleep_us})
    result, failure = judged(paced, budget="p50=100us", rate=500)
    text = " ".join(f"{rleval.render(result, details=True)} {failure}".split())
    assert ("wakes the loop late" in failure.cause) == ("shrink" not in text) == bool(oversleep_us)
    assert "a late one cost no return" in text


def test_a_policy_that_slows_as_it_runs_meets_no_budget():
    calls = itertools.count()
    slowing = {"forward": lambda: 100 + next(calls) / 5}
    drifting = fakes.log(work=Work(steps=3000), agent=slowing, repeats=2)
    assert "[drift]" in judged(drifting, budget="p50=1s")[1].cause
    in_env = fakes.log(work=Work(steps=3000), env={"drift_us": 1}, repeats=1)
    result, failure = judged(in_env, budget="p50=1s")
    assert "drift" in codes(result) and not failure


def test_a_saved_result_is_judged_by_a_budget(tmp_path):
    made(log(100)).save(old := tmp_path / "old.json")
    made(log(200)).save(new := tmp_path / "new.json")
    assert invoke_json("report", old, "--budget", "p50=150us")["checks"][0]["outcome"] == "passed"
    assert "has a p50 of 20" in invoke("report", new, "--budget", "p50=150us", code=1).stderr
    invoke("compare", new, old, "--budget", "p50=150us")
    (check,) = invoke_json("compare", old, new, "--budget", "p50=150us", code=1)["checks"]
    assert (check["subject"], check["outcome"]) == ("new", "failed")
    assert rleval.load(new, budget=["p50=1ms", "mean=1ms"]).checks[0].passed
    invoke("report", SAVED / "study-returns", "--budget", "p50=0.01us", code=1)


def test_a_boards_result_is_judged_by_a_budget_and_its_wrong_actions_are_named():
    good, wrong = SAVED / "selftest.json", SAVED / "selftest-wrong.json"
    invoke("report", good, "--budget", "p50=1ms")
    assert "many steps at once" in invoke("report", good, "--budget", "p99=1s", code=1).stderr
    invoke("report", good, "--budget", "p50=0.001us", code=1)
    for command in (["report", wrong], ["compare", good, wrong]):
        assert "does not act here as RLlib did" in invoke(*command, code=1).stderr


def test_compare_carries_the_doubts_of_both_results():
    base, new = (made(with_returns(log(100, env_settings={"g": g}), [5] * 99)) for g in (9, 2))
    for other, code in (
        (new, "policies-differ"),
        (rleval.load(SAVED / "module-only.json"), "module-only"),
    ):
        base.runs[0].env = other.runs[0].env
        with pytest.raises(rleval.RunFailed, match=code):
            rleval.compare(base, other, fail_if_return_drops=10)
    base.runs[0].env = new.runs[0].env
    assert rleval.compare(base, new, fail_if_return_drops=10, accept="policies-differ").checks


def test_compare_sets_retrained_groups_against_each_other():
    def trained(returns, digest):
        logs = [with_returns(log(100, label=f"s{i}"), [r] * 200) for i, r in enumerate(returns)]
        facts = {f"s{i}": {"group": "all", "sha256": f"{digest}{i}"} for i in range(len(returns))}
        return made(*logs, facts=facts)

    base, new = trained([94, 100, 106] * 3, "a"), trained([106, 100, 94] * 3, "b")
    (check,) = rleval.compare(base, new, fail_if_return_drops=10).checks
    assert "9 and 9 policies" in check.reason


def test_an_earlier_releases_pass_stands_only_if_its_evidence_does():
    for name in ("equal-returns.json", "compare.json"):
        assert (
            json.loads((SAVED / name).read_text())["details"]["return_gate"]["outcome"] == "passed"
        )
        assert "cannot judge" in invoke("report", SAVED / name, code=1).stderr
    outcomes = {check.kind: check.outcome for check in rleval.load(SAVED / "gates.json").checks}
    assert (outcomes["slowdown"], outcomes["budget"]) == ("passed", "passed")
    assert "may not hold" in invoke("report", SAVED / "capacity.json").stdout


def test_markdown_with_checks_fits_a_pull_request():
    logs = [log(100 + 3 * i, label=f"<b>{i}") for i in range(30)]
    result = made(*logs, fail_if_slower=50)
    short = rleval.render(result, "markdown")
    assert len(short.splitlines()) < 35 and len(short) < 3000 and "<b>" not in short
    assert short.count("| failed") == 10 and "19 more" in short
    assert "Start-up" not in short and "Action latency" in rleval.render(
        result, "markdown", details=True
    )


def test_junit_keeps_text_as_text_and_replaces_no_input(tmp_path):
    made(log(100), log(200, label='<a>&"\x1b'), fail_if_slower=5).save(file := tmp_path / "r.json")
    invoke("report", file, "--junit", tmp_path / "r.xml", code=1)
    root = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert root.get("failures") == "1" and root[0][0].get("name") == '<a>&"\\x1b onnx (p50)'
    assert "also an input" in invoke("compare", file, file, "--junit", file, code=2).stderr
    same = ["--junit", tmp_path / "x", "--out", tmp_path / "x"]
    assert "are both" in invoke("report", file, *same, code=2).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--accept modul-only", "is no finding's code"),
        ("--accept outliers", "puts no figure in doubt"),
        ("--rate 1e-300", "below the limit"),
        ("--deadline-ms 1e300", "beyond the limit"),
        ("--budget p99=1e300s", "beyond the limit of a day"),
        ("--fail-if-slower ten", "such as 10"),
        ("--metric p50,p95", "not 'p95'"),
        ("--axis height", "NAME=LENGTH"),
        ("--axis height=224", "no free axis"),
    ],
)
def test_a_value_that_cannot_be_meant_is_refused_at_once(flags, words):
    assert words in invoke("latency", TESTS / "saved/bundle-1", *flags.split(), code=2).stderr


def saved_as(tmp_path, name, *logs, **given):
    made(*logs, **given).save(tmp_path / name)
    return tmp_path / name


def test_a_policy_that_explores_is_no_baseline_for_one_that_does_not(tmp_path):
    base = saved_as(tmp_path, "base", with_returns(log(200), [14] * 100), explore=True)
    new = saved_as(tmp_path, "new", with_returns(log(100), [14] * 100))
    gates = ("--fail-if-slower", 10, "--fail-if-return-drops", 10)
    result = invoke_json("compare", base, new, *gates, code=1)
    assert [check["outcome"] for check in result["checks"]] == ["cannot judge"] * 2
    vouched = invoke_json("compare", base, new, *gates, "--accept", "work-differs,policies-differ")
    reasons = [check["reason"] for check in vouched["checks"]]
    assert "[work-differs] vouched" in reasons[0] and "[policies-differ] vouched" in reasons[1]


def test_a_paced_run_is_no_baseline_for_one_that_is_not(tmp_path):
    paced = fakes.log(work=Work(steps=50, rate_hz=200, deadline_ms=5))
    files = saved_as(tmp_path, "base", paced), saved_as(tmp_path, "new", fakes.log())
    done = invoke("compare", *files, "--fail-if-slower", 10, "--format", "markdown", code=1)
    assert "base is paced at 200 Hz, and new is not paced" in done.stdout


def test_a_rise_from_repeat_to_repeat_is_a_drift_among_stalls_too():
    rng, calls = random.Random(0), itertools.count()

    def forward():
        return 40 + next(calls) / 20 + (rng.random() < 0.02) * rng.expovariate(1 / 20_000)

    result = made(fakes.log(repeats=20, agent={"forward": forward}), budget="p50=1ms")
    assert result.checks[0].outcome == "cannot judge" and "[drift]" in result.checks[0].reason


def test_the_baselines_drift_is_named_as_the_baselines():
    calls = itertools.count()
    leaking = fakes.log(repeats=10, agent={"forward": lambda: 100 + next(calls)}, label="leak")
    result = made(leaking, fakes.log(repeats=10, label="mended"), fail_if_slower=10)
    assert "[drift] of leak" in result.checks[0].reason


def test_a_budget_spares_the_whole_first_group():
    logs = [log(us, label=label) for label, us in {"a1": 900, "a2": 900, "b1": 9, "b2": 9}.items()]
    facts = {each.run.label: {"group": each.run.label[0]} for each in logs}
    result = made(*logs, facts=facts, budget="p50=100us")
    assert [(each.subject, each.passed) for each in result.checks] == [("b1", True), ("b2", True)]


def test_bad_input_leaves_no_earlier_pass_in_the_junit_file(tmp_path):
    saved, junit, other = saved_as(tmp_path, "r", log(9)), tmp_path / "j.xml", tmp_path / "o.xml"
    invoke("compare", saved, saved, "--budget", "p50=1s", "--junit", junit)
    other.write_text("<testsuites/>")
    for file in (junit, other):
        invoke("compare", saved, tmp_path / "gone", "--budget", "p50=1s", "--junit", file, code=2)
    assert ElementTree.parse(junit).getroot().get("errors") == "1"
    assert other.read_text() == "<testsuites/>"
