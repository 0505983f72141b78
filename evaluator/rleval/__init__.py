"""rleval: the inference latency evaluator for RLlib. The names in `__all__` are the public API."""

from typing import TYPE_CHECKING, Any

from rleval.messages.errors import BadInput, Interrupted, RlevalError, RunFailed
from rleval.options.scenario_table import SCENARIOS as _SCENARIOS
from rleval.version import __version__ as __version__

if TYPE_CHECKING:
    from rleval.api import (
        Result,
        capacity,
        compare,
        delay,
        doctor,
        export,
        forward,
        inspect,
        latency,
        load,
        profile,
        render,
        study,
        throughput,
        verify,
    )
    from rleval.deployed.loading import load_policy

__all__ = [
    "BadInput",
    "Interrupted",
    "Result",
    "RlevalError",
    "RunFailed",
    "capacity",
    "compare",
    "delay",
    "doctor",
    "export",
    "forward",
    "inspect",
    "latency",
    "load",
    "load_policy",
    "profile",
    "render",
    "study",
    "throughput",
    "verify",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `rleval --help` imports only click.
    if name not in __all__ and name not in _SCENARIOS:
        raise AttributeError(f"module 'rleval' has no attribute {name!r}")
    from importlib import import_module

    # A program that only plays a policy should not load what measures one.
    module = "rleval.deployed.loading" if name == "load_policy" else "rleval.api"
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
