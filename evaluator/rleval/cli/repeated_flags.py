"""What happens to a flag that takes one value, and was given several."""

from collections.abc import Mapping
from typing import Any

import click

from rleval.options.declarations import DECLARATIONS, GATES, flag

#: These set how strict a check is.
LIMITS = (*GATES, "min_effect", "metric", "rate", "deadline_ms", "agents")
#: These choose the runs that a gate or a budget judges.
JUDGED_RUNS = (
    *("backend", "device", "precision", "threads", "workers", "envs_per_worker", "batch_size"),
    *("only", "policy", "env", "env_config", "observations"),
)


def last_values(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The last value counts, as wrapper scripts expect, unless that could loosen a check."""
    has_check = any(map(typed.get, (*GATES, "budget")))
    chosen = dict(typed)
    for name, values in typed.items():
        kind = DECLARATIONS[name].type if name in DECLARATIONS else None
        if kind is None or kind.repeatable or not isinstance(values, tuple):
            continue
        chosen[name] = values[-1] if values else None
        if len(set(values)) < 2:
            continue
        problem = f"{flag(name)} is given {len(values)} times, with different values"
        if name in LIMITS or (has_check and name in JUDGED_RUNS):
            fix = "Give it once, with commas" if kind.metavar == "LIST" else "Give it once"
            raise click.UsageError(f"{problem}. Dropping one could loosen a check.\n{fix}.")
        click.echo(f"{problem}. Only the last one counts.", err=True)
    return chosen
