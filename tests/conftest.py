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
