"""Switch off what Ray and ONNX Runtime send out by default. Both read these when imported."""

import os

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


def stay_offline() -> None:
    os.environ.update(offline_settings())
    os.environ.pop("RAY_ADDRESS", None)
