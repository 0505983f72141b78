"""`rleval capacity` against a simulated queue, MLPerf's generator and a plain server."""

import contextlib
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime as ort

import rleval
from benchmarks.common import EXAMPLES, Figure, at_least, at_most, one_core, paired
from benchmarks.footprint import seconds_of
from rleval.backends import BACKENDS
from rleval.backends.engine import Engine, Target
from rleval.backends.onnx.backend import OnnxBackend
from rleval.backends.onnx.engine import OnnxEngine, open_session
from rleval.sources.bundle.format import POLICY, open_bundle
from rleval.sources.bundle.models import BundlePolicy
from rleval.sources.bundle.samples import BundleSamples

PLANTED_MS, PLANTED_BUDGET_MS, BUDGET_MS = 2, 20, 5
PAIRS = 3


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        cartpole, pong = Path(scratch, "cartpole"), Path(scratch, "pong")
        for bundle in (cartpole, pong):
            rleval.export(EXAMPLES / bundle.name, bundle)
        yield _planted(cartpole)
        yield _against_loadgen(pong)
        for largest, target in ((1, 2), (64, 1)):
            ours, plain = _in_turns(cartpole, largest, _plain_capacity)
            name = f"capacity over a plain server's: cartpole, batch {largest}"
            yield at_least(name, paired(ours, plain), target, _rates(ours, plain))
        ours_s = seconds_of("capacity", cartpole, "--budget", f"p99={BUDGET_MS}ms")
        headline_s = seconds_of("latency", EXAMPLES / "pong", "--env", "Pong")
        name = "the default command on a cartpole bundle, over the headline command"
        yield at_most(name, ours_s / headline_s, 2, f"{ours_s:.1f} and {headline_s:.1f} s")


def _capacity(bundle: Path, largest: int, budget_ms: float = BUDGET_MS, **options: Any) -> float:
    result = rleval.capacity(bundle, budget=f"p99={budget_ms}ms", batch_size=largest, **options)
    return result.runs[0].capacity.requests_per_s.value


def _in_turns(
    bundle: Path, largest: int, other: Callable[[Path, int], float]
) -> tuple[list[float], list[float]]:
    pairs = [(_capacity(bundle, largest), other(bundle, largest)) for _ in range(PAIRS)]
    return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]


def _rates(ours: list[float], theirs: list[float]) -> str:
    return f"{median(ours):,.0f} and {median(theirs):,.0f} requests/s"


def _within(name: str, ratio: float, share: float, detail: str) -> Figure:
    return Figure(name, f"{ratio:.2f}x ({detail})", f"within {share:.0%}", abs(ratio - 1) <= share)


def _highest(is_met: Callable[[float], bool], high: float, steps: int) -> float:
    low = 0.0
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (middle, high) if is_met(middle) else (low, middle)
    return low


class PlantedBackend(OnnxBackend):
    """Each call of the network takes PLANTED_MS in all."""

    def compile(self, *arguments: Any) -> Callable[[int], Engine]:
        engines = super().compile(*arguments)

        def make(size: int) -> Engine:
            engine = engines(size)
            compute = engine.compute

            def slowly() -> None:
                end = time.perf_counter() + PLANTED_MS / 1e3
                compute()
                while time.perf_counter() < end:
                    pass

            engine.compute = slowly
            return engine

        return make


def _planted(bundle: Path) -> Figure:
    gaps = np.random.default_rng(0).exponential(1000, 2_000_000)

    def is_met(per_s: float) -> bool:
        walk = np.cumsum(PLANTED_MS - gaps / per_s)  # Lindley's recursion, in closed form
        waits = walk - np.minimum.accumulate(np.minimum(walk, 0))
        return bool(np.quantile(waits, 0.99) + PLANTED_MS <= PLANTED_BUDGET_MS)

    simulated = _highest(is_met, 1000 / PLANTED_MS, 10)
    BACKENDS["planted"] = f"{__name__}:PlantedBackend"
    ours = _capacity(bundle, 1, PLANTED_BUDGET_MS, backend="planted")
    name = f"capacity with a planted {PLANTED_MS} ms action, over a simulation of that queue"
    return _within(name, ours / simulated, 0.1, _rates([ours], [simulated]))


def _against_loadgen(bundle: Path) -> Figure:
    name = "capacity over that by MLPerf's generator, same engine: pong, batch 1"
    try:
        import mlperf_loadgen  # noqa: F401
    except ImportError:
        return Figure(name, "not run: `pip install mlcommons-loadgen`", "within 20%", False)
    ours, theirs = _in_turns(bundle, 1, _loadgen_capacity)
    return _within(name, paired(ours, theirs), 0.2, _rates(ours, theirs))


def _loadgen_capacity(folder: Path, largest: int) -> float:
    """Its Server scenario. Its own thread sends the queries, from the other core."""
    import mlperf_loadgen as loadgen

    bundle = open_bundle(folder)
    samples = BundleSamples(bundle)
    graph = BundlePolicy(bundle, samples, "obs", "action").graph(explore=False)
    session = open_session(bundle.read(POLICY), Target("onnx"), largest)
    engine = OnnxEngine(session, graph.model.ports, graph.model.wanted, largest, Target("onnx"))
    observations = samples.arrays["obs"]
    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def act(index: int) -> None:
        engine.inputs["obs"][0] = observations[index]
        engine.compute()
        for name in graph.states:
            engine.inputs[name][...] = engine.outputs[f"next_{name}"]

    def serve() -> None:
        while (query := waiting.get()) is not None:
            act(query[1])
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query[0], 0, 0)])

    def issue(queries: list[Any]) -> None:
        for query in queries:
            waiting.put((query.id, query.index))

    def is_met(per_s: float) -> bool:
        settings = loadgen.TestSettings()
        settings.scenario = loadgen.TestScenario.Server
        settings.mode = loadgen.TestMode.PerformanceOnly
        settings.server_target_qps = per_s
        settings.server_target_latency_ns = BUDGET_MS * 10**6
        settings.min_duration_ms, settings.min_query_count = 1500, 1000
        logs = loadgen.LogSettings()
        logs.enable_trace = False
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            loadgen.StartTestWithLogSettings(system, library, settings, logs)
            return "Result is : VALID" in Path("mlperf_log_summary.txt").read_text()

    system = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(len(observations), len(observations), len, len)
    server = threading.Thread(target=serve)
    server.start()
    try:
        return _highest(is_met, 1.2 * _calls_per_s(lambda: act(0)), 6)
    finally:
        waiting.put(None)
        server.join()
        loadgen.DestroyQSL(library)
        loadgen.DestroySUT(system)


def _calls_per_s(call: Callable[[], object]) -> float:
    calls, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < 0.3:
        call()
        calls += 1
    return calls / seconds


def _plain_capacity(bundle: Path, largest: int) -> float:
    """What a user would write: `session.run` on what is waiting, in a numpy loop."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(bundle / POLICY, options, ["CPUExecutionProvider"])
    observations = np.load(bundle / "samples.npz")["obs"]
    generator = np.random.default_rng(0)

    def is_met(per_s: float) -> bool:
        count = max(round(per_s), 1000)
        due = generator.exponential(1 / per_s, count).cumsum()
        rows = generator.integers(len(observations), size=count)
        done = np.full(count, np.inf)
        head, start = 0, time.perf_counter()
        while head < count:
            while (now := time.perf_counter() - start) < due[head]:
                pass
            if now - due[head] > 0.25:
                break
            tail = min(due.searchsorted(now, "right"), head + largest)
            session.run(["action"], {"obs": observations[rows[head:tail]]})
            done[head:tail] = time.perf_counter() - start
            head = tail
        return bool(np.quantile(done - due, 0.99, method="higher") <= BUDGET_MS / 1e3)

    with one_core():
        full = largest * _calls_per_s(
            lambda: session.run(["action"], {"obs": observations[:largest]})
        )
        return _highest(is_met, 1.2 * full, 5)
