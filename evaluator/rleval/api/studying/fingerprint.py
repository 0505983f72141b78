"""A digest of what shapes a cell and is not in the study's flags. It is part of the cell's file
name, so a cell is measured anew when any of that changes."""

import contextlib
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rleval.checkpoint.plain import as_json, fits_json, has_secrets
from rleval.messages.errors import BadInput
from rleval.messages.secrets import slow_digest
from rleval.options.declarations import Options
from rleval.sources import caller
from rleval.sources.saved import Saved
from rleval.user_code import imports

#: Their versions are in each result, and their files are not the user's code.
LIBRARIES = {"ray", "torch", "gymnasium", "ale_py", "numpy", *sys.stdlib_module_names}
CODE_SUFFIXES = (".py", ".so", ".pyd")


def settings_digest(config: dict[str, Any] | None) -> str:
    digest = hashlib.sha256(json.dumps(as_json(config or {}), sort_keys=True).encode())
    if not fits_json(config):
        digest.update(_pickled(caller.CallerCode(env_config=config or {})))
    return digest.hexdigest()


def config_digest(config: dict[str, Any] | None) -> str:
    """This one is saved, so it must not help to guess a password."""
    digest = settings_digest(config)
    return slow_digest(digest)[:16] if has_secrets(config) else digest


def env_files_digest(saved: Saved, options: Options) -> str:
    """Of the files that the env config names. Empty if there are none."""
    files = sorted(set(_named_files(as_json(saved.env_config | (options.env_config or {})))))
    return _with_files(hashlib.sha256(), files).hexdigest()[:16] if files else ""


def _named_files(value: Any) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_files(item)
    elif isinstance(value, str) and os.path.isfile(file := os.path.expanduser(value)):
        yield Path(file)  # unlike Path's methods, those two take any text


def _with_files(digest: "hashlib._Hash", files: Iterable[Path]) -> "hashlib._Hash":
    for file in files:
        try:
            with file.open("rb") as opened:
                hashlib.file_digest(opened, lambda: digest)
        except OSError as error:
            raise BadInput(f"Cannot read {file}: {error.strerror}.", "Check the path.") from error
    return digest


def _pickled(code: caller.CallerCode) -> bytes:
    from rleval.api.studying.stable_pickle import stable_pickle  # cloudpickle is slow to import

    caller.pack(code)  # it says what is wrong with code that cannot be pickled
    return stable_pickle(code)


def fingerprint(
    saved: Saved, options: Options, first_config: str | None = None, first_files: str = ""
) -> str:
    """`options` are those of the cell's command. What is absent adds nothing to the digest, which
    keeps the file names of studies that are already finished."""
    digest = hashlib.sha256(saved.digest.encode())
    code = caller.collect(saved.named_code(), options.env, {})
    if _objects(code):
        digest.update(_pickled(code))  # a notebook's classes have no file, so they go by value
    _with_files(digest, dict.fromkeys(_files(saved, options, code)))
    if (env_files := env_files_digest(saved, options)) != first_files:
        digest.update(env_files.encode() or b"none")
    digest.update((options.address or "").encode())
    if (config := config_digest(options.env_config)) != (first_config or config_digest(None)):
        digest.update(config.encode())
    return digest.hexdigest()[:8]


def _objects(code: caller.CallerCode) -> list[object]:
    """The envs and models that the calling process gave or registered."""
    found = [code.env, *code.registered.values(), *code.classes.values()]
    return [*filter(callable, found), *(spec.entry_point for spec in code.gymnasium_specs)]


def _files(saved: Saved, options: Options, code: caller.CallerCode) -> Iterator[Path]:
    yield from saved.files()
    modules = [imports.resolve(entry) for entry in options.imports]
    yield from imports.local_files(modules)
    for name in _other_modules(saved, options, code):
        if name in ("", "__main__"):
            continue
        with contextlib.suppress(BadInput):  # measuring says what is wrong with it
            modules.append(imports.resolve(name))
    for module in modules:
        package = module.module.partition(".")[0]
        if package not in LIBRARIES:
            yield from imports.local_files([module]) if module.root else _installed_files(package)
    if options.observations:
        yield Path(options.observations).expanduser()


def _other_modules(saved: Saved, options: Options, code: caller.CallerCode) -> Iterator[str]:
    """Those that are imported without --import: the env's, and those that the checkpoint names."""
    for each in (options.env, *_objects(code)):
        if isinstance(each, str):
            yield each.rpartition(":")[0]
        else:
            yield getattr(each, "__module__", None) or ""
    if options.trust or options.imports:
        yield from saved.named_code().modules


def _installed_files(package: str) -> Iterator[Path]:
    if spec := importlib.util.find_spec(package):
        for folder in spec.submodule_search_locations or ():
            yield from sorted(f for f in Path(folder).rglob("*") if f.suffix in CODE_SUFFIXES)
        if spec.has_location and spec.origin:
            yield Path(spec.origin)
