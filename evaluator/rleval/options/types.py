"""The types of options. Each reads a value as typed in a shell, or as given in Python."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rleval.messages.codes import CODES, DOUBTS, MASKED_ACTION, OPEN_CLUSTER
from rleval.messages.errors import BadInput
from rleval.messages.secrets import MARKER, with_home
from rleval.system.os_differences import SHELL_KEEPS_QUOTES

PathLike = str | os.PathLike[str]
#: No time, rate or percentage is meant to be larger, and arithmetic on it would overflow.
LARGEST_AMOUNT = 10**9


@dataclass(frozen=True)
class OptionType:
    #: How --help shows the value. None for a switch.
    metavar: str | None
    #: Takes the flag's name, for messages, and the value. Returns the value in its one form.
    parse: Callable[[str, Any], Any]
    repeatable: bool = False


def count(least: int, metavar: str = "N", most: int = 10**18) -> OptionType:
    def parse(flag: str, value: Any) -> int:
        if not re.fullmatch(r"\+?\d{1,18}", str(value).strip()) or int(value) < least:
            raise BadInput(f"{flag} takes whole numbers from {least}, not {value!r}.")
        if int(value) > most:
            raise BadInput(
                f"{flag} {value} is beyond the limit of {most:,}.", "Give a smaller number."
            )
        return int(value)

    return OptionType(metavar, parse)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def amount(metavar: str, least: float = 0) -> OptionType:
    def parse(flag: str, value: Any) -> float:
        if not 0 < _number(value) < math.inf:
            raise BadInput(f"{flag} takes a number above 0, not {value!r}.")
        if float(value) < least:
            raise BadInput(f"{flag} {value} is below the limit of {least:g}.", "Raise it.")
        return _not_absurd(flag, float(value))

    return OptionType(metavar, parse)


def _not_absurd(flag: str, number: float) -> float:
    if number > LARGEST_AMOUNT:
        raise BadInput(
            f"{flag} {number:g} is beyond the limit of {LARGEST_AMOUNT:,}.",
            "Give a smaller number.",
        )
    return number


def percentage(above_zero: bool = False) -> OptionType:
    def parse(flag: str, value: Any) -> float:
        number = _number(value.strip().removesuffix("%") if isinstance(value, str) else value)
        if not 0 <= number < math.inf or (above_zero and not number):
            least = "above" if above_zero else "from"
            raise BadInput(f"{flag} takes a percentage {least} 0, such as 10, not {value!r}.")
        return _not_absurd(flag, number)

    return OptionType("PERCENT", parse)


def _wait_ms(flag: str, value: Any) -> float:
    if not 0 <= _number(value) <= 60_000:
        raise BadInput(f"{flag} takes milliseconds from 0 to 60,000, not {value!r}.")
    return float(value)


def _c_name(flag: str, value: Any) -> str:
    """C99 tells external names apart by their first 31 characters, and the longest adds six."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,24}", str(value).strip()):
        raise BadInput(
            f"{flag} {value!r} cannot start a name in C.",
            "Give a letter, then up to 24 letters, digits or underscores, such as left_arm.",
        )
    return str(value).strip()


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
            raise BadInput(f"{flag} is empty.", "Give it a value, or leave it out.")
        return str(value).strip()

    return OptionType(metavar, parse)


def json_advice(flag: str, key: str, value: str) -> str:
    """How to give one setting, in words that end a sentence."""
    text = f'{{"{key}": {value}}}'
    if SHELL_KEEPS_QUOTES:
        return f"such as {flag} '{text}', or @FILE.json"
    return f'such as {text}, in a file: {flag} "@FILE.json"'


def _json_object(flag: str, value: Any) -> dict[str, Any]:
    example = f"Give a JSON object, {json_advice(flag, 'frameskip', '1')}."
    try:
        if isinstance(value, str) and value.startswith("@"):
            value = Path(value[1:]).expanduser().read_bytes()
        config = json.loads(value) if isinstance(value, str | bytes) else value
    except OSError as error:
        raise BadInput(
            f"Cannot read {flag} {value}: {error.strerror}.", "Check the path."
        ) from error
    except (ValueError, RecursionError) as error:
        is_bare = isinstance(value, str) and re.match(r"'?\{\s*\w+\s*:", value)
        cause = "its keys have no quotes, which a shell may have removed" if is_bare else error
        raise BadInput(f"{flag} is not valid JSON: {cause}.", example) from error
    if not isinstance(config, Mapping):
        raise BadInput(f"{flag} is a {type(config).__name__}, not an object.", example)
    if marker := MARKER.search(str(value)) if isinstance(value, str | bytes) else None:
        raise BadInput(
            f"{flag} holds {marker[0]}, which stands for a value that rleval does not save.",
            "Put the value itself in its place.",
        )
    return dict(with_home(config) if isinstance(value, str | bytes) else config)


def _several(flag: str, value: Any) -> list[str]:
    items = [value] if isinstance(value, str | os.PathLike) else value
    return [os.fspath(item) for item in items]


def _agent_map(flag: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{pattern}={policy}" for pattern, policy in value.items()]
    # cmd leaves single quotes in an argument.
    typed = [re.sub(r"^'(.*)'$", r"\1", given) for given in _several(flag, value)]
    entries = [entry for given in typed for entry in re.split(r",(?=[^,]*=)", given)]
    for entry in entries:
        if not re.fullmatch(r".+=.+", entry):
            raise BadInput(
                f'{flag} takes AGENT_PATTERN=POLICY, such as "agent_*=main", not {entry!r}.'
            )
    return entries


def _labels(flag: str, value: Any) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value
    return [text("").parse(flag, item) for item in items]


class Limit(NamedTuple):
    """A budget: this statistic of the action may be so many microseconds."""

    statistic: str
    us: float

    def __str__(self) -> str:
        return f"{self.statistic}={self.time().replace(' ', '')}"

    def time(self) -> str:
        unit = max(
            (name for name, us in UNITS.items() if us <= max(self.us, 1)), key=UNITS.__getitem__
        )
        return f"{self.us / UNITS[unit]:.12g} {unit}"


UNITS = {"us": 1, "ms": 10**3, "s": 10**6}
LONGEST_BUDGET_US = 86_400 * 10**6


def read_limits(value: Any, flag: str = "--budget") -> list[Limit]:
    """From one limit, several with commas between them, or a list of those."""
    given = value if isinstance(value, list | tuple) else [value]
    # A comma that no statistic follows is part of a number, which `_read_limit` refuses.
    texts = [part for each in given for part in re.split(r",(?=\s*[pmPM])", str(each))]
    return list(dict.fromkeys(_read_limit(flag, each) for each in texts or [""]))


def shown_limits(limits: Iterable[Limit]) -> str:
    return ",".join(map(str, limits))


def _read_limit(flag: str, value: str) -> Limit:
    typed = re.sub(r"\s", "", value.lower()).replace("\u00b5", "u").replace("\u03bc", "u")
    match = re.fullmatch(r"(p50|mean|p90|p99|max)(?:<?=|<|:)(.+?)(us|ms|s)", typed)
    if not (match and 0 < _number(match[2]) < math.inf):
        raise BadInput(
            f"{flag} takes a limit such as p99=2ms, not {value!r}.",
            "Name p50, mean, p90, p99 or max, and give the time in us, ms or s.",
        )
    limit = Limit(match[1], float(match[2]) * UNITS[match[3]])
    if limit.us > LONGEST_BUDGET_US:
        raise BadInput(f"{flag} {value} is beyond the limit of a day.", "Give a shorter time.")
    return limit


def _metrics(flag: str, value: Any) -> str:
    return ",".join(list_of(choice(("p50", "mean", "p90", "p99"))).parse(flag, value))


def _in_pieces(flag: str, value: Any) -> list[str]:
    """From a flag that is repeated, or whose values have commas between them."""
    return [
        text("").parse(flag, part) for each in _several(flag, value) for part in each.split(",")
    ]


def _accepted(flag: str, value: Any) -> list[str]:
    codes = [code.strip("[]").lower() for code in _in_pieces(flag, value)]
    for code in codes:
        if code not in (*DOUBTS, OPEN_CLUSTER, MASKED_ACTION):
            what = "puts no figure in doubt" if code in CODES else "is no finding's code"
            raise BadInput(f"{flag} {code} {what}.", f"The doubts are {', '.join(DOUBTS)}.")
    return list(dict.fromkeys(codes))


def read_axes(value: Any, flag: str = "--axis") -> dict[str, int | None]:
    """Each axis's length, or None for the batch."""
    if isinstance(value, Mapping):
        value = [f"{name}={length}" for name, length in value.items()]
    lengths: dict[str, int | None] = {}
    for entry in _in_pieces(flag, value):
        name, _, typed = (part.strip() for part in entry.rpartition("="))
        if not name:
            raise BadInput(f"{flag} takes NAME=LENGTH, such as height=224, not {entry!r}.")
        length = None if typed.lower() == "batch" else count(1).parse(f"{flag} {name}", typed)
        if lengths.setdefault(name, length) != length:
            raise BadInput(f"{flag} gives {name} two lengths.", "Give one.")
    return lengths


def _axes(flag: str, value: Any) -> list[str]:
    return [f"{name}={length or 'batch'}" for name, length in read_axes(value, flag).items()]


def read_ports(value: Any, flag: str = "--port") -> dict[str, str]:
    """Each port's role."""
    if isinstance(value, Mapping):
        value = [f"{name}={role}" for name, role in value.items()]
    roles: dict[str, str] = {}
    for entry in _in_pieces(flag, value):
        name, _, role = (part.strip() for part in entry.partition("="))
        if not (name and role):
            raise BadInput(f"{flag} takes NAME=ROLE, such as output=logits, not {entry!r}.")
        if roles.setdefault(name, role) != role:
            raise BadInput(f"{flag} gives {name} two roles.", "Give one.")
    return roles


def _ports(flag: str, value: Any) -> list[str]:
    return [f"{name}={role}" for name, role in read_ports(value, flag).items()]


def _switch(flag: str, value: Any) -> bool:
    """Any text would count as true, "false" included."""
    if isinstance(value, str) or value not in (True, False):
        raise BadInput(
            f"{flag.removeprefix('--').replace('-', '_')} is True or False, not {value!r}."
        )
    return bool(value)


def _file(flag: str, value: Any) -> str:
    if not os.fspath(value).strip():  # usually a shell variable that was not set
        raise BadInput(f"{flag} is empty.", "Give it a file, or leave it out.")
    return str(os.fspath(value))


def _env(flag: str, value: Any) -> Any:
    if not (callable(value) or isinstance(value, str)):
        raise BadInput(
            f"{flag} is a {type(value).__name__} object, but each worker makes envs of its own.",
            "Give its class, a function that makes one, or its name.",
        )
    return value if callable(value) else text("").parse(flag, value)


ENV = OptionType("NAME", _env)
LABELS = OptionType("A,B", _labels)
LIMITS = OptionType(
    "p99=2ms", lambda flag, value: shown_limits(read_limits(value, flag)), repeatable=True
)
SWITCH = OptionType(None, _switch)
FILE = OptionType("FILE", _file)
PERCENTAGE = percentage()
METRICS = OptionType("LIST", _metrics)
ACCEPTED = OptionType("CODE,...", _accepted, repeatable=True)
AXES = OptionType("NAME=LENGTH", _axes, repeatable=True)
PORTS = OptionType("NAME=ROLE", _ports, repeatable=True)
WAIT_MS = OptionType("X", _wait_ms)
C_NAME = OptionType("NAME", _c_name)
JSON_OBJECT = OptionType("JSON", _json_object)
MODULES = OptionType("FILE_OR_MODULE", _several, repeatable=True)
AGENT_MAP = OptionType("AGENT_PATTERN=POLICY", _agent_map, repeatable=True)
