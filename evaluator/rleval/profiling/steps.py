"""Each connector's and each env wrapper's own time, in RLlib's sampler."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ray.rllib.connectors.connector import ActionConnector, AgentConnector, ConnectorPipeline
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from ray.rllib.connectors.connector_v2 import ConnectorV2

from rleval.envs import atari
from rleval.profiling.own_time import OwnTimer, typical_us
from rleval.result.profile import Part
from rleval.system.replacing import replaced

PIPELINES = (ConnectorPipeline, ConnectorPipelineV2)


class StepProfiler:
    """While `attached`, times the wrappers of one env and every connector in the process."""

    def __init__(self, env: Any) -> None:
        self._chain = _chain(env)
        self._wrappers = OwnTimer()
        self._connectors = OwnTimer()

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for position, layer in enumerate(self._chain):
                timed = self._wrappers.timed(layer.step, position)
                stack.enter_context(replaced(layer, "step", timed))
            # Some wrappers step the env while they reset it.
            env = self._chain[0]
            stack.enter_context(replaced(env, "reset", self._wrappers.uncounted(env.reset)))
            # By class, because a sampler builds its own connectors, and some more than once.
            for cls in _connector_classes():
                timed = self._connectors.timed_by(vars(cls)["__call__"], _class_of_self)
                stack.enter_context(replaced(cls, "__call__", timed))
            yield

    def forget(self) -> None:
        """Drop what was timed so far, such as a warm-up."""
        self._wrappers.calls.clear()
        self._connectors.calls.clear()

    @property
    def steps(self) -> int:
        return len(self._wrappers.calls[0])

    def connectors(self) -> list[Part]:
        """In the order in which they run. Two of one class share a row."""
        return [
            Part(name=str(name), us=typical_us(calls, self.steps))
            for name, calls in self._connectors.calls.items()
        ]

    def wrappers(self) -> list[Part]:
        """From the outermost to the simulator."""
        parts = []
        seen = Counter[str]()
        for position, layer in enumerate(self._chain):
            name = type(layer).__name__
            seen[name] += 1
            us = typical_us(self._wrappers.calls[position], self.steps)
            parts.append(Part(name=name if seen[name] == 1 else f"{name} ({seen[name]})", us=us))
        return parts

    def fast_env_helps(self) -> bool:
        if not atari.is_game(self._chain[0]):
            return False
        from rleval.envs.fast_atari import can_speed_up  # it loads OpenCV

        return can_speed_up(self._chain[0])


def _chain(env: Any) -> list[Any]:
    """Gymnasium's wrappers and RLlib's multi-agent ones keep the env that they wrap in `env`."""
    chain = [env]
    while True:
        inner = vars(chain[-1]).get("env")
        can_be_timed = hasattr(inner, "step") and hasattr(inner, "__dict__")
        if not can_be_timed or any(inner is layer for layer in chain):
            return chain
        chain.append(inner)


def _class_of_self(args: Sequence[Any]) -> str:
    return type(args[0]).__name__


def _connector_classes() -> set[type]:
    """Those that define how they are called, on both API stacks."""
    classes: list[type] = [ConnectorV2, AgentConnector, ActionConnector]
    for cls in classes:
        classes += cls.__subclasses__()
    return {cls for cls in classes if "__call__" in vars(cls) and not issubclass(cls, PIPELINES)}
