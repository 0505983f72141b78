"""Open a saved result, and check it so that any damage shows at once."""

import json
import os
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from rleval.messages.errors import BadInput, summarize
from rleval.result.fields import Details, MachineFacts, PolicyFacts
from rleval.result.model import SCHEMA, Result
from rleval.result.profile import Profile
from rleval.system.own_files import CHECKSUM

MAX_RESULT_BYTES = 2**30
SAVE_AGAIN = "Give a file that rleval wrote with --out or --format json."
#: The histogram's bucket for a duration of some centuries.
LAST_BUCKET = 9000


class Damage(ValueError):
    """Says where it is, and what is wrong there."""


class SavedOptions(TypedDict, total=False):
    metric: Annotated[str, Field(pattern=r"^(p50|mean|p90|p99)(,(p50|mean|p90|p99))*$")]
    accept: list[str]
    repeats: Annotated[int, Field(ge=1)]
    return_episodes: Annotated[int, Field(ge=1)]
    min_effect: float
    fail_if_slower: float
    fail_if_return_drops: float
    budget: str
    rate: float
    agents: int
    max_wait_ms: float


class DictFields(TypedDict, total=False):
    machine: MachineFacts
    checkpoint: PolicyFacts
    checkpoints: list[PolicyFacts]
    options: SavedOptions
    details: Details


#: By command: the details that it always has.
REQUIRED_DETAILS = {"study": ("folder", "cells"), "export": ("folder", "manifest")}


def load(path: str | os.PathLike[str]) -> Result:
    """Open a saved result. A BOM, CRLF line ends or UTF-16 make no difference."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_RESULT_BYTES)
        saved = json.loads(data)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", SAVE_AGAIN) from error
    except (ValueError, RecursionError) as error:
        cause = f"is cut short, damaged or not JSON ({summarize(error)})" if data else "is empty"
        raise BadInput(f"{path} {cause}.", SAVE_AGAIN) from error
    if not isinstance(saved, dict) or not isinstance(saved.get("schema"), int | float):
        raise BadInput(f'{path} is not an rleval result: it has no "schema" number.', SAVE_AGAIN)
    if saved["schema"] > SCHEMA:
        raise BadInput(
            f"{path} has schema {saved['schema']}, from a newer rleval; this one reads {SCHEMA}.",
            "Upgrade rleval.",
        )
    if "runs" not in saved:
        raise BadInput(f'{path} is damaged: it has no "runs".', SAVE_AGAIN)
    saved.pop(CHECKSUM, None)  # it is about the file
    try:
        return _checked(saved)
    except Damage as error:
        raise BadInput(f"{path} is damaged at {error}.", SAVE_AGAIN) from error


def _checked(saved: dict[str, Any]) -> Result:
    """The result that `saved` holds. Raises Damage."""
    prefix: tuple[str, ...] = ()
    try:
        TypeAdapter(DictFields).validate_python(saved, strict=True)
        result = Result.model_validate(saved)
        if result.command == "profile":
            prefix = ("details",)
            Profile.model_validate_json(json.dumps(result.details), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise Damage(f"{'.'.join(map(str, (*prefix, *first['loc'])))}: {first['msg']}") from error
    if problem := next(_contradictions(result), None):
        raise Damage(problem)
    return result


def _contradictions(result: Result) -> Iterator[str]:
    for key in REQUIRED_DETAILS.get(result.command, ()):
        if key not in result.details:
            yield f"details.{key}: Field required"
    places = {"best": result.best}
    for i, each in enumerate(result.comparisons):
        places[f"comparisons.{i}.base_run"] = each.base_run
        places[f"comparisons.{i}.new_run"] = each.new_run
    for i, group in enumerate(result.groups):
        places |= {f"groups.{i}.runs.{k}": place for k, place in enumerate(group.runs)}
    for where, place in places.items():
        if place is not None and not 0 <= place < len(result.runs):
            yield f"{where}: There is no run {place}"
    for i, run in enumerate(result.runs):
        if run.steps and not run.batch_size:
            yield f"runs.{i}.batch_size: It should be at least 1"
        for name, histogram in run.distributions.items():
            counts = histogram.buckets
            in_range = all(0 <= key <= LAST_BUCKET and n > 0 for key, n in counts.items())
            if not (in_range and sum(counts.values()) == histogram.n < 2**63):
                yield f"runs.{i}.distributions.{name}: Its buckets do not hold its n durations"
