"""Whether a GPU pays: the best CPU run against the best GPU run, at each batch size."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from evaluator.analysis import ratios
from evaluator.analysis.agreement_rules import LOW_AGREEMENT
from evaluator.analysis.rules import Found, Severity, rule
from evaluator.result.model import ACTION_PHASES, Result, Run
from evaluator.result.names import scenario_of
from evaluator.scenarios import LATENCY, Scenario

#: One batch size's evidence.
Entry = dict[str, Any]


@rule("gpu-verdict", Severity.LIMIT, each=True)
def gpu_verdicts(result: Result) -> list[Found]:
    """One for each policy and worker count, since more workers are more hardware."""
    scenario = scenario_of(result) or LATENCY
    has_env = not (result.options.get("no_env") or result.options.get("observations"))
    groups: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for run in result.runs:
        if run.figures() and not (run.agreement and run.agreement.lowest < LOW_AGREEMENT):
            groups[run.label, run.workers].append(run)
    several_policies = len({run.label for run in result.runs}) > 1
    verdicts = []
    for (label, workers), runs in groups.items():
        sizes = [_entry(cpu, gpu, scenario, has_env) for cpu, gpu in _best_pairs(runs)]
        if not sizes:
            continue
        subject = [label] if several_policies else []
        if workers:
            subject.append(_counted(workers, "worker"))
        wins_from = _wins_from(sizes)
        message = _message(sizes, wins_from, scenario)
        if subject:
            message = f"{', '.join(subject)}: {message}"
        verdicts.append(
            Found(message, wins_from=wins_from, sizes=sizes, label=label, workers=workers)
        )
    return verdicts


def _best_pairs(runs: Sequence[Run]) -> list[tuple[Run, Run]]:
    pairs = []
    for size in sorted({run.batch_size for run in runs}):
        ranked = sorted(
            (run for run in runs if run.batch_size == size),
            key=lambda run: geometric_mean(run.figures()),
        )
        cpus = [run for run in ranked if run.device == "cpu"]
        gpus = [run for run in ranked if run.device != "cpu"]
        if cpus and gpus:
            pairs.append((cpus[0], gpus[0]))
    return pairs


def _entry(cpu: Run, gpu: Run, scenario: Scenario, has_env: bool) -> Entry:
    speedup = ratios.speedup(cpu, gpu)
    assert speedup
    entry = {"batch_size": cpu.batch_size, **speedup.model_dump()}
    entry |= {"cpu": _settings(cpu), "gpu": _settings(gpu)}
    if scenario.on_workers:  # its ratio is the whole loop's already
        busy = sum(cpu.seconds.values()) - cpu.seconds["idle"]
        rest = busy - sum(cpu.seconds[phase] for phase in ACTION_PHASES)
        if rest > 0:
            entry |= {"loop_speedup": speedup.ratio, "loop_limit": busy / rest}
        return entry
    env_us = cpu.latency_us["env"].mean if has_env and "env" in cpu.latency_us else cpu.env_step_us
    if env_us:
        envs, on_cpu = env_us * cpu.batch_size, cpu.latency_us["action"].p50
        entry["loop_speedup"] = (envs + on_cpu) / (envs + on_cpu / speedup.ratio)
        entry["loop_limit"] = (envs + on_cpu) / envs
    return entry


def _settings(run: Run) -> str:
    return f"{run.backend} {run.device} {run.precision}, {_counted(run.threads, 'thread')}"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _wins_from(sizes: Sequence[Entry]) -> int | None:
    wins_from = None
    for entry in reversed(sizes):
        if not (entry["low"] and entry["low"] > 1):
            break
        wins_from = entry["batch_size"]
    return wins_from


def _message(sizes: Sequence[Entry], wins_from: int | None, scenario: Scenario) -> str:
    if scenario.on_workers:
        timed = "steps per second of the whole loop, env time included"
    else:
        timed = f"the {'action' if scenario.whole_policy else 'network'}'s speed, copies included"
    by_pair: dict[str, list[str]] = defaultdict(list)
    for entry in sizes:
        pair = f"{entry['gpu']} over {entry['cpu']}"
        by_pair[pair].append(f"{entry['ratio']:.2f}x at batch {entry['batch_size']}")
    speedups = "; ".join(f"{', '.join(figures)} ({pair})" for pair, figures in by_pair.items())
    sentences = [f"The best GPU run over the best CPU run, in {timed}: {speedups}."]
    if wins_from:
        sentences.append(f"The GPU wins from batch size {wins_from}.")
    else:
        sentences.append("The intervals do not show the GPU winning at the largest size.")
    loops = [entry for entry in sizes if "loop_speedup" in entry]
    if loops:
        best = max(loops, key=lambda entry: entry["loop_speedup"])
        limit, size = f"{best['loop_limit']:.2f}x", best["batch_size"]
        if scenario.on_workers:
            sentences.append(f"At batch {size}, the env's time lets no GPU give more than {limit}.")
        else:
            sentences.append(
                f"With env time, the whole loop gains {best['loop_speedup']:.2f}x at most (batch "
                f"{size}); no GPU could give more than {limit} there."
            )
    elif not scenario.closed_loop:
        sentences.append("Give --env to see what that means for the whole loop.")
    return " ".join(sentences)
