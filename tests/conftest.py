import gc
import os
import signal
import sys

import pytest

from rleval.system.offline import stay_offline
from rleval.system.os_differences import STOP_SIGNALS
from rleval.system.quick_import import without_collecting

CASES = os.path.join(os.path.dirname(__file__), "cases")
stay_offline()
os.environ["RLEVAL_WARMUP_SECONDS"] = "0.05"
# As in a worker. The tests already use every core.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with without_collecting():
        return (yield)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["RLEVAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def gymnasium_registry():
    return getattr(sys.modules.get("gymnasium"), "registry", {})


def file_of(module):
    return str(getattr(module, "__dict__", {}).get("__file__"))


@pytest.fixture(autouse=True)
def fresh_user_code():
    """Forget what a test imported and registered as a user's code, and the CLI's signals."""
    handlers = {n: signal.getsignal(n) for n in STOP_SIGNALS}
    path, modules = list(sys.path), set(sys.modules)
    env_ids = set(gymnasium_registry())
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)
    for name in sys.modules.keys() - modules:
        if name in ("user_code", "toy_envs") or file_of(sys.modules[name]).startswith(CASES):
            del sys.modules[name]
    registry = gymnasium_registry()
    for name in registry.keys() - env_ids:
        if name.startswith("Toy"):
            del registry[name]
    sys.path[:] = path
    if registry := sys.modules.get("ray.tune.registry"):
        registry._global_registry._to_flush.clear()


@pytest.fixture(autouse=True)
def forked_workers(request, monkeypatch):
    if request.node.get_closest_marker("gpu"):
        return
    import quick_stack  # noqa: F401

    if sys.platform == "linux":  # elsewhere, a process that has imported torch cannot fork
        from forked import use_forked_workers

        use_forked_workers(monkeypatch)


@pytest.fixture(autouse=True)
def short_check(request, monkeypatch):
    """Most tests are about something else than the agreement check, which takes RLlib's time."""
    if not (
        request.node.get_closest_marker("whole_check") or request.node.get_closest_marker("gpu")
    ):
        monkeypatch.setattr("rleval.pipeline.steps.CHECK_STEPS", 50)
        monkeypatch.setattr("rleval.pipeline.export.BUNDLE_STEPS", 210)


@pytest.fixture(autouse=True)
def short_confirmation(request, monkeypatch):
    """A capacity takes ten seconds to confirm, which only the tests of that need."""
    if not request.node.get_closest_marker("whole_confirmation"):
        monkeypatch.setattr("rleval.analysis.load_search.CONFIRM_SECONDS", 0.3)
        monkeypatch.setattr("rleval.analysis.load_search.LONGEST_SETTLING_SECONDS", 0.3)


@pytest.fixture
def inline_workers(monkeypatch):
    from in_process import use_inline_workers

    use_inline_workers(monkeypatch)


@pytest.fixture
def calls(monkeypatch):
    from made_studies import use_exact_costs

    return use_exact_costs(monkeypatch)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing a study's figures takes longer than its measurements."""
    monkeypatch.setattr("rleval.report.plots.figures.figures", lambda *_: {})


def pytest_sessionfinish():
    """Workers freeze the heap, and ale-py reports an emulator that outlives it as a leak."""
    gc.unfreeze()
    gc.collect()


def pytest_ignore_collect(collection_path, config):
    """The GPU tests run only when asked for, and then alone, since Ray may not be installed."""
    if not collection_path.name.startswith("test_"):
        return None
    return (collection_path.name == "test_gpu.py") != (config.option.markexpr == "gpu") or None
