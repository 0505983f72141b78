"""Check the values that a command was given, from a shell or from Python."""

import difflib
from collections.abc import Mapping
from typing import Any

from rleval.messages.errors import BadInput
from rleval.options.declarations import NEED_ENV, Options, declared_for, flag
from rleval.options.scenario_table import SCENARIOS


def where_else(command: str, name: str) -> str | None:
    """Where to turn with an option that this measuring command lacks, if another has it."""
    takers = [other for other in SCENARIOS if name in declared_for(other)]
    if command not in SCENARIOS or not takers:
        return None
    return SCENARIOS[command].pointers.get(name) or f"`rleval {takers[0]}` has it."


def _times_episodes(command: str, given: Mapping[str, Any]) -> bool:
    names = [command] if command in SCENARIOS else given.get("only", SCENARIOS)
    return any("episodes" in SCENARIOS[n].options and SCENARIOS[n].times_episodes for n in names)


def read_options(command: str, values: Mapping[str, Any]) -> Options:
    declared = declared_for(command)
    if unknown := values.keys() - declared.keys():
        similar = difflib.get_close_matches(min(unknown), declared, n=1)
        hint = f". Did you mean {similar[0]!r}?" if similar else ""
        if pointer := where_else(command, min(unknown)):
            hint = f". {pointer}"
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}{hint}")
    given = {
        name: declared[name].type.parse(flag(name), value)
        for name, value in values.items()
        if value is not None and value is not False and not (isinstance(value, tuple) and not value)
    }
    if "steps" in given and "episodes" in given and _times_episodes(command, given):
        raise BadInput("--episodes and --steps both set how much to play.", "Give one of them.")
    replacing = [flag(name) for name in ("observations", "no_env") if name in given]
    if replacing and (about_env := given.keys() & {*NEED_ENV, "map"}):
        raise BadInput(
            f"{replacing[0]} takes the env's place, so {flag(min(about_env))} has no effect.",
            "Give one of them.",
        )
    return Options(given, values, **given)
