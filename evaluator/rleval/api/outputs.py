"""Refuse an output file that would replace something the user needs."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from rleval.messages.errors import BadInput
from rleval.options.declarations import Options, flag
from rleval.options.types import MODULES, PathLike
from rleval.result.saving import check_replaceable
from rleval.runner.sample_file import check_sample_file
from rleval.sources.job import Subject
from rleval.sources.saved import kind_of
from rleval.system.files import check_writable
from rleval.system.own_files import (
    check_ending,
    claimed,
    holds_data,
    is_own_xml,
    not_own,
    own_json,
)
from rleval.user_code import imports

#: The options that name a file to write.
OUTPUTS = ("samples", "junit")
ENDINGS = {"--out": ".json", "--samples": ".csv", "--junit": ".xml"}


def inputs_of(paths: Sequence[PathLike], options: Mapping[str, Any]) -> list[Path]:
    """What a command reads: its arguments, and the files that its options name."""
    named = [*paths, options.get("observations")]
    if str(options.get("env_config")).startswith("@"):
        named.append(options["env_config"][1:])
    found = [Path(path).expanduser() for path in named if path]
    env_module = env.rpartition(":")[0] if isinstance(env := options.get("env"), str) else ""
    for module in filter(None, [*MODULES.parse("", options.get("imports") or ()), env_module]):
        with contextlib.suppress(BadInput):  # the command itself explains what is wrong with it
            found += imports.local_files([imports.resolve(module)])
    return found


def check_output(output: Path, flag: str, inputs: Sequence[Path]) -> None:
    for given in inputs:
        if _same_file(output, given):
            raise BadInput(f"{flag} {output} is also an input.", "Give another file name.")
        kind_of(given, Subject.ALL_POLICIES).check_output(given, output, flag)
    check_writable(output, flag)
    _check_contents(output, flag)
    check_ending(output, flag, ENDINGS[flag])


def check_outputs(options: Options, paths: Sequence[PathLike]) -> None:
    """The files that a command's own options name."""
    files = {flag(name): Path(file) for name in OUTPUTS if (file := getattr(options, name))}
    check_distinct(files)
    for name, file in files.items():
        check_output(file, name, inputs_of(paths, options.typed))


def check_distinct(files: Mapping[str, Path]) -> None:
    """By their flags."""
    for (first, file), (second, other) in combinations(files.items(), 2):
        if file.resolve() == other.resolve():
            raise BadInput(f"{first} and {second} are both {file}.", "Give two file names.")


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _check_contents(file: Path, flag: str) -> None:
    if flag == "--samples":
        check_sample_file(file)
    elif flag == "--out":
        check_replaceable(file)
        for index in (file, file.parent.parent / "study.json"):
            is_in_study = index is file or (file.parent.name == "results" and file.exists())
            if is_in_study and (own_json(index, "schema") or {}).get("command") == "study":
                raise BadInput(f"--out {file} is part of a study.", "Give another file name.")
    elif holds_data(file) and not is_own_xml(file):
        raise not_own(file)


@contextlib.contextmanager
def claim_outputs(files: Iterable[Any]) -> Iterator[None]:
    """For as long as a command runs. What is no path is refused where the options are read."""
    paths = [Path(file).expanduser() for file in files if isinstance(file, str | Path) and file]
    with contextlib.ExitStack() as stack:
        for path in {path.resolve(): path for path in paths}.values():
            stack.enter_context(claimed(path))
        yield
