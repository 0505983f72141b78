"""The `details` of a profile. Times are microseconds for one step of one env."""

from typing import Any

from pydantic import BaseModel

from rleval.result.fields import Amount
from rleval.result.model import ModelSize


class Part(BaseModel):
    """A connector or an env wrapper, with the time that it spends itself."""

    name: str
    us: Amount = 0.0


class Layer(Part):
    #: The torch class or the ONNX operator.
    kind: str = ""
    #: With the batch axis.
    output_shape: list[int] | None = None
    parameters: int = 0
    #: None for an operator that cannot be counted.
    flops: int | None = 0


class Profile(BaseModel):
    """Where one policy's time and memory go."""

    #: What ran the layers: torch for a checkpoint, and ONNX Runtime otherwise.
    runtime: str
    layers: list[Layer]
    #: The forward pass with no profiler attached, to hold the layers' sum against.
    forward_us: Amount
    model: ModelSize | None = None
    connectors: list[Part] = []
    #: From the outermost to the simulator, which is the last.
    wrappers: list[Part] = []
    env: str | None = None
    env_settings: dict[str, Any] = {}
    #: Whether --fast-env would shorten this env's steps.
    fast_env_helps: bool = False
    #: The peak of a bare process that runs the exported policy.
    memory_mb: Amount | None = None
    #: The part of it that Python, numpy and ONNX Runtime take without a model.
    runtime_memory_mb: Amount | None = None
    #: Why the memory is missing, or what it leaves out.
    memory_remark: str | None = None
