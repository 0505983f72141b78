"""Each rule, on a result that has its evidence and on one that does not."""

import itertools
import re

import fakes
import pytest
import spells
from helpers import TESTS
from made_results import experiment, judged, succeeding, with_returns

import rleval
from rleval.analysis.checks.budget import budget_checks
from rleval.analysis.findings.apply import findings_for
from rleval.analysis.findings.exports import ABOUT_EXPORTS
from rleval.analysis.findings.registry import RULES
from rleval.measure.samples import Work
from rleval.messages.codes import CODES, DOUBTS
from rleval.options.types import read_limits
from rleval.result.model import RUN_KEYS, Agreement, Skipped

QUIET = {"reset_us": 0}
ENDLESS = QUIET | {"lengths": (10**9,)}


def log(mode="latency", work=None, env=QUIET, **settings):
    return fakes.log(mode, work, env=env, **settings)


def result(*logs, command=None, options=None, **settings):
    made = fakes.result(*logs or [log(**settings)], options=options or {"steps": 1})
    made.command = command or made.command
    return made


def changed(made, position=0, **fields):
    made.runs[position] = made.runs[position].model_copy(update=fields)
    return made


def rounded(actions, **facts):
    agreement = Agreement(actions=actions, max_abs_error=0.1, inputs="env", samples=1000, **facts)
    return result(precision="int8", agreement=agreement)


def on(machine, **fields):
    return changed(result(), **fields).model_copy(update={"machine": machine})


def beside(versions):
    return on({"versions": versions})


def verified(outcome):
    facts = {"label": "own.onnx", "verified": {"outcome": outcome, "reason": "it is so"}}
    return result().model_copy(update={"checkpoints": [facts]})


def leaking():
    made = result(work=Work(steps=3000), env=QUIET | {"step_us": 1000}, repeats=1)
    for number, point in enumerate(made.runs[0].series):
        point.rss_mb = 100 + number
    return made


def costs(*pattern):
    return {"forward": itertools.cycle(pattern).__next__}


def traced(**settings):
    return changed(result(**settings), tracemalloc=True)


def budgeted(limit):
    budget_checks(made := result(), read_limits(limit), ())
    return made


def team(limit):
    made = result(log(label="t/a"), log(label="t/b"))
    made.checkpoints = [{"label": f"t/{id}", "policy_id": id, "part_of": "t"} for id in "ab"]
    budget_checks(made, read_limits(limit), ())
    return made


def cut_short(**settings):
    return result(work=Work(episodes=1, max_episode_steps=25), env=ENDLESS, **settings)


def long_log(**settings):
    return log(work=Work(steps=700), **settings)


def at_speed(workload_us):
    made = log()
    for (samples,) in made.repeats:
        samples.fixed_workload_ns = workload_us * 1000
    return made


def compared(base, *new, **fields):
    return rleval.compare(fakes.result(base), fakes.result(*new, **fields))


def earning(before, after):
    return judged(with_returns(log(label="a"), before), with_returns(log(label="b"), after))[0]


def served(largest=1, budget="p99=20ms", agents=10, **changes):
    flags = {"budget": budget, "agents": agents, "rate": 10, "repeats": 1}
    made = fakes.capacity(fakes.capacity_log(lambda _: 2000, largest, **flags))[0]
    made.options |= changes.pop("options", {})
    made.runs[0].capacity = made.runs[0].capacity.model_copy(update=changes)
    return made


def stalling():
    costs = itertools.cycle([2000] * 99 + [100_000])
    flags = {"budget": "p99=20ms", "agents": 10, "rate": 10, "repeats": 1}
    return fakes.capacity(fakes.capacity_log(lambda _: next(costs), **flags))[0]


def woken_late():
    work = Work(steps=50, rate_hz=500, deadline_ms=0.1)
    return result(work=work, env=QUIET | {"oversleep_us": 200})


SLOW = {"forward": 900}


#: By code: a result that must have it, and words that its message must hold.
def sometimes_succeeding():
    made = result()
    made.runs[0].episodes[0].info = {"is_success": 1}
    return made


CASES = {
    "out-of-time": (lambda: result(repeats=1, options={"within": 1}), "asks for 1%"),
    "return-drops": (
        lambda: earning([500] * 20, [200, 201] * 10),
        "b returns 200.5, where a returns 500",
    ),
    "success-drops": (
        lambda: judged(succeeding("a", [1] * 40), succeeding("b", [0, 1] * 20))[0],
        "is_success is 0.5 for b, and 1 for a",
    ),
    "return-may-drop": (lambda: earning([500], [200]), "--return-episodes 40"),
    "replicates-differ": (
        lambda: experiment([({"lr": 1, "seed": 1}, 20, 500), ({"lr": 1, "seed": 2}, 20, 33)]),
        "between 33 and 500",
    ),
    "machine-stalls": (lambda: served(without_policy_us={"p99": 30_000}), "p99 was 30,000 us"),
    "server-stalls": (stalling, "stalled for 100,"),
    "late-wake-ups": (woken_late, "the system woke the loop late"),
    "action-too-slow": (lambda: served(budget="p99=1ms"), "beyond the budget at any load"),
    "queue-grows": (lambda: served(agents=100), "of the 1,000 requests/s"),
    "wait-too-long": (lambda: served(8, options={"max_wait_ms": 19}), "Lower --max-wait-ms"),
    "state-not-kept": (lambda: served(agents_kept=5), "only 5 of its agents"),
    "called-from-python": (lambda: result(backend="c"), "selftest.c"),
    "not-pinned": (lambda: on({"can_pin": False}, pinned=False), "efficiency core"),
    "on-battery": (lambda: on({"on_battery": True}), "Plug it in"),
    "one-copy": (lambda: changed(result(log(), log()), one_copy=True), "only one copy was timed"),
    "env-bound": (result, "63% of its time goes to the env"),
    "model-bound": (lambda: result(agent=SLOW), "94% to the network"),
    "framework-bound": (lambda: result(agent={"observe": 900}), "93% to the framework"),
    "stragglers": (
        lambda: result(
            mode="throughput",
            workers=2,
            work=Work(episodes=2, workers=2),
            env=QUIET | {"lengths": (10, 100)},
        ),
        "wait 45%",
    ),
    "untested-ray": (lambda: beside({"ray": "3.0.0.dev0"}), "Ray 3.0.0"),
    "two-onnxruntimes": (
        lambda: beside({"onnxruntime": "1.22", "onnxruntime-gpu": "1.32"}),
        "pip uninstall",
    ),
    "oversubscribed": (lambda: result(oversubscribed=True), "than cores"),
    "endless-episode": (cut_short, "cut at 25 steps"),
    "cut-return": (lambda: cut_short(env_has_time_limit=True), "not that of a whole episode"),
    "one-action": (lambda: rounded(1, commonest_action=1), "100% of the 1,000 steps"),
    **{code: (lambda code=code: verified(code), "it is so.") for code in ABOUT_EXPORTS},
    "falls-behind": (
        lambda: result(work=Work(steps=50, rate_hz=20_000, deadline_ms=50)),
        "cannot keep --rate 20000",
    ),
    "policies-add-up": (lambda: team("p50=40us"), "as much as 56 us"),
    "long-episode": (lambda: result(env=ENDLESS, options={"seed": 0}), "after 100 steps"),
    "episodes-cut": (
        lambda: result(work=Work(episodes=10_001), env=QUIET | {"lengths": (1,)}, repeats=1),
        "10,000 of 10,001",
    ),
    "episodes-differ": (
        lambda: result(log(), log(backend="torch", env=QUIET | {"lengths": (11,)})),
        "Episode 0",
    ),
    "callback-overhead": (lambda: traced(callbacks=["Tracking"]), "tracemalloc"),
    "tracemalloc": (traced, "tracemalloc"),
    "drift": (
        lambda: result(env=QUIET | {"drift_us": 1}, work=Work(steps=3000), repeats=1),
        "env grew",
    ),
    "memory-growth": (leaking, "MB"),
    "noisy-machine": (lambda: result(agent=costs(*[20] * 100, *[48] * 100)), "100% longer"),
    "no-quiet-moment": (lambda: spells.measure(spells.always), "0% of a run's calls"),
    "page-faults": (lambda: changed(result(), page_faults=30_000), "100 page faults"),
    "seeded-resets": (lambda: result(env={"reset_us": 500}), "36%"),
    "low-agreement": (lambda: rounded(0.9), "90.0% of 1000"),
    "low-precision": (lambda: rounded(0.99), "99.0% of 1000"),
    "outliers": (lambda: result(agent=costs(*[20] * 49, 5000)), "6 of 300"),
    "deadline-missed": (lambda: result(work=Work(steps=50, deadline_ms=0.01)), "100.0%"),
    "faster-backend": (
        lambda: result(log(backend="rllib", agent=SLOW), log(), command="doctor"),
        "28 us on onnx and 908",
    ),
    "warmup-unsettled": (lambda: changed(result(repeats=1), warmup_settled=False), "onnx had not"),
    "policies-differ": (
        lambda: result(log(label="a"), log(label="b", env_settings={"n": 2})),
        "n=2",
    ),
    "info-missing": (sometimes_succeeding, "Only 1 of the 10 episodes"),
    "work-differs": (
        lambda: judged(
            log(label="a"), log(label="b", work=Work(steps=50, rate_hz=50, deadline_ms=20))
        )[0],
        "paced at 50 Hz",
    ),
    "budget-unknown": (lambda: budgeted("p99=1ms"), "662 timed actions, and there were only 300"),
    "tail-grew": (lambda: compared(long_log(), long_log(agent=costs(*[20] * 19, 90))), "3.5x"),
    "too-few-repeats": (lambda: compared(log(), log(repeats=1)), "no interval"),
    "partial-result": (lambda: compared(log(), log(), status="partial"), "partial"),
    "unmatched-runs": (lambda: compared(log(), log(), log(threads=2)), "for 1 run."),
    "machine-speed-changed": (lambda: compared(at_speed(50), at_speed(80)), "1.60x"),
    "software-gpu": (
        lambda: result(device="webgpu", gpu={"name": "Soft", "software": True}),
        "Soft, which is software on the CPU",
    ),
    "partly-on-cpu": (lambda: result(device="webgpu", left_on_cpu=["Selu"]), "leaves Selu to"),
    "copies-in-forward": (
        lambda: result(device="webgpu", gpu={"copies_in_forward": True}),
        "cannot be timed apart",
    ),
    "gpu-verdict": (
        lambda: result(log("forward", agent=SLOW), log("forward", device="cuda")),
        "from batch size 1",
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_a_rule_fires_on_its_evidence(code):
    make, words = CASES[code]
    (message,) = [finding.message for finding in findings_for(make()) if finding.code == code]
    assert words in message


def test_a_healthy_run_has_only_its_bottleneck():
    assert [finding.code for finding in findings_for(result())] == ["env-bound"]


def test_every_rule_is_tested():
    assert {rule.code for rule in RULES} <= CASES.keys()


def test_the_table_and_the_docs_have_every_code_and_no_other():
    files = (TESTS.parent / "evaluator").rglob("*.[cp]*")
    source = " ".join(file.read_text() for file in files if file.suffix in (".py", ".c"))
    used = set(
        re.findall(r'(?:Note\(\s*|coded\(|code=|code = |code\\": \\)"([a-z0-9-]+)\\?"', source)
    )
    used |= {rule.code for rule in RULES} | {"iteration-time"}
    page = (TESTS.parent / "docs/findings.md").read_text()
    assert used == CODES.keys() <= set(re.findall(r"`([a-z0-9-]+)`", page))
    about_doubts = page.partition("## Doubts")[2].partition("\n## ")[0]
    assert all(f"`{code}`" in about_doubts for code in DOUBTS)


def message(made, code):
    return next((f.message for f in findings_for(made) if f.code == code), None)


def skipping(made, **settings):
    fields = made.runs[0].model_dump(include=set(RUN_KEYS)) | settings
    made.skipped = [Skipped(**fields, reason="It has convolutions.\nUse --backend onnx.")]
    return made


def test_advice_names_nothing_that_was_tried_or_skipped():
    assert "--backend" not in message(result(agent=SLOW), "model-bound")
    made = result(agent=SLOW, backend="rllib")
    assert "--backend rllib,onnx" in message(made, "model-bound")
    assert "--backend rllib,onnx" in message(skipping(made, backend="c"), "model-bound")
    assert "--backend" not in message(skipping(made, backend="onnx"), "model-bound")
    made = result(agent=SLOW, agreement=Agreement(actions=1, max_abs_error=0, inputs="env"))
    assert "int8" in message(made, "model-bound")
    assert "int8" not in message(skipping(made, precision="int8"), "model-bound")


def test_advice_names_no_flag_that_was_given():
    made = result(env_settings={"wrappers": ["MaxAndSkipEnv"]})
    assert "--fast-env" in message(made, "env-bound")
    made.flags = ["fast_env"]
    assert "--fast-env" not in message(made, "env-bound")
    made = CASES["stragglers"][0]()
    assert "--steps" not in message(made, "stragglers")
    made.flags = ["episodes"]
    assert "--steps" in message(made, "stragglers")


def test_no_time_limit_is_advised_for_an_episode_that_the_user_cut():
    assert "TimeLimit" in message(cut_short(), "endless-episode")
    assert "TimeLimit" not in message(
        cut_short(options={"max_episode_steps": 25}), "endless-episode"
    )
    assert message(cut_short(env_has_time_limit=True), "endless-episode") is None


@pytest.mark.parametrize(("length", "is_leak"), [(10, False), (500, True)])
def test_the_records_of_short_episodes_are_no_leak(length, is_leak):
    env = QUIET | {"step_us": 100, "lengths": (length,)}
    made = result(work=Work(steps=30_000), env=env, repeats=1)
    series = made.runs[0].series
    for point, steps in zip(series, itertools.accumulate(p.steps for p in series), strict=True):
        point.rss_mb = 480 + steps * 0.2 / 1024
    assert (message(made, "memory-growth") is not None) == is_leak


def test_no_part_is_called_the_limit_without_a_clear_lead():
    def said(step_us):
        made = result(agent={"forward": 100}, env=QUIET | {"step_us": step_us})
        return message(made, "env-bound")

    assert "limited by the env" in said(200) and "no single bottleneck" in said(103)


def test_a_findings_own_figures_justify_it():
    slow_leak = leaking()
    for point in slow_leak.runs[0].series:
        point.steps *= 1000
    assert message(slow_leak, "memory-growth") is None
    busy = result().model_copy(update={"machine": {"busy_percent": 90}})
    assert message(busy, "noisy-machine").startswith("The CPUs were 90% busy")
    assert "busy" not in message(CASES["noisy-machine"][0](), "noisy-machine")


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_int8_is_advised_only_on_a_cpu(device):
    made = result(backend="onnx", device=device, agent=SLOW)
    changed(made, agreement=Agreement(actions=1, max_abs_error=0, inputs="env", samples=200))
    (advice,) = [each.message for each in findings_for(made) if each.code == "model-bound"]
    assert ("int8" in advice) == (device == "cpu")


@pytest.mark.parametrize("verdict", ["inconclusive", "slower"])
def test_no_finding_denies_a_verdict_that_was_given(verdict):
    made = spells.measure(spells.never, {(label, "onnx"): lambda call: 100 for label in "ab"})
    made.comparisons[0].low, made.comparisons[0].verdict = None, verdict
    found = {each.code for each in findings_for(made)}
    assert ("too-few-repeats" in found) == (verdict == "inconclusive")
