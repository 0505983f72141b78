"""A study's folder: who may use it, and the files that people read."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evaluator.api.studying.fingerprint import config_digest
from evaluator.checkpoint.plain import plain
from evaluator.messages.errors import BadInput
from evaluator.options.declarations import DECLARATIONS, Effect, Options, flag
from evaluator.options.types import PathLike
from evaluator.report import render as formats
from evaluator.report import side_by_side, views
from evaluator.report.document import slug
from evaluator.report.formats import latex
from evaluator.report.view import OVERVIEW
from evaluator.result.model import Finding, Result
from evaluator.result.store import load
from evaluator.sources.job import Subject
from evaluator.sources.saved import kind_of
from evaluator.system.files import check_writable, refuse_if_open, refuse_inside, write_atomically
from evaluator.system.os_differences import SHELL_KEEPS_QUOTES, as_typed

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
    finally:
        lock.release()


def open_index(folder: Path, paths: Sequence[PathLike], options: Options) -> Result:
    """Starts study.json anew, unless it has flags that would give other figures.

    The env config may differ. Like the user's code, it is part of each cell's fingerprint.
    """
    settings = plain(options.with_effect(Effect.RECORDED, Effect.IN_RUNS))
    earlier = load(folder / INDEX) if (folder / INDEX).exists() else None
    may_differ = {"env_config": None, "accept": None}
    if earlier and earlier.options | may_differ != settings | may_differ:
        raise BadInput(
            f"{folder} holds a study with other flags.",
            f"Resume it with the command in {folder / 'command.txt'}, or give another --out.",
        )
    check_writable(folder / INDEX, "--out")
    refuse_if_open(_reports_in(folder))
    index = Result(command="study", status="partial", options=settings)
    index.details = {"folder": plain(str(folder)), "cells": [], "has_report": False}
    _note_first_config(index, earlier, options.env_config)
    index.save(folder / INDEX)
    (folder / RESULTS).mkdir(exist_ok=True)
    write_atomically(folder / "command.txt", plain(_command(paths, folder, options)) + "\n")
    return index


def _reports_in(folder: Path) -> list[Path]:
    patterns = ("results.csv", "report.html", "tables/*", "figures/*")
    return [file for pattern in patterns for file in folder.glob(pattern)]


def _note_first_config(index: Result, earlier: Result | None, config: Any) -> None:
    """The env config that a study began with adds nothing to its fingerprints. The first two
    releases left it out of them, and did not record which it was unless it was short."""
    digest = config_digest(config)
    if earlier and "first_env_config" in earlier.details:
        digest = earlier.details["first_env_config"]
    elif earlier and (saved := earlier.options.get("env_config")) != plain(config):
        if _may_abbreviate(saved, plain(config)):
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


def _command(paths: Sequence[PathLike], folder: Path, options: Options) -> str:
    words = ["rleval", "study", *map(str, paths), "--out", str(folder)]
    for name, value in options.given.items():
        if DECLARATIONS[name].help is None:
            continue
        if DECLARATIONS[name].type.repeatable:
            words += [word for entry in value for word in (flag(name), entry)]
        elif value is True:
            words.append(flag(name))
        elif callable(value):  # from Python, where the env may be a class or a function
            words += [flag(name), f"{value.__module__}:{getattr(value, '__name__', 'env')}"]
        elif isinstance(value, list):
            words += [flag(name), ",".join(map(str, value))]
        elif isinstance(value, dict):
            words += [flag(name), _as_argument(json.dumps(plain(value)), folder / f"{name}.json")]
        else:
            words += [flag(name), str(value)]
    return as_typed(words)


def _as_argument(json_text: str, file: Path) -> str:
    if SHELL_KEEPS_QUOTES:
        return json_text
    write_atomically(file, json_text)
    return f"@{file}"


def write_reports(folder: Path, index: Result) -> None:
    from evaluator.report.plots.figures import save_figures  # matplotlib is slow to import

    refuse_if_open(_reports_in(folder))  # every cell is saved, so the next run only writes these
    assert index.study_parts
    commands, cells, _ = index.study_parts
    write_atomically(folder / "results.csv", formats.render(cells, "csv"))
    write_atomically(folder / "report.html", formats.render([index], "html"))
    (folder / "tables").mkdir(exist_ok=True)
    for name, text in _tables(index, commands):
        write_atomically(folder / "tables" / f"{name}.tex", text)
    save_figures([index], folder / "figures")


def _tables(index: Result, commands: Sequence[Result]) -> Iterator[tuple[str, str]]:
    """Each command's tables in one file, and each table in a file named like its label."""
    for table in side_by_side.opening_tables(index):
        yield table.name, "\n".join(latex.to_floats(table, views.context(index), table.name))
    for result in commands:
        yield result.command, formats.render([result], "latex")
        for table in views.body(result):
            name = f"{result.command}-{slug(table.name)}"
            if table.name not in OVERVIEW:
                yield name, "\n".join(latex.to_floats(table, views.context(result), name))
