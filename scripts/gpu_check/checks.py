"""The checks. Each runs in a process of its own, so that a crash or a hang ends only that one."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
POLICIES = {"mlp": ROOT / "tests/saved/bundle-1"}
POLICIES |= {name: ROOT / "tests/gpu-bundles" / name for name in ("lstm", "old-stack", "conv")}
#: The share of actions that must equal RLlib's. rleval itself refuses an fp32 run that strays.
AGREEMENT = {"fp32": 0.995, "tf32": 0.95, "fp16": 0.95}
SWEEP_SIZES, SWEEP_STEPS = (1, 8, 64, 512), 4096
#: What the plainest network must get. Others may fall back.
ACCELERATIONS = {
    "cpu": set(),
    "cuda": {"pinned-memory", "cuda-graphs"},
    "webgpu": {"device-buffers", "graph-capture"},
}
CHECKPOINT = ROOT / "checkpoints/cartpole"
PROBE = """
import json, sys
from rleval import BadInput
from rleval.backends.backend import find_backend
from rleval.backends.devices.device import device_of
from rleval.backends.engine import Target

target = Target(*sys.argv[1:])
try:
    find_backend(target.backend).prepare(target)
    print(json.dumps(device_of(target).facts(target) or {}))
except BadInput as refusal:
    print(json.dumps({"refusal": refusal.cause}))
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
        self._probed: dict[tuple[str, str, str], dict[str, Any]] = {}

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

    def _probe(self, device: str, backend: str, precision: str = "fp32") -> dict[str, Any]:
        """The device's facts, or under "refusal" why this machine cannot run that."""
        if precision != "fp32" and "refusal" in (plain := self._probe(device, backend)):
            return plain
        key = (backend.removesuffix("-compile"), device, precision)
        if key not in self._probed:
            self._probed[key] = json.loads(self._python("-c", PROBE, *key).splitlines()[-1])
        return self._probed[key]

    def _require(self, device: str, backend: str, precision: str = "fp32") -> None:
        if why := self._probe(device, backend, precision).get("refusal"):
            raise NotRun(why)

    def is_software(self, device: str) -> bool:
        return bool(self._probe(device, "onnx").get("software"))

    def _measure(
        self, command: str, name: str, policies: Sequence[Path], **flags: object
    ) -> dict[str, Any]:
        file = self.out / f"{name}.json"
        file.unlink(missing_ok=True)
        given = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
            for key, value in flags.items()
        ]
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
        return _agreeing(result, POLICIES, len(sizes))

    def latency(self, device: str) -> str:
        """Whole policies, which choose their actions and keep their state."""
        self._require(device, "onnx")
        flags = {"device": device, "label": ",".join(POLICIES), "steps": 20, "repeats": 2}
        policies = list(POLICIES.values())
        result = self._measure("latency", f"latency-{device}", policies, no_env=True, **flags)
        return _agreeing(result, POLICIES, 1)

    def with_ray(self, command: str, device: str, backend: str) -> str:
        """A checkpoint in its env. It must play the episodes that RLlib plays on the CPU."""
        if lacking := [name for name in ("ray", "gymnasium", "torch") if not find_spec(name)]:
            raise NotRun(f"This Python has no {lacking[0]}.")
        self._require(device, "torch" if backend == "rllib" else backend)
        flags = {"episodes": 2, "max_episode_steps": 30, "repeats": 1, "record_actions": True}
        flags |= {"workers": 1, "envs_per_worker": 2} if command == "throughput" else {}
        flags |= {"backend": ",".join({"rllib": 0, backend: 0})}
        flags |= {"device": ",".join({"cpu": 0, device: 0})}
        result = self._measure(command, f"{command}-{device}-{backend}", [CHECKPOINT], **flags)
        played = {
            (run["backend"], run["device"]): [episode["actions"] for episode in run["episodes"]]
            for run in result["runs"]
        }
        if (backend, device) not in played:
            raise Failed(_messages(result, "skipped"))
        if played[backend, device] != played["rllib", "cpu"]:
            raise Failed("It chose other actions than RLlib on the CPU.")
        return "Its actions are those of RLlib on the CPU."

    def times(self, device: str) -> str:
        self._require(device, "torch")
        return self._python(HERE / "stopwatch.py", device)

    def times_on_onnx(self, device: str) -> str:
        self._require(device, "onnx")
        return self._python(HERE / "plain_call.py", device)

    def _atari(self) -> Path:
        self._require("cpu", "torch")
        folder = self.scratch / "atari"
        if not folder.exists():
            self._python(HERE / "atari.py", folder)
        return folder

    def sweep_network(self) -> str:
        result = self._forward("sweep-network", [self._atari()], batch_size=8, steps=16, repeats=1)
        if len(result["runs"]) < 2:
            raise Failed(_messages(result, "skipped"))
        return "It runs on torch and onnx."

    def no_verdict(self, device: str) -> str:
        """For a software adapter, in place of the sweep."""
        flags = {"backend": "onnx", "batch_size": 1, "steps": 20, "repeats": 2}
        result = self._forward("software", [POLICIES["mlp"]], device=f"cpu,{device}", **flags)
        if _messages(result, "gpu-verdict") or not _messages(result, "software-gpu"):
            raise Failed("A software adapter was taken for a GPU.")
        return _messages(result, "software-gpu")

    def sweep(self, device: str, backends: Sequence[str]) -> str:
        """Each backend takes part if it can reach the device."""
        if not (able := [each for each in backends if "refusal" not in self._probe(device, each)]):
            self._require(device, backends[0])
        threads = sorted({1, min(8, os.cpu_count() or 1)})
        result = self._forward(
            f"sweep-{device}",
            [self._atari()],
            backend=",".join(able),
            device=f"cpu,{device}",
            threads=",".join(map(str, threads)),
            batch_size=",".join(map(str, SWEEP_SIZES)),
            steps=SWEEP_STEPS,
            repeats=3,
        )
        verdicts = [found for found in result["findings"] if found["code"] == "gpu-verdict"]
        if [len(verdict["evidence"]["sizes"]) for verdict in verdicts] != [len(SWEEP_SIZES)]:
            raise Failed(f"No verdict for every size. {_messages(result, 'skipped')}")
        card = next(run["gpu"] for run in result["runs"] if run["gpu"])
        if not card.get("name") or (device == "cuda" and not card.get("uuid")):
            raise Failed(f"The card is not named: {card}")
        return f"{card['name']}. {verdicts[0]['message']}"

    def capacity(self, devices: str) -> str:
        """A recurrent policy, so that each agent's state goes to the device and back."""
        self._require(devices.split(",")[-1], "onnx")
        flags = {"device": devices, "budget": "p99=50ms", "batch_size": 64, "repeats": 3}
        if self.is_software(devices.split(",")[-1]):
            flags |= {"budget": "p50=5s", "batch_size": 2, "repeats": 1, "steps": 20}
        result = self._measure("capacity", f"capacity-{devices}", [POLICIES["lstm"]], **flags)
        rates = {
            run["device"]: run["capacity"]["requests_per_s"]["value"] for run in result["runs"]
        }
        if list(rates) != devices.split(",") or not all(rates.values()):
            raise Failed(f"Not every device served: {rates}. {_messages(result, 'skipped')}")
        served = ", ".join(f"{device} {rate:,.0f} requests/s" for device, rate in rates.items())
        return f"{served}. {_messages(result, 'gpu-verdict')}"


def _agreeing(result: dict[str, Any], labels: Iterable[str], runs_each: int) -> str:
    seen, passed = [], True
    for label in labels:
        runs = [run for run in result["runs"] if run["label"] == label]
        if len(runs) < runs_each:
            raise Failed(f"{label} was skipped. {_messages(result, 'skipped')}")
        share = min(run["agreement"]["actions"] for run in runs)
        used = sorted(set.intersection(*(set(run["accelerations"]) for run in runs)))
        passed &= share >= AGREEMENT[runs[0]["precision"]]
        passed &= label != "mlp" or ACCELERATIONS[runs[0]["device"]] <= set(used)
        seen.append(f"{label} {share:.1%}" + (f" ({', '.join(used)})" if used else ""))
    if not passed:
        raise Failed("Too little agreement, or an MLP that is not recorded: " + "; ".join(seen))
    return "; ".join(seen)


def _messages(result: dict[str, Any], code: str) -> str:
    return " ".join(found["message"] for found in result["findings"] if found["code"] == code)
