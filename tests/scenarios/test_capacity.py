"""`rleval capacity`: the search on a clock that takes no time, and the command itself."""

import itertools

import fakes
import pytest
import simulations
from helpers import CORPUS, KNOWN, TESTS, codes, invoke, invoke_json
from simulations import true_p99_ms

import rleval
from rleval.analysis.findings.capacity import has_stalled

BUNDLE, LSTM = TESTS / "saved/bundle-1", TESTS / "gpu-bundles/lstm"
QUICK = ["--steps", 400, "--repeats", 2]


def text_of(result):
    return " ".join(rleval.render(result).split())


def searched(batch_us=lambda _: 2000, largest=1, **flags):
    return fakes.capacity(fakes.capacity_log(batch_us, largest, **flags))


@pytest.mark.whole_confirmation
def test_the_capacity_is_that_of_the_simulated_queue():
    result, failure = searched(budget="p99=20ms", rate=10, clock=fakes.RunningClock(20))
    (run,) = result.runs
    rate = run.capacity.requests_per_s
    assert true_p99_ms(2.08, rate.value) < 20 < true_p99_ms(2.08, rate.value / 0.88)
    assert (run.capacity.agents_on_one_tick, round(run.capacity.judged_s)) == (9, 10)
    assert rate.low == rate.value < rate.high < 500 and run.capacity.agents == rate.value // 10
    assert not failure and run.budget.met and run.latency_us["response"].p99 <= 20_000
    assert text_of(result).startswith(
        f"One core serves {rate.value:.0f} requests/s, or {run.capacity.agents} agents at 10 Hz, "
        "with p99 within 20 ms: onnx, one request at a time. That held over 10.0 s, so you can "
        "plan with it. If all agents ask at the same moment, 9 fit. Transport is not included"
    )
    offered = [point.offered_per_s for point in run.capacity.curve]
    assert offered == sorted(offered) and offered[0] < rate.value / 5 and offered[-1] > rate.value
    assert list(result.figures()) == ["load"]


@pytest.mark.slow
@pytest.mark.whole_confirmation
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("service_ms", "budget_ms"), [(1, 50), (10, 200)])
def test_the_budget_holds_at_the_reported_rate_in_the_long_run(service_ms, budget_ms, seed):
    capacity = simulations.served(seed, service_ms, budget_ms).capacity
    rate = capacity.requests_per_s.value
    assert true_p99_ms(service_ms, rate) <= budget_ms < true_p99_ms(service_ms, rate / 0.9)
    assert capacity.judged_s >= 10


@pytest.mark.slow
@pytest.mark.whole_confirmation
@pytest.mark.parametrize("case", simulations.OVERLOADS[1:])
def test_a_load_that_short_schedules_would_meet_is_not_met(case):
    run = simulations.served(0, *case)
    assert not run.budget.met and not run.capacity.agents and run.capacity.cores_needed == 2


@pytest.mark.slow
@pytest.mark.whole_confirmation
@pytest.mark.parametrize(("service_ms", "budget_ms", "pause_ms"), [(0.1, 5, 125), (10, 50, 400)])
def test_a_server_that_pauses_every_few_seconds_has_no_capacity(service_ms, budget_ms, pause_ms):
    run = simulations.served(7, service_ms, budget_ms, pause_ms=pause_ms, period_s=5)
    assert not run.budget.met and run.capacity.requests_per_s.value == 0
    assert has_stalled(run) and not run.capacity.queue_grew


@pytest.mark.whole_confirmation
def test_a_light_load_is_served_for_ten_real_seconds_and_not_for_hours():
    result, failure = searched(budget="p99=20ms", rate=0.1, agents=1, repeats=2)
    assert not failure and 10 <= result.runs[0].capacity.judged_s < 15
    assert result.runs[0].capacity.cores_needed == 1


def test_a_stall_in_a_short_schedule_at_a_lower_rate_counts():
    def met(stall_at):
        calls = itertools.count()
        return searched(lambda _: 3e5 if next(calls) == stall_at else 2000, **flags)[0].checks[0]

    flags = {"budget": "p99=50ms", "rate": 10, "agents": 20, "repeats": 2, "max_seconds": 1}
    assert met(stall_at=-1).passed and not met(stall_at=300).passed


@pytest.mark.whole_confirmation
def test_a_loose_budget_is_not_met_by_a_growing_queue():
    result, _ = searched(budget="p99=100s", repeats=2, clock=fakes.RunningClock(50))
    assert 400 < result.runs[0].capacity.requests_per_s.value <= 1e6 / 2200


def test_a_high_rate_is_no_capacity_where_a_low_one_misses():
    flags = {"budget": "p99=6ms", "repeats": 2}
    result, failure = searched(lambda n: 1000 + 50 * n, 16, max_wait_ms=20, **flags)
    assert "--max-wait-ms" in failure.fix and "wait-too-long" in codes(result)
    result, failure = searched(lambda n: 1000 + 50 * n, 16, max_wait_ms=2, **flags)
    assert not failure and result.runs[0].capacity.requests_per_s.value > 5000


class StallingClock(fakes.RunningClock):
    """Stands still for 10 ms of every 100."""

    def spend(self, us):
        super().spend(us)
        if self.ns % 10**8 >= 9 * 10**7:
            self.ns += 10**8 - self.ns % 10**8


def test_the_machines_stalls_are_not_blamed_on_the_policy():
    result, failure = searched(lambda _: 200, budget="p99=3ms", repeats=2, clock=StallingClock(20))
    assert result.runs[0].capacity.requests_per_s.value == 0 and codes(result) == ["machine-stalls"]
    assert "stalls" in failure.fix and "shrink" not in f"{result}{failure}"
    result, failure = searched(budget="p99=0.5ms")
    assert codes(result) == ["action-too-slow"] and "shrink" in failure.fix


@pytest.mark.parametrize(("agents", "met"), [(20, True), (44, False), (10**6, False)])
def test_a_given_load_is_met_or_missed(agents, met):
    result, failure = searched(budget="p99=20ms", rate=10, agents=agents, repeats=2)
    (run,) = result.runs
    assert run.budget.met == met == (failure is None) and run.capacity.agents == agents * met
    assert ("queue-grows" in codes(result)) == (agents > 50)
    each = run.capacity.agents_per_process
    assert each == 20 if met else 28 < each < 39
    assert run.capacity.cores_needed == -(-agents // each)
    assert met or f"so they need {run.capacity.cores_needed:,} cores" in text_of(result)


def test_two_different_loads_are_not_compared_nor_judged_by_another_budget():
    light, heavy = (searched(budget="p99=20ms", rate=hz, agents=10, repeats=2)[0] for hz in (1, 10))
    with pytest.raises(rleval.BadInput, match="differ in rate"):
        rleval.compare(light, heavy)
    with pytest.raises(rleval.BadInput, match="says nothing of another"):
        rleval.render(light, budget="p99=5ms")


def test_the_best_gpu_run_is_set_against_the_best_cpu_run():
    def log(device, largest, fixed_us, row_us):
        flags = {"budget": "p99=20ms", "steps": 700, "settings": {"device": device}}
        return fakes.capacity_log(lambda n: fixed_us + row_us * n, largest, repeats=3, **flags)

    cpu = [log("cpu", 1, 0, 1000), log("cpu", 16, 0, 1000)]
    assert "The GPU pays" in text_of(fakes.capacity(*cpu, log("cuda", 16, 3000, 10))[0])
    assert "The GPU does not pay" in text_of(fakes.capacity(*cpu, log("cuda", 1, 3000, 10))[0])


def test_a_search_that_was_cut_short_is_kept_as_unconfirmed():
    log = fakes.capacity_log(lambda _: 2000, budget="p99=20ms", repeats=2, steps=100)
    log.loads.budget = None
    result = fakes.result(log, options={"budget": "p99=20ms"})
    assert result.runs[0].budget is None and text_of(result).startswith("No rate was confirmed")
    assert result.runs[0].capacity.requests_per_s.value == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "Add one, such as --budget"),
        ("--budget p99=5ms --agents 5", "such as --rate"),
        ("--budget p99=5ms --agents 5000000 --rate 10", "beyond the limit of 10,000,000"),
        ("--budget p99=5ms --agents 99999999999 --rate 1", "beyond the limit"),
        ("--budget p99=5ms --rate 1e300", "beyond the limit"),
        ("--budget p99=5ms --rate 1e-300", "below the limit"),
        ("--budget p99=5ms --batch-size 5000", "limit of 4,096"),
        ("--budget p99=5ms --max-wait-ms -1", "from 0"),
        ("--budget p99=5ms --backend rllib", "cannot serve requests"),
        ("--budget p99=5ms --env Pong", "without an env"),
    ],
)
def test_what_cannot_be_served_is_refused(flags, words):
    assert words in invoke("capacity", BUNDLE, *flags.split(), code=2).stderr


def test_a_study_of_the_capacity_needs_a_budget(tmp_path):
    done = invoke("study", BUNDLE, "--out", tmp_path, "--only", "capacity", code=2)
    assert "needs a budget" in done.stderr


@pytest.mark.slow
def test_the_command_compares_policies_and_its_result_reopens(tmp_path):
    file = tmp_path / "capacity.json"
    flags = ["--budget", "p99=10s", "--rate", 10, "--batch-size", 8, *QUICK, "--out", file]
    shown = invoke("capacity", BUNDLE, LSTM, *flags).stdout
    result = rleval.load(file)
    assert shown.startswith("One core serves") and len(result.comparisons) == 1
    for run in result.runs:
        assert run.agreement.actions == 1 and run.budget.met and len(run.repeats) == 2
        assert 1 <= run.capacity.mean_batch <= run.batch_size
        assert sum(run.seconds.values()) == pytest.approx(run.wall_s)
    assert result.to_dataframe().agents.tolist() == [run.capacity.agents for run in result.runs]
    assert "Latency against load" in invoke("report", file, "--format", "html").stdout
    assert [each.ratio for each in rleval.compare(file, file).comparisons] == [1, 1]


@pytest.mark.slow
def test_a_flood_of_agents_is_missed_in_bounded_memory(monkeypatch, inline_workers):
    monkeypatch.setattr("rleval.policy.serving.MOST_STATE_BYTES", 2**20)
    flags = ["--budget", "p99=5ms", "--agents", 10**7, "--rate", 1, "--batch-size", 8, *QUICK]
    result = invoke_json("capacity", LSTM, *flags, code=1)
    assert result["runs"][0]["capacity"]["queue_grew"] and "state-not-kept" in codes(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        [*KNOWN, "--backend", "torch"],
        [
            CORPUS / "new_dict_tuple_custom/checkpoint",
            "--no-env",
            "--import",
            CORPUS / "new_dict_tuple_custom/user_code.py",
        ],
        [BUNDLE, "--backend", "c"],
        [BUNDLE / "network.onnx"],
    ],
    ids=["custom connector", "nested", "c", "onnx file"],
)
def test_each_kind_of_policy_is_served(arguments, inline_workers):
    load = ["--budget", "p50=10s", "--agents", 50, "--rate", 4, "--batch-size", 4]
    (run,) = invoke_json("capacity", *arguments, *load, "--steps", 20, "--repeats", 1)["runs"]
    assert run["capacity"]["agents"] == 50 and run["latency_us"]["response"]["n"] >= 100


@pytest.mark.slow
def test_a_connector_that_may_read_a_history_puts_the_actions_in_doubt(inline_workers):
    load = ["--budget", "p50=10s", "--agents", 50, "--rate", 4, "--batch-size", 4, *QUICK]
    opening = invoke("capacity", *KNOWN, *load).stdout.partition("\n\n")[0]
    assert "[history-by-row]" in opening


@pytest.mark.parametrize("steps", [5, 700])
def test_a_schedule_too_short_to_fill_a_batch_does_not_hide_a_growing_queue(steps):
    flags = {"budget": "p99=100s", "steps": steps, "repeats": 2}
    result, _ = searched(lambda n: 100 * n, 256, clock=fakes.RunningClock(10), **flags)
    assert 9000 < result.runs[0].capacity.requests_per_s.value < 10_000
