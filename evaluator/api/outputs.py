"""Refuse an output file that would replace something the user needs."""

import contextlib
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from evaluator.messages.errors import BadInput
from evaluator.options.declarations import Options, flag
from evaluator.options.types import MODULES, PathLike
from evaluator.sources.job import Subject
from evaluator.sources.saved import kind_of
from evaluator.system.files import check_writable
from evaluator.user_code import imports

#: The options that name a file to write.
OUTPUTS = ("samples", "junit")
#: What Tune writes beside a trial's checkpoints. rleval reads these too.
TRIAL_FILES = ("result.json", "progress.csv", "params.json", "params.pkl")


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
    if _is_tunes(output):
        raise BadInput(f"{flag} {output} would replace a log of Tune's.", "Give another file name.")
    check_writable(output, flag)


def check_outputs(options: Options, paths: Sequence[PathLike]) -> None:
    """The files that a command's own options name."""
    files = {flag(name): Path(file) for name in OUTPUTS if (file := getattr(options, name))}
    for name, file in files.items():
        check_output(file, name, inputs_of(paths, options.typed))
    check_distinct(files)


def check_distinct(files: Mapping[str, Path]) -> None:
    """By their flags."""
    for (first, file), (second, other) in combinations(files.items(), 2):
        if file.resolve() == other.resolve():
            raise BadInput(f"{first} and {second} are both {file}.", "Give two file names.")


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _is_tunes(file: Path) -> bool:
    """By its contents, since an earlier result of rleval's may be called result.json too."""
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                start = opened.read(2**20).replace(b"\0", b"")
            ours = b'"schema"' in start[:40] or start.startswith(b"run,backend,")
            named = file.name in TRIAL_FILES and any(file.parent.glob("params.*"))
            return not ours and (named or b"training_iteration" in start)
    return False
