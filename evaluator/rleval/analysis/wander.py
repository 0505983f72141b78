"""How far the machine's undisturbed speed moves by itself, as a busy host's clock rate does.

It moves over minutes, so a command meets only a part of that, and the next command another part.
"""

import numpy as np

from rleval.analysis.chosen_calls import MOMENT_NS, Calls

#: The speed is read once for each second that has so many calls after an undisturbed reading.
MOMENTS_PER_SECOND, FEWEST_READINGS = 10**9 // MOMENT_NS, 40
#: It is this quantile of their readings, since a machine may also hop to a second, slower speed.
FASTEST_READINGS = 0.1
#: A second that is slower than the fastest one by over this factor had only that slower speed.
SLOWER_SPEED = 1.15


def wander(calls: Calls) -> float:
    """The standard deviation of the speed's logarithm, from second to second."""
    calm = calls.where(calls.calm > 0)
    second = calm.moment // MOMENTS_PER_SECOND
    seconds, counts = np.unique(second, return_counts=True)
    readings = [
        np.quantile(calm.before[second == each], FASTEST_READINGS)
        for each in seconds[counts >= FEWEST_READINGS]
    ]
    fast = [each for each in readings if each <= SLOWER_SPEED * min(readings)]
    return round(float(np.std(np.log(fast), ddof=1)), 4) if len(fast) > 1 else 0
