"""Time calls that nest, so that each gets only the time that it spends itself."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

Method = Callable[..., Any]
#: The slowest calls are mostly the moments when the system ran something else.
SLOWEST_SHARE = 0.02


class OwnTimer:
    """Keeps each timed call's nanoseconds, less those of the timed calls inside it."""

    def __init__(self) -> None:
        #: By the key given to `timed`, in the order of the first call to return.
        self.calls: defaultdict[Hashable, list[int]] = defaultdict(list)
        #: For each call under way, the time of the calls inside it so far.
        self._inside = [0]

    def timed(self, call: Method, key: Hashable) -> Method:
        return self.timed_by(call, lambda _: key)

    def timed_by(self, call: Method, key_of: Callable[[Sequence[Any]], Hashable]) -> Method:
        """`key_of` is given the call's positional arguments."""
        inside = self._inside
        clock = time.perf_counter_ns

        def timed_call(*args: Any, **kwargs: Any) -> Any:
            entered = clock()
            inside.append(0)
            start = clock()
            try:
                return call(*args, **kwargs)
            finally:
                spent = clock() - start
                self.calls[key_of(args)].append(spent - inside.pop())
                inside[-1] += clock() - entered  # so this bookkeeping counts for nobody

        return timed_call

    def uncounted(self, call: Method) -> Method:
        """Whatever is timed inside `call` is thrown away."""

        def call_aside(*args: Any, **kwargs: Any) -> Any:
            kept = self.calls
            self.calls = defaultdict(list)
            try:
                return call(*args, **kwargs)
            finally:
                self.calls = kept

        return call_aside


def typical_us(durations_ns: Sequence[float], steps: int) -> float:
    """Microseconds per step. A mean, so that work done only now and then counts."""
    if not durations_ns:
        return 0.0
    kept = sorted(durations_ns)[: len(durations_ns) - int(len(durations_ns) * SLOWEST_SHARE)]
    return sum(kept) / len(kept) * len(durations_ns) / steps / 1e3
