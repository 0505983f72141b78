"""Find the checkpoint that a path means. The layout decides: manifests can be wrong."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from evaluator.checkpoint.files import find_state
from evaluator.errors import BadInput

MAX_SEARCH_DEPTH = 5
MAX_FOLDERS = 5_000
MAX_LISTED = 20
SINGLE_FILE = re.compile(r"checkpoint-(\d+)(\.tune_metadata)?")
NUMBERED = re.compile(r"checkpoint[_-](\d+)")
COMPONENTS = ("learner_group", "learner", "rl_module", "env_runner", "policies")


class NoCheckpoint(BadInput):
    pass


@dataclass(frozen=True)
class Location:
    saved_as: str  # new, old, policy, module or single-file
    path: Path
    note: str | None = None


def locate(given: str | os.PathLike[str]) -> Location:
    path = Path(given).expanduser()
    try:
        if not path.exists():
            raise BadInput(f"{path} does not exist.\nGive the folder that RLlib saved.")
        return _enclosing(path) or _only_one_below(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.\nCheck the path.") from error


def _saved_as(folder: Path) -> str | None:
    if (folder / "learner_group").is_dir() or (folder / "env_runner").is_dir():
        return "new"
    if find_state(folder, "algorithm_state") or (folder / "policies").is_dir():
        return "new" if (folder / "class_and_ctor_args.pkl").exists() else "old"
    if find_state(folder, "policy_state"):
        return "policy"
    if find_state(folder, "module_state") or (folder / "class_and_ctor_args.pkl").exists():
        return "module"
    return None


def _enclosing(path: Path) -> Location | None:
    """The checkpoint that `path` is, or lies in. An outer one has the config and connectors."""
    if path.is_file() and SINGLE_FILE.fullmatch(path.name):
        return Location("single-file", path.with_suffix(""))
    folder = path.parent if path.is_file() else path
    full = folder.resolve()
    for outer in list(full.parents)[:MAX_SEARCH_DEPTH]:
        if full.relative_to(outer).parts[0] in COMPONENTS and _is_algorithm(outer):
            return Location(str(_saved_as(outer)), outer)
    saved_as = _saved_as(folder)
    return Location(saved_as, folder) if saved_as else None


def _is_algorithm(folder: Path) -> bool:
    return find_state(folder, "algorithm_state") is not None


def _only_one_below(path: Path) -> Location:
    is_trial_file = path.name in ("params.json", "params.pkl", "result.json", "progress.csv")
    found = (
        _search(path.parent if is_trial_file else path) if path.is_dir() or is_trial_file else []
    )
    if not found:
        raise NoCheckpoint(
            f"There is no RLlib checkpoint in {path}: algorithm_state.pkl, policy_state.pkl, "
            "module_state.pkl and checkpoint-N are all missing.\n"
            "Give the folder that `algorithm.save()` or Tune wrote."
        )
    trials: dict[Path, list[tuple[int, Location]]] = {}
    for location in found:
        trial, number = _trial_and_number(location.path)
        trials.setdefault(trial, []).append((number, location))
    latest = [max(saved, key=lambda entry: entry[0])[1] for saved in trials.values()]
    if len(latest) > 1:
        listed = "".join(f"\n  {location.path}" for location in latest[:MAX_LISTED])
        more = f"\n  and {len(latest) - MAX_LISTED} more" if len(latest) > MAX_LISTED else ""
        raise BadInput(f"{path} holds {len(latest)} trials or checkpoints. Give one:{listed}{more}")
    chosen = latest[0]
    if len(found) == 1:
        return chosen
    note = f"Using {chosen.path.name}, the latest of this trial's {len(found)} checkpoints."
    return Location(chosen.saved_as, chosen.path, note)


def _trial_and_number(path: Path) -> tuple[Path, int]:
    number = NUMBERED.fullmatch(path.name)
    if not number:
        return path, 0
    in_own_folder = NUMBERED.fullmatch(path.parent.name)
    return path.parent.parent if in_own_folder else path.parent, int(number[1])


def _search(root: Path) -> list[Location]:
    found = []
    for visited, (name, folders, files) in enumerate(os.walk(root)):
        if visited > MAX_FOLDERS:
            raise BadInput(f"{root} has over {MAX_FOLDERS} folders.\nGive the checkpoint's own.")
        folder = Path(name)
        saved_as = _saved_as(folder)
        if saved_as:
            found.append(Location(saved_as, folder))
        singles = {(folder / f).with_suffix("") for f in files if SINGLE_FILE.fullmatch(f)}
        found += [Location("single-file", single) for single in sorted(singles)]
        deep = len(folder.relative_to(root).parts) >= MAX_SEARCH_DEPTH
        folders[:] = [] if saved_as or deep else sorted(f for f in folders if f[0] != ".")
    return found
