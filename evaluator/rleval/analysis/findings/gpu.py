"""Whether a GPU pays: the best CPU run against the best GPU run, at each batch size."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from rleval.analysis import ratios
from rleval.analysis.findings.agreement import LOW_AGREEMENT
from rleval.analysis.findings.registry import COMPARE, MEASURING, Found, named_runs, rule
from rleval.messages.text import counted
from rleval.result.model import Result, Run
from rleval.result.names import yardstick_of
from rleval.result.yardstick import Yardstick

#: One batch size's evidence.
SizeEvidence = dict[str, Any]


@rule("software-gpu", MEASURING + COMPARE, each=True)
def software_adapters(result: Result) -> list[Found]:
    runs = {run.device: run.gpu for run in result.runs if run.gpu and run.on_software_gpu}
    return [
        Found(
            f"{device} ran on {gpu.get('name')}, which is software on the CPU, so its times say "
            "nothing about a GPU."
        )
        for device, gpu in runs.items()
    ]


@rule("partly-on-cpu", each=True)
def partly_on_cpu(result: Result) -> list[Found]:
    first_with = {tuple(run.left_on_cpu): name for name, run in reversed(named_runs(result))}
    return [
        Found(
            f"{name} leaves {', '.join(operators)} to the CPU, so its times include that work and "
            "the copies for it.",
            operators=list(operators),
        )
        for operators, name in first_with.items()
        if operators
    ]


@rule("copies-in-forward")
def copies_in_forward(result: Result) -> list[Found]:
    return [
        Found(
            f"On {run.device}, the forward time is the sum of the copy in, the computation and "
            "the copy out. They cannot be timed apart there."
        )
        for run in result.runs
        if run.has_copies_in_forward
    ]


@rule("gpu-verdict", each=True)
def gpu_verdicts(result: Result) -> list[Found]:
    """One for each policy and worker count, since more workers are more hardware."""
    yardstick = yardstick_of(result)
    groups: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for run in result.runs:
        acts_alike = not run.agreement or run.agreement.lowest >= LOW_AGREEMENT
        if run.figures() and (acts_alike or (run.fit and run.fit.passed)):
            groups[run.label, run.workers].append(run)
    several_policies = len({run.label for run in result.runs}) > 1
    verdicts = []
    for (label, workers), runs in groups.items():
        sizes = [_entry(cpu, gpu, yardstick) for cpu, gpu in _best_pairs(runs)]
        if not sizes:
            continue
        subject = [label] if several_policies else []
        if workers:
            subject.append(counted(workers, "worker"))
        wins_from = _wins_from(sizes)
        message = _message(sizes, wins_from, yardstick)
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
            key=lambda run: run.time_us.value if run.time_us else geometric_mean(run.figures()),
        )
        cpus = [run for run in ranked if run.device == "cpu"]
        gpus = [run for run in ranked if run.on_real_gpu]
        if cpus and gpus:
            pairs.append((cpus[0], gpus[0]))
    return pairs


def _entry(cpu: Run, gpu: Run, yardstick: Yardstick) -> SizeEvidence:
    speedup = ratios.speedup(cpu, gpu)
    assert speedup
    entry = {"batch_size": cpu.batch_size, **speedup.model_dump()}
    entry |= {"cpu": _settings(cpu), "gpu": _settings(gpu)}
    if gain := yardstick.loop_gain(cpu, speedup.ratio):
        entry |= {"loop_speedup": gain.expected, "loop_limit": gain.limit}
    return entry


def _settings(run: Run) -> str:
    return f"{run.backend} {run.device} {run.precision}, {counted(run.threads, 'thread')}"


def _wins_from(sizes: Sequence[SizeEvidence]) -> int | None:
    wins_from = None
    for entry in reversed(sizes):
        if not (entry["low"] and entry["low"] > 1):
            break
        wins_from = entry["batch_size"]
    return wins_from


def _message(sizes: Sequence[SizeEvidence], wins_from: int | None, yardstick: Yardstick) -> str:
    by_pair: dict[str, list[str]] = defaultdict(list)
    for entry in sizes:
        pair = f"{entry['gpu']} against {entry['cpu']}"
        by_pair[pair].append(f"{entry['ratio']:.2f}x at batch {entry['batch_size']}")
    speedups = "; ".join(f"{', '.join(figures)} ({pair})" for pair, figures in by_pair.items())
    sentences = [f"The GPU's speedup over the CPU is {speedups}. That is in {yardstick.speed}."]
    if wins_from:
        sentences.append(f"The GPU wins from batch size {wins_from}.")
    else:
        sentences.append("The GPU is not clearly faster at the largest batch size.")
    loops = [entry for entry in sizes if "loop_speedup" in entry]
    if loops:
        best = max(loops, key=lambda entry: entry["loop_speedup"])
        sentences.append(
            f"With the env's time, the whole loop is at best {best['loop_speedup']:.2f}x as fast, "
            f"at batch size {best['batch_size']}. No GPU could make it more than "
            f"{best['loop_limit']:.2f}x as fast there."
        )
    else:
        sentences.append("No env was timed, so this does not tell what a whole loop would gain.")
    return " ".join(sentences)
