"""The settings in which a command's policies differ, and which of them are replicates."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evaluator.checkpoint.plain import plain
from evaluator.messages.errors import BadInput
from evaluator.result.fields import PolicyFacts
from evaluator.result.settings import Settings, identity, settings_label, telling_keys
from evaluator.sources.saved import Saved

#: Tune names a trial's folder ALGORITHM_ENV_id_00003_3_setting=value,..._date_time.
TRIAL_NAME = re.compile(r"_\d{5}_(\d+)(?:_(.*=.*?))?_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
SEED = re.compile(r"(.*[._])?seed")
#: Beside the settings, --group-by takes these facts.
GROUPING_FACTS = ("algorithm", "api_stack", "framework", "ray_version")
#: A setting's place in a nested config.
KeyPath = tuple[str, ...]


class Trial(NamedTuple):
    folder: Path
    #: From the folder's name, if Tune chose that: its number, and the settings that Tune varied.
    number: str | None
    varied: dict[str, str]


def trial_of(saved: Saved) -> Trial | None:
    """The Tune trial that a checkpoint is from."""
    path = Path(os.path.abspath(saved.path))
    for folder in (path, *path.parents[:2]) if saved.training_config else ():
        if name := TRIAL_NAME.search(folder.name):
            return Trial(
                folder, name[1], dict(re.findall(r"(\w+)=(.*?)(?=,\w+=|$)", name[2] or ""))
            )
        if (folder / "params.json").exists() and any(folder.parent.glob("experiment_state*.json")):
            return Trial(folder, None, {})
    return None


def differing_settings(policies: Sequence[Saved], asked: Sequence[str]) -> list[dict[str, Any]]:
    """For each policy: the settings that differ among the trials, and those that are `asked` for.

    Other checkpoints get only the latter, since two unrelated configs differ all over.
    """
    trials = {place: trial for place, saved in enumerate(policies) if (trial := trial_of(saved))}
    configs = {
        place: dict(_leaves(plain(saved.training_config)))
        for place, saved in enumerate(policies)
        if saved.training_config and (asked or (place in trials and len(trials) > 1))
    }
    columns: dict[str, dict[int, Any]] = {}
    if len(trials) > 1:
        columns = _among_trials(trials, {place: configs[place] for place in trials})
    for key in asked:
        if column := _asked_for(key, configs):
            columns[key] = column | columns.get(key, {})
    return [
        {key: column[place] for key, column in columns.items() if place in column}
        for place in range(len(policies))
    ]


def _leaves(config: dict[str, Any], above: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in config.items():
        if key.startswith("__"):  # Tune's own, such as the names of log files
            continue
        path = (*above, key.lstrip("_"))  # the new stack saves some settings behind an underscore
        if isinstance(value, dict):
            yield from _leaves(value, path)
        else:
            yield path, value


def _among_trials(
    trials: Mapping[int, Trial], configs: Mapping[int, dict[KeyPath, Any]]
) -> dict[str, dict[int, Any]]:
    """Each differing setting's value by policy. Like Tune, this names one by its last key."""

    def differs(column: dict[int, Any]) -> bool:
        return len(set(map(repr, column.values()))) > 1

    found: dict[str, dict[int, Any]] = {}
    for path in dict.fromkeys(path for config in configs.values() for path in config):
        column = {place: config.get(path) for place, config in configs.items()}
        if differs(column) and found.setdefault(path[-1], column) != column:
            found[".".join(path)] = column
    varied = dict.fromkeys(key for trial in trials.values() for key in trial.varied)
    first = {}
    for key in varied:
        # The folder's name has it even where the config hides it in an object.
        column = found.get(key) or {place: plain(t.varied.get(key)) for place, t in trials.items()}
        if differs(column):
            first[key] = column
    return first | found


def _asked_for(key: str, configs: Mapping[int, dict[KeyPath, Any]]) -> dict[int, Any]:
    """A key can stand in several places. In each config, the one that the user set counts."""
    ending = tuple(key.split("."))
    column = {}
    for place, config in configs.items():
        paths = [path for path in config if path[-len(ending) :] == ending]
        if paths:
            # On the new stack, `model` keeps the defaults that `model_config` overrides.
            column[place] = config[min(paths, key=lambda p: ("model_config" not in p, len(p)))]
    return column


def seed_groups(policies: Sequence[Saved], settings: Sequence[Settings]) -> list[str | None]:
    """The same name for trials that differ only in their seed."""
    trials = list(map(trial_of, policies))
    folders = [trial.folder for trial in trials if trial]
    if len(set(folders)) < len(folders):  # two checkpoints of one trial are no replicates
        return [None] * len(policies)
    but_seed = [{k: v for k, v in each.items() if not SEED.fullmatch(k)} for each in settings]
    return _names([own if trial else None for own, trial in zip(but_seed, trials, strict=True)])


def groups_by(keys: Sequence[str], checkpoints: Sequence[PolicyFacts]) -> list[str | None]:
    """The same name for policies that share these settings. One that has none of them is alone."""
    known = [
        {key: facts.get(key) for key in GROUPING_FACTS if facts.get(key)}
        | facts.get("settings", {})
        for facts in checkpoints
    ]
    for key in keys:
        if not any(key in each for each in known):
            choices = ", ".join(dict.fromkeys(name for each in known for name in each))
            raise BadInput(
                f"--group-by {key} names none of the settings that are known of these policies.",
                f"Choose from {choices}." if choices else "Give equal names in --label instead.",
            )
    chosen = [{key: each[key] for key in keys if key in each} or None for each in known]
    return _names(chosen, keys)


def _names(shared: Sequence[Settings | None], keys: Sequence[str] = ()) -> list[str | None]:
    """All are None if no two policies have the same `shared` settings."""
    present = [each for each in shared if each is not None]
    keys = keys or telling_keys(present)
    names: dict[str, str] = {}
    for each in present:
        name = settings_label(each, keys) or "all seeds"
        if name in names.values():  # values that differ only beyond the digits shown
            name += f" ({len(names) + 1})"
        names.setdefault(identity(each, keys), name)
    if len(names) == len(present):
        return [None] * len(shared)
    return [None if each is None else names[identity(each, keys)] for each in shared]
