"""The exported bundle: its files, and reading them with numpy alone."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.backends.engine import Port
from evaluator.checkpoint.files import read_bytes
from evaluator.errors import BadInput, summarize
from evaluator.policy.agreement import Rollout
from evaluator.policy.segments import Segment

FORMAT = 1
MANIFEST, POLICY, SAMPLES = "manifest.json", "policy.onnx", "samples.npz"
INITIAL_STATE, NETWORK_ONNX, NETWORK_TORCH = "initial_state.npz", "network.onnx", "network.pt2"
EXPORT_AGAIN = "Copy the whole bundle again, or make it anew with `rleval export`."


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / POLICY).is_file()


@dataclass
class Bundle:
    path: Path
    checkpoint: dict[str, Any]
    env: str | None
    env_settings: dict[str, Any]
    env_step_us: float | None
    source: str
    ports: list[Port]
    output_names: list[str]
    segments: list[Segment]
    digests: dict[str, str]

    def read(self, name: str) -> bytes:
        file = self.path / name
        data = read_bytes(file) if file.exists() else b""
        if hashlib.sha256(data).hexdigest() != self.digests.get(name):
            state = "has changed since it was exported" if data else "is missing"
            raise BadInput(f"{file} {state}.\n{EXPORT_AGAIN}")
        return data

    def rollout(self, rows: slice = slice(None)) -> Rollout:
        self.read(SAMPLES)
        with np.load(self.path / SAMPLES) as samples:
            inputs = [samples[f"network.{port.name}"][rows] for port in self.ports]
            outputs = [samples[f"network.{name}"][rows] for name in self.output_names]
        return Rollout(inputs, outputs, "bundle" if self.source == "env" else self.source)


def open_bundle(path: Path) -> Bundle:
    try:
        manifest = json.loads(read_bytes(path / MANIFEST))
        if manifest["bundle_format"] > FORMAT:
            raise BadInput(
                f"{path} has bundle format {manifest['bundle_format']}, from a newer rleval; this "
                f"one reads {FORMAT}.\nUpgrade rleval."
            )
        network = manifest["network"]
        return Bundle(
            path,
            dict(manifest["checkpoint"]),
            manifest["env"],
            dict(manifest["env_settings"]),
            manifest["env_step_us"],
            str(manifest["samples"]),
            [
                Port(p["name"], tuple(p["shape"]), np.dtype(p["dtype"]).name)
                for p in network["inputs"]
            ],
            list(network["outputs"]),
            [Segment(*segment) for segment in network["layout"]],
            dict(manifest["sha256"]),
        )
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise BadInput(
            f"{path / MANIFEST} is damaged, or not rleval's ({summarize(error)}).\n{EXPORT_AGAIN}"
        ) from error
