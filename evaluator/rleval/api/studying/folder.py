"""A study's folder: who may use it, with which flags, and when its report is replaced."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rleval.api.studying import reports
from rleval.api.studying.cells import TAKEN_AS_THEY_ARE, Cell
from rleval.api.studying.fingerprint import config_digest, settings_digest
from rleval.checkpoint.plain import as_json, plain
from rleval.messages.errors import BadInput
from rleval.options.declarations import DECLARATIONS, Effect, Options, flag
from rleval.options.types import PathLike
from rleval.result.fields import MachineFacts
from rleval.result.machine import describe_machine
from rleval.result.model import Finding, Result
from rleval.result.saving import check_replaceable
from rleval.result.store import load
from rleval.sources.job import Subject
from rleval.sources.saved import kind_of
from rleval.system.files import cannot_write, check_writable, refuse_inside
from rleval.system.own_files import WrittenFiles, own_json, partial_name

INDEX, LOCK, RESULTS = "study.json", ".lock", "results"


def refuse_inside_checkpoints(folder: Path, paths: Sequence[Path]) -> None:
    """Those of the study, and any other that RLlib has marked as one."""
    full = folder.resolve()
    places = [p for p in (full, *full.parents) if (p / "rllib_checkpoint.json").exists()]
    for path in paths:
        places += kind_of(path, Subject.NETWORK).folders(path)
    for place in places:
        refuse_inside(folder, place, "--out")


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """The lock is the operating system's, so a crash releases it."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK, timeout=0)
    try:
        others = folder.exists() and any(file.name != LOCK for file in folder.iterdir())
        if others and not (folder / INDEX).exists():
            raise BadInput(f"--out {folder} holds other files.", "Give a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise BadInput(
            f"Another study is running in {folder}.", "Wait for it to end, or give another --out."
        ) from None
    except OSError as error:
        raise BadInput(
            f"Cannot write --out {folder}: {error.strerror}.", "Give another folder."
        ) from error
    try:
        yield
    except OSError as error:  # such as a full disk
        raise cannot_write(folder, error) from error
    finally:
        lock.release()


@dataclass
class Folder:
    """A finished report stays until a better one is ready. Unfinished work goes beside it."""

    path: Path
    #: The study.json that was there.
    earlier: Result | None
    command: dict[str, str]

    def begin(self, index: Result) -> None:
        if not (self.earlier and has_report(self.earlier)):
            index.save(self.path / INDEX)
            WrittenFiles(self.path).write(self.command)
        (self.path / RESULTS).mkdir(exist_ok=True)

    def keep_unfinished(self, index: Result) -> None:
        is_beside = self.earlier and has_report(self.earlier)
        index.save(partial_name(self.path / INDEX) if is_beside else self.path / INDEX)

    def finish(self, index: Result) -> None:
        index.details["has_report"] = True
        if index.status == "partial" and self._has_better_than(index):
            index.details["report"] = reports.PARTIAL_REPORT
            reports.write_partial_report(self.path, index)
            self.keep_unfinished(index)
        else:
            reports.write_reports(self.path, index, self.command)
            index.save(self.path / INDEX)

    def _has_better_than(self, index: Result) -> bool:
        def finished(result: Result) -> int:
            return sum(row["status"] == "complete" for row in result.details["cells"])

        if not (self.earlier and has_report(self.earlier)):
            return False
        return self.earlier.status == "complete" or finished(self.earlier) > finished(index)


def has_report(index: Result) -> bool:
    return index.details.get("has_report", index.status == "complete")


def open_folder(folder: Path, paths: Sequence[PathLike], options: Options) -> tuple[Folder, Result]:
    """Also gives the new study.json. Refuses flags that would give other figures than it has.

    The env config may differ. Like the user's code, it is part of each cell's fingerprint.
    """
    settings = plain(options.with_effect(Effect.RECORDED, Effect.IN_RUNS))
    earlier = load(folder / INDEX) if (folder / INDEX).exists() else None
    if earlier and (changed := _changed_flags(plain(earlier.options), settings)):
        if _has_finished_cells(folder):
            raise BadInput(
                f"{folder} holds a study with other flags: it differs in {', '.join(changed)}.",
                f"Resume it with the command in {folder / reports.COMMAND}, or give another --out.",
            )
        earlier = None
    check_writable(folder / INDEX, "--out")
    for file in (folder / INDEX, partial_name(folder / INDEX)):
        check_replaceable(file)
    if earlier and "first_env_files" not in earlier.details:
        reports.adopt_unrecorded(folder, folder / INDEX)
    reports.check_reports(folder)
    index = Result(command="study", status="partial", options=settings)
    index.details = {"folder": plain(str(folder)), "cells": [], "has_report": False}
    _note_first_config(index, earlier, options.env_config)
    _note_first_files(index, earlier)
    return Folder(folder, earlier, reports.command_files(paths, folder, options)), index


def _changed_flags(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Spelling a default out is no change."""
    defaults = {name: plain(each.default) for name, each in DECLARATIONS.items()}
    before, now = defaults | before, defaults | now
    names = [name for name in before | now if name not in ("env_config", "accept")]
    return [flag(name) for name in names if before.get(name) != now.get(name)]


def _has_finished_cells(folder: Path) -> bool:
    saved = (own_json(file, "schema") for file in folder.glob(f"{RESULTS}/*.json"))
    return any(fields is None or fields.get("status") == "complete" for fields in saved)


def _note_first_files(index: Result, earlier: Result | None) -> None:
    rows = earlier.details["cells"] if earlier else []
    unknown = {row["checkpoint"]: TAKEN_AS_THEY_ARE for row in rows}
    saved = earlier.details.get("first_env_files", unknown) if earlier else {}
    index.details["first_env_files"] = dict(saved)


def _note_first_config(index: Result, earlier: Result | None, config: Any) -> None:
    """The env config that a study began with adds nothing to its fingerprints. The first two
    releases left it out of them, and did not record which it was unless it was short."""
    digest = config_digest(config)
    if earlier and "first_env_config" in earlier.details:
        if earlier.details["first_env_config"] != settings_digest(config):
            digest = earlier.details["first_env_config"]
    elif earlier and (saved := earlier.options.get("env_config")) != as_json(config):
        if _may_abbreviate(saved, as_json(config)):
            message = (
                "The release that began this study did not save all of its env config, so its "
                "results are taken to be of this one. If they are of another, give another --out."
            )
            index.findings.append(Finding(code="env-config", message=message))
        else:
            digest = config_digest(saved)
    index.details["first_env_config"] = digest


def _may_abbreviate(saved: Any, whole: Any) -> bool:
    if isinstance(saved, dict) and isinstance(whole, dict) and saved.keys() == whole.keys():
        return all(_may_abbreviate(saved[key], whole[key]) for key in saved)
    if isinstance(saved, list) and isinstance(whole, list) and len(saved) == len(whole):
        return all(map(_may_abbreviate, saved, whole))
    return bool(saved == whole or (saved == "..." and isinstance(whole, dict | list)))


def refuse_other_machine(folder: Path, cells: Sequence[Cell]) -> None:
    """Times from two machines, or from two versions of a library, do not belong in one table."""
    finished = [cell.result for cell in cells if cell.result and cell.is_finished]
    if not finished or all(cell.result for cell in cells):
        return
    now = _what_shapes_times(describe_machine())
    for result in finished:
        for name, then in _what_shapes_times(result.machine).items():
            if now.get(name, then) != then:
                raise BadInput(
                    f"{folder} was measured with {name} {then}, and this is {name} {now[name]}, "
                    "so new measurements would not compare with the others.",
                    "Give another --out. `rleval compare` sets two studies against each other.",
                )


def _what_shapes_times(machine: MachineFacts) -> dict[str, Any]:
    facts = {"CPU": machine.get("cpu"), "cores": machine.get("cores"), "system": machine.get("os")}
    libraries = {k: v for k, v in machine.get("versions", {}).items() if k != "rleval"}
    return {name: value for name, value in (facts | libraries).items() if value}
