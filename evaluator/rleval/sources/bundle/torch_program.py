"""Loads a bundle's network.pt2 for the torch backends, as data.

`torch.export.load` runs what a file tells it to: it unpickles the sample inputs and some weights,
evaluates shapes and guards as Python, imports what the file names, and lets a graph call any
function. So this reads the archive itself. It takes raw tensors and calls of torch's own tensor
operators, and none of the file's names reaches the code that torch.fx generates.
"""

import io
import json
import math
import operator
import zipfile
from typing import Any

import torch
from torch import fx

from rleval.backends.engine import Target
from rleval.messages.errors import BadInput, Unsupported, summarize
from rleval.sources.bundle.format import EXPORT_AGAIN, NETWORK_TORCH, check_unpacked_size
from rleval.system.private_names import TORCH

SERIALIZER = "torch._export.serde.serialize"
TENSOR_OPERATOR = TORCH.get(torch, "_ops.OpOverload")
NESTING_OPERATOR = TORCH.get(torch, "_ops.HigherOrderOperator")
has_kernel = TORCH.get(torch, "_C._dispatch_has_kernel")
#: Arithmetic on sizes, by the names under which torch saves it.
SIZE_FUNCTIONS: dict[str, Any] = {
    f"{function.__module__}.{function.__name__}": function
    for function in (
        *TORCH.imported(SERIALIZER, "_SYM_OPS"),
        operator.getitem,
        math.ceil,
        math.floor,
    )
}
#: Operators that take a graph of their own.
NESTING = ("cond", "wrap_with_set_grad_enabled", "wrap_with_autocast")
#: Tensor operators that do more than compute, or that skip the check of their indexes.
NOT_ONLY_COMPUTING = ("from_file", "_print", "set_", "_unsafe_index", "_unsafe_masked", "_sparse")
PLAIN = ("bool", "int", "string", "bools", "ints", "strings", "int_lists")
ENUMS: dict[str, Any] = {
    "scalar_type": TORCH.imported(SERIALIZER, "_SERIALIZE_TO_TORCH_DTYPE"),
    "layout": TORCH.imported(SERIALIZER, "_SERIALIZE_TO_TORCH_LAYOUT"),
    "memory_format": TORCH.imported(SERIALIZER, "_SERIALIZE_TO_TORCH_MEMORY_FORMAT"),
}
POSITIONAL = 1


class NeedsTrust(Exception):
    """Its text names what the file holds besides numbers and tensor operators."""


def load_program(data: bytes, target: Target, trust: bool = False) -> torch.nn.Module:
    # A tensor's device always has an index, so an assertion of one without would fail.
    device = f"{target.device_kind}:{target.gpu_index}" if target.on_gpu else "cpu"
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_unpacked_size(archive, NETWORK_TORCH)
            return _read(archive, device)
    except NeedsTrust as error:
        if not trust:
            raise Unsupported(
                f"{NETWORK_TORCH} holds {error}, which could run any code.",
                "Use --backend onnx, or add --trust if you know where the bundle comes from.",
            ) from None
    except BadInput:
        raise
    except Exception as error:  # a parser fed arbitrary bytes can raise anything
        raise Unsupported(
            f"{NETWORK_TORCH} is damaged, or from a torch whose format is not known "
            f"({summarize(error, 120)}).",
            f"{EXPORT_AGAIN} --backend onnx does not need it.",
        ) from error
    from torch.export.passes import move_to_device_pass

    program = torch.export.load(io.BytesIO(data))
    return (move_to_device_pass(program, device) if target.on_gpu else program).module()


def _read(archive: zipfile.ZipFile, device: str) -> torch.nn.Module:
    root = archive.namelist()[0].partition("/")[0]
    if f"{root}/data/weights/model_weights_config.json" not in archive.namelist():
        raise NeedsTrust("its weights as a pickle, as earlier versions of torch save them")
    saved = json.loads(archive.read(f"{root}/models/model.json"))["graph_module"]
    tensors = _tensors(archive, f"{root}/data", "weights")
    tensors |= _tensors(archive, f"{root}/data", "constants")
    builder = _Builder(device)
    specs = [_only_item(spec) for spec in saved["signature"]["input_specs"]]
    for kind, spec in specs:
        if kind == "user_input":
            builder.take(spec["arg"])
    for kind, spec in specs:
        if kind in ("parameter", "buffer", "tensor_constant"):
            tensor = tensors[spec[f"{kind}_name"]]
            builder.values[spec["arg"]["name"]] = builder.hold(torch.nn.Parameter(tensor, False))
        elif kind != "user_input":
            raise NeedsTrust(f"an input of the kind {kind[:40]!r}")
    return builder.finish(saved["graph"])


def _tensors(archive: zipfile.ZipFile, data: str, kind: str) -> dict[str, torch.Tensor]:
    tensors = {}
    files = {}
    config = json.loads(archive.read(f"{data}/{kind}/model_{kind}_config.json"))["config"]
    for name, entry in config.items():
        if entry["use_pickle"]:
            raise NeedsTrust("a pickle")
        meta = entry["tensor_meta"]
        file = entry["path_name"]
        if file not in files:  # tensors may share one
            files[file] = torch.tensor([], dtype=torch.uint8)
            if raw := archive.read(f"{data}/{kind}/{file}"):
                files[file] = torch.frombuffer(bytearray(raw), dtype=torch.uint8).clone()
        sizes, strides = ([n["as_int"] for n in meta[key]] for key in ("sizes", "strides"))
        flat = files[file].view(ENUMS["scalar_type"][meta["dtype"]])
        tensors[name] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return tensors


def _only_item(union: dict[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind.removeprefix("as_"), value


def _operator(name: str) -> Any:
    match name.split("."):
        case ["torch", "ops", "aten", base, overload] if not base.startswith(NOT_ONLY_COMPUTING):
            found = getattr(getattr(torch.ops.aten, base, None), overload, None)
            # TorchScript's built-ins, such as `save`, share the namespace but not the dispatcher.
            if isinstance(found, TENSOR_OPERATOR) and has_kernel(found.name()):
                return found
        case ["torch", "ops", "higher_order", base] if base in NESTING:
            return getattr(torch.ops.higher_order, base)
    if name in SIZE_FUNCTIONS:
        return SIZE_FUNCTIONS[name]
    raise NeedsTrust(f"a call of {name[:80]!r}")


class _Builder:
    """Builds one torch.fx graph from its saved form."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._graph = fx.Graph()
        self._root = torch.nn.Module()
        #: By the file's name for it, each value so far.
        self.values: dict[str, Any] = {}

    def take(self, saved: dict[str, Any]) -> None:
        self._name(saved, self._graph.placeholder(f"input_{len(self._graph.nodes)}"))

    def hold(self, part: torch.nn.Parameter | torch.nn.Module) -> fx.Node:
        name = f"part_{len(self._graph.nodes)}"
        setattr(self._root, name, part)
        return self._graph.create_node("get_attr", name)

    def finish(self, saved: dict[str, Any]) -> torch.nn.Module:
        for node in saved["nodes"]:
            self._call(node)
        outputs = tuple(map(self._argument, saved["outputs"]))
        self._graph.output(outputs[0] if saved.get("is_single_tensor_return") else outputs)
        return fx.GraphModule(self._root, self._graph)

    def _call(self, saved: dict[str, Any]) -> None:
        function = _operator(saved["target"])
        positional = []
        named = {}
        is_tensor_operator = isinstance(function, TENSOR_OPERATOR)
        known = (
            [a.name for a in TORCH.get(function, "_schema.arguments")] if is_tensor_operator else []
        )
        for entry in saved["inputs"]:
            if entry["kind"] == POSITIONAL or not is_tensor_operator:
                positional.append(self._argument(entry["arg"]))
            else:
                named[known[known.index(entry["name"])]] = self._argument(entry["arg"])
        result = self._graph.call_function(function, tuple(positional), named)
        outputs = saved["outputs"]
        nested = isinstance(function, NESTING_OPERATOR)
        if len(outputs) == 1 and (not nested or saved.get("is_hop_single_tensor_return")):
            self._name(outputs[0], result)
        else:
            for position, output in enumerate(outputs):
                self._name(output, self._item(result, position))

    def _item(self, result: fx.Node, position: int) -> fx.Node:
        return self._graph.call_function(operator.getitem, (result, position))

    def _name(self, saved: dict[str, Any], result: fx.Node) -> None:
        kind, value = _only_item(saved)
        if kind == "tensors":
            self.values |= {each["name"]: self._item(result, i) for i, each in enumerate(value)}
        elif isinstance(value, dict):
            self.values[value.get("name") or value.get("as_name", "")] = result

    def _argument(self, saved: dict[str, Any]) -> Any:
        kind, value = _only_item(saved)
        match kind:
            case "none":
                return None
            case "tensor":
                return self.values[value["name"]]
            case "tensors":
                return [self.values[each["name"]] for each in value]
            case "name":
                return self.values[value]
            case "sym_int" | "sym_float" | "sym_bool" | "optional_tensor":
                return self._argument(value)
            case "sym_ints" | "sym_floats" | "sym_bools" | "optional_tensors":
                return [self._argument(each) for each in value]
            case "float":  # infinity is saved as a string
                return float(value)
            case "floats":
                return [float(each) for each in value]
            case "device":
                return torch.device(self._device)
            case "graph":
                inner = _Builder(self._device)
                for entry in value["graph"]["inputs"]:
                    inner.take(entry)
                return self.hold(inner.finish(value["graph"]))
        if kind in ENUMS:
            return ENUMS[kind][value]
        if kind in PLAIN:
            return value
        raise NeedsTrust(f"an argument of the kind {kind[:40]!r}")
