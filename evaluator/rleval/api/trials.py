"""The trials that a command's policies are from, and the settings in which they differ."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rleval.checkpoint.locate import NUMBERED
from rleval.checkpoint.plain import plain
from rleval.checkpoint.stubs import (
    Call,
    Ref,
    fields_of,
    is_embedded,
    is_rllib,
    label,
    short_name,
)
from rleval.sources.saved import Saved

#: Tune names a trial's folder ALGORITHM_ENV_ID_NUMBER_setting=value,..._date_time.
#: The id of a grid's trial ends in a count, and that of a searcher's trial does not.
TRIAL_NAME = re.compile(
    r"_(?:[0-9a-z]{5}_\d{5}|[0-9a-f]{8})_(\d+)(?:_(.*=.*?))?_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d"
)
ITERATION = "iteration"
#: The objects of these libraries hold state, such as a space's random generator, and no settings.
CLOSED_OBJECTS = ("gymnasium", "gym", "numpy", "torch")
#: A setting's place in a nested config.
KeyPath = tuple[str, ...]
DEEPEST_SETTING = 12
#: Among those of a pickled code object: its bytecode, constants and names.
BYTECODE_ARGUMENTS = slice(6, 9)


class Trial(NamedTuple):
    folder: Path
    #: From the folder's name, if Tune chose that: its number, and the settings that Tune varied.
    number: str | None
    varied: dict[str, str]


def trials_of(policies: Sequence[Saved]) -> list[Trial | None]:
    """Numbered checkpoints side by side are of one trial, even if Tune did not write them."""
    paths = [Path(os.path.abspath(saved.path)) for saved in policies]
    numbered = {path for path in paths if NUMBERED.fullmatch(path.name)}
    shared = [path.parent for path in numbered]
    return [
        _tunes_trial(saved)
        or (
            Trial(path.parent, None, {})
            if saved.training_config and path in numbered and shared.count(path.parent) > 1
            else None
        )
        for saved, path in zip(policies, paths, strict=True)
    ]


def iteration_of(saved: Saved) -> int | None:
    return saved.facts().get("training_iteration")


def _tunes_trial(saved: Saved) -> Trial | None:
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
    trials = {place: trial for place, trial in enumerate(trials_of(policies)) if trial}
    configs = {
        place: dict(_leaves(plain(_opened(saved.training_config))))
        for place, saved in enumerate(policies)
        if saved.training_config and (asked or (place in trials and len(trials) > 1))
    }
    columns: dict[str, dict[int, Any]] = {}
    if len(trials) > 1:
        columns = _among_trials(trials, {place: configs[place] for place in trials})
    folders = [trial.folder for trial in trials.values()]
    iterations = {place: iteration_of(saved) for place, saved in enumerate(policies)}
    if len(set(folders)) < len(folders) and len({iterations[place] for place in trials}) > 1:
        columns[ITERATION] = {place: iterations[place] for place in trials}
    if ITERATION in asked:
        columns[ITERATION] = {place: n for place, n in iterations.items() if n is not None}
    for key in asked:
        if column := _asked_for(key, configs):
            columns[key] = column | columns.get(key, {})
    return [
        {key: column[place] for key, column in columns.items() if place in column}
        for place in range(len(policies))
    ]


def _opened(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """With the fields of an object such as DefaultModelConfig in place of its name."""
    if id(value) in inside or len(inside) > DEEPEST_SETTING:
        return None
    inside = (*inside, id(value))
    if isinstance(value, Call) and isinstance(value.target, Ref):
        is_closed = value.target.module.partition(".")[0] in CLOSED_OBJECTS
        if not (is_closed or is_embedded(value)) and (fields := fields_of(value)):
            value = fields if is_rllib(value.target) else {"type": label(value)} | fields
        elif not is_closed and (contents := _contents(value, inside)):
            digest = hashlib.sha256(repr(plain(contents)).encode()).hexdigest()
            return f"{short_name(value)} {digest[:6]}"
    if isinstance(value, dict):
        return {key: _opened(item, inside) for key, item in value.items()}
    return [_opened(item, inside) for item in value] if isinstance(value, list | tuple) else value


def _contents(value: Call, inside: tuple[int, ...]) -> Any:
    """What tells two functions, or two objects without fields, apart. Not where they were made."""
    if not is_embedded(value):
        return _opened([value.args, value.state], inside) if value.args or value.state else None
    code = next(iter(value.args), None)
    if not isinstance(code, Call):  # a class, whose pickle differs from process to process
        return None
    bytecode, *names_and_constants = code.args[BYTECODE_ARGUMENTS] or [None]
    state = value.finisher[1] if value.finisher else None
    slots = fields_of(state[-1]) if isinstance(state, tuple) and state else {}
    captured = [slots.get("__defaults__"), slots.get("__closure__")]
    return _opened([repr(bytecode), names_and_constants, captured], inside)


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

    paths = dict.fromkeys(path for config in configs.values() for path in config)
    columns = {path: {place: own.get(path) for place, own in configs.items()} for path in paths}
    columns = {path: column for path, column in columns.items() if differs(column)}
    found = {}
    for path, column in columns.items():
        is_clear = all(own == column for other, own in columns.items() if other[-1] == path[-1])
        found[path[-1] if is_clear else ".".join(path)] = column
    varied = dict.fromkeys(key for trial in trials.values() for key in trial.varied)
    first = {}
    for key in varied:
        column = found.get(key, {})
        if not any(path[-1] == key for config in configs.values() for path in config):
            # A training function may use a setting up, so that no config holds it.
            column = {place: plain(each.varied.get(key)) for place, each in trials.items()}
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
