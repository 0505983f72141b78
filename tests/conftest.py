import gc
import os
import signal
import sys

import pytest

from evaluator.offline import stay_offline

stay_offline()
os.environ["RLEVAL_WARMUP_SECONDS"] = "0.05"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["RLEVAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def fresh_user_code():
    """Every corpus case calls its module user_code, and the CLI takes over signals."""
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    path = list(sys.path)
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)
    sys.modules.pop("user_code", None)
    sys.path[:] = path
    if registry := sys.modules.get("ray.tune.registry"):
        registry._global_registry._to_flush.clear()


@pytest.fixture
def inline_workers(monkeypatch):
    from in_process import use_inline_workers

    use_inline_workers(monkeypatch)


def pytest_sessionfinish():
    """Workers freeze the heap, and ale-py reports an emulator that outlives it as a leak."""
    gc.unfreeze()
    gc.collect()


def pytest_ignore_collect(collection_path, config):
    """The GPU tests run only when asked for, and then alone, since Ray may not be installed."""
    if not collection_path.name.startswith("test_"):
        return None
    return (collection_path.name == "test_gpu.py") != (config.option.markexpr == "gpu") or None
