"""The bytes of a bundle's files."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch

from rleval.backends.engine import REWARD
from rleval.backends.onnx.engine import BATCH_AXIS
from rleval.backends.onnx.export import free_lengths
from rleval.backends.torch.graph import Graph
from rleval.inputs.array_names import value_at
from rleval.messages.errors import Unsupported
from rleval.policy.lean_policy import LeanPolicy
from rleval.policy.recording import Rollout
from rleval.sources.bundle.format import NETWORK

#: A size that no layer is likely to have, so that torch.export does not tie the batch to one.
PROGRAM_BATCH = 7


def npz(arrays: dict[str, Any]) -> bytes:
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def samples(lean: LeanPolicy, network: Graph, rollout: Rollout) -> bytes:
    decisions = rollout.decisions
    arrays = {
        "first": np.array([decision.first for decision in decisions]),
        REWARD: np.array([decision.step[1] for decision in decisions], np.float32),
    }
    for port, path in zip(lean.observation, lean.paths, strict=True):
        values = [value_at(decision.step[0], path) for decision in decisions]
        arrays[port.name] = np.array(values, port.dtype).reshape(len(values), *port.shape)
    for position, name in enumerate(lean.decoder.names):
        arrays[name] = np.array([decision.action[position] for decision in decisions])
    for position, name in enumerate(network.output_names):
        by_step = np.array([decision.outputs[position] for decision in decisions])
        # The network's rows go by time and the steps by agent, which differs if several played.
        if not np.array_equal(by_step, rollout.outputs[position]):
            arrays[name] = by_step
    names = [port.name for port in network.ports] + network.output_names
    rows = zip(names, rollout.inputs + rollout.outputs, strict=True)
    return npz(arrays | {NETWORK + name: array for name, array in rows})


def program(network: Graph) -> bytes:
    example = tuple(torch.from_numpy(port.buffer(PROGRAM_BATCH)) for port in network.ports)
    shapes = tuple({0: torch.export.Dim.AUTO} for _ in example)
    stream = io.BytesIO()
    try:
        with warnings.catch_warnings(), torch.no_grad(), free_lengths(network):
            warnings.simplefilter("ignore")
            captured = torch.export.export(network, example, dynamic_shapes=(shapes,))
            for module in captured.graph_module.modules():
                if not hasattr(module, "graph"):
                    continue
                for node in module.graph.nodes:
                    node.meta.pop("stack_trace", None)  # it holds this machine's paths
            torch.export.save(captured, stream)
    except Exception as error:  # the user's network can raise anything
        cause = type(error).__name__  # its text runs to pages
        raise Unsupported(f"torch.export cannot capture the network ({cause}).") from error
    return stream.getvalue()


def with_output_shapes(model: bytes, outputs: Mapping[str, np.ndarray]) -> bytes:
    """The exporter leaves many sizes open, and tools that read the file need them."""
    parsed = onnx.load_from_string(model)
    for output in parsed.graph.output:
        array = outputs[output.name]
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(kind, [BATCH_AXIS, *array.shape[1:]])
        )
    return bytes(parsed.SerializeToString())
