"""The answer and the tables of `rleval capacity`."""

from collections.abc import Sequence

from rleval.analysis.checks.outcome import by_kind, sentence_of
from rleval.analysis.findings.agreement import LOW_AGREEMENT
from rleval.analysis.findings.capacity import broken_by_stalls
from rleval.analysis.ratios import speedup
from rleval.messages.figures import figure
from rleval.messages.text import counted
from rleval.options.types import Limit, read_limits
from rleval.report import answers, columns
from rleval.report.columns import Column, statistic, table_of
from rleval.report.document import Remark, Table
from rleval.report.numbers import ends, times, with_interval
from rleval.report.tables import BUDGET_WORDS
from rleval.result.capacity import Capacity
from rleval.result.model import Result, Run
from rleval.result.names import measured, names_by_key, run_names

NO_TRANSPORT = "Transport is not included: add the time to send each request and its reply."


def servers(result: Result) -> list[tuple[Run, Capacity]]:
    return [(run, run.capacity) for run in measured(result) if run.capacity]


def limits_of(result: Result) -> list[Limit]:
    return read_limits(result.options["budget"]) if "budget" in result.options else []


def answer(result: Result) -> list[str]:
    if not (runs := [run for run, _ in servers(result)]):
        return answers.checks(result)
    best = _best(runs, result)
    sentences = [*_of_the_best(best, runs, result), _whether_gpu_pays(best, runs)]
    if result.comparisons:
        sentences.append(answers.policy_changes(result))
    for kind, checks in by_kind(result).items():
        if kind != "budget" or not all(check.passed for check in checks):  # else that is said
            sentences.append(sentence_of(kind, result))
    return [*filter(None, sentences), NO_TRANSPORT]


def _rate(run: Run) -> float:
    return run.capacity.requests_per_s.value if run.capacity else 0


def _best(runs: Sequence[Run], result: Result) -> Run:
    """The one to choose. If none meets the budget, the one that comes closest."""
    if result.best is not None:
        return result.runs[result.best]
    return max(runs, key=lambda run: (run.capacity and run.capacity.agents_per_process) or 0)


def _of_the_best(best: Run, runs: Sequence[Run], result: Result) -> list[str]:
    capacity = best.capacity
    assert capacity
    within = " and ".join(f"{each.statistic} within {each.time()}" for each in limits_of(result))
    hz = result.options.get("rate")
    name = names_by_key(runs, without=["batch_size"])[best.key]
    batches = f"batches of up to {best.batch_size}"
    setup = f"{name}, {'one request at a time' if best.batch_size == 1 else batches}"
    if not capacity.confirmed:
        return ["No rate was confirmed, so there is none to plan with."]
    if result.best is None:
        load = "any load"
        if agents := result.options.get("agents"):
            load = f"{counted(agents, 'agent')} at {hz or 0:,g} Hz"
        is_machines = any(map(broken_by_stalls, runs))
        cause = ", since this machine's own stalls break that" if is_machines else ""
        if best.budget and best.budget.met:  # it is unfit or in doubt, which the check explains
            return [f"A run keeps its {within}, but it cannot be recommended."]
        return [f"No run is shown to serve {load} with {within}{cause}.", _cores(capacity, setup)]
    load = f"{_rate(best):,.10g} requests/s"
    if capacity.agents is not None and hz:
        load += f", or {counted(capacity.agents, 'agent')} at {hz:,g} Hz"
    sentences = [f"{_hardware(best)} {load}, with {within}: {setup}."]
    if capacity.judged_s is None:
        sentences.append("An earlier release tested that only briefly, so it may not hold.")
    else:
        sentences.append(f"That held over {figure(capacity.judged_s)} s, so you can plan with it.")
    if (together := capacity.agents_on_one_tick) is not None:
        fit = f"{together:,} {'fits' if together == 1 else 'fit'}"
        sentences.append(f"If all agents ask at the same moment, {fit}.")
    if best.agreement and best.agreement.lowest < LOW_AGREEMENT:
        sentences.append(f"But only {columns.agreement(best)} of its actions are RLlib's.")
    return sentences


def _cores(capacity: Capacity, setup: str) -> str:
    if not (each := capacity.agents_per_process):
        return ""
    served = f"One process serves {each:,} of them ({setup})"
    if capacity.cores_needed is None:
        return f"{served}."
    return f"{served}, so they need {counted(capacity.cores_needed, 'core')} of this speed."


def _hardware(run: Run) -> str:
    if run.device != "cpu":
        return "One GPU serves" if run.on_real_gpu else "The software adapter serves"
    return "One core serves" if run.threads == 1 else f"{run.threads} threads serve"


def _whether_gpu_pays(best: Run, runs: Sequence[Run]) -> str:
    """The best run on a GPU against the best on the CPU, whatever their batch sizes."""
    own = [run for run in runs if run.label == best.label and "requests_per_s" in run.intervals]
    cpu = max((run for run in own if run.device == "cpu"), key=_rate, default=None)
    gpu = max((run for run in own if run.on_real_gpu), key=_rate, default=None)
    if not (cpu and gpu and _rate(best)):
        return ""
    if not _rate(cpu):
        return "The GPU pays: no CPU run is shown to meet the budget."
    if not (_rate(gpu) and (gain := speedup(cpu, gpu))):
        return "The GPU does not pay: no run on it is shown to meet the budget."
    low, high = ends(gain.ratio, gain) or (1, 1)
    verdict = "pays" if low > 1 else "does not pay" if high < 1 else "does not clearly pay"
    return f"The GPU {verdict}: its best run serves {times(gain)} as many as the CPU's."


def served(result: Result) -> Table:
    def of_capacity(run: Run) -> Capacity:
        assert run.capacity
        return run.capacity

    def number(field: str) -> Column:
        return lambda run: "" if (n := getattr(of_capacity(run), field)) is None else f"{n:,}"

    shown: dict[str, Column] = {
        "requests/s": lambda run: f"{_rate(run):,.10g}" if of_capacity(run).confirmed else "-",
        "agents": number("agents"),
    }
    title = "Capacity; batch is the largest, and the times (us) are from arrival to action"
    if "agents" in result.options:
        title = "At this load; batch is the largest, and the times (us) are from arrival to action"
        shown = {
            "budget": lambda run: BUDGET_WORDS[run.budget.met] if run.budget else "",
            "served/s": lambda run: figure(min(run.steps_per_s, of_capacity(run).offered_per_s)),
            "cores": number("cores_needed"),
        }
    shown["all at once"] = number("agents_on_one_tick")
    shown["judged (s)"] = lambda run: figure(s) if (s := of_capacity(run).judged_s) else ""
    shown["mean batch"] = lambda run: f"{of_capacity(run).mean_batch:,.1f}"
    for name in dict.fromkeys(["p50", *(limit.statistic for limit in limits_of(result))]):
        shown[name] = statistic("response", name, interval=False)
    shown["agreement"] = columns.agreement
    return table_of(title, [run for run, _ in servers(result)], shown)


def searched(result: Result) -> Table:
    def rate(run: Run) -> str:
        found = run.intervals.get("requests_per_s")
        return with_interval(found.value, found) if found else ""

    note = Remark(
        "These rates held only in short tests. Use them to compare runs, and not to plan."
    )
    runs = [run for run, _ in servers(result)]
    return table_of("What the searches reached", runs, {"requests/s": rate}, [note])


def curve(result: Result) -> Table:
    found = servers(result)
    rows = [
        [
            *(name, figure(point.offered_per_s), figure(point.served_per_s)),
            *(figure(point.p50_us), figure(point.p99_us)),
            "queue grows" if point.queue_grew else BUDGET_WORDS[point.met],
        ]
        for name, (_, capacity) in zip(run_names([run for run, _ in found]), found, strict=True)
        for point in capacity.curve
    ]
    headers = ["run", "offered/s", "served/s", "p50", "p99", "budget"]
    return Table("The time from arrival to action, by load (us)", headers, rows)
