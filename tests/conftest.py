import gc
import os
import sys

import pytest

from evaluator.offline import stay_offline

stay_offline()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["RLEVAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def fresh_user_code():
    """Every corpus case calls its module user_code."""
    path = list(sys.path)
    yield
    sys.modules.pop("user_code", None)
    sys.path[:] = path
    if registry := sys.modules.get("ray.tune.registry"):
        registry._global_registry._to_flush.clear()


def pytest_sessionfinish():
    """Hosts freeze the heap, and ale-py reports an emulator that outlives it as a leak."""
    gc.unfreeze()
    gc.collect()


def pytest_ignore_collect(collection_path, config):
    """The GPU tests must run where Ray is not installed, so leave the others unimported."""
    others = collection_path.name.startswith("test_") and collection_path.name != "test_gpu.py"
    return True if others and config.option.markexpr == "gpu" else None
