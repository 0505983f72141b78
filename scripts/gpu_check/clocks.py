"""What the checks of times share: rleval's own clock, and the rule by which two agree."""

from collections.abc import Callable

from rleval.backends.engine import Engine
from rleval.measure.ledger import Ledger
from rleval.measure.loops import forward_loop
from rleval.measure.samples import Work
from rleval.result.model import ACTION_PHASES

ROUNDS, CALLS = 9, 5
#: rleval also counts the launch and the wait, which events do not.
TOLERANCE, LAUNCH_US = 0.15, 150


def rleval_us(engine: Engine) -> dict[str, float]:
    ledger = Ledger(Work(steps=CALLS, envs=engine.batch))  # a step is one call on a whole batch
    forward_loop(engine, [[array.copy() for array in engine.inputs.values()]], ledger)(None)
    histograms = ledger.close().histograms
    return {phase: histograms[phase].percentile(50) / 1e3 for phase in ACTION_PHASES}


def agrees(what: str, got: float, wanted: float, scale: float) -> bool:
    close = abs(got - wanted) <= TOLERANCE * scale + LAUNCH_US
    print(f"{what}: {got:.0f} us against {wanted:.0f} us{'' if close else ' (too far apart)'}.")
    return close


def quietest(**timers: Callable[[], dict[str, float]]) -> dict[str, dict[str, float]]:
    """Each timer's lowest figures. They take turns, since the clock speed and the load drift."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {
        name: {key: min(each[name][key] for each in rounds) for key in rounds[0][name]}
        for name in timers
    }
