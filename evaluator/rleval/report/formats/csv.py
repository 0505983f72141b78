"""CSV with one row per run, comparison or finding, and plain numbers in its columns."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from rleval.messages.text import inert
from rleval.report.rows import csv_rows
from rleval.result.model import Result


def to_csv(results: Sequence[Result]) -> str:
    every = [row for result in results for row in csv_rows(result)]
    names = list(dict.fromkeys(name for row in every for name in row))
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, names))  # some are the names of the user's settings
    writer.writerows([_inert(row.get(name)) for name in names] for row in every)
    return stream.getvalue()


def _inert(value: Any) -> Any:
    return inert(value) if isinstance(value, str) else value
