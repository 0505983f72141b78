"""Switch off what Ray and ONNX Runtime send out by default. Both read these when imported."""

import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

#: While this is "0", Ray keeps to 127.0.0.1 instead of the machine's outward address.
MULTI_NODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


def offline_settings() -> dict[str, str]:
    return {
        NO_TELEMETRY: "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Otherwise the first Ray call in a process starts or joins a cluster by itself.
        "RAY_ENABLE_AUTO_CONNECT": "0",
        MULTI_NODE: "0",
    }


def without_telemetry() -> AbstractContextManager[None]:
    return with_variable(NO_TELEMETRY, "1")


@contextmanager
def with_variable(name: str, value: str) -> Iterator[None]:
    """For loading a library in the caller's process, whose variables must not change."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


def private_cluster_settings() -> dict[str, str]:
    """For a process that starts a cluster. Ray 2.52 to 2.60 read these only when imported."""
    # Without a token of its own, Ray would create one in the user's home folder.
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def stay_offline() -> None:
    """For a script that uses Ray itself. Call it before Ray is imported."""
    os.environ.update(offline_settings())
    for name, value in private_cluster_settings().items():
        os.environ.setdefault(name, value)
    os.environ.pop("RAY_ADDRESS", None)
