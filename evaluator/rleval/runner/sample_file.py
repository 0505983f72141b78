"""Writes --samples: each step's timings, fetched from the workers in chunks after every repeat."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rleval.measure.ledger import SPOOL_COLUMNS
from rleval.messages.errors import RunFailed
from rleval.messages.text import inert
from rleval.result.model import RUN_KEYS, Run
from rleval.system.files import refuse_if_open
from rleval.system.own_files import WrittenFiles, holds_data, partial_name

TIMES = ("preprocess_us", "forward_us", "postprocess_us", "action_us", "env_us")
HEADER = ("run", *RUN_KEYS, "repeat", "worker", "step", "t_s", *TIMES, "label")
ROW_BYTES = 8 * len(SPOOL_COLUMNS)


def _record(path: Path) -> WrittenFiles:
    """One for each file, since two commands may write into one folder."""
    return WrittenFiles(path.parent, f".{path.name}.rleval")


def check_sample_file(path: Path) -> None:
    if holds_data(path):
        _record(path).check([path.name, partial_name(path).name])


class SampleFile:
    """The rows go beside an earlier file, which they replace once they are complete."""

    def __init__(self, path: Path) -> None:
        self._final = path
        self._path = partial_name(path) if holds_data(path) else path
        self._started = False

    def close(self, is_complete: bool) -> None:
        if not (self._started and self._path.is_file()):
            return
        record = _record(self._final)
        record.note([self._path.name])
        if is_complete and self._path != self._final:
            record.check([self._final.name])
            self._path.replace(self._final.resolve())
            record.note([self._path.name, self._final.name])

    def append(
        self,
        run: int,
        settings: Run,
        repeat: int,
        worker: int,
        read: Callable[[int], bytes],
    ) -> None:
        prefix = ",".join(
            map(str, (run, *(getattr(settings, key) for key in RUN_KEYS), repeat, worker))
        )
        label = ('"' + inert(settings.label).replace('"', '""') + '"').replace("%", "%%")
        try:
            self._write(f"{prefix},%d,%.6f" + ",%.3f" * len(TIMES) + f",{label}", read)
        except OSError as error:
            refuse_if_open([self._path])
            raise RunFailed(
                f"Cannot write --samples {self._path}: {error.strerror}.",
                "Free some space, or give another file.",
            ) from error

    def _write(self, row_format: str, read: Callable[[int], bytes]) -> None:
        # Opened only now, so that a command refused for bad input leaves an older file alone.
        with self._path.open("a" if self._started else "w", encoding="utf-8", newline="") as file:
            if not self._started:
                file.write(",".join(HEADER) + "\n")
            self._started = True
            step = 0
            while rows := len(chunk := read(step * ROW_BYTES)) // ROW_BYTES:
                ns = np.frombuffer(chunk[: rows * ROW_BYTES], np.int64).reshape(rows, -1)
                us = np.column_stack([ns[:, 1:4], ns[:, 1:4].sum(1), ns[:, 4]]) / 1e3
                table = np.column_stack([np.arange(step, step + rows), ns[:, 0] / 1e9, us])
                file.writelines(row_format % tuple(row) + "\n" for row in table.tolist())
                step += rows
