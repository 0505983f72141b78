"""The files of a study's folder that people read, and the command that resumes it."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rleval.checkpoint.plain import has_secrets, plain
from rleval.options.declarations import DECLARATIONS, Options, flag
from rleval.options.types import PathLike
from rleval.report import chapter
from rleval.report import render as formats
from rleval.result.model import Result
from rleval.system.os_differences import SHELL_KEEPS_QUOTES, as_typed
from rleval.system.own_files import WrittenFiles, not_own

COMMAND, ENV_CONFIG, PARTIAL_REPORT = "command.txt", "env_config.json", "report.partial.html"
REPORTS = ("report.html", "results.csv", "chapter.tex")
#: By subfolder: the names that the releases which kept no record could write.
UNRECORDED = {
    "": r"report\.html|results\.csv|command\.txt|env_config\.json",
    "tables": r"(overview|members|latency|throughput|forward)(-[a-z-]+)?\.tex",
    "figures": r"(.*-)?(study|latency|throughput|forward)-[\w-]+\.(pdf|png)",
}
#: They wrote study.json last. Copying a folder may put its files this far apart.
COPYING_SECONDS = 120


def check_reports(folder: Path) -> None:
    """Before anything is measured."""
    for place in UNRECORDED:
        record = WrittenFiles(folder / place)
        record.check([*record.names, *(() if place else (*REPORTS, COMMAND, PARTIAL_REPORT))])


def adopt_unrecorded(folder: Path, index: Path) -> None:
    """Nothing shows for certain that an earlier release's files are unchanged, so copies stay."""
    found = {
        place: [file for file in (folder / place).glob("*") if re.fullmatch(names, file.name)]
        for place, names in UNRECORDED.items()
        if not WrittenFiles(folder / place).exists
    }
    files = [file for own in found.values() for file in own]
    for file in files:
        if file.stat().st_mtime > index.stat().st_mtime + COPYING_SECONDS:
            raise not_own(file)
    if files:
        with zipfile.ZipFile(folder / "earlier-report.zip", "a", strict_timestamps=False) as copies:
            for file in files:
                copies.write(file, file.relative_to(folder))
    for place, own in found.items():
        if own:
            WrittenFiles(folder / place).note(file.name for file in own)


def command_files(paths: Sequence[PathLike], folder: Path, options: Options) -> dict[str, str]:
    files = {}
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
            text = json.dumps(plain(value))
            if has_secrets(value) and str(options.typed[name]).startswith("@"):
                text = options.typed[name]
            elif not SHELL_KEEPS_QUOTES:
                files[ENV_CONFIG], text = text, f"@{folder / ENV_CONFIG}"
            words += [flag(name), text]
        else:
            words += [flag(name), str(value)]
    return files | {COMMAND: as_typed(plain(words)) + "\n"}


def write_partial_report(folder: Path, index: Result) -> None:
    WrittenFiles(folder).write({PARTIAL_REPORT: formats.render([index], "html")})


def write_reports(folder: Path, index: Result, command: dict[str, str]) -> None:
    """All are made before the first is written. Those of an earlier run go."""
    from rleval.report.plots.figures import figure_files  # matplotlib is slow to import

    assert index.study_parts
    tables, figures = chapter.table_files(index), figure_files([index])
    reports = {
        "results.csv": formats.render(index.study_parts.cells, "csv"),
        "report.html": formats.render([index], "html"),
        "chapter.tex": chapter.document(index, tables, figures),
    }
    contents: dict[str, Mapping[str, str | bytes]] = {
        "tables": tables,
        "figures": figures,
        "": reports | command,
    }
    records = {place: WrittenFiles(folder / place) for place in contents}
    for place, record in records.items():  # every cell is saved, so a refusal loses nothing
        record.check([*contents[place], *record.names])
    for place, record in records.items():
        record.write(contents[place], remove=record.names)
