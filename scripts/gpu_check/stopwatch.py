"""Sets rleval's times against a second clock: CUDA events on a GPU, and Python's on a CPU.

Usage: python stopwatch.py DEVICE. It prints what it measured, and exits 1 if the clocks differ.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from atari import FRAMES, Atari
from clocks import CALLS, agrees, quietest, rleval_us

from rleval.backends.backend import find_backend
from rleval.backends.engine import Engine, Target
from rleval.backends.torch.engine import TorchEngine
from rleval.backends.torch.graph import NetworkGraph
from rleval.backends.torch.model import TorchModel
from rleval.result.model import ACTION_PHASES

#: Long beside the network, and on a CPU beside the wait for a busy core too.
DELAY_CYCLES, DELAY_SECONDS = 30_000_000, 0.12


class Delayed(Atari):
    def forward(self, frames: torch.Tensor) -> list[torch.Tensor]:
        outputs = super().forward(frames)
        delay(frames.is_cuda)
        return outputs


def delay(on_gpu: bool) -> None:
    """On a GPU the call returns at once, so only a timer that waits for the device sees it."""
    if on_gpu:
        torch.cuda._sleep(DELAY_CYCLES)
    else:
        time.sleep(DELAY_SECONDS)


def second_clock_us(call: Callable[[], object], on_gpu: bool) -> float:
    if not on_gpu:
        began = time.perf_counter()
        call()
        return (time.perf_counter() - began) * 1e6
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    delay(on_gpu)  # the GPU is busy while the call is queued, so no launch gap is counted
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


def engines_of(network: Atari, target: Target, batch: int) -> dict[str, Engine]:
    graph = NetworkGraph(network, [FRAMES], 0)
    fastest = find_backend("torch").compile(TorchModel(graph, None), target, batch, None)(batch)
    both = (fastest, TorchEngine(graph, batch, target))
    return {", ".join(engine.accelerations) or "plain": engine for engine in both}


def second_clock(call: Callable[[], object], on_gpu: bool) -> Callable[[], dict[str, float]]:
    return lambda: {"us": statistics.median(second_clock_us(call, on_gpu) for _ in range(CALLS))}


def check_network(target: Target) -> bool:
    network, batch = Atari(), 1024 if target.on_gpu else 1
    engines, passed = engines_of(network, target, batch), []
    frames = torch.from_numpy(FRAMES.buffer(batch)).to(target.device)
    clock = second_clock(partial(network, frames), target.on_gpu)
    for name, engine in engines.items():
        seen = quietest(rleval=partial(rleval_us, engine), clock=clock)
        wanted = seen["clock"]["us"]
        passed.append(agrees(f"Network ({name})", seen["rleval"]["forward"], wanted, wanted))
    return all(passed)


def check_delay(target: Target) -> bool:
    plain, delayed = (engines_of(network(), target, 1) for network in (Atari, Delayed))
    clock = second_clock(partial(delay, target.on_gpu), target.on_gpu)
    passed = []
    for name, engine in delayed.items():
        seen = quietest(
            before=partial(rleval_us, plain[name]), after=partial(rleval_us, engine), clock=clock
        )
        added = {phase: seen["after"][phase] - seen["before"][phase] for phase in ACTION_PHASES}
        planted, in_copies = seen["clock"]["us"], added["preprocess"] + added["postprocess"]
        passed.append(agrees(f"Planted delay ({name})", added["forward"], planted, planted))
        passed.append(agrees("Of that, in the copies", in_copies, 0, planted))
    return all(passed)


if __name__ == "__main__":
    target = Target("torch", sys.argv[1])
    find_backend("torch").prepare(target)
    sys.exit(not all([check_network(target), check_delay(target)]))
