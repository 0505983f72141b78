"""An ONNX graph's layers, timed by ONNX Runtime's own profiler."""

import json
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from rleval.backends.onnx.engine import BATCH_AXIS
from rleval.profiling.layers import BETWEEN_LAYERS, LayerTimes, passes_for
from rleval.profiling.onnx_counts import LAYERS, count_nodes
from rleval.result.profile import Layer

NamedInputs = Mapping[str, np.ndarray]
#: The profiler writes about a kilobyte for each node in each pass.
MAX_EVENTS = 40_000
TAG = re.compile(r"@(\d+)@")


def profile_onnx(data: bytes, feeds: Sequence[NamedInputs], rows: int = 1) -> LayerTimes:
    """`feeds` are batches of `rows` observations, to cycle through."""
    model = onnx.load_from_string(data)
    nodes = model.graph.node
    counts = count_nodes(model, feeds[0], rows)
    names = [_layer_name(node, position) for position, node in enumerate(nodes)]
    node_us, forward_us = _node_times(model, feeds, rows)
    layers: dict[str, Layer] = {}
    for position, (node, name, own) in enumerate(zip(nodes, names, counts, strict=True)):
        is_layer = node.op_type in LAYERS or own.parameters > 0
        if not (is_layer or position in node_us):
            continue  # worked out when the model was loaded, or fused into the layer before it
        layer = layers.setdefault(name, Layer(name=name, kind=node.op_type))
        if node.op_type in LAYERS:
            layer.kind = node.op_type
        layer.output_shape = own.output_shape
        layer.parameters += own.parameters
        known = own.flops_known and layer.flops is not None
        layer.flops = (layer.flops or 0) + own.flops if known else None
        layer.us += node_us.get(position, 0.0) / rows
    between = [Layer(name=BETWEEN_LAYERS, us=node_us[None] / rows)] if None in node_us else []
    return LayerTimes([*layers.values(), *between], forward_us / rows)


def _layer_name(node: Any, position: int) -> str:
    """torch's exporter calls a node of the module `net.mlp.0` "/network/net/mlp/mlp.0/Gemm"."""
    if not node.name.startswith("/"):
        return str(node.name or f"{node.op_type}_{position}")
    *scopes, operator = node.name.removeprefix("/network").split("/")[1:]
    following = [*scopes[1:], ""]
    kept = [s for s, after in zip(scopes, following, strict=False) if not after.startswith(f"{s}.")]
    return ".".join(kept) or str(operator)


def _node_times(
    model: Any, feeds: Sequence[NamedInputs], rows: int
) -> tuple[dict[int | None, float], float]:
    """Microseconds by node, with None for the runtime's own nodes; and for an unprofiled pass."""
    tagged = _tagged(model)
    with tempfile.TemporaryDirectory() as folder:
        plain, profiled = (_session(tagged, rows, path) for path in (None, Path(folder, "run")))
        used = [entry.name for entry in plain.get_inputs()]
        feeds = [{name: feed[name] for name in used} for feed in feeds]
        passes = passes_for(lambda: plain.run(None, feeds[0]))
        passes = min(passes, max(10, MAX_EVENTS // len(model.graph.node)))
        unprofiled = []
        for turn in range(passes):  # in turns, so that both meet the same machine
            feed = feeds[turn % len(feeds)]
            for session in (profiled, plain):
                start = time.perf_counter_ns()
                session.run(None, feed)
            unprofiled.append((time.perf_counter_ns() - start) / 1e3)
        events = json.loads(Path(profiled.end_profiling()).read_text(errors="replace"))
    kernels = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            kernels[event["name"], event["args"]["op_name"]].append(event["dur"])
    node_us: dict[int | None, float] = defaultdict(float)
    for (name, operator), durations in kernels.items():
        # The durations are whole microseconds, too coarse for a plain median.
        node_us[_origin(model.graph.node, name, operator)] += max(
            0.0, statistics.median_grouped(durations)
        )
    return dict(node_us), statistics.median(unprofiled)


def _session(model: bytes, rows: int, profile_path: Path | None) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_free_dimension_override_by_name(BATCH_AXIS, rows)
    if profile_path:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile_path)
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def _tagged(model: Any) -> bytes:
    """With each node and its results named by its position.

    The runtime fuses and replaces nodes, and names the new ones after the old or their results.
    """
    tagged = onnx.ModelProto()
    tagged.CopyFrom(model)
    graph = tagged.graph
    renamed: dict[str, str] = {}
    for position, node in enumerate(graph.node):
        node.name = f"@{position}@"
        renamed |= {name: f"@{position}@{i}" for i, name in enumerate(node.output) if name}
    del graph.value_info[:]
    _rename(graph, renamed)
    return bytes(tagged.SerializeToString())


def _rename(graph: Any, renamed: Mapping[str, str]) -> None:
    for entry in graph.output:
        entry.name = renamed.get(entry.name, entry.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):  # the branch of an If may read the outer graph's tensors
                _rename(attribute.g, renamed)


def _origin(nodes: Sequence[Any], name: str, operator: str) -> int | None:
    """The position of the node that one of the runtime's kernels stands for."""
    tag = TAG.search(name)
    if tag is None:
        return None
    position = int(tag[1])
    if any(word in operator for word in ("Conv", "Gemm", "MatMul")):
        # A layer fused with its bias or activation can bear the name of the last of them.
        producers = {output: i for i, node in enumerate(nodes) for output in node.output}
        waiting = [position]
        for candidate in waiting:
            if nodes[candidate].op_type in LAYERS:
                return candidate
            waiting += [producers[each] for each in nodes[candidate].input if each in producers]
    return position
