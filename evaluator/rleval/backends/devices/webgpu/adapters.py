"""Which adapter an index means. The plugin says only how many it can use.

The device that it lists is one that the operating system has, and may not be the one that
computes: without that GPU's driver, a software adapter does. So this lists the adapters as the
plugin's library, Dawn, does, and checks that list against the plugin's count.
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple


class AdapterKind(enum.IntEnum):
    """In Dawn's order, when it is asked for high performance."""

    DISCRETE = enum.auto()
    INTEGRATED = enum.auto()
    SOFTWARE = enum.auto()
    OTHER = enum.auto()


class Adapter(NamedTuple):
    name: str
    kind: AdapterKind

    @property
    def is_software(self) -> bool:
        return self.kind is AdapterKind.SOFTWARE


def as_adapters(gpus: Sequence[Any]) -> list[Adapter]:
    """Of ONNX Runtime's hardware devices. Only Windows describes and ranks them."""
    ranked = sorted(gpus, key=lambda gpu: int(gpu.metadata.get("DxgiHighPerformanceIndex", 0)))
    return [
        Adapter(
            gpu.metadata.get("Description") or f"{gpu.vendor} GPU".strip(),
            AdapterKind.DISCRETE if gpu.metadata.get("Discrete") == "1" else AdapterKind.INTEGRATED,
        )
        for gpu in ranked
    ]


def identify(index: int, listed: Sequence[Adapter], usable: int) -> Adapter:
    """Where it could be one of several, it is named as all, and is software if one of them is."""
    ordered = sorted(listed, key=lambda adapter: adapter.kind)
    left_out = len(ordered) - usable
    if left_out < 0:
        # One that is not listed can come before a GPU only if it is a GPU too.
        is_gpu = index < len(ordered) and ordered[index].kind < AdapterKind.SOFTWARE
        kind = AdapterKind.OTHER if is_gpu else AdapterKind.SOFTWARE
        return Adapter(f"adapter {index}, whose name is not known", kind)
    possible = ordered[index : index + left_out + 1]
    name = " or ".join(dict.fromkeys(adapter.name for adapter in possible))
    is_software = any(adapter.is_software for adapter in possible)
    return Adapter(name, AdapterKind.SOFTWARE if is_software else possible[0].kind)
