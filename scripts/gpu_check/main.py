"""Check rleval on each GPU of this machine, with no install and no network.

Exit 0: a GPU was checked, and nothing failed. 1: a check failed or ran out of time.
2: no GPU was checked.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import NamedTuple

import wheels
from checks import ROOT, Checks, Failed, NotRun

FOLDER = ROOT / ".gpu-check"
#: Holds all the other results, for a machine from which only a few files can be brought back.
ARCHIVE = "all-results.zip"
PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"
BACKENDS = {"cpu": ("torch", "onnx"), "cuda": ("torch", "onnx"), "webgpu": ("onnx",)}
#: In the report, for a WebGPU adapter that is no GPU.
SOFTWARE = "webgpu (software)"


class Outcome(NamedTuple):
    device: str
    check: str
    status: str
    seconds: float
    detail: str


Step = tuple[str, str, Callable[[], str]]


def plan(checks: Checks, devices: Sequence[str]) -> list[Step]:
    """The CPU first, to tell a broken machine from a broken GPU path. The slowest comes last."""
    try:
        is_software = "webgpu" in devices and checks.is_software("webgpu")
    except Failed:
        is_software = False  # each of its checks will fail, and say why
    steps: list[Step] = []

    def add(device: str, name: str, check: Callable[..., str], *arguments: object) -> None:
        shown = SOFTWARE if device == "webgpu" and is_software else device
        if device in devices:
            steps.append((shown, name, partial(check, *arguments)))

    def agreement(device: str, backend: str, precision: str) -> None:
        name = f"forward's agreement, {backend} {precision}"
        add(device, name, checks.agreement, device, backend, precision)

    for device, backends in BACKENDS.items():
        for backend in backends:
            agreement(device, backend, "fp32")
        add(device, "latency's agreement, onnx", checks.latency, device)
        if "torch" in backends:
            add(device, "times against a second clock and a planted delay", checks.times, device)
        if device == "cpu":
            add(device, "the sweep's network", checks.sweep_network)
            add(device, "capacity", checks.capacity, device)
            continue
        add(device, "times against a plain call, onnx", checks.times_on_onnx, device)
        if device == "webgpu" and is_software:
            add(device, "no verdict", checks.no_verdict, device)
        else:
            add(device, "CPU against GPU sweep", checks.sweep, device, backends)
        add(device, "capacity, CPU against GPU", checks.capacity, f"cpu,{device}")
    for device in BACKENDS:
        add(device, "throughput, onnx", checks.with_ray, "throughput", device, "onnx")
    for command in ("latency", "throughput"):
        add("cuda", f"{command}, rllib", checks.with_ray, command, "cuda", "rllib")
    agreement("webgpu", "onnx", "fp16")
    for precision, backend in product(("fp16", "tf32"), BACKENDS["cuda"]):
        agreement("cuda", backend, precision)
    agreement("cuda", "torch-compile", "fp32")
    return steps


def attempt(device: str, name: str, check: Callable[[], str]) -> Outcome:
    start = time.monotonic()
    try:
        status, detail = PASSED, check()
    except Failed as error:
        status, detail = FAILED, str(error)
    except NotRun as error:
        status, detail = NOT_RUN, str(error)
    seconds = round(time.monotonic() - start, 1)
    return Outcome(device, name, status, seconds, " ".join(detail.split()))


def conclude(outcomes: list[Outcome]) -> tuple[int, str]:
    statuses = [outcome.status for outcome in outcomes]
    summary = ", ".join(f"{statuses.count(s)} {s.lower()}" for s in (PASSED, FAILED, NOT_RUN)) + "."
    on_gpu = any(
        each.device not in ("cpu", SOFTWARE) and each.status != NOT_RUN for each in outcomes
    )
    if not on_gpu:
        summary += " No GPU was checked."
    if FAILED in statuses:
        return 1, summary
    return (0 if on_gpu else 2), summary


def line(outcome: Outcome) -> str:
    return f"{outcome.status:8} {outcome.device:6} {outcome.check}: {outcome.detail}"


def save(outcomes: list[Outcome], out: Path) -> None:
    names = ("torch", "numpy", "onnx", "onnxruntime", "onnxruntime-gpu", wheels.PLUGIN, "ray")
    versions = {
        found.name: found.version for n in names for found in metadata.distributions(name=n)
    }
    summary = conclude(outcomes)[1]
    report = {
        "summary": summary,
        "versions": {"python": platform.python_version(), **versions},
        "checks": [outcome._asdict() for outcome in outcomes],
    }
    (out / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    (out / "report.txt").write_text("\n".join([*map(line, outcomes), summary, ""]))
    with zipfile.ZipFile(out / ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted([*out.glob("*.json"), *out.glob("*.txt")]):
            archive.write(file, file.name)


def lacking() -> str | None:
    if large := wheels.missing(wheels.LARGE):
        return f"This Python has no {', '.join(large)}.\nInstall them, or set PYTHON to another."
    if small := wheels.missing(wheels.SMALL):
        return (
            f"This Python has no {', '.join(small)}, or too old a version.\n"
            "Run `scripts/gpu-check --fetch` where there is a network, and bring the folder "
            f"{FOLDER.name} along."
        )
    return None


def run(out: Path, minutes: float, devices: Sequence[str], scratch: Path) -> int:
    libraries = scratch / "libraries"
    wheels.unpack(FOLDER / "wheels", libraries)
    sys.path.insert(0, str(libraries))
    if problem := lacking():
        print(f"{problem}\nNo GPU was checked.", file=sys.stderr)
        return 2
    paths = [str(ROOT / "evaluator"), str(libraries), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ.update(ORT_DISABLE_TELEMETRY="1", RLEVAL_CACHE=str(scratch / "cache"))
    out.mkdir(parents=True, exist_ok=True)
    (out / "log.txt").write_text("")
    steps = plan(Checks(out, scratch, time.monotonic() + 60 * minutes), devices)
    outcomes = [Outcome(device, name, NOT_RUN, 0, "Not reached.") for device, name, _ in steps]
    for position, step in enumerate(steps):
        save(outcomes, out)  # so that an interrupted check leaves a true report
        outcomes[position] = attempt(*step)
        print(line(outcomes[position]), flush=True)
    save(outcomes, out)
    code, summary = conclude(outcomes)
    print(f"{summary} The results are in {out}, and {ARCHIVE} there holds them all.")
    return code


def main() -> int:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument(
        "--fetch",
        nargs="?",
        const="x86_64",
        choices=("x86_64", "aarch64"),
        help=f"only download the small libraries into {FOLDER.name}, for such a Linux machine",
    )
    parser.add_argument("--out", type=Path, default=FOLDER / "results", help="the results' folder")
    parser.add_argument("--minutes", type=float, default=20, help="the time limit (20)")
    parser.add_argument(
        "--device", action="append", choices=list(BACKENDS), help="check only this; repeatable"
    )
    given = parser.parse_args()
    if given.fetch:
        wheels.fetch(FOLDER / "wheels", ROOT / "constraints.txt", given.fetch)
        print(f"The wheels are in {FOLDER}. Bring it along with the checkout.")
        return 0
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        return run(
            given.out.resolve(), given.minutes, given.device or list(BACKENDS), Path(scratch)
        )


if __name__ == "__main__":
    sys.exit(main())
