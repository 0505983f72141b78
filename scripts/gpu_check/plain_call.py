"""Sets rleval's times on onnx against a stopwatch around a plain call, which must wait for the GPU.

Usage: python plain_call.py DEVICE. It prints what it measured, and exits 1 if the clocks differ.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from clocks import CALLS, agrees, quietest, rleval_us
from onnx import TensorProto, helper, numpy_helper

from rleval.backends.backend import Model, find_backend
from rleval.backends.engine import OUTPUTS, Port, Target
from rleval.backends.onnx.engine import BATCH_AXIS, open_session

#: The network is widened until a call takes this long. Then its launch hardly counts.
LONG_US = 30_000
WIDTHS = (32, 64, 128, 256, 512, 1024, 2048, 4096)
LAYERS, EDGE = 2, 4


class Layers(Model):
    """Square layers between narrow ends, so that there is much to compute and little to copy."""

    ports = (Port("x", (EDGE,)),)
    output_names = wanted = (OUTPUTS,)

    def __init__(self, width: int, layers: int) -> None:
        self.shapes = {"first": (EDGE, width), "square": (width, width), "last": (width, EDGE)}
        self.order = ["first", *["square"] * layers, "last"]

    def as_onnx(self, batch: int | None) -> bytes:
        rng = np.random.default_rng(0)
        weights = [
            numpy_helper.from_array(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, name)
            for name, shape in self.shapes.items()
        ]
        names = ["x", *map(str, range(len(self.order) - 1)), OUTPUTS]
        nodes = [
            helper.make_node("MatMul", [names[place], weight], [names[place + 1]])
            for place, weight in enumerate(self.order)
        ]
        x, y = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH_AXIS, EDGE])
            for name in ("x", OUTPUTS)
        )
        graph = helper.make_graph(nodes, "layers", [x], [y], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return model.SerializeToString()


def stopwatch(model: Layers, target: Target, batch: int) -> Callable[[], dict[str, float]]:
    session = open_session(model.as_onnx(batch), target, batch)
    inputs = {"x": model.ports[0].buffer(batch)}

    def call_us() -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        return (time.perf_counter() - start) * 1e6

    return lambda: {"us": statistics.median(call_us() for _ in range(CALLS))}


def check(target: Target) -> bool:
    backend = find_backend("onnx")
    backend.prepare(target)
    for width in WIDTHS:
        plain = stopwatch(Layers(width, LAYERS), target, width)
        if plain()["us"] > LONG_US:
            break
    light, heavy = (
        backend.compile(Layers(width, layers), target, width, None)(width)
        for layers in (LAYERS, 4 * LAYERS)
    )
    seen = quietest(plain=plain, light=partial(rleval_us, light), heavy=partial(rleval_us, heavy))
    wanted = seen["plain"]["us"]
    added = {phase: seen["heavy"][phase] - seen["light"][phase] for phase in seen["light"]}
    rise = seen["heavy"]["forward"] / seen["light"]["forward"]
    as_plain = agrees("A call", sum(seen["light"].values()), wanted, wanted)
    print(f"Four times the work: {rise:.1f}x in forward{'' if rise > 2 else ' (too little)'}.")
    in_copies = added["preprocess"] + added["postprocess"]
    return agrees("Its rise in the copies", in_copies, 0, wanted) and as_plain and rise > 2


if __name__ == "__main__":
    sys.exit(not check(Target("onnx", sys.argv[1])))
