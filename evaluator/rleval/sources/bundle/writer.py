"""Write a bundle, and verify every model in it against RLlib before it counts as written."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rleval.backends.backend import Calibration, Engines, Model
from rleval.backends.c.backend import CBackend
from rleval.backends.c.controller import SOURCE_FILE, Choices, Controller
from rleval.backends.c.selftest import SELFTEST_FILE, selftest_file
from rleval.backends.engine import Port, Target
from rleval.backends.onnx.engine import onnx_engines, open_session
from rleval.backends.onnx.precision import onnx_at
from rleval.backends.torch.engine import TorchEngine
from rleval.backends.torch.graph import NetworkGraph
from rleval.checkpoint.spaces import Space
from rleval.envs.description import EnvDescription
from rleval.inputs.array_names import leaves, value_at
from rleval.messages.errors import BadInput, RunFailed, Unsupported
from rleval.messages.notes import Note
from rleval.policy import calibration
from rleval.policy.acting import GraphAgent
from rleval.policy.agreement import Tally, check_agent, check_network
from rleval.policy.recording import Recording, Rollout
from rleval.result.fields import Manifest, PolicyFacts, PortSpec
from rleval.sources.bundle import file_contents
from rleval.sources.bundle import format as bundle
from rleval.sources.bundle.folder import write_manifest
from rleval.sources.bundle.selftest_steps import expected_steps
from rleval.sources.bundle.spaces_json import space_to_json
from rleval.sources.bundle.torch_program import load_program
from rleval.sources.source import Origin
from rleval.system.files import cannot_write
from rleval.version import __version__

#: The agreement is that of batch size 1. Some steps at another size prove that it is free.
OTHER_BATCH, OTHER_BATCH_STEPS = 5, 100
TORCH = Target("torch")


class BundleWriter:
    """Makes and checks one policy's files. Only the two ONNX models are indispensable."""

    def __init__(
        self, origin: Origin, recording: Recording, precision: str, calibrated_on: Rollout | None
    ) -> None:
        if custom := origin.policy.custom_connectors:
            raise BadInput(
                f"The connector {', '.join(custom)} cannot be expressed in ONNX.",
                "Move its work into the env or the model. `rleval latency` times it as it is.",
            )
        self._origin = origin
        self._recording = recording
        self._target = Target("onnx", precision=precision)
        self._calibrated_on = calibrated_on
        self._policy = origin.policy.exported_graph()
        self._policy.model.as_torch(TORCH).requires_grad_(False)
        self._network = recording.network.as_torch(TORCH)
        self._files: dict[str, bytes] = {}
        self._agreement: dict[str, Any] = {}
        #: By ONNX file: its outputs.
        self._outputs: dict[str, list[Port]] = {}
        #: Why an optional file is not there.
        self._left_out: dict[str, str] = {}
        self._notes: list[Note] = []

    def write(self, folder: Path, checkpoint: PolicyFacts, c_prefix: str) -> bundle.Written:
        self._add_files()
        self._optional(SOURCE_FILE, partial(self._add_c, c_prefix, checkpoint.get("sha256")))
        warnings = _wrapper_warnings(self._origin.env)
        manifest = self._manifest(checkpoint, warnings)
        write_manifest(folder, manifest)
        for name, data in self._files.items():
            try:
                (folder / name).write_bytes(data)
            except OSError as error:
                raise cannot_write(folder.parent / name, error) from error
        if inexact := manifest["inexact_settings"]:
            message = (
                f"The manifest only names the env config's {', '.join(inexact)}, since it holds no "
                "secrets and no objects. To play the bundle in its env, give it with --env-config."
            )
            warnings.append(Note("env-config", message))
        return bundle.Written(manifest, warnings + self._notes)

    def _add_files(self) -> None:
        policy = self._policy
        network = self._recording.network
        steps = self._calibrated_on
        feeds = calibration.for_policy(policy, steps)
        self._add_onnx(bundle.POLICY, policy.model, feeds, self._check_policy)
        feeds = calibration.for_network(network, steps)
        self._add_onnx(bundle.NETWORK_ONNX, network, feeds, self._check_network)
        lean = self._origin.policy.lean
        rollout = self._recording.rollout
        self._files[bundle.SAMPLES] = file_contents.samples(lean, self._network, rollout)
        states = [port for port in policy.model.ports if port.name in policy.states]
        initial = {port.name: port.buffer(1) for port in states}
        self._files[bundle.INITIAL_STATE] = file_contents.npz(initial)
        self._optional(bundle.NETWORK_TORCH, self._add_program)

    def _manifest(self, checkpoint: PolicyFacts, warnings: list[Note]) -> Manifest:
        origin = self._origin
        recording = self._recording
        policy = self._policy.model
        env = origin.env
        network = recording.network
        segments = recording.segments
        session = open_session(self._files[bundle.POLICY], self._target, None)
        used = {entry.name for entry in session.get_inputs()}
        wrappers: Any = (
            None if env is None or env.wrappers is None else [*map(asdict, env.wrappers)]
        )
        return {
            "bundle_format": bundle.FORMAT,
            "checkpoint": dict(checkpoint),
            "env": env.name if env else None,
            "env_settings": env.settings if env else {},
            "inexact_settings": env.inexact_settings if env else [],
            "env_wrappers": wrappers,
            "horizon": origin.horizon,
            "env_step_us": recording.env_step_us,
            "observation_space": space_to_json(origin.observation_space, compact=True),
            "warnings": [note.message for note in warnings],
            "precision": self._target.precision,
            "samples": recording.rollout.source,
            "versions": {"rleval": __version__} | {n: version(n) for n in ("torch", "onnx", "ray")},
            "action_space": space_to_json(_as_space(origin.policy.lean.decoder.structure)),
            "policy": {
                "inputs": [_describe(port) for port in policy.ports if port.name in used],
                "outputs": list(policy.output_names),
                "output_specs": list(map(_describe, self._outputs[bundle.POLICY])),
            },
            "network": {
                "inputs": list(map(_describe, network.ports)),
                "outputs": list(network.output_names),
                "output_specs": list(map(_describe, self._outputs[bundle.NETWORK_ONNX])),
                "layout": [(each.width, each.values) for each in segments],
                "spans": [each.span if math.isfinite(each.span) else None for each in segments],
            },
            "agreement": self._agreement,
            "left_out": self._left_out,
            "sha256": {
                name: hashlib.sha256(data).hexdigest() for name, data in self._files.items()
            },
        }

    def _add_onnx(
        self,
        name: str,
        model: Model,
        feeds: Calibration | None,
        check: Callable[[str, Engines], None],
    ) -> None:
        target = self._target
        data = onnx_at(model, target.precision, feeds)
        try:
            engine = onnx_engines(data, model, target, None)(1)
            outputs = {output: engine.peek(output) for output in model.output_names}
            self._files[name] = data = file_contents.with_output_shapes(data, outputs)
            check(name, onnx_engines(data, model, target, None))
        except Unsupported as error:
            raise BadInput(
                f"{name} does not run at every batch size. {error.cause}",
                "Where the network needs the batch size, use x.shape[0] as it is: int() or a "
                "Python loop over the batch fixes it.",
            ) from error
        self._outputs[name] = [Port(k, v.shape[1:], v.dtype.name) for k, v in outputs.items()]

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
                self._notes.append(Note("no-torch-program", message + error.cause))

    def _add_program(self) -> None:
        data = file_contents.program(self._network)
        loaded = NetworkGraph(
            load_program(data, TORCH), self._network.ports, len(self._origin.policy.lean.memory)
        )
        self._check_network(bundle.NETWORK_TORCH, lambda size: TorchEngine(loaded, size, TORCH))
        self._files[bundle.NETWORK_TORCH] = data

    def _add_c(self, prefix: str, sha256: str | None) -> None:
        model = self._policy.model
        exported = self._files[bundle.POLICY]
        controller = Controller(exported, model.ports, prefix)
        try:
            engines = CBackend().compile(model, Target("c"), None, None)
        except Unsupported as error:
            message = f"{SOURCE_FILE} was not checked against RLlib here. {error.cause}"
            self._notes.append(Note("c-unchecked", message))
        else:
            self._check_policy(SOURCE_FILE, engines)
        agent = GraphAgent(self._policy, onnx_engines(exported, model, self._target, None)(1))
        self._files |= controller.files(self._masks(), self._choices())
        expected = expected_steps(agent, self._recording)
        self._files[SELFTEST_FILE] = selftest_file(controller, expected, sha256)

    def _choices(self) -> Choices:
        found = {}
        for name, space in leaves(self._origin.observation_space, "obs"):
            if space.kind in ("discrete", "multidiscrete"):
                pairs = zip(np.ravel(space.start), np.ravel(space.choices), strict=True)
                found[name] = [range(start, start + count) for start, count in pairs]
        return found

    def _masks(self) -> list[str]:
        """The observation's arrays in which the env itself gave infinity."""
        observations = [decision.step[0] for decision in self._recording.rollout.decisions]
        return [
            name
            for name, path in self._policy.observed.items()
            if any(np.isinf(value_at(each, path)).any() for each in observations)
        ]

    def _check_policy(self, name: str, engines: Engines) -> None:
        whole = self._recording
        rollout = self._recording.rollout
        some = replace(
            whole, rollout=replace(rollout, decisions=rollout.decisions[:OTHER_BATCH_STEPS])
        )
        for size, recording in ((OTHER_BATCH, some), (1, whole)):
            tally = Tally()
            check_agent(GraphAgent(self._policy, engines(size)), recording, self._target, tally)
            self._agreement[name] = self._judged(name, tally)

    def _check_network(self, name: str, engines: Engines) -> None:
        for size in (OTHER_BATCH, 1):
            tally = Tally()
            check_network(engines(size), self._recording, self._target, tally)
            self._agreement[name] = self._judged(name, tally)

    def _judged(self, name: str, tally: Tally) -> dict[str, Any]:
        try:
            agreement = tally.report(
                replace(self._target, backend=name), self._recording.rollout.source
            )
        except RunFailed as error:
            if self._target.precision != "fp32":
                raise
            fix = "The network may be random, or keep state in Python, which no export can follow."
            raise error.changed(fix=fix) from None
        return agreement.model_dump()


def _wrapper_warnings(env: EnvDescription | None) -> list[Note]:
    wrappers = env.wrappers if env and env.wrappers else []
    holding = [f"{each.name} keeps {each.state}" for each in wrappers if each.state]
    if not holding:
        return []
    message = (
        f"The env's wrappers hold state that is not in the bundle: {'; '.join(holding)}. Your "
        "deployment must do the same before it calls the policy. RLlib does not save that state "
        "either, so take any running statistics from training."
    )
    return [Note("stateful-wrappers", message)]


def _describe(port: Port) -> PortSpec:
    return {"name": port.name, "shape": [int(n) for n in port.shape], "dtype": port.dtype}


def _as_space(structure: Any) -> Space:
    """From nested dicts and tuples of spaces."""
    if isinstance(structure, dict):
        return Space("dict", children={key: _as_space(child) for key, child in structure.items()})
    if isinstance(structure, tuple):
        return Space("tuple", children=dict(enumerate(map(_as_space, structure))))
    assert isinstance(structure, Space)
    return structure
