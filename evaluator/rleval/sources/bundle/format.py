"""The exported bundle: its files, and reading them without torch or Ray."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from rleval.backends.engine import Port
from rleval.checkpoint.files import read_bytes
from rleval.checkpoint.plain import plain
from rleval.checkpoint.spaces import Space
from rleval.messages.errors import BadFile, BadInput, summarize
from rleval.messages.notes import Note
from rleval.policy.segments import Segment
from rleval.result.fields import Manifest, PolicyFacts
from rleval.sources.bundle.spaces_json import space_from_json

FORMAT = 1
MANIFEST, POLICY, SAMPLES = "manifest.json", "policy.onnx", "samples.npz"
INITIAL_STATE, NETWORK_ONNX, NETWORK_TORCH = "initial_state.npz", "network.onnx", "network.pt2"
#: In the samples, this starts the names of the network's inputs and outputs.
NETWORK = "network."
C_FILES = ("policy.c", "policy.h", "selftest.c")
FILES = (POLICY, NETWORK_ONNX, NETWORK_TORCH, SAMPLES, INITIAL_STATE, *C_FILES)
PRECISIONS = ("fp32", "fp16", "int8")
#: For all of a bundle's files together, and for what any one of them unpacks to.
MAX_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 16 * 2**20
EXPORT_AGAIN = "Copy the whole bundle again, or make it anew with `rleval export`."


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / POLICY).is_file()


def has_own_manifest(folder: Path) -> bool:
    """Other programs call a file manifest.json too."""
    try:
        return "bundle_format" in json.loads(read_bytes(folder / MANIFEST))
    except (BadInput, OSError, ValueError, TypeError, RecursionError):
        return False


@dataclass
class Bundle:
    """A bundle as read from disk. It holds its files' bytes, so a worker needs no access to it."""

    path: Path
    manifest: Manifest
    #: What the manifest says, in the types that the code works with.
    ports: list[Port]
    segments: list[Segment]
    #: The first release recorded neither space, and the second only that of the actions.
    action_space: Space | None
    observation_space: Space | None
    #: The intact files, and for each other one that the manifest lists, what is wrong with it.
    files: dict[str, bytes]
    faults: dict[str, str]

    @property
    def precision(self) -> str:
        return self.manifest.get("precision", "fp32")

    @property
    def origin(self) -> PolicyFacts:
        """The checkpoint that it was made from."""
        saved = self.manifest["checkpoint"]
        facts: PolicyFacts = plain({k: v for k, v in saved.items() if isinstance(v, str | None)})
        return facts

    @property
    def inexact_settings(self) -> list[str]:
        """The keys of the env config whose values the manifest does not hold."""
        # The first two releases saved a long list as three dots.
        settings = self.manifest["env_settings"]
        abbreviated = [key for key, value in settings.items() if '"..."' in json.dumps(value)]
        return self.manifest.get("inexact_settings", abbreviated)

    def read(self, name: str) -> bytes:
        if name not in self.files:
            fault = self.faults.get(name, "is not listed in the manifest")
            raise BadInput(f"{self.path / name} {fault}.", EXPORT_AGAIN)
        return self.files[name]

    def lists(self, name: str) -> bool:
        return name in self.files or name in self.faults

    def model(self, name: str) -> bytes:
        """One of the two ONNX files, which must stand alone and be what the manifest says."""
        from rleval.backends.onnx.reading import external_tensors, parse, precision_of

        model = parse(self.read(name), str(self.path / name), EXPORT_AGAIN)
        if external_tensors(model):
            raise BadInput(
                f"{self.path / name} reads weights from other files, but a bundle's models must "
                "hold their own.",
                EXPORT_AGAIN,
            )
        if self.precision == "fp32" and precision_of(model) == "int8":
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


@dataclass
class Written:
    """A bundle that was just written, and what the user should know about it."""

    manifest: Manifest
    notes: list[Note]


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
        TypeAdapter(Manifest).validate_python(manifest, strict=True)
        return _described_by(manifest, path)
    except BadInput:
        raise
    except Exception as error:  # the file can hold anything
        raise BadInput(
            f"{path / MANIFEST} is damaged, or not rleval's ({summarize(error)}).", EXPORT_AGAIN
        ) from error


def _described_by(manifest: Manifest, path: Path) -> Bundle:
    if manifest.get("precision", "fp32") not in PRECISIONS:
        raise ValueError("its precision is unknown")
    network = manifest["network"]
    ports = [
        Port(port["name"], tuple(map(int, port["shape"] or ())), np.dtype(port["dtype"]).name)
        for port in network["inputs"]
    ]
    spans = network.get("spans") or [None] * len(network["layout"])
    segments = [
        Segment(int(width), int(values), float(span or "inf"))
        for (width, values), span in zip(network["layout"], spans, strict=True)
    ]
    actions = manifest.get("action_space")
    observations = manifest.get("observation_space")
    return Bundle(
        path,
        manifest,
        ports,
        segments,
        space_from_json(actions) if actions else None,
        space_from_json(observations) if observations else None,
        *_read_files(path, manifest["sha256"]),
    )


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _read_files(path: Path, digests: dict[str, str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """A damaged file stops only the commands that need it."""
    files = {}
    faults = {}
    listed = [name for name in FILES if name in digests]
    if sum(_size(path / name) for name in listed) > MAX_BYTES:
        raise BadInput(f"The files of {path} are over the limit of 2 GiB.", EXPORT_AGAIN)
    for name in listed:
        try:
            data = read_bytes(path / name)
        except BadFile as error:
            faults[name] = error.problem
            continue
        if name in C_FILES:  # git on Windows changes the line ends of text
            data = data.replace(b"\r\n", b"\n")
        if hashlib.sha256(data).hexdigest() == digests[name]:
            files[name] = data
        else:
            faults[name] = "has changed since it was exported"
    return files, faults
