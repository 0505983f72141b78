"""Guards for the private names of other libraries, which may be gone in any release.

Reading such a name would then fail far from the cause, and setting it would silently do nothing.
"""

import importlib
from functools import reduce
from typing import Any, NamedTuple

from rleval.messages.errors import RlevalError


class LibraryMismatch(RlevalError):
    """A library lacks something that rleval relies on. The user's code is not at fault."""


class Library(NamedTuple):
    name: str
    module: str

    def lacks(self, what: str) -> LibraryMismatch:
        version = importlib.import_module(self.module).__version__
        return LibraryMismatch(
            f"rleval cannot work with {self.name} {version}, which has no {what}.",
            f"Install a version of {self.name} that docs/install.md lists.",
        )

    def get(self, owner: Any, path: str) -> Any:
        """`path` may have several names, with dots between them."""
        try:
            return reduce(getattr, path.split("."), owner)
        except AttributeError:
            raise self.lacks(f"{getattr(owner, '__name__', type(owner).__name__)}.{path}") from None

    def set(self, owner: Any, name: str, value: Any) -> None:
        self.get(owner, name)
        setattr(owner, name, value)

    def imported(self, module: str, name: str) -> Any:
        try:
            return self.get(importlib.import_module(module), name)
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith(f"{self.module}."):
                raise
            raise self.lacks(module) from None


RAY = Library("Ray", "ray")
TORCH = Library("torch", "torch")
ONNX_RUNTIME = Library("ONNX Runtime", "onnxruntime")
ALE = Library("ale-py", "ale_py")
