"""What one env returned while others played too, and whether it returns the same alone."""

import copy
import enum
import hashlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from rleval.measure.heartbeat import ENV, PHASE, PROGRESS, RESET
from rleval.measure.infos import numbers_in
from rleval.runner.repeat import seed_libraries

#: An env that answers alike so many times alone is taken to repeat itself.
REPLAYS = 3


class Alone(enum.Enum):
    SAME = "it returns the same as among the others"
    DIFFERENT = "it repeats itself, and returned something else among the others"
    UNKNOWN = "it does not repeat itself, or cannot be played alone"


class EnvCall(NamedTuple):
    #: A step's action, or a reset's seed.
    given: Any
    is_reset: bool
    answer: bytes


class TracedEnv:
    """Plays in place of an env, and keeps its calls."""

    def __init__(self, info_keys: Collection[str] = ()) -> None:
        self._info_keys = info_keys
        self._calls: list[EnvCall] = []
        self._env: Any = None

    def around(self, env: Any) -> "TracedEnv":
        self._env = env
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seed: int) -> Any:
        return self._call(seed, is_reset=True)

    def step(self, action: Any) -> Any:
        return self._call(action, is_reset=False)

    def _call(self, given: Any, is_reset: bool) -> Any:
        kept = copy.deepcopy(given)
        result = _answer(self._env, len(self._calls), given, is_reset)
        self._calls.append(EnvCall(kept, is_reset, _digest(result, self._info_keys)))
        return result

    def alone(self, env: Any, cells: memoryview) -> Alone:
        """Give it the same calls again, while no other env plays."""
        if not self._calls:
            return Alone.UNKNOWN
        first = self._first_difference(env, cells)
        if first is None:
            return Alone.SAME
        repeats = all(self._first_difference(env, cells) == first for _ in range(REPLAYS - 1))
        return Alone.DIFFERENT if repeats else Alone.UNKNOWN

    def _first_difference(self, env: Any, cells: memoryview) -> tuple[int, bytes] | None:
        """It stops there, since the later actions were chosen for other observations."""
        for number, call in enumerate(self._calls):
            cells[PHASE] = RESET if call.is_reset else ENV
            cells[PROGRESS] += 1
            result = _answer(env, number, copy.deepcopy(call.given), call.is_reset)
            answer = _digest(result, self._info_keys)
            if answer != call.answer:
                return number, answer
        return None


def _answer(env: Any, number: int, given: Any, is_reset: bool) -> Any:
    seed_libraries(number)  # envs that share only a global generator do each other no harm
    return env.reset(seed=given) if is_reset else env.step(given)


def _digest(result: Any, info_keys: Collection[str]) -> bytes:
    """Of the info, only the entries that are reported count. Others may hold the time of day."""
    numbers = numbers_in(result[-1])
    reported = {k: v for k, v in numbers.items() if {k, k.partition(".")[2]} & {*info_keys}}
    return hashlib.sha256(b"".join(_as_bytes([*result[:-1], reported]))).digest()


def _as_bytes(value: Any) -> Iterator[bytes]:
    if isinstance(value, dict):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, tuple | list):
        for item in value:
            yield from _as_bytes(item)
    elif (array := np.asarray(value)).dtype != object:
        yield array.tobytes()
