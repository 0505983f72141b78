"""Turn what people hold in a notebook, such as an Algorithm, into a checkpoint's folder."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rleval.messages.errors import BadInput, summarize

#: The folders, while they are in use, that this process saved its own objects to.
_OWN: list[Path] = []


def is_own(checkpoint: Path) -> bool:
    """The caller's own objects need no `trust`: their code is running already."""
    return any(checkpoint.resolve().is_relative_to(folder) for folder in _OWN)


@contextlib.contextmanager
def as_path(held: Any, number: int | None = None) -> Iterator[Any]:
    """Anything that is not one of RLlib's objects stays as it is. Ray is never imported here.

    The folder's name becomes the label, so one of several objects has its `number` in it.
    """
    kinds = {cls.__name__ for cls in type(held).__mro__ if cls.__module__.startswith("ray.")}
    with contextlib.ExitStack() as stack:
        if isinstance(held, list | tuple):
            numbers = range(1, len(held) + 1) if len(held) > 1 else [None] * len(held)
            found = [stack.enter_context(path) for path in map(as_path, held, numbers)]
            yield [path for each in found for path in (each if isinstance(each, list) else [each])]
        elif "ResultGrid" in kinds:
            trials = [held[place] for place in range(len(held)) if held[place].checkpoint]
            if not trials:
                raise BadInput(
                    "No trial of this ResultGrid saved a checkpoint.",
                    "Train with CheckpointConfig(checkpoint_at_end=True).",
                )
            yield stack.enter_context(as_path(sorted(trials, key=lambda trial: trial.path)))
        elif kinds & {"Algorithm", "RLModule", "Policy"}:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="rleval-"))
            folder = Path(scratch, type(held).__name__ + (f"-{number}" if number else ""))
            _save(held, kinds, folder)
            yield stack.enter_context(_owning(folder))
        elif "Checkpoint" in kinds:
            yield stack.enter_context(held.as_directory())
        elif kinds and getattr(held, "checkpoint", None) is not None:
            folder = Path(stack.enter_context(as_path(held.checkpoint)))
            # `save()` returns this. Tune's Result may come from someone else's experiment.
            saved_here = any(kind.endswith("TrainingResult") for kind in kinds)
            yield stack.enter_context(_owning(folder)) if saved_here else folder
        elif kinds:
            raise BadInput(
                f"A {type(held).__name__} is no policy, and holds no checkpoint.",
                "Give an Algorithm, an RLModule, a Checkpoint, a ResultGrid, the result of "
                "save(), or a path.",
            )
        else:
            yield held


def _save(held: Any, kinds: set[str], folder: Path) -> None:
    if "Algorithm" in kinds:
        method = "save"
    elif "Policy" in kinds:
        method = "export_checkpoint"
    else:
        method = "save_to_path"
    try:
        folder.mkdir()
        getattr(held, method)(os.fspath(folder))
    except Exception as error:  # pickling the user's classes can raise anything
        raise BadInput(
            f"RLlib cannot save this {type(held).__name__}: {summarize(error)}",
            "rleval times a saved copy, so make its own saving work first.",
        ) from error


@contextlib.contextmanager
def _owning(folder: Path) -> Iterator[Path]:
    _OWN.append(folder.resolve())
    try:
        yield folder
    finally:
        _OWN.remove(folder.resolve())
