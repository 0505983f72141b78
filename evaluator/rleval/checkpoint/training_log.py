"""Read the log that Tune writes beside a trial's checkpoints."""

import csv
import io
import json
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rleval.checkpoint.config import read_config
from rleval.checkpoint.files import read_bytes
from rleval.messages.errors import BadFile, summarize

LOG_FILES = ("result.json", "progress.csv")


@dataclass
class TrainingLog:
    name: str
    #: One per iteration: the numbers by their path, such as "env_runners/env_step_timer".
    rows: list[dict[str, float]]
    config: dict[str, Any]

    def column(self, *endings: str) -> list[float | None]:
        """The training sampler's figure whose path ends so. Ray has moved them about."""
        keys = {key for row in self.rows for key in row if not key.startswith("evaluation")}
        for ending in endings:
            matches = [key for key in keys if key == ending or key.endswith(f"/{ending}")]
            if matches:
                return [row.get(min(matches, key=len)) for row in self.rows]
        return [None] * len(self.rows)

    @property
    def new_stack(self) -> bool:
        """By its timers, or else by its config. A log with neither sign predates the new stack."""
        if any(self.column("mean_inference_ms")):
            return False
        signs = self.column("rlmodule_inference_timer", "env_step_timer", "learner_update_timer")
        return any(signs) or self.config.get("enable_env_runner_and_connector_v2") is True

    def could_be_of(self, config: dict[str, Any]) -> bool:
        """Only env names compare: a log holds a class as text."""
        envs = self.config.get("env"), config.get("env")
        return (
            not all(isinstance(env, str) and "<" not in env for env in envs) or envs[0] == envs[1]
        )


def find_log(place: Path, checkpoint: Path | None) -> Path | None:
    """The log that `place` names, or that of the trial which the checkpoint belongs to."""
    if (
        place.is_file()
        and place.suffix.lower() in (".json", ".csv")
        and _is_log_name(place.name.lower())
    ):
        return place
    folder = place
    if checkpoint:
        folder = checkpoint = Path(os.path.abspath(checkpoint))
        while re.fullmatch(r"checkpoint[_-]\d+", folder.name):  # as Tune names them in a trial
            folder = folder.parent
        if folder == checkpoint and checkpoint.parent == Path(os.path.abspath(place)):
            folder = place
    files = [folder / name for name in LOG_FILES if (folder / name).is_file()]
    return next((file for file in files if file.stat().st_size), files[0] if files else None)


def _is_log_name(name: str) -> bool:
    return name.endswith(".csv") or "result" in name


def read_log(path: Path) -> TrainingLog:
    if not path.stat().st_size:
        raise BadFile.of(
            path,
            "is empty: the trial has not finished an iteration",
            "Wait for one, or look in the trial's error.txt.",
        )
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data), errors="replace")
        entries = _json_lines(text) if path.suffix.lower() == ".json" else _csv_rows(text)
        rows = [row for row in map(_numbers, entries) if "training_iteration" in row]
        if not rows:
            raise ValueError("no line has a training_iteration")
        config = entries[-1].get("config") or _params(path.with_name("params.json"))
        return TrainingLog(path.name, rows, read_config(config))
    except (ValueError, TypeError, csv.Error, RecursionError) as error:
        raise BadFile.of(
            path,
            f"is damaged, or not a Tune log ({summarize(error, 120)})",
            "Give the trial folder with the result.json or progress.csv that Tune wrote.",
        ) from error


def _json_lines(text: str) -> list[dict[str, Any]]:
    lines = [line for line in text.splitlines() if line.strip()]
    entries = []
    for number, line in enumerate(lines, start=1):
        try:
            entries.append(dict(json.loads(line)))
        except ValueError as error:
            if number < len(lines):  # a running trial's last line may be half written
                raise ValueError(f"line {number} is not JSON") from error
    return entries


def _csv_rows(text: str) -> list[dict[str, Any]]:
    lines = text.splitlines()
    start = next((i for i, line in enumerate(lines) if "training_iteration" in line.lower()), 0)
    delimiter = max(",;\t", key=lines[start].count) if lines else ","
    header, *rows = csv.reader(io.StringIO("\n".join(lines[start:]) + "\n"), delimiter=delimiter)
    if delimiter != ",":  # spreadsheets that write these also write decimal commas
        rows = [[cell.replace(",", ".") for cell in row] for row in rows]
    names = [name.strip().lower() for name in header]
    return [dict(zip(names, row, strict=False)) for row in rows if len(row) >= len(names)]


def _numbers(entry: dict[str, Any], prefix: str = "") -> dict[str, float]:
    numbers: dict[str, float] = {}
    for key, value in entry.items():
        if isinstance(value, dict) and key != "config":
            numbers |= _numbers(value, f"{prefix}{key}/")
            continue
        try:
            if math.isfinite(number := float(value)):
                numbers[f"{prefix}{key}"] = number
        except (ValueError, TypeError, OverflowError):
            continue  # text, lists and empty cells are no timings
    return numbers


def _params(path: Path) -> Any:
    return json.loads(read_bytes(path)) if path.exists() else {}
