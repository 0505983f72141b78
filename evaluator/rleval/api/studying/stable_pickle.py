"""A pickle of the caller's code that is the same in every process, to take a digest of."""

import io
import re
from typing import Any

import cloudpickle

from rleval.sources.caller import CallerCode

#: A notebook names each cell's code after its kernel's process, or after the order of execution.
CELL_FILE = re.compile(r"ipykernel_\d+|^<ipython-input-")
#: The module of `CallerCode` as a pickle spells it: now, and in the digests of finished studies.
MODULE_NOW, MODULE_IN_DIGESTS = b"\x15rleval.sources.caller", b"\x18evaluator.sources.caller"
#: The bytes that hold the length of a pickle's first frame.
FRAME_LENGTH = slice(3, 11)


class _StablePickler(cloudpickle.Pickler):
    """Finished studies carry digests of cloudpickle's own bytes. So this changes only those parts
    that differed from process to process."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and reduced[0].__name__.startswith("_make_skeleton"):
            *arguments, _random_class_id, extra = reduced[1]
            return reduced[0], (*arguments, None, extra), *reduced[2:]
        return reduced

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, str) and CELL_FILE.search(value):
            return "a notebook's cell"
        is_shuffled = isinstance(value, set | frozenset) and len(value) > 1
        if is_shuffled and any(isinstance(member, str) for member in value):
            return repr(sorted(map(repr, value)))  # each process orders strings in its own way
        return None


def stable_pickle(code: CallerCode) -> bytes:
    _StablePickler(stream := io.BytesIO()).dump(code)
    data = bytearray(stream.getvalue().replace(MODULE_NOW, MODULE_IN_DIGESTS, 1))
    length = int.from_bytes(data[FRAME_LENGTH], "little") + len(MODULE_IN_DIGESTS) - len(MODULE_NOW)
    data[FRAME_LENGTH] = length.to_bytes(8, "little")
    return bytes(data)
