"""The types of options. Each reads a value as typed in a shell, or as given in Python."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evaluator.errors import BadInput

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class OptionType:
    #: How --help shows the value. None for a switch.
    metavar: str | None
    #: Takes the flag's name, for messages, and the value. Returns the value in its one form.
    parse: Callable[[str, Any], Any]
    repeatable: bool = False


def count(least: int, metavar: str = "N") -> OptionType:
    def parse(flag: str, value: Any) -> int:
        if not re.fullmatch(r"\+?\d{1,18}", str(value).strip()) or int(value) < least:
            raise BadInput(f"{flag} takes whole numbers from {least}, not {value!r}.")
        return int(value)

    return OptionType(metavar, parse)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def amount(metavar: str) -> OptionType:
    def parse(flag: str, value: Any) -> float:
        if not 0 < _number(value) < math.inf:
            raise BadInput(f"{flag} takes a number above 0, not {value!r}.")
        return float(value)

    return OptionType(metavar, parse)


def _percentage(flag: str, value: Any) -> float:
    if not 0 <= _number(value) < math.inf:
        raise BadInput(f"{flag} takes a percentage from 0, not {value}.")
    return float(value)


def choice(choices: Iterable[str], pattern: str = "") -> OptionType:
    """`pattern` accepts more than the choices, which are then only shown."""

    def parse(flag: str, value: Any) -> str:
        text = str(value).strip().lower()
        if not (re.fullmatch(pattern, text) if pattern else text in choices):
            raise BadInput(f"{flag} takes {', '.join(choices)}, not {value!r}.")
        return text

    return OptionType("NAME", parse)


def list_of(item: OptionType) -> OptionType:
    def parse(flag: str, value: Any) -> list[Any]:
        items = str(value).split(",") if isinstance(value, str | int) else list(value) or [""]
        return list(dict.fromkeys(item.parse(flag, each) for each in items))

    return OptionType("LIST", parse)


def text(metavar: str) -> OptionType:
    def parse(flag: str, value: Any) -> str:
        if not str(value).strip():  # usually a shell variable that was not set
            raise BadInput(f"{flag} is empty.\nGive it a value, or leave it out.")
        return str(value).strip()

    return OptionType(metavar, parse)


def _json_object(flag: str, value: Any) -> dict[str, Any]:
    example = f"""Give a JSON object, such as {flag} '{{"frameskip": 1}}'."""
    try:
        config = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{flag} is not valid JSON: {error}.\n{example}") from error
    if not isinstance(config, Mapping):
        raise BadInput(f"{flag} is a {type(config).__name__}, not an object.\n{example}")
    return dict(config)


def _several(flag: str, value: Any) -> list[str]:
    items = [value] if isinstance(value, str | os.PathLike) else value
    return [os.fspath(item) for item in items]


def _agent_map(flag: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{pattern}={policy}" for pattern, policy in value.items()]
    entries = [e for given in _several(flag, value) for e in re.split(r",(?=[^,]*=)", given)]
    for entry in entries:
        if not re.fullmatch(r".+=.+", entry):
            raise BadInput(
                f"{flag} takes AGENT_PATTERN=POLICY, such as 'agent_*=main', not {entry!r}."
            )
    return entries


SWITCH = OptionType(None, lambda flag, value: bool(value))
FILE = OptionType("FILE", lambda flag, value: os.fspath(value))
PERCENTAGE = OptionType("PERCENT", _percentage)
JSON_OBJECT = OptionType("JSON", _json_object)
MODULES = OptionType("FILE_OR_MODULE", _several, repeatable=True)
AGENT_MAP = OptionType("AGENT_PATTERN=POLICY", _agent_map, repeatable=True)
