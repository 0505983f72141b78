"""Open saved results."""

import json
import os

from evaluator.messages.errors import BadInput, summarize
from evaluator.result.model import SCHEMA, Result
from evaluator.result.shapes import Damage, checked

MAX_RESULT_BYTES = 2**30
SAVE_AGAIN = "Give a file that rleval wrote with --out or --format json."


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
        raise BadInput(
            f'{path} is not an rleval result: it has no "schema" number.', f"{SAVE_AGAIN}"
        )
    if saved["schema"] > SCHEMA:
        raise BadInput(
            f"{path} has schema {saved['schema']}, from a newer rleval; this one reads {SCHEMA}.",
            "Upgrade rleval.",
        )
    if "runs" not in saved:
        raise BadInput(f'{path} is damaged: it has no "runs".', f"{SAVE_AGAIN}")
    try:
        return checked(saved)
    except Damage as error:
        raise BadInput(f"{path} is damaged at {error}.", SAVE_AGAIN) from error
