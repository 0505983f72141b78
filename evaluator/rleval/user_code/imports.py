"""Find the code that --import names, without running it."""

import ast
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rleval.messages.errors import BadInput


@dataclass(frozen=True)
class Import:
    module: str
    #: The folder to put on the path. None for an installed module, or one shipped to a cluster.
    root: str | None = None


def resolve(given: str | os.PathLike[str], flag: str = "--import") -> Import:
    name = os.fspath(given)
    path = Path(given).expanduser()
    if (path.is_file() and path.suffix == ".py") or (path / "__init__.py").is_file():
        path = path.resolve()
        root = path.parent
        parts = [] if path.stem == "__init__" else [path.stem]
        while (root / "__init__.py").is_file():
            root, parts = root.parent, [root.name, *parts]
        if parts[0] in sys.stdlib_module_names or any("." in part for part in parts):
            raise BadInput(f"Python cannot import {name} under that name.", "Rename the file.")
        return Import(".".join(parts), str(root))
    package = name.partition(".")[0]
    if all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py"):
        here = importlib.machinery.PathFinder.find_spec(package, [os.getcwd()])
        spec = here if here and here.origin else importlib.util.find_spec(package) or here
        if spec:
            origin = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
            installed = "-packages" in str(origin) or package in sys.stdlib_module_names
            return Import(name, None if installed else str(origin.parent))
    raise BadInput(
        f"{flag} {name}: there is no such Python file or module.",
        "Give --import the path of a .py file, or the name of a module that Python can import.",
    )


def local_sources(imports: Sequence[Import]) -> list[Path]:
    """The user's files and packages, with those beside them that they import."""
    found: list[Path] = []
    pending = [(Path(entry.root), entry.module) for entry in imports if entry.root]
    while pending:
        root, module = pending.pop()
        package = root / module.partition(".")[0]
        single = package.with_name(f"{package.name}.py")
        path = single if single.is_file() else package
        files = _python_files(path)
        if files and path not in found:
            found.append(path)
            pending += [(root, name) for file in files for name in _imported_by(file)]
    return found


def local_files(imports: Sequence[Import]) -> list[Path]:
    return [file for source in local_sources(imports) for file in _python_files(source)]


def _python_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.rglob("*.py"))
    return [path] if path.is_file() else []


def _imported_by(file: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return []  # importing it will say what is wrong
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return plain + [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module]
