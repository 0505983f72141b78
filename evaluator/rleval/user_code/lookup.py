"""Decides what code a checkpoint's classes and functions stand for.

Without --trust, a checkpoint can name only library classes of the expected kind that do nothing
but compute (see checkpoint/needs.py), and what the user imported.
"""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from rleval.checkpoint.arrays import DType
from rleval.checkpoint.needs import SETTINGS_CLASSES, is_initializer, is_library
from rleval.checkpoint.spaces import is_space
from rleval.checkpoint.stubs import (
    Call,
    Ref,
    fields_of,
    is_embedded,
    label,
    saved_path,
    short_name,
)
from rleval.messages.errors import SetupFault, summarize
from rleval.user_code.embedded import ForeignBytecode, Reviver, as_space, look_up
from rleval.user_code.imports import Import

#: What is loaded of these says nothing about the user's wishes: rleval itself imports them.
ALWAYS_LOADED = ("ray", "gymnasium", "torch", "ale_py", "rleval")


class MissingCode(SetupFault):
    pass


class UserCode:
    """What --import and --trust allow a checkpoint to run. All its code goes through here."""

    def __init__(self, imports: Sequence[Import], trust: bool, owner: str = "checkpoint") -> None:
        """`owner` is the word for what names the code, in messages."""
        self._owner = owner
        self.trust = trust
        self._revive = Reviver()
        self._modules = [_import(entry) for entry in imports]

    def find(self, saved: Any, role: str, base: type | tuple[type, ...] | None = None) -> Any:
        """The class (a subclass of `base`) or the user's function that `saved` stands for."""
        problem = None
        if self.trust:
            try:
                return self._revive(saved)
            except Exception as error:  # embedded code can raise anything
                problem = error
        for found in (self._by_reference(saved), self._by_name(short_name(saved))):
            if found is not None and self._is_allowed(found, base):
                return found
        raise _missing(saved, f"{self._owner}'s {role}", problem) from problem

    def data(self, value: Any, role: str) -> Any:
        """Settings with their stubs replaced by the real thing."""
        if isinstance(value, dict):
            return {key: self.data(item, f"{role}[{key!r}]") for key, item in value.items()}
        if isinstance(value, list | tuple | set):
            return type(value)(self.data(item, role) for item in value)
        if isinstance(value, DType):
            return value.numeric()
        if not isinstance(value, Ref | Call):
            return value
        if is_space(value):
            return as_space(value)
        if path := saved_path(value):
            return path
        if isinstance(value, Ref) or is_embedded(value):
            import torch

            if is_initializer(value) and hasattr(torch.nn.init, short_name(value)):
                return getattr(torch.nn.init, short_name(value))
            return self.find(value, role, torch.nn.Module)
        if short_name(value) in SETTINGS_CLASSES:
            return self.data(fields_of(value), role)
        if short_name(value) == "device":  # the training run's, which does not apply here
            return "cpu"
        if not self.trust:
            raise MissingCode(
                f"The checkpoint's {role} is a pickled {label(value)} object.",
                "Add --trust to let the checkpoint build it.",
            )
        return self.find(value, role)

    def _by_reference(self, saved: Any) -> Any:
        if isinstance(saved, Ref) and (
            self._is_users(saved.module) or is_library(saved) or self._is_loaded(saved)
        ):
            try:
                found = look_up(saved)
            except (ImportError, AttributeError):
                return None
            # A library's module also holds whatever it imported from elsewhere.
            home = Ref(getattr(found, "__module__", None) or "", saved.name)
            return found if is_library(home) or not is_library(saved) else None
        return None

    def _is_loaded(self, saved: Ref) -> bool:
        """From an installed package that the user's code imports."""
        is_theirs = bool(self._modules) and saved.module.partition(".")[0] not in ALWAYS_LOADED
        return is_theirs and saved.module in sys.modules and "." not in saved.name

    def _by_name(self, name: str) -> Any:
        """For code that was saved from __main__, or that has moved to another file since."""
        return next((getattr(m, name) for m in self._modules if hasattr(m, name)), None)

    def _is_allowed(self, found: Any, base: Any) -> bool:
        if base and isinstance(found, type) and issubclass(found, base):
            return True
        return callable(found) and self._is_users(getattr(found, "__module__", None) or "")

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        if any(package == m.__name__.partition(".")[0] for m in self._modules):
            return package not in sys.stdlib_module_names and package != "ray"
        file = getattr(sys.modules.get(module), "__file__", None)
        installed = file is None or "-packages" in file or package in sys.stdlib_module_names
        return bool(self._modules) and not installed and package not in ("rleval", "__main__")


def _import(entry: Import) -> Any:
    if entry.root and entry.root not in sys.path:
        sys.path.insert(0, entry.root)
    # The file may lie in the checkpoint's folder, which is never written to.
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        return importlib.import_module(entry.module)
    except (Exception, SystemExit) as error:
        raise SetupFault(
            f"--import {entry.module} failed: {summarize(error)}",
            'Install what it needs, and keep training code under `if __name__ == "__main__":`.',
        ) from error
    finally:
        sys.dont_write_bytecode = before


def _missing(saved: Any, role: str, problem: Exception | None) -> MissingCode:
    name = short_name(saved)
    if isinstance(saved, Ref):
        if saved.module.startswith("ray.rllib.examples.") and not problem:
            return MissingCode(
                f"The {role} is {saved}, one of RLlib's examples, which can act on "
                "files that the checkpoint names.",
                f"Add `--import {saved.module}`, or --trust.",
            )
        source = "FILE" if saved.module == "__main__" else saved.module
        return MissingCode(
            f"The {role} is {saved}, which was not found in the imported code.",
            f"Add `--import {source}`, or --import the file that defines {name}.",
        )
    if problem:
        cause = str(problem) if isinstance(problem, ForeignBytecode) else summarize(problem)
        return MissingCode(
            f"The {role} {name} is embedded code that cannot run: {cause}.",
            "Copy its source to a file, and --import that.",
        )
    return MissingCode(
        f"The {role} {name} is code embedded in the checkpoint.",
        f"Add --trust to run it, or --import a file that defines {name}.",
    )
