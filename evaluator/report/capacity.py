"""The answer and the tables of `rleval capacity`."""

from collections.abc import Sequence

from evaluator.analysis.findings.agreement import LOW_AGREEMENT
from evaluator.analysis.findings.capacity import broken_by_stalls
from evaluator.analysis.ratios import speedup
from evaluator.messages.text import counted
from evaluator.options.types import Limit, read_limits
from evaluator.report import answers, columns
from evaluator.report.columns import Column, statistic, table_of
from evaluator.report.document import Table
from evaluator.report.numbers import ends, figure, times, with_interval
from evaluator.report.tables import BUDGET_WORDS
from evaluator.result.capacity import Capacity
from evaluator.result.model import Result, Run
from evaluator.result.names import measured, run_names

NO_TRANSPORT = "Transport is not included: no request crossed a socket."


def servers(result: Result) -> list[tuple[Run, Capacity]]:
    return [(run, run.capacity) for run in measured(result) if run.capacity]


def limits_of(result: Result) -> list[Limit]:
    return read_limits(result.options["budget"]) if "budget" in result.options else []


def answer(result: Result) -> list[str]:
    if not (runs := [run for run, _ in servers(result)]):
        return answers.gates(result)
    best = _best(runs, result)
    sentences = [_of_the_best(best, runs, result), _whether_gpu_pays(best, runs)]
    if result.comparisons:
        sentences.append(answers.policy_changes(result))
    return [*filter(None, sentences), *answers.gates(result), NO_TRANSPORT]


def _rate(run: Run) -> float:
    return run.capacity.requests_per_s.value if run.capacity else 0


def _best(runs: Sequence[Run], result: Result) -> Run:
    return max(runs, key=_rate) if result.best is None else result.runs[result.best]


def _of_the_best(best: Run, runs: Sequence[Run], result: Result) -> str:
    capacity = best.capacity
    assert capacity
    within = " and ".join(f"{each.statistic} within {each.time()}" for each in limits_of(result))
    hz = result.options.get("rate")
    if not _rate(best):
        load = "any load"
        if agents := result.options.get("agents"):
            load = f"{counted(agents, 'agent')} at {hz:,g} Hz"
        cause = (
            ", since this machine's own stalls break that"
            if any(map(broken_by_stalls, runs))
            else ""
        )
        return f"No run is shown to serve {load} with {within}{cause}."
    load = f"{_rate(best):,.10g} requests/s"
    if capacity.agents is not None and hz:
        load += f", or {counted(capacity.agents, 'agent')} at {hz:,g} Hz"
    names = run_names(runs, without=["batch_size"])
    name = next(name for name, run in zip(names, runs, strict=True) if run is best)
    batches = (
        "one request at a time" if best.batch_size == 1 else f"batches of up to {best.batch_size}"
    )
    sentence = f"{_hardware(best)} {load}, with {within}: {name}, {batches}."
    if best.agreement and best.agreement.lowest < LOW_AGREEMENT:
        sentence += f" But only {columns.agreement(best)} of its actions are RLlib's."
    return sentence if capacity.confirmed else f"{sentence} That is not confirmed."


def _hardware(run: Run) -> str:
    if run.device != "cpu":
        return "One GPU serves"
    return "One core serves" if run.threads == 1 else f"{run.threads} threads serve"


def _whether_gpu_pays(best: Run, runs: Sequence[Run]) -> str:
    """The best run on a GPU against the best on the CPU, whatever their batch sizes."""
    own = [run for run in runs if run.label == best.label and "requests_per_s" in run.intervals]
    cpu = max((run for run in own if run.device == "cpu"), key=_rate, default=None)
    gpu = max((run for run in own if run.device != "cpu"), key=_rate, default=None)
    if not (cpu and gpu and _rate(best)):
        return ""
    if not _rate(cpu):
        return "The GPU pays: no CPU run meets the budget."
    if not (_rate(gpu) and (gain := speedup(cpu, gpu))):
        return "The GPU does not pay: no run on it meets the budget."
    low, high = ends(gain.ratio, gain) or (1, 1)
    verdict = "pays" if low > 1 else "does not pay" if high < 1 else "does not clearly pay"
    return f"The GPU {verdict}: its best run serves {times(gain)} as many as the CPU's."


def served(result: Result) -> Table:
    def of_capacity(run: Run) -> Capacity:
        assert run.capacity
        return run.capacity

    def requests(run: Run) -> str:
        rate = of_capacity(run).requests_per_s
        return with_interval(rate.value, rate, least_digits=3)

    def agents(run: Run) -> str:
        return "" if (number := of_capacity(run).agents) is None else f"{number:,}"

    shown: dict[str, Column] = {"requests/s": requests, "agents": agents}
    title = "Capacity; batch is the largest, and the times (us) are from arrival to action"
    if "agents" in result.options:
        title = "At this load; batch is the largest, and the times (us) are from arrival to action"
        shown = {
            "budget": lambda run: BUDGET_WORDS[run.budget.met] if run.budget else "",
            "served/s": lambda run: figure(min(run.steps_per_s, of_capacity(run).offered_per_s)),
        }
    shown["mean batch"] = lambda run: f"{of_capacity(run).mean_batch:,.1f}"
    for name in dict.fromkeys(["p50", *(limit.statistic for limit in limits_of(result))]):
        shown[name] = statistic("response", name, interval=False)
    shown["agreement"] = columns.agreement
    return table_of(title, [run for run, _ in servers(result)], shown)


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
