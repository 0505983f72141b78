"""What is said of a GPU: its facts, and whether it pays."""

import sys
from types import SimpleNamespace

import fakes
import pytest

from rleval.analysis.findings.apply import findings_for
from rleval.backends.devices.cuda import driver as cuda_driver
from rleval.backends.devices.cuda.facts import gpu_facts
from rleval.backends.engine import Target
from rleval.measure.samples import Work
from rleval.result.model import Agreement


def log(us, mode="forward", size=1, workers=0, **facts):
    work = Work(steps=40, envs=size, workers=max(workers, 1))
    agent = {"pre": 0, "forward": us, "post": 0, "observe": 0}
    env = {"step_us": 100, "reset_us": 0}
    return fakes.log(mode, work, agent=agent, env=env, workers=workers, **facts)


def verdicts(*logs):
    return [found for found in findings_for(fakes.result(*logs)) if found.code == "gpu-verdict"]


def test_the_best_runs_meet_and_are_named():
    wrong = Agreement(actions=0.5, max_abs_error=1, inputs="env")
    (verdict,) = verdicts(
        log(900, backend="torch"),
        log(300, backend="onnx"),
        log(200, backend="onnx", threads=4),
        log(10, backend="onnx", precision="int8", agreement=wrong),
        log(400, backend="torch", device="cuda"),
        log(500, backend="torch", device="cuda", threads=4),
    )
    (size,) = verdict.evidence["sizes"]
    assert size["ratio"] == pytest.approx(0.5) and verdict.evidence["wins_from"] is None
    assert "torch cuda fp32, 1 thread against onnx cpu fp32, 4 threads" in verdict.message


def test_each_policy_has_its_own():
    first, second = verdicts(
        *(log(us, label="small", device=d) for us, d in ((10, "cpu"), (40, "cuda"))),
        *(log(us, label="large", device=d) for us, d in ((500, "cpu"), (50, "cuda"))),
    )
    assert first.message.startswith("small: ") and first.evidence["wins_from"] is None
    assert second.evidence["sizes"][0]["ratio"] == pytest.approx(10)


def test_throughput_has_one_per_worker_count_and_speaks_of_the_loop():
    costs = {"cpu": 300, "cuda": 100}
    found = verdicts(
        *(log(us, "throughput", workers=n, device=d) for d, us in costs.items() for n in (1, 2))
    )
    assert [verdict.message.split(":")[0] for verdict in found] == ["1 worker", "2 workers"]
    for verdict in found:
        (size,) = verdict.evidence["sizes"]
        figures = [size[key] for key in ("ratio", "loop_speedup", "loop_limit")]
        assert figures == pytest.approx([2, 2, 4])
        assert "of the whole loop" in verdict.message and "copies" not in verdict.message


class NvmlError(Exception):
    pass


def unsupported(*_):
    raise NvmlError("Not Supported")


@pytest.fixture
def two_cards(monkeypatch):
    """NVML as under MIG, where it gives neither utilisation nor processes."""
    cards = ["GPU-a", "GPU-b"]
    nvml = SimpleNamespace(
        NVMLError=NvmlError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetHandleByUUID=cards.index,
        nvmlDeviceGetUUID=cards.__getitem__,
        nvmlDeviceGetName=lambda card: f"Card {card}",
        nvmlSystemGetDriverVersion=lambda: "580",
        nvmlDeviceGetMemoryInfo=lambda card: SimpleNamespace(used=2**20, total=2**30),
        nvmlDeviceGetUtilizationRates=unsupported,
        nvmlDeviceGetComputeRunningProcesses=unsupported,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(cuda_driver, "gpu_uuid", lambda index: "GPU-b")  # CUDA's order differs


def test_facts_survive_a_refused_query_and_follow_the_uuid(two_cards):
    assert gpu_facts(Target("onnx", "cuda:0")) == {
        "uuid": "GPU-b",
        "name": "Card 1",
        "driver": "580",
        "memory_used_mb": 1,
        "memory_total_mb": 1024,
    }


def test_without_nvml_the_card_still_has_its_uuid(two_cards, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert gpu_facts(Target("onnx", "cuda"))["uuid"] == "GPU-b"


@pytest.mark.parametrize(("is_software", "wins_from"), [(False, [1]), (True, [])])
def test_any_vendors_gpu_gets_a_verdict_and_a_software_adapter_none(is_software, wins_from):
    adapter = {"name": "Some Adapter", "software": is_software}
    result = fakes.result(log(1000), log(100, device="webgpu", gpu=adapter))
    verdicts = [each for each in findings_for(result) if each.code == "gpu-verdict"]
    assert [each.evidence["wins_from"] for each in verdicts] == wins_from
