"""Switch off what Ray and ONNX Runtime send out by default. Both read these when imported."""

import os
import secrets

#: While this is "0", Ray keeps to 127.0.0.1 instead of the machine's outward address.
MULTI_NODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def offline_settings() -> dict[str, str]:
    return {
        "ORT_DISABLE_TELEMETRY": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Otherwise the first Ray call in a process starts or joins a cluster by itself.
        "RAY_ENABLE_AUTO_CONNECT": "0",
        MULTI_NODE: "0",
    }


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
