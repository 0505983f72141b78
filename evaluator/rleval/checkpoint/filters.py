"""Read MeanStdFilter statistics in each of the forms that Ray has saved them in."""

from typing import Any

import numpy as np

from rleval.checkpoint.arrays import as_type, decode
from rleval.checkpoint.limits import allowance
from rleval.checkpoint.spec import FilterSpec, Moments
from rleval.checkpoint.stubs import Call, fields_of

# Whatever its name, the last of these is a sum of squared differences.
COUNT = ("num_pushes", "_n", "n")
MEAN = ("mean_array", "_M", "M")
SQUARES = ("sum_sq_diff_array", "std_array", "_S", "S")


def read_filter(saved: Any) -> FilterSpec:
    fields = fields_of(saved)
    clip = _first(fields, ("clip", "clip_by_value"))
    return FilterSpec(
        moments=_moments(_first(fields, ("running_stats", "rs"))),
        demean=bool(_first(fields, ("demean", "de_mean_to_zero"))),
        destd=bool(_first(fields, ("destd", "de_std_to_one"))),
        clip=float(clip) if clip else None,
    )


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if name in fields:
            return fields[name]
    raise KeyError(names[0])


def _moments(saved: Any) -> list[Moments]:
    if isinstance(saved, list | tuple):
        return [moments for item in saved for moments in _moments(item)]
    allowance().spend_space()  # there is one for each part of the observation space
    fields = fields_of(saved)
    if not isinstance(saved, Call) and not fields.keys() & {"mean_array", "_M"}:
        return _moments([saved[key] for key in sorted(saved)])
    mean, squares = (as_type(decode(_first(fields, n)), np.float64) for n in (MEAN, SQUARES))
    return [Moments(int(_first(fields, COUNT)), mean, squares)]
