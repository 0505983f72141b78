"""Tell whether code embedded in a pickle was compiled by this version of Python.

Pickles do not record the version, and running another version's bytecode can crash the
interpreter. Each version lays out instructions and their cache slots differently, so check that.
"""

import dis
import opcode
from typing import Any

from evaluator.checkpoint.stubs import Call, Ref

CODE_FIELDS = 18  # as of Python 3.11; earlier versions have 15 or 16
BYTECODE_FIELD = 6


def is_code(value: Any) -> bool:
    if not isinstance(value, Call):
        return False
    target = value.target
    if isinstance(target, Ref):
        return target.name == "CodeType"
    return isinstance(target, Call) and target.args[:1] == ("CodeType",)


def runs_here(code: Call) -> bool:
    if len(code.args) != CODE_FIELDS or not isinstance(code.args[BYTECODE_FIELD], bytes):
        return False
    operations = code.args[BYTECODE_FIELD][::2]
    cache_slots = opcode._inline_cache_entries  # type: ignore[attr-defined]
    position, names = 0, set()
    while position < len(operations):
        operation = operations[position]
        name, slots = dis.opname[operation], cache_slots[operation]
        if name == "CACHE" or name not in dis.opmap:
            return False
        if operations[position + 1 : position + 1 + slots] != bytes(slots):
            return False
        names.add(name)
        position += 1 + slots
    return "RESUME" in names
