"""Turn a graph into an ONNX model."""

import io
import warnings
from typing import Any

import torch

from evaluator.backends.graph import Graph
from evaluator.backends.onnx_engine import BATCH_AXIS
from evaluator.errors import Unsupported, summarize

OPSET = 18


def export_onnx(graph: Graph, batch: int) -> bytes:
    example = tuple(torch.from_numpy(port.buffer(batch)) for port in graph.ports)
    failures = []
    # Tracing takes a fraction of a second and follows RLlib's side effects. The newer exporter
    # takes several seconds but knows more operators.
    for attempt in (_trace, _capture):
        try:
            with warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("ignore")
                return attempt(graph.eval(), example)
        except Exception as error:  # the user's network can raise anything
            failures.append(error)
    raise Unsupported(
        f"The network cannot be exported to ONNX: {summarize(failures[0])}\n"
        "Use --backend rllib,torch, or rewrite that part with plain torch operations."
    ) from failures[-1]


def _trace(graph: Graph, example: tuple[torch.Tensor, ...]) -> bytes:
    torch.onnx.register_custom_op_symbolic("aten::nanmean", _nanmean, OPSET)
    inputs, stream = [port.name for port in graph.ports], io.BytesIO()
    torch.onnx.export(
        graph,
        example,
        stream,  # type: ignore[arg-type]
        input_names=inputs,
        output_names=graph.output_names,
        dynamic_axes={name: {0: BATCH_AXIS} for name in (*inputs, *graph.output_names)},
        opset_version=OPSET,
        dynamo=False,
    )
    return _without_traces(stream.getvalue())


def _capture(graph: Graph, example: tuple[torch.Tensor, ...]) -> bytes:
    program = torch.onnx.export(
        graph,
        example,
        input_names=[port.name for port in graph.ports],
        output_names=graph.output_names,
        dynamic_shapes=(tuple({0: BATCH_AXIS} for _ in example),),
        verbose=False,
    )
    assert program is not None
    return _without_traces(program.model_proto.SerializeToString())


def _without_traces(data: bytes) -> bytes:
    """Exporters attach stack traces, with this machine's paths, to the nodes."""
    import onnx

    model = onnx.load_from_string(data)
    for node in model.graph.node:
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    return bytes(model.SerializeToString())


def _nanmean(g: Any, values: Any, axes: Any, keepdim: Any, dtype: Any) -> Any:
    """Dueling DQN uses it, and the tracing exporter does not know it."""
    missing = g.op("IsNaN", values)
    zero = g.op("Constant", value_t=torch.tensor(0.0))
    keep = int(keepdim.node().t("value"))
    total = g.op("ReduceSum", g.op("Where", missing, zero, values), axes, keepdims_i=keep)
    present = g.op("Cast", g.op("Not", missing), to_i=1)
    return g.op("Div", total, g.op("ReduceSum", present, axes, keepdims_i=keep))
