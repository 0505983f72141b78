"""Write a bundle, and verify every model in it against RLlib before it counts as written."""

import hashlib
import io
import json
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evaluator.backends.engine import REWARD, Port, Target
from evaluator.backends.graph import NetworkGraph
from evaluator.backends.onnx_engine import OnnxEngine, open_session
from evaluator.backends.onnx_export import export_onnx
from evaluator.backends.torch_engine import TorchEngine
from evaluator.errors import BadInput, summarize
from evaluator.policy.agreement import Rollout, Tally, check_agent, check_network
from evaluator.policy.lean_agent import LeanAgent, policy_graph
from evaluator.policy.lean_policy import LeanPolicy
from evaluator.policy.policy_graph import PolicyGraph
from evaluator.sources import bundle
from evaluator.sources.bundle_program import load_program
from evaluator.version import __version__

#: Exported at one size and checked at others, to prove that the batch size is free.
EXPORT_BATCH, CHECK_BATCHES = 2, (1, 5)
ONNX, TORCH = Target("onnx"), Target("torch")


def write_bundle(
    folder: Path, lean: LeanPolicy, rollout: Rollout, origin: dict[str, Any]
) -> dict[str, Any]:
    if lean.custom:
        raise BadInput(
            f"The connector {', '.join(lean.custom)} cannot be expressed in ONNX.\n"
            "Move its work into the env or the model. `rleval latency` times it as it is."
        )
    policy = policy_graph(lean, explore=False, stack_on_host=False).requires_grad_(False)
    network = NetworkGraph(lean.network, lean.network_ports, len(lean.memory))
    files = {
        bundle.POLICY: export_onnx(policy, EXPORT_BATCH),
        bundle.NETWORK_ONNX: export_onnx(network, EXPORT_BATCH),
        bundle.NETWORK_TORCH: _program(network),
        bundle.SAMPLES: _npz(_samples(lean, network, rollout)),
        bundle.INITIAL_STATE: _npz(
            {p.name: p.buffer(1) for p in policy.ports if p.name in policy.states}
        ),
    }
    used = {entry.name for entry in open_session(files[bundle.POLICY], ONNX, None).get_inputs()}
    manifest = {
        "bundle_format": bundle.FORMAT,
        **origin,
        "samples": rollout.source,
        "versions": {"rleval": __version__} | {n: version(n) for n in ("torch", "onnx", "ray")},
        "policy": {
            "inputs": [_describe(port) for port in policy.ports if port.name in used],
            "outputs": policy.output_names,
        },
        "network": {
            "inputs": [_describe(port) for port in network.ports],
            "outputs": network.output_names,
            "layout": [(each.width, each.values) for each in lean.decoder.segments],
        },
        "agreement": _verify(files, lean, policy, network, rollout),
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    (folder / bundle.MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return manifest


def _describe(port: Port) -> dict[str, Any]:
    return {"name": port.name, "shape": [int(n) for n in port.shape], "dtype": port.dtype}


def _npz(arrays: dict[str, Any]) -> bytes:
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def _samples(lean: LeanPolicy, network: NetworkGraph, rollout: Rollout) -> dict[str, np.ndarray]:
    decisions = rollout.decisions
    samples = {
        "first": np.array([decision.first for decision in decisions]),
        REWARD: np.array([decision.step[1] for decision in decisions], np.float32),
    }
    for port, path in zip(lean.observation, lean.paths, strict=True):
        values = [decision.step[0] for decision in decisions]
        for key in path:
            values = [value[key] for value in values]
        samples[port.name] = np.array(values, port.dtype)
    for position, name in enumerate(lean.decoder.names):
        samples[name] = np.array([decision.action[position] for decision in decisions])
    names = [port.name for port in network.ports] + network.output_names
    arrays = rollout.inputs + rollout.outputs
    return samples | {f"network.{name}": array for name, array in zip(names, arrays, strict=True)}


def _program(network: NetworkGraph) -> bytes:
    example = tuple(torch.from_numpy(port.buffer(7)) for port in network.ports)
    shapes = tuple({0: torch.export.Dim.AUTO} for _ in example)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.export.export(network, example, dynamic_shapes=(shapes,))
    except Exception as error:  # the user's network can raise anything
        raise BadInput(
            f"torch.export cannot capture the network: {summarize(error)}\n"
            "Rewrite that part with plain torch operations."
        ) from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    stream = io.BytesIO()
    torch.export.save(program, stream)
    return stream.getvalue()


def _verify(
    files: dict[str, bytes],
    lean: LeanPolicy,
    policy: PolicyGraph,
    network: NetworkGraph,
    rollout: Rollout,
) -> dict[str, Any]:
    tallies = {name: Tally() for name in (bundle.POLICY, bundle.NETWORK_ONNX, bundle.NETWORK_TORCH)}
    program = load_program(files[bundle.NETWORK_TORCH], TORCH)
    loaded = NetworkGraph(program, network.ports, len(lean.memory))
    for size in CHECK_BATCHES:
        whole, bare = (
            OnnxEngine(open_session(files[name], ONNX, None), graph.ports, graph.wanted, size, ONNX)
            for name, graph in ((bundle.POLICY, policy), (bundle.NETWORK_ONNX, network))
        )
        segments = lean.decoder.segments
        check_agent(LeanAgent(lean, policy, whole), rollout, ONNX, tallies[bundle.POLICY])
        check_network(bare, rollout, segments, ONNX, tallies[bundle.NETWORK_ONNX])
        eager = TorchEngine(loaded, size, TORCH)
        check_network(eager, rollout, segments, TORCH, tallies[bundle.NETWORK_TORCH])
    return {
        name: tally.report(Target(name), rollout.source).model_dump()
        for name, tally in tallies.items()
    }
