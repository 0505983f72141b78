"""Read the observations that --observations names."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rleval.backends.engine import REWARD, Port
from rleval.messages.errors import BadInput, summarize

MAX_BYTES = 2**30
MOST_CALIBRATION_STEPS = 5000
SAVE_AS = "Save it with numpy.savez(file, obs=observations), one row per step."


@dataclass(frozen=True)
class Logged:
    """Steps in the order in which they happened. The arrays are named as in a bundle's samples."""

    name: str
    arrays: dict[str, np.ndarray]
    #: Whether an episode starts at each step, and the reward that came with its observation.
    first: np.ndarray
    reward: np.ndarray

    def split(self) -> tuple["Logged", "Logged"]:
        """Up to a third, to calibrate int8 on, and the rest, to check and time it on."""
        if len(self.first) < 3:
            raise BadInput(
                f"{self.name} has too few steps to calibrate int8.", "Log at least a few hundred."
            )
        count = min(len(self.first) // 3, MOST_CALIBRATION_STEPS)
        return self._rows(slice(count)), self._rows(slice(count, None))

    def _rows(self, rows: slice) -> "Logged":
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return Logged(self.name, arrays, self.first[rows], self.reward[rows])

    def column(self, port: Port) -> np.ndarray:
        wanted = f"The policy takes {port.name} as {port.dtype} {('steps', *port.shape)}."
        if port.name not in self.arrays:
            raise BadInput(f"{self.name} has {', '.join(self.arrays)}, but no {port.name}.", wanted)
        array = self.arrays[port.name]
        # An axis of length one, as from a vector env, changes nothing.
        if [n for n in array.shape[1:] if n != 1] != [n for n in port.shape if n != 1]:
            raise BadInput(f"{port.name} in {self.name} has the shape {array.shape}.", wanted)
        with np.errstate(all="ignore"):
            typed = array.astype(port.dtype, copy=False)
        if typed.dtype.kind != "f" and not np.array_equal(typed, array):
            raise BadInput(f"{port.name} in {self.name} does not fit {port.dtype}.", wanted)
        # One array of several may hold infinity, since action masks do.
        if typed.size and len(self.arrays) == 1 and np.isinf([typed.min(), typed.max()]).any():
            raise BadInput(
                f"{port.name} in {self.name} holds numbers that are infinite as {port.dtype}.",
                "Leave those steps out of the file.",
            )
        return typed.reshape(len(array), *port.shape)


def read_logged(path: Path, inputs: Sequence[str] = ()) -> Logged:
    """`inputs` names further arrays to read: those of an ONNX file."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise BadInput(f"{path} unpacks to over 1 GiB.", "A few thousand steps are enough.")
            arrays = {}
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                if name in inputs or name.partition(".")[0] in ("obs", "first", REWARD):
                    arrays[name] = np.lib.format.read_array(archive.open(member))
            names = ", ".join(member.removesuffix(".npy") for member in archive.namelist())
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror or error}.", SAVE_AS) from error
    except Exception as error:  # a parser fed arbitrary bytes can raise anything
        raise BadInput(
            f"{path} is not an .npz file of numbers ({summarize(error, 120)}).", SAVE_AS
        ) from error
    return _checked(path, arrays, inputs, names)


def _checked(
    path: Path, arrays: dict[str, np.ndarray], inputs: Sequence[str], names: str
) -> Logged:
    observed = {k: v for k, v in arrays.items() if k in inputs or k not in ("first", REWARD)}
    if not observed:
        raise BadInput(f"{path} has no array named obs; it has {names or 'none'}.", SAVE_AS)
    steps = max(len(array) if array.ndim else 0 for array in observed.values())
    first = arrays.get("first", np.zeros(steps, bool)).ravel()
    reward = arrays.get(REWARD, np.zeros(steps, bool)).ravel()
    for name, array in (*observed.items(), ("first", first), (REWARD, reward)):
        if not steps or array.shape[:1] != (steps,):
            raise BadInput(f"{name} in {path} is not one row for each of {steps} steps.", SAVE_AS)
        if array.dtype.kind not in "biuf" or np.isnan(array).any():
            raise BadInput(f"{name} in {path} holds NaN, or is not numbers.", SAVE_AS)
    if np.isinf(reward).any():
        raise BadInput(f"{REWARD} in {path} holds infinity.", "Leave those steps out of the file.")
    return Logged(path.name, observed, first.astype(bool), reward)
