"""`rleval study`: all three measurements for several checkpoints, in a folder that can resume."""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluator import imports
from evaluator.api import planning
from evaluator.api.keywords import takes_options
from evaluator.api.measuring import measure
from evaluator.api.policies import name_of
from evaluator.backends.backend import find_backend
from evaluator.checkpoint.load import load_checkpoint
from evaluator.checkpoint.stubs import plain
from evaluator.errors import BadInput, Interrupted, NoGpu, RlevalError, RunFailed
from evaluator.files import check_writable, refuse_inside, write_atomically
from evaluator.option_types import PathLike
from evaluator.options import DECLARATIONS, Effect, Options, flag, read_options
from evaluator.report import formats
from evaluator.result.model import Result
from evaluator.result.store import load
from evaluator.scenarios import SCENARIOS, Scenario
from evaluator.text import printable

INDEX = "study.json"


@takes_options
def study(checkpoints: PathLike | Sequence[PathLike], out: PathLike, **options: Any) -> Result:
    """Measure every cell that `out` lacks, and write its tables, figures and report.

    Raises RunFailed, with the result, after the last cell if any cell failed.
    """
    given, folder = read_options("study", options), Path(out)
    paths: list[PathLike] = (
        [checkpoints] if isinstance(checkpoints, str | os.PathLike) else list(checkpoints)
    )
    for scenario in SCENARIOS.values():
        planning.combinations(scenario, _options_for(scenario, given))
    index = _open(folder, paths, given)
    results: list[Result] = []
    try:
        for name, path in _named(paths).items():
            for scenario in SCENARIOS.values():
                _say(given, f"[{len(results) + 1}/{3 * len(paths)}] {name}: {scenario.name}")
                _cell(folder, name, path, scenario, given, index, results)
    except KeyboardInterrupt as error:
        stop = Interrupted("Interrupted. Run the same command again to resume.")
        index.status, index.error, stop.result = "partial", str(stop), index
        index.save(folder / INDEX)
        raise stop from error
    failed = [cell for cell in index.details["cells"] if cell["status"] != "complete"]
    index.status = "partial" if failed else "complete"
    if failed:
        index.error = (
            f"{len(failed)} of {len(results)} cells failed. Run the same command to retry them."
        )
    index.save(folder / INDEX)
    _write_reports(folder, results)
    if failed:
        failure = RunFailed(str(index.error))
        failure.result = index
        raise failure
    return index


def _say(options: Options, text: str) -> None:
    if options.progress:
        print(printable(text), file=sys.stderr)


def _open(folder: Path, paths: list[PathLike], options: Options) -> Result:
    settings = plain(options.with_effect(Effect.RECORDED, Effect.IN_RUNS))
    for path in paths:
        if (Path(path) / "rllib_checkpoint.json").exists():
            refuse_inside(folder, Path(path), "--out")
    try:
        if (folder / INDEX).exists():
            if load(folder / INDEX).options != settings:
                raise BadInput(
                    f"{folder} holds a study with other flags.\n"
                    f"Resume it with the command in {folder / 'command.txt'}, or give another "
                    "--out."
                )
        elif folder.exists() and any(folder.iterdir()):
            raise BadInput(f"--out {folder} holds other files.\nGive a new or empty folder.")
        (folder / "results").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(
            f"Cannot write --out {folder}: {error.strerror}.\nGive another folder."
        ) from error
    check_writable(folder / INDEX, "--out")
    index = Result(command="study", status="partial", options=settings)
    index.details = {"folder": plain(str(folder)), "cells": []}
    index.save(folder / INDEX)
    write_atomically(folder / "command.txt", plain(_command(paths, folder, options)) + "\n")
    return index


def _command(paths: list[PathLike], folder: Path, options: Options) -> str:
    words = ["rleval", "study", *map(str, paths), "--out", str(folder)]
    for name, value in options.given.items():
        if DECLARATIONS[name].help is None:
            continue
        if DECLARATIONS[name].type.repeatable:
            words += [word for entry in value for word in (flag(name), entry)]
        elif value is True:
            words.append(flag(name))
        elif isinstance(value, list):
            words += [flag(name), ",".join(map(str, value))]
        else:
            words += [
                flag(name),
                json.dumps(plain(value)) if isinstance(value, dict) else str(value),
            ]
    return shlex.join(words)


def _named(paths: list[PathLike]) -> dict[str, PathLike]:
    named: dict[str, PathLike] = {}
    for path in paths:
        name = name_of(path)
        named[f"{name} ({len(named) + 1})" if name in named else name] = path
    return named


def _options_for(scenario: Scenario, options: Options) -> Options:
    if scenario.closed_loop or not options.backend:
        return options.for_command(scenario.name)
    backends = dict.fromkeys(find_backend(name).lean_twin or name for name in options.backend)
    return options.for_command(scenario.name, backend=list(backends))


def _fingerprint(path: PathLike, options: Options) -> str:
    """Changes when the checkpoint or the user's code does, so that such a cell is measured anew."""
    digest = hashlib.sha256(load_checkpoint(path).sha256.encode())
    for source in imports.local_sources([imports.resolve(e) for e in options.imports]):
        for file in sorted(source.rglob("*.py")) if source.is_dir() else [source]:
            digest.update(file.read_bytes())
    return digest.hexdigest()[:8]


def _cell(
    folder: Path,
    name: str,
    path: PathLike,
    scenario: Scenario,
    options: Options,
    index: Result,
    results: list[Result],
) -> None:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:60] or "checkpoint"
    file = folder / "results" / f"{stem}-unreadable-{scenario.name}.json"
    try:
        file = file.with_name(f"{stem}-{_fingerprint(path, options)}-{scenario.name}.json")
        result = _finished(file)
        if result:
            _say(options, "  already measured")
        result = result or _measure_what_can_run(scenario, path, _options_for(scenario, options))
    except RlevalError as error:
        result = error.result or Result(
            command=scenario.name, status="partial", error=plain(str(error))
        )
        _say(options, f"  failed: {str(error).splitlines()[0]}")
    if _finished(file) is None:
        result.checkpoint["name"] = name
        result.save(file)
    results.append(result)
    status = "complete" if result.status == "complete" else "failed"
    cell = {"checkpoint": name, "command": scenario.name, "status": status, "error": result.error}
    index.details["cells"].append(cell | {"file": file.relative_to(folder).as_posix()})


def _measure_what_can_run(scenario: Scenario, path: PathLike, options: Options) -> Result:
    """Without its GPU a cell fails, but keeps its CPU runs."""
    try:
        return measure(scenario, [path], options)
    except NoGpu as error:
        precisions = [p for p in options.precision if p not in ("fp16", "tf32")]
        if "cpu" in options.device and precisions:
            on_cpu = options.for_command(scenario.name, device=["cpu"], precision=precisions)
            error.result = measure(scenario, [path], on_cpu)
            error.result.status = "partial"
            error.result.error = plain(f"Measured on the CPU only: {error}")
        raise


def _finished(file: Path) -> Result | None:
    try:
        result = load(file)
    except BadInput:
        return None
    return result if result.status == "complete" else None


def _write_reports(folder: Path, results: list[Result]) -> None:
    from evaluator.report.plots import save_figures

    write_atomically(folder / "results.csv", formats.render(results, "csv"))
    write_atomically(folder / "report.html", formats.render(results, "html"))
    (folder / "tables").mkdir(exist_ok=True)
    for scenario in SCENARIOS.values():
        own = [result for result in results if result.command == scenario.name]
        write_atomically(folder / "tables" / f"{scenario.name}.tex", formats.render(own, "latex"))
    save_figures(results, folder / "figures")
