"""Find the checkpoints that a path means. The layout decides: manifests can be wrong."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rleval.checkpoint.files import find_state, subfolders
from rleval.messages.errors import BadInput

MAX_SEARCH_DEPTH = 5
MAX_FOLDERS = 5_000
MAX_LISTED = 20
METADATA = ".tune_metadata"
SINGLE_FILE = re.compile(r"checkpoint-\d+")
#: Tune also leaves checkpoint_tmpXXXXXX and checkpoint_-00001 behind, which have no number.
NUMBERED = re.compile(r"checkpoint[_-](?:(\d+)|-\d+|tmp\w+)")
COMPONENTS = ("learner_group", "learner", "rl_module", "env_runner", "eval_env_runner", "policies")
COMPONENTS_WITHOUT_RUNNER = ("env_to_module_connector", "module_to_env_connector")
TRIAL_FILES = ("params.json", "params.pkl", "result.json", "progress.csv")
CONSTRUCTOR = "class_and_ctor_args.pkl"
#: Up to Ray 2.33, an RLModule's class and settings were in this file.
EARLY_CONSTRUCTOR = "rl_module_metadata.json"
ARCHIVE = re.compile(r".*\.(zip|7z|rar|tar|tgz|tbz2?|txz|gz|bz2|xz|zst)", re.IGNORECASE)


class NoCheckpoint(BadInput):
    pass


@dataclass(frozen=True)
class Location:
    """Where one checkpoint is, and which reader it takes."""

    saved_as: str  # new, old, policy, module or single-file
    path: Path
    note: str | None = None


def locate(given: str | os.PathLike[str]) -> Location:
    found = list(_latest_by_trial(given).values())
    if len(found) > 1:
        listed = [f"  {location.path}" for location in found[:MAX_LISTED]]
        if len(found) > MAX_LISTED:
            listed.append(f"  and {len(found) - MAX_LISTED} more")
        raise BadInput(f"{given} holds {len(found)} trials or checkpoints:", "Give one.", listed)
    return found[0]


def trials(given: str | os.PathLike[str]) -> list[Path]:
    """One path for each trial in `given`, in order of name, that opens its latest checkpoint."""
    found = _latest_by_trial(given)
    if len(found) == 1:
        return [Path(given)]
    # A trial's folder also says which checkpoint was taken, unless other trials lie inside it.
    holding_others = {outer for trial in found for outer in trial.parents}
    return [latest.path if trial in holding_others else trial for trial, latest in found.items()]


def _latest_by_trial(given: str | os.PathLike[str]) -> dict[Path, Location]:
    path = Path(given).expanduser()
    try:
        if not path.exists():
            raise BadInput(f"{path} does not exist.", "Give the folder that RLlib saved.")
        if path.is_file() and ARCHIVE.fullmatch(path.name):
            raise BadInput(
                f"{path} is an archive.", "Unpack it, and give the folder that comes out."
            )
        if enclosing := _enclosing(path):
            return {path: enclosing}
        folder = path.parent if path.name in TRIAL_FILES else path
        found = _search(folder) if folder.is_dir() else []
        if not found:
            raise _nothing_in(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    by_trial: dict[Path, list[Location]] = {}
    for location in found:
        by_trial.setdefault(_trial_of(location.path), []).append(location)
    return {trial: _latest(saved) for trial, saved in by_trial.items()}


def _nothing_in(path: Path) -> NoCheckpoint:
    if archives := sorted(p.name for p in path.glob("[!.]*") if ARCHIVE.fullmatch(p.name)):
        return NoCheckpoint(
            f"There is no RLlib checkpoint in {path}, but there is the archive {archives[0]}.",
            "Unpack it, and give the folder that comes out.",
        )
    return NoCheckpoint(
        f"There is no RLlib checkpoint in {path}: algorithm_state.pkl, policy_state.pkl, "
        "module_state.pkl and checkpoint-N are all missing.",
        "Give the folder that `algorithm.save()` or Tune wrote.",
    )


def _saved_as(folder: Path) -> str | None:
    if (folder / "learner_group").is_dir() or (folder / "env_runner").is_dir():
        return "new"
    # Any project may have a folder called policies, so it counts only with a policy in it.
    has_policies = any(find_state(p, "policy_state") for p in subfolders(folder / "policies"))
    if has_policies or _is_algorithm(folder):
        return "new" if (folder / CONSTRUCTOR).exists() else "old"
    if find_state(folder, "policy_state"):
        return "policy"
    has_constructor = (folder / CONSTRUCTOR).exists() or (folder / EARLY_CONSTRUCTOR).exists()
    return "module" if has_constructor or find_state(folder, "module_state") else None


def _is_algorithm(folder: Path) -> bool:
    return find_state(folder, "algorithm_state") is not None


def _enclosing(path: Path) -> Location | None:
    """The checkpoint that `path` is, or lies in. An outer one has the config and connectors."""
    if path.is_file() and (single := _single_file(path)):
        return Location("single-file", single)
    folder = path.parent if path.is_file() else path
    full = folder.resolve()
    for outer in list(full.parents)[:MAX_SEARCH_DEPTH]:
        component = full.relative_to(outer).parts[0]
        if component in COMPONENTS + COMPONENTS_WITHOUT_RUNNER and _is_algorithm(outer):
            return Location(str(_saved_as(outer)), outer)
    if saved_as := _saved_as(folder):
        return Location(saved_as, folder)
    return Location("single-file", path) if path.is_file() and _starts_like_one(path) else None


def _single_file(file: Path) -> Path | None:
    """The Ray 1.x checkpoint that this file is, or is the metadata of, whatever it is called."""
    stem = file.name.removesuffix(METADATA)
    if SINGLE_FILE.fullmatch(stem) or (stem != file.name and (file.parent / stem).is_file()):
        return file.with_name(stem)
    return None


def _starts_like_one(file: Path) -> bool:
    """For a Ray 1.x checkpoint that was renamed: it is a pickled dict that opens with "worker"."""
    with file.open("rb") as stream:
        start = stream.read(32)
    return start.startswith(b"\x80") and b"worker" in start


def _latest(saved: list[Location]) -> Location:
    chosen = max(saved, key=lambda location: _number(location.path))
    if len(saved) == 1:
        return chosen
    note = f"Using {chosen.path.name}, the latest of this trial's {len(saved)} checkpoints."
    return Location(chosen.saved_as, chosen.path, note)


def _number(path: Path) -> int:
    numbered = NUMBERED.fullmatch(path.name)
    return int(numbered[1]) if numbered and numbered[1] else -1


def _trial_of(path: Path) -> Path:
    if not NUMBERED.fullmatch(path.name):
        return path
    return path.parent.parent if NUMBERED.fullmatch(path.parent.name) else path.parent


def _search(root: Path) -> list[Location]:
    found = []
    for visited, folder in enumerate(_folders(root, tuple(root.resolve().parents))):
        if visited > MAX_FOLDERS:
            raise BadInput(f"{root} has over {MAX_FOLDERS} folders.", "Give the checkpoint's own.")
        if saved_as := _saved_as(folder):
            found.append(Location(saved_as, folder))
        files = (file for file in folder.glob("[!.]*") if not file.is_dir())
        singles = set(filter(None, map(_single_file, files)))
        found += [Location("single-file", single) for single in sorted(singles)]
    # A link such as `best` to a checkpoint that is here anyway is only another name for it.
    unlinked = {root.resolve() / location.path.relative_to(root) for location in found}
    return [
        location
        for location in found
        if (real := location.path.resolve()) not in unlinked
        or real == root.resolve() / location.path.relative_to(root)
    ]


def _folders(folder: Path, above: tuple[Path, ...], depth: int = 0) -> Iterator[Path]:
    """Follows links, except back to a folder `above`. Does not look inside a checkpoint."""
    real = folder.resolve()
    if real in above or not os.access(folder, os.R_OK | os.X_OK):
        return
    yield folder
    if depth < MAX_SEARCH_DEPTH and not _saved_as(folder):
        for inner in subfolders(folder):
            yield from _folders(inner, (*above, real), depth + 1)
