"""Turn the flags' comma lists into runs, and say which combinations cannot run."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from evaluator.api.options import flag
from evaluator.backends.engine import Target
from evaluator.errors import BadInput
from evaluator.machine import too_many_workers, usable_cores
from evaluator.notes import Note
from evaluator.runner.spec import RunSpec, Setup

GPU_PRECISIONS = ("fp16", "tf32")


def combinations(mode: str, options: Mapping[str, Any]) -> list[RunSpec]:
    backends = options.get("backend") or ["torch" if mode == "forward" else "rllib", "onnx"]
    precisions = options.get("precision", ["fp32"])
    targets = product(
        backends, options.get("device", ["cpu"]), precisions, options.get("threads", [1])
    )
    workers, sizes = [0], [1]
    if mode == "forward":
        sizes = options.get("batch_size", [1, 8, 64])
    elif mode == "throughput":
        cores = usable_cores()
        workers, sizes = (
            options.get("workers", [min(2, cores)]),
            options.get("envs_per_worker", [8]),
        )
        if max(workers) > cores and not (options.get("address") or options.get("oversubscribe")):
            raise too_many_workers(max(workers), cores, "this machine")
    piloted = "steps" not in options and "episodes" not in options
    runs = []
    for settings, count, size in product(targets, workers, sizes):
        target = Target(*settings)
        callbacks = options.get("callbacks", False) and target.backend == "rllib"
        # Lower precision changes the actions, so `forward` also shows what return they earn.
        earning = mode == "forward" and precisions != ["fp32"] and size == sizes[0]
        whole = earning or (mode == "latency" and piloted)
        runs.append(RunSpec(Setup(mode, target, callbacks, count > 0), count, size, whole))
    return runs


def why_not(run: RunSpec) -> str | None:
    target = run.host.target
    if target.backend == "rllib" and run.host.mode == "forward":
        return "`forward` times the network without RLlib.\nUse --backend torch or onnx."
    if target.backend == "rllib" and target.precision != "fp32":
        return "RLlib runs in fp32 only.\nUse --backend onnx."
    if target.precision == "int8" and (target.backend != "onnx" or target.on_gpu):
        return "int8 runs on onnx on a CPU only.\nUse --backend onnx --device cpu."
    if target.precision in GPU_PRECISIONS and not target.on_gpu:
        return f"{target.precision} needs a GPU.\nUse --device cuda."
    if run.workers and target.gpu_index:
        return "Ray assigns the workers' GPUs.\nUse --device cuda, with CUDA_VISIBLE_DEVICES."
    return None


def _values(run: RunSpec) -> dict[str, Any]:
    return vars(run.host.target) | {
        "workers": run.workers,
        "envs_per_worker": run.size,
        "batch_size": run.size,
        "callbacks": run.host.callbacks,
    }


def check_coverage(
    options: Mapping[str, Any], runs: list[RunSpec], skipped: Mapping[RunSpec, str]
) -> None:
    """Every value that the user asked for must yield a run."""
    if options.get("callbacks") and not any(run.host.callbacks for run in (*runs, *skipped)):
        raise BadInput("--callbacks applies to RLlib's own workers.\nAdd rllib to --backend.")
    for name in (
        "precision",
        "backend",
        "device",
        "workers",
        "envs_per_worker",
        "batch_size",
        "callbacks",
    ):
        asked = options.get(name, [])
        for value in asked if isinstance(asked, list) else [asked]:
            if not any(_values(run)[name] == value for run in runs):
                reasons = [why for run, why in skipped.items() if _values(run)[name] == value]
                shown = flag(name) if value is True else f"{flag(name)} {value}"
                raise BadInput(f"{shown} yields no run: {reasons[-1]}")
    if not runs:
        raise BadInput(f"Nothing can run: {list(skipped.values())[-1]}")


def skip_notes(skipped: Mapping[RunSpec, str]) -> list[Note]:
    notes = []
    for run, why in skipped.items():
        target = run.host.target
        name = (
            f"{target.backend} {target.device} {target.precision}"
            + " with callbacks" * run.host.callbacks
        )
        notes.append(Note("skipped", f"Skipped {name}: {' '.join(why.split())}"))
    return notes
