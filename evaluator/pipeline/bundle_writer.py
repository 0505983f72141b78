"""Write a bundle, and verify every model in it against RLlib before it counts as written."""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evaluator.backends.backend import Calibration, Engines, Model
from evaluator.backends.c.backend import CBackend
from evaluator.backends.c.controller import SOURCE_FILE, controller_files
from evaluator.backends.engine import Port, Target
from evaluator.backends.graph import NetworkGraph
from evaluator.backends.onnx_engine import onnx_engines, open_session
from evaluator.backends.precision import onnx_at
from evaluator.backends.torch_engine import TorchEngine
from evaluator.backends.torch_model import TorchModel
from evaluator.checkpoint.spaces import Space
from evaluator.errors import BadInput, RunFailed, Unsupported
from evaluator.notes import Note
from evaluator.pipeline import bundle_files
from evaluator.pipeline.lean_loop import policy_calibration
from evaluator.pipeline.network_loop import network_calibration
from evaluator.policy.agreement import Rollout, Tally, check_agent, check_network
from evaluator.policy.lean_agent import LeanAgent, policy_graph
from evaluator.policy.recording import Recording
from evaluator.sources import bundle
from evaluator.sources.bundle_program import load_program
from evaluator.sources.bundle_spaces import space_to_json
from evaluator.version import __version__

#: The agreement is that of batch size 1. Some steps at another size prove that it is free.
OTHER_BATCH, OTHER_BATCH_STEPS = 5, 100
TORCH = Target("torch")


class BundleWriter:
    """Makes and checks one policy's files. Only the two ONNX models are indispensable."""

    def __init__(self, recording: Recording, precision: str, calibration: Rollout | None) -> None:
        assert recording.lean
        self._recording, self._lean, self._rollout = recording, recording.lean, recording.rollout
        if self._lean.custom:
            raise BadInput(
                f"The connector {', '.join(self._lean.custom)} cannot be expressed in ONNX.",
                "Move its work into the env or the model. `rleval latency` times it as it is.",
            )
        self._target, self._calibration = Target("onnx", precision=precision), calibration
        self._policy = policy_graph(self._lean, explore=False, stack_on_host=False)
        self._network = recording.network.as_torch(TORCH)
        self._policy.requires_grad_(False)
        self._files: dict[str, bytes] = {}
        self._agreement: dict[str, Any] = {}
        #: Why an optional file is not there.
        self._left_out: dict[str, str] = {}
        self.notes: list[Note] = []

    def write(self, folder: Path, origin: dict[str, Any]) -> dict[str, Any]:
        """Returns the manifest."""
        lean, policy, files, steps = self._lean, self._policy, self._files, self._calibration
        whole, bare = TorchModel(policy, self._recording.cache_key), self._recording.network
        feeds = policy_calibration(lean, policy, steps), network_calibration(bare, steps)
        policy_outputs = self._add_onnx(bundle.POLICY, whole, feeds[0], self._check_policy)
        network_outputs = self._add_onnx(bundle.NETWORK_ONNX, bare, feeds[1], self._check_network)
        files[bundle.SAMPLES] = bundle_files.samples(lean, self._network, self._rollout)
        initial = {port.name: port.buffer(1) for port in policy.ports if port.name in policy.states}
        files[bundle.INITIAL_STATE] = bundle_files.npz(initial)
        self._optional(bundle.NETWORK_TORCH, self._add_program)
        self._optional(SOURCE_FILE, lambda: self._add_c(whole))

        session = open_session(files[bundle.POLICY], self._target, None)
        used, segments = {entry.name for entry in session.get_inputs()}, lean.decoder.segments
        manifest = {
            "bundle_format": bundle.FORMAT,
            **origin,
            "precision": self._target.precision,
            "samples": self._rollout.source,
            "versions": {"rleval": __version__} | {n: version(n) for n in ("torch", "onnx", "ray")},
            "action_space": space_to_json(_as_space(lean.decoder.structure)),
            "policy": {
                "inputs": [_describe(port) for port in policy.ports if port.name in used],
                "outputs": policy.output_names,
                "output_specs": list(map(_describe, policy_outputs)),
            },
            "network": {
                "inputs": list(map(_describe, bare.ports)),
                "outputs": bare.output_names,
                "output_specs": list(map(_describe, network_outputs)),
                "layout": [(each.width, each.values) for each in segments],
                "spans": [each.span if math.isfinite(each.span) else None for each in segments],
            },
            "agreement": self._agreement,
            "left_out": self._left_out,
            "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        text = json.dumps(manifest, indent=1) + "\n"
        if len(text) > bundle.MAX_MANIFEST_BYTES:
            raise BadInput(
                "With this env config, the manifest is over the limit of 16 MiB.",
                "Keep the env's data in a file, and put the file's path in its config.",
            )
        for name, data in files.items():
            (folder / name).write_bytes(data)
        (folder / bundle.MANIFEST).write_text(text)
        return manifest

    def _add_onnx(
        self,
        name: str,
        model: Model,
        calibration: Calibration | None,
        check: Callable[[str, Engines], None],
    ) -> list[Port]:
        """Returns the model's outputs."""
        target = self._target
        data = onnx_at(model, target.precision, calibration)
        try:
            engine = onnx_engines(data, model, target, None)(1)
            outputs = {output: engine.peek(output) for output in model.output_names}
            self._files[name] = data = bundle_files.with_output_shapes(data, outputs)
            check(name, onnx_engines(data, model, target, None))
        except Unsupported as error:
            raise BadInput(
                f"{name} does not run at every batch size. {error.cause}",
                "Where the network needs the batch size, use x.shape[0] as it is: int() or a "
                "Python loop over the batch fixes it.",
            ) from error
        return [Port(key, value.shape[1:], value.dtype.name) for key, value in outputs.items()]

    def _optional(self, name: str, add: Callable[[], None]) -> None:
        if self._target.precision != "fp32":
            self._left_out[name] = f"It would be fp32, not the {self._target.precision} model."
            return
        try:
            add()
        except (Unsupported, RunFailed) as error:
            self._left_out[name] = error.cause
            self._agreement.pop(name, None)
            if name == bundle.NETWORK_TORCH:
                message = f"The bundle has no {name}, which only the torch backends need. "
                self.notes.append(Note("no-torch-program", message + error.cause))

    def _add_program(self) -> None:
        data = bundle_files.program(self._network)
        loaded = NetworkGraph(
            load_program(data, TORCH), self._network.ports, len(self._lean.memory)
        )
        self._check_network(bundle.NETWORK_TORCH, lambda size: TorchEngine(loaded, size, TORCH))
        self._files[bundle.NETWORK_TORCH] = data

    def _add_c(self, whole: Model) -> None:
        files = controller_files(self._files[bundle.POLICY], self._policy.ports)
        try:
            engines = CBackend().compile(whole, Target("c"), None, None)
        except Unsupported as error:
            message = f"{SOURCE_FILE} was not checked against RLlib here. {error.cause}"
            self.notes.append(Note("c-unchecked", message))
        else:
            self._check_policy(SOURCE_FILE, engines)
        self._files |= files

    def _check_policy(self, name: str, engines: Engines) -> None:
        some = replace(self._rollout, decisions=self._rollout.decisions[:OTHER_BATCH_STEPS])
        for size, rollout in ((OTHER_BATCH, some), (1, self._rollout)):
            agent, tally = LeanAgent(self._lean, self._policy, engines(size)), Tally()
            check_agent(agent, rollout, self._target, tally)
            self._agreement[name] = self._judged(name, tally)

    def _check_network(self, name: str, engines: Engines) -> None:
        for size in (OTHER_BATCH, 1):
            tally, segments = Tally(), self._lean.decoder.segments
            check_network(engines(size), self._rollout, segments, self._target, tally)
            self._agreement[name] = self._judged(name, tally)

    def _judged(self, name: str, tally: Tally) -> dict[str, Any]:
        try:
            agreement = tally.report(replace(self._target, backend=name), self._rollout.source)
        except RunFailed as error:
            if self._target.precision != "fp32":
                raise
            fix = "The network may be random, or keep state in Python, which no export can follow."
            raise error.changed(fix=fix) from None
        return agreement.model_dump()


def _describe(port: Port) -> dict[str, Any]:
    return {"name": port.name, "shape": [int(n) for n in port.shape], "dtype": port.dtype}


def _as_space(structure: Any) -> Space:
    """From nested dicts and tuples of spaces."""
    if isinstance(structure, dict):
        return Space("dict", children={key: _as_space(child) for key, child in structure.items()})
    if isinstance(structure, tuple):
        return Space("tuple", children=dict(enumerate(map(_as_space, structure))))
    assert isinstance(structure, Space)
    return structure
