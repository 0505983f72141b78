"""The exported bundle: its files, and reading them without torch or Ray."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.backends.engine import Port
from evaluator.checkpoint.files import read_bytes
from evaluator.checkpoint.plain import plain
from evaluator.checkpoint.spaces import Space
from evaluator.errors import BadInput, summarize
from evaluator.notes import Note
from evaluator.policy.agreement import Rollout
from evaluator.policy.segments import Segment
from evaluator.result.manifest import check_manifest
from evaluator.sources.bundle_spaces import space_from_json

FORMAT = 1
MANIFEST, POLICY, SAMPLES = "manifest.json", "policy.onnx", "samples.npz"
INITIAL_STATE, NETWORK_ONNX, NETWORK_TORCH = "initial_state.npz", "network.onnx", "network.pt2"
#: In the samples, this starts the names of the network's inputs and outputs.
NETWORK = "network."
C_FILES = ("policy.c", "policy.h")
FILES = (POLICY, NETWORK_ONNX, NETWORK_TORCH, SAMPLES, INITIAL_STATE, *C_FILES)
PRECISIONS = ("fp32", "fp16", "int8")
#: For all of a bundle's files together, and for what any one of them unpacks to.
MAX_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 16 * 2**20
EXPORT_AGAIN = "Copy the whole bundle again, or make it anew with `rleval export`."


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / POLICY).is_file()


@dataclass
class Bundle:
    """A bundle as read from disk. It holds its files' bytes, so a worker needs no access to it."""

    path: Path
    manifest: dict[str, Any]
    #: What a result says about it: the checkpoint that it was made from, and its precision.
    checkpoint: dict[str, Any]
    env: str | None
    env_settings: dict[str, Any]
    env_step_us: float | None
    horizon: int | None
    #: Where the samples come from: "env", "observations" or "synthetic".
    source: str
    precision: str
    #: Of the network alone.
    ports: list[Port]
    output_names: list[str]
    segments: list[Segment]
    #: Of the whole policy.
    policy_inputs: list[str]
    policy_outputs: list[str]
    #: The first release recorded neither.
    action_space: Space | None
    env_wrappers: list[str] | None
    #: The first two releases did not record it.
    observation_space: Space | None
    #: The keys of `env_settings` whose values the manifest does not hold.
    inexact_settings: list[str]
    #: The intact files, and for each other one that the manifest lists, what is wrong with it.
    files: dict[str, bytes]
    faults: dict[str, str]

    def read(self, name: str) -> bytes:
        if name not in self.files:
            fault = self.faults.get(name, "is not listed in the manifest")
            raise BadInput(f"{self.path / name} {fault}.", EXPORT_AGAIN)
        return self.files[name]

    def lists(self, name: str) -> bool:
        return name in self.files or name in self.faults

    def model(self, name: str) -> bytes:
        """One of the two ONNX files, which must stand alone and be what the manifest says."""
        from evaluator.sources import onnx_data

        model = onnx_data.parse(self.read(name), str(self.path / name), EXPORT_AGAIN)
        if onnx_data.external_tensors(model):
            raise BadInput(
                f"{self.path / name} reads weights from other files, which no model of rleval's "
                "does.",
                EXPORT_AGAIN,
            )
        if self.precision == "fp32" and onnx_data.precision_of(model) == "int8":
            raise BadInput(
                f"{self.path / name} is quantized, and the manifest says fp32.",
                "Make the bundle with `rleval export --precision int8`.",
            )
        return self.read(name)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with self.named_errors(name), zipfile.ZipFile(io.BytesIO(self.read(name))) as archive:
            check_unpacked_size(archive, str(self.path / name))
            return {
                member.removesuffix(".npy"): np.lib.format.read_array(archive.open(member))
                for member in archive.namelist()
            }

    @cached_property
    def samples(self) -> dict[str, np.ndarray]:
        return self.arrays(SAMPLES)

    def rollout(self, rows: slice = slice(None)) -> Rollout:
        """What the network got and gave."""
        with self.named_errors(SAMPLES):
            inputs = [self.samples[NETWORK + port.name][rows] for port in self.ports]
            outputs = [self.samples[NETWORK + name][rows] for name in self.output_names]
            for port, array in zip(self.ports, inputs, strict=True):
                if (array.shape[1:], array.dtype.name) != (port.shape, port.dtype):
                    raise ValueError(f"{port.name} is {array.dtype} {array.shape[1:]}")
            if outputs[0].shape[1:] != (sum(segment.width for segment in self.segments),):
                raise ValueError("the network's outputs have another layout")
            if not (len(inputs[0]) and all(len(a) == len(inputs[0]) for a in inputs + outputs)):
                raise ValueError("its arrays are empty, or differ in length")
        return Rollout(inputs, outputs, "bundle" if self.source == "env" else self.source)

    @contextmanager
    def named_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # a file that matches its hash can still hold anything
            raise BadInput(
                f"{self.path / name} is damaged, or does not fit the manifest "
                f"({summarize(error, 120)}).",
                EXPORT_AGAIN,
            ) from error

    @property
    def notes(self) -> list[Note]:
        return [Note("stateful-wrappers", text) for text in self.manifest.get("warnings", ())]

    def describe(self) -> dict[str, Any]:
        files = {name: len(data) for name, data in self.files.items()}
        return {"manifest": self.manifest, "bytes": files, "faults": self.faults}


def check_unpacked_size(archive: zipfile.ZipFile, name: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise BadInput(f"{name} unpacks to more than the limit of 2 GiB.", EXPORT_AGAIN)


def open_bundle(path: Path) -> Bundle:
    try:
        if _size(path / MANIFEST) > MAX_MANIFEST_BYTES:
            raise ValueError("it is over the limit of 16 MiB")
        if not _size(path / MANIFEST):
            raise BadInput(f"{path / MANIFEST} is missing or empty.", EXPORT_AGAIN)
        manifest = json.loads(read_bytes(path / MANIFEST), parse_constant=lambda _: None)
        if manifest["bundle_format"] > FORMAT:
            raise BadInput(
                f"{path} has bundle format {manifest['bundle_format']}, from a newer rleval; this "
                f"one reads {FORMAT}.",
                "Upgrade rleval.",
            )
        check_manifest(manifest)
        return _described_by(manifest, path)
    except BadInput:
        raise
    except Exception as error:  # the file can hold anything
        raise BadInput(
            f"{path / MANIFEST} is damaged, or not rleval's ({summarize(error)}).", EXPORT_AGAIN
        ) from error


def _described_by(manifest: dict[str, Any], path: Path) -> Bundle:
    network, policy = manifest["network"], manifest["policy"]
    precision = PRECISIONS[PRECISIONS.index(manifest.get("precision", "fp32"))]
    origin = {k: plain(v) for k, v in manifest["checkpoint"].items() if isinstance(v, str | None)}
    step_us, horizon = manifest["env_step_us"], manifest.get("horizon")
    spans = network.get("spans") or [None] * len(network["layout"])
    space, wrappers = manifest.get("action_space"), manifest.get("env_wrappers")
    observed = manifest.get("observation_space")
    # The first two releases saved a long list as three dots.
    abbreviated = [k for k, v in manifest["env_settings"].items() if '"..."' in json.dumps(v)]
    files, faults = _read_files(path, manifest["sha256"])
    return Bundle(
        path=path,
        manifest=manifest,
        checkpoint=origin | {"saved_as": "bundle", "precision": precision},
        env=None if manifest["env"] is None else str(manifest["env"]),
        env_settings=dict(manifest["env_settings"]),
        env_step_us=None if step_us is None else float(step_us),
        horizon=None if horizon is None else int(horizon),
        source=str(manifest["samples"]),
        precision=precision,
        ports=[
            Port(str(p["name"]), tuple(map(int, p["shape"])), np.dtype(p["dtype"]).name)
            for p in network["inputs"]
        ],
        output_names=list(map(str, network["outputs"])),
        segments=[
            Segment(int(width), int(values), float(span or "inf"))
            for (width, values), span in zip(network["layout"], spans, strict=True)
        ],
        policy_inputs=[str(port["name"]) for port in policy["inputs"]],
        policy_outputs=list(map(str, policy["outputs"])),
        action_space=space and space_from_json(space),
        env_wrappers=None if wrappers is None else [str(each["name"]) for each in wrappers],
        observation_space=observed and space_from_json(observed),
        inexact_settings=manifest.get("inexact_settings", abbreviated),
        files=files,
        faults=faults,
    )


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _read_files(path: Path, digests: dict[str, str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """A damaged file stops only the commands that need it."""
    files, faults, listed = {}, {}, [name for name in FILES if name in digests]
    if sum(_size(path / name) for name in listed) > MAX_BYTES:
        raise BadInput(f"The files of {path} are over the limit of 2 GiB.", EXPORT_AGAIN)
    for name in listed:
        try:
            data = read_bytes(path / name)
        except BadInput as error:
            faults[name] = str(error).partition("\n")[0].removeprefix(f"{path / name} ").rstrip(".")
            continue
        if hashlib.sha256(data).hexdigest() == digests[name]:
            files[name] = data
        else:
            faults[name] = "has changed since it was exported"
    return files, faults
