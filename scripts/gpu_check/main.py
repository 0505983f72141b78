"""Check rleval's CUDA path on this machine, with no install and no network.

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
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import wheels
from checks import ROOT, Checks, Failed, NotRun

FOLDER = ROOT / ".gpu-check"
#: Holds all the other results, for a machine from which only a few files can be brought back.
ARCHIVE = "all-results.zip"
PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"


class Outcome(NamedTuple):
    device: str
    check: str
    status: str
    seconds: float
    detail: str


def plan(checks: Checks) -> list[tuple[str, str, Callable[[], str]]]:
    """The CPU first, to tell a broken machine from a broken GPU path. The slowest comes last."""

    def agreement(device: str, backend: str, precision: str) -> tuple[str, str, Callable[[], str]]:
        check = partial(checks.agreement, device, backend, precision)
        return device, f"agreement, {backend} {precision}", check

    return [
        *(agreement("cpu", backend, "fp32") for backend in ("torch", "onnx")),
        ("cpu", "times against a stopwatch and a planted delay", partial(checks.times, "cpu")),
        ("cpu", "the sweep's network", checks.sweep_network),
        ("cpu", "capacity", partial(checks.capacity, "cpu")),
        *(agreement("cuda", backend, "fp32") for backend in ("torch", "onnx")),
        ("cuda", "times against CUDA events and a planted delay", partial(checks.times, "cuda")),
        ("cuda", "CPU against GPU sweep", checks.sweep),
        ("cuda", "capacity, CPU against GPU", partial(checks.capacity, "cpu,cuda")),
        *(agreement("cuda", b, p) for p in ("fp16", "tf32") for b in ("torch", "onnx")),
        agreement("cuda", "torch-compile", "fp32"),
    ]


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
    on_gpu = any(each.device != "cpu" and each.status != NOT_RUN for each in outcomes)
    if not on_gpu:
        summary += " No GPU was checked."
    if FAILED in statuses:
        return 1, summary
    return (0 if on_gpu else 2), summary


def line(outcome: Outcome) -> str:
    return f"{outcome.status:8} {outcome.device:5} {outcome.check}: {outcome.detail}"


def save(outcomes: list[Outcome], out: Path) -> None:
    names = ("torch", "numpy", "onnx", "onnxruntime", "onnxruntime-gpu")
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


def run(out: Path, minutes: float, scratch: Path) -> int:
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
    steps = plan(Checks(out, scratch, time.monotonic() + 60 * minutes))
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
    parser.add_argument("--minutes", type=float, default=7.5, help="the time limit (7.5)")
    given = parser.parse_args()
    if given.fetch:
        wheels.fetch(FOLDER / "wheels", ROOT / "constraints.txt", given.fetch)
        print(f"The wheels are in {FOLDER}. Bring it along with the checkout.")
        return 0
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        return run(given.out.resolve(), given.minutes, Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
