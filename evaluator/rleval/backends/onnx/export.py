"""Turn a graph into an ONNX model."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from rleval.backends.onnx.engine import BATCH_AXIS
from rleval.backends.onnx.trace_watch import TraceWatch
from rleval.backends.torch.graph import Graph
from rleval.messages.errors import Unsupported, summarize

OPSET = 18
OWN_PACKAGES = ("torch.", "rleval.")


class FrozenValue(Unsupported):
    """A trace would keep a value that depends on the observation."""


class FrozenBranch(FrozenValue):
    """The network also branches on it in Python, which no exporter can follow."""


def export_onnx(graph: Graph, batch: int) -> bytes:
    example = tuple(torch.from_numpy(port.buffer(batch)) for port in graph.ports)
    failures = []
    # Tracing takes a fraction of a second and follows RLlib's side effects. The newer exporter
    # takes several seconds but knows more operators, and can follow a number into Python.
    for attempt in (_trace, _capture):
        try:
            with warnings.catch_warnings(), torch.no_grad(), free_lengths(graph):
                warnings.simplefilter("ignore")
                return attempt(graph.eval(), example)
        except FrozenBranch:
            raise
        except Exception as error:  # the user's network can raise anything
            failures.append(error)
    if isinstance(failures[0], FrozenValue):
        raise failures[0] from failures[-1]
    raise Unsupported(
        f"The network cannot be exported to ONNX: {summarize(failures[0])}",
        "Use --backend rllib,torch, or rewrite that part with plain torch operations.",
    ) from failures[-1]


@contextmanager
def free_lengths(graph: Graph) -> Iterator[None]:
    """Within the network's source files, `len(tensor)` means `tensor.shape[0]`.

    Python's own `len` gives a plain number, so an export would work at one batch size only. RLlib's
    layer for a free log std uses it, as many custom models do.
    """

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) else len(value)

    homes = {type(module).__module__ for module in graph.modules()} & sys.modules.keys()
    scopes = [vars(sys.modules[home]) for home in homes if not home.startswith(OWN_PACKAGES)]
    scopes = [scope for scope in scopes if "len" not in scope]
    for scope in scopes:
        scope["len"] = length
    try:
        yield
    finally:
        for scope in scopes:
            del scope["len"]


def _trace(graph: Graph, example: tuple[torch.Tensor, ...]) -> bytes:
    torch.onnx.register_custom_op_symbolic("aten::nanmean", _nanmean, OPSET)
    inputs = [port.name for port in graph.ports]
    stream = io.BytesIO()
    watch = TraceWatch(len(inputs))
    try:
        with watch:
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
    finally:  # this cause comes first, since mending any other would not help
        if watch.frozen:
            error_class = FrozenBranch if watch.branches else FrozenValue
            raise error_class(
                f"The network cannot be exported to ONNX: {watch.frozen[0]} takes a value from the "
                "observation into Python, and an export would freeze its outcome.",
                "Rewrite that line with tensor operations such as torch.where, or use "
                "--backend rllib,torch.",
            )
    return _without_traces(stream.getvalue())


def _capture(graph: Graph, example: tuple[torch.Tensor, ...]) -> bytes:
    program = torch.onnx.export(
        graph,
        example,
        input_names=[port.name for port in graph.ports],
        output_names=graph.output_names,
        dynamic_shapes=(tuple({0: BATCH_AXIS} for _ in example),),
        dynamo=True,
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
