"""The numbers in an episode's last info, such as whether it was a success."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

#: RLlib's key for what a multi-agent env says about all of its agents.
COMMON = "__common__"
#: An info may hold the simulator's whole state.
DEEPEST = 3


def numbers_in(info: Any, depth: int = DEEPEST) -> dict[str, float]:
    """An entry of an inner dict is named OUTER.INNER. True counts as 1."""
    found = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:  # or a tensor
            value = value.item()
        if isinstance(value, int | float | np.bool_ | np.integer | np.floating):
            if math.isfinite(value):
                found[str(key)] = float(value)
        elif depth and isinstance(value, Mapping):
            found |= {f"{key}.{k}": v for k, v in numbers_in(value, depth - 1).items()}
    return found


def numbers_of_agents(
    infos: Mapping[Any, Any], agents: Iterable[Any], policy_of: Callable[[Any], str]
) -> dict[str, dict[str, float]]:
    """By each name that can be asked for, the figures that it stands for.

    `infos` has each agent's from its last step. An entry that the agents have is their mean, and
    with several policies also that of each policy's agents, as POLICY.KEY.
    """
    teams = defaultdict(list)
    for agent in agents:
        teams[policy_of(agent)].append(numbers_in(infos.get(agent)))
    everyone = [numbers for team in teams.values() for numbers in team]
    found = {key: {key: mean} for key, mean in _shared_means(everyone).items()}
    for policy, team in sorted(teams.items()) if len(teams) > 1 else ():
        for key, mean in _shared_means(team).items():
            name = f"{policy}.{key}"
            found.setdefault(key, {})[name] = mean
            found[name] = {name: mean}
    of_all = numbers_in(infos) | numbers_in(infos.get(COMMON))
    return found | {key: {key: value} for key, value in of_all.items()}


def _shared_means(agents: Sequence[dict[str, float]]) -> dict[str, float]:
    """Only of the entries that all have. Else a flag that just the winners set would read as 1."""
    shared = [key for key in agents[0] if all(key in own for own in agents)] if agents else []
    return {key: fmean(own[key] for own in agents) for key in shared}
