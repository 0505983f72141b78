"""The checks. Each runs in a process of its own, so that a crash or a hang ends only that one."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
POLICIES = {"mlp": ROOT / "tests/saved/bundle-1"}
POLICIES |= {name: ROOT / "tests/gpu-bundles" / name for name in ("lstm", "old-stack", "conv")}
#: The share of actions that must equal RLlib's. rleval itself refuses an fp32 run that strays.
AGREEMENT = {"fp32": 0.995, "tf32": 0.95, "fp16": 0.95}
SWEEP_SIZES, SWEEP_STEPS = (1, 8, 64, 512), 4096
PROBE = """
import sys
from rleval import BadInput
from rleval.backends.backend import find_backend
from rleval.backends.engine import Target

target = Target(sys.argv[1], "cuda", sys.argv[2])
try:
    find_backend(target.backend).prepare(target)
except BadInput as refusal:
    print(str(refusal).splitlines()[0])
"""


class Failed(Exception):
    """The check gave a wrong answer, crashed or ran out of time."""


class NotRun(Exception):
    """This machine lacks what the check needs."""


@dataclass
class Checks:
    """Each public method returns what it saw, or raises Failed or NotRun."""

    out: Path
    scratch: Path
    deadline: float

    def __post_init__(self) -> None:
        self._refusals: dict[tuple[str, str], str] = {}

    def _python(self, *arguments: object) -> str:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Failed("No time was left; --minutes gives more.")
        command = [sys.executable, *map(str, arguments)]
        with (self.out / "log.txt").open("a+") as log:
            start = log.tell()
            try:
                done = subprocess.run(
                    command, stdout=subprocess.PIPE, stderr=log, text=True, timeout=left
                )
            except subprocess.TimeoutExpired:
                raise Failed("It did not end in time; --minutes gives more.") from None
            if done.returncode:
                log.seek(start)
                raise Failed(f"Exit {done.returncode}. {done.stdout[-600:]} {log.read()[-400:]}")
        return done.stdout.strip()

    def _refusal(self, backend: str, precision: str = "fp32") -> str:
        """Why this machine's GPU cannot run that, or nothing if it can."""
        if precision != "fp32" and (why := self._refusal(backend)):
            return why
        key = (backend.removesuffix("-compile"), precision)
        if key not in self._refusals:
            self._refusals[key] = self._python("-c", PROBE, *key)
        return self._refusals[key]

    def _require(self, device: str, backend: str, precision: str = "fp32") -> None:
        if device != "cpu" and (why := self._refusal(backend, precision)):
            raise NotRun(why)

    def _measure(
        self, command: str, name: str, policies: Sequence[Path], **flags: object
    ) -> dict[str, Any]:
        file = self.out / f"{name}.json"
        file.unlink(missing_ok=True)
        given = [f"--{key.replace('_', '-')}={value}" for key, value in flags.items()]
        self._python("-m", "rleval", command, *policies, *given, "--verbose", f"--out={file}")
        return json.loads(file.read_text())

    def _forward(self, name: str, policies: Sequence[Path], **flags: object) -> dict[str, Any]:
        return self._measure("forward", name, policies, **flags)

    def agreement(self, device: str, backend: str, precision: str) -> str:
        self._require(device, backend, precision)
        sizes = [8] if backend == "torch-compile" else [1, 64]  # each size compiles anew
        result = self._forward(
            f"agreement-{device}-{backend}-{precision}",
            list(POLICIES.values()),
            label=",".join(POLICIES),
            backend=backend,
            device=device,
            precision=precision,
            batch_size=",".join(map(str, sizes)),
            steps=128,
            repeats=2,
        )
        seen, passed = [], True
        for label in POLICIES:
            runs = [run for run in result["runs"] if run["label"] == label]
            if len(runs) < len(sizes):
                raise Failed(f"{label} was skipped. {_messages(result, 'skipped')}")
            share = min(run["agreement"]["actions"] for run in runs)
            used = sorted(set.intersection(*(set(run["accelerations"]) for run in runs)))
            passed &= share >= AGREEMENT[precision]
            # A fallback is allowed, but the plainest network must not need one.
            if device != "cpu" and label == "mlp":
                passed &= {"pinned-memory", "cuda-graphs"} <= set(used)
            seen.append(f"{label} {share:.1%}" + (f" ({', '.join(used)})" if used else ""))
        if not passed:
            raise Failed("Too little agreement, or an MLP without CUDA graphs: " + "; ".join(seen))
        return "; ".join(seen)

    def times(self, device: str) -> str:
        self._require(device, "torch")
        return self._python(HERE / "stopwatch.py", device)

    def _atari(self) -> Path:
        folder = self.scratch / "atari"
        if not folder.exists():
            self._python(HERE / "atari.py", folder)
        return folder

    def sweep_network(self) -> str:
        result = self._forward("sweep-network", [self._atari()], batch_size=8, steps=16, repeats=1)
        if len(result["runs"]) < 2:
            raise Failed(_messages(result, "skipped"))
        return "It runs on torch and onnx."

    def sweep(self) -> str:
        self._require("cuda", "torch")
        # A broken GPU build of ONNX Runtime would end the command, while a CPU build is skipped.
        refusal = self._refusal("onnx")
        backends = "torch,onnx" if not refusal or "CPU build" in refusal else "torch"
        threads = sorted({1, min(8, len(os.sched_getaffinity(0)))})
        result = self._forward(
            "sweep",
            [self._atari()],
            backend=backends,
            device="cpu,cuda",
            threads=",".join(map(str, threads)),
            batch_size=",".join(map(str, SWEEP_SIZES)),
            steps=SWEEP_STEPS,
            repeats=3,
        )
        verdicts = [found for found in result["findings"] if found["code"] == "gpu-verdict"]
        if [len(verdict["evidence"]["sizes"]) for verdict in verdicts] != [len(SWEEP_SIZES)]:
            raise Failed(f"No verdict for every size. {_messages(result, 'skipped')}")
        card = next(run["gpu"] for run in result["runs"] if run["gpu"])
        if not (card.get("name") and card.get("uuid")):
            raise Failed(f"The card is not named: {card}")
        return f"{card['name']}, {card['uuid']}. {verdicts[0]['message']}"

    def capacity(self, devices: str) -> str:
        """A recurrent policy, so that each agent's state goes to the device and back."""
        self._require(devices.split(",")[-1], "onnx")
        flags = {"device": devices, "budget": "p99=50ms", "batch_size": 64, "repeats": 3}
        result = self._measure("capacity", f"capacity-{devices}", [POLICIES["lstm"]], **flags)
        rates = {
            run["device"]: run["capacity"]["requests_per_s"]["value"] for run in result["runs"]
        }
        if list(rates) != devices.split(",") or not all(rates.values()):
            raise Failed(f"Not every device served: {rates}. {_messages(result, 'skipped')}")
        served = ", ".join(f"{device} {rate:,.0f} requests/s" for device, rate in rates.items())
        return f"{served}. {_messages(result, 'gpu-verdict')}"


def _messages(result: dict[str, Any], code: str) -> str:
    return " ".join(found["message"] for found in result["findings"] if found["code"] == code)
