"""A torch network's layers, timed by a clock around each module.

torch's own profiler times operators, so it would miss a layer's Python code, and its cost for each
operator is as large as a small layer's.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch

from rleval.backends.torch.graph import Graph
from rleval.profiling.layers import BETWEEN_LAYERS, Counts, LayerTimes, passes_for
from rleval.profiling.own_time import OwnTimer
from rleval.profiling.torch_counts import count_layers, modules_of
from rleval.result.profile import Layer
from rleval.system.replacing import replaced

#: Profiled and plain passes alternate in turns of this many, so that both meet the same machine.
TURN = 10
#: A module that only calls others gets a row if its own code takes this share of the pass.
NOTABLE_SHARE = 0.2


def profile_torch(graph: Graph, batches: Sequence[Sequence[np.ndarray]]) -> LayerTimes:
    """`batches` are inputs of one observation each, to cycle through."""
    counts = count_layers(graph.requires_grad_(False))
    modules = modules_of(graph)
    own_us, forward_us = _module_times(graph, batches)
    layers = []
    between = 0.0
    total = sum(own_us.values())
    # These can differ from the counted ones: one fused kernel may run a whole transformer layer.
    ran = [name for name, us in own_us.items() if us]
    for name in dict.fromkeys([*counts, *ran]):
        own = counts.get(name, Counts())
        us = own_us.get(name, 0.0)
        has_children = not name or any(other.startswith(f"{name}.") for other in ran)
        only_calls_others = has_children and not (own.parameters or own.flops)
        if only_calls_others and not (name and us > NOTABLE_SHARE * total):
            between += us
            continue
        kind = type(modules[name]).__name__ if name in modules else ""
        layers.append(
            Layer(
                name=name or kind,
                kind=kind,
                output_shape=own.output_shape,
                parameters=own.parameters,
                flops=own.flops,
                us=us,
            )
        )
    return LayerTimes([*layers, Layer(name=BETWEEN_LAYERS, us=between)], forward_us)


def _module_times(
    graph: Graph, batches: Sequence[Sequence[np.ndarray]]
) -> tuple[dict[str, float], float]:
    """The median microseconds that each module spends itself in a pass, and an unprofiled pass."""
    inputs = [[torch.from_numpy(array.copy()) for array in batch] for batch in batches]
    network = graph.network
    timer = OwnTimer()
    modules = modules_of(graph)
    timed = {name: timer.timed(module.forward, name) for name, module in modules.items()}
    timed_network = timer.timed(network, "")
    own_us = defaultdict(list)
    unprofiled = []
    for first in range(0, passes_for(lambda: network(*inputs[0])), TURN):
        turn = [inputs[(first + i) % len(inputs)] for i in range(TURN)]
        for arguments in turn:
            start = time.perf_counter_ns()
            network(*arguments)
            unprofiled.append((time.perf_counter_ns() - start) / 1e3)
        with ExitStack() as stack:
            for name, module in modules.items():
                stack.enter_context(replaced(module, "forward", timed[name]))
            for arguments in turn:
                timer.calls.clear()
                timed_network(*arguments)
                for name in timed:
                    own_us[name].append(sum(timer.calls.get(name, ())) / 1e3)
    medians = {name: statistics.median(passes) for name, passes in own_us.items()}
    return medians, statistics.median(unprofiled)
