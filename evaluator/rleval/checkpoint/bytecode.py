"""Tell whether code embedded in a pickle was compiled by this version of Python.

Pickles do not record the version, and running another version's bytecode can crash the
interpreter. Each version numbers its instructions and lays out their cache slots differently, and
read by the wrong one's rules the stack does not add up.
"""

import dis
import opcode
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rleval.checkpoint.stubs import Call, Ref, parts_of

CODE_FIELDS = 18  # as of Python 3.11; earlier versions have 15 or 16
BYTECODE_FIELD = 6
HANDLERS_FIELD = 15
#: Instructions after which the next one does not run.
ENDINGS = re.compile(r"RETURN_(VALUE|CONST)|RAISE_VARARGS|RERAISE|JUMP_(FORWARD|BACKWARD.*)")


@dataclass(frozen=True)
class _Instruction:
    operation: int
    argument: int
    #: Where the next instruction starts, in two-byte units.
    end: int


def is_code(value: Any) -> bool:
    if not isinstance(value, Call):
        return False
    target = value.target
    if isinstance(target, Ref):
        return target.name == "CodeType"
    return isinstance(target, Call) and target.args[:1] == ("CodeType",)


def code_in(value: Any) -> Iterator[Call]:
    """Every code object that a class or function leads to, its own first."""
    waiting = [value]
    seen = {}
    while waiting:
        part = waiting.pop()
        if id(part) not in seen:
            seen[id(part)] = part  # kept, so that no other object takes its id
            if is_code(part):
                yield part
            waiting += reversed(list(parts_of(part)))


def names_used(function: Any) -> list[str]:
    """The globals and attributes that an embedded function mentions, in order, on any Python."""
    code = next(code_in(function), None)
    fields = code.args if code else ()
    start = next((i for i, field in enumerate(fields) if isinstance(field, bytes)), len(fields))
    names = fields[start + 2 : start + 3]  # after the bytecode and its constants
    return [
        name for group in names if isinstance(group, tuple) for name in group if type(name) is str
    ]


def all_runs_here(value: Any) -> bool:
    return all(map(runs_here, code_in(value)))


def runs_here(code: Call) -> bool:
    if len(code.args) != CODE_FIELDS:
        return False
    bytecode = code.args[BYTECODE_FIELD]
    handlers = code.args[HANDLERS_FIELD]
    if not (isinstance(bytecode, bytes) and isinstance(handlers, bytes)):
        return False
    instructions = _decode(bytecode)
    names = {dis.opname[instruction.operation] for instruction in instructions.values()}
    return "RESUME" in names and _stack_adds_up(instructions, [(0, 0), *_entries(handlers)])


def _cache_slots(operation: int) -> int:
    slots: Any = vars(opcode)["_inline_cache_entries"]  # by number up to Python 3.12, then by name
    return int(slots.get(dis.opname[operation], 0) if isinstance(slots, dict) else slots[operation])


def _decode(bytecode: bytes) -> dict[int, _Instruction]:
    """By position. Empty if an instruction or its cache slots are not as this Python has them."""
    operations = bytecode[::2]
    arguments = bytecode[1::2]
    instructions = {}
    position = 0
    high_bits = 0
    while position < len(arguments):
        operation = operations[position]
        name = dis.opname[operation]
        slots = _cache_slots(operation)
        if name == "CACHE" or name.startswith("INSTRUMENTED") or name not in dis.opmap:
            return {}
        if operations[position + 1 : position + 1 + slots] != bytes(slots):
            return {}
        argument = high_bits | arguments[position]
        high_bits = (argument << 8) % 2**31 if name == "EXTENDED_ARG" else 0
        instructions[position] = _Instruction(operation, argument, position + 1 + slots)
        position += 1 + slots
    return instructions


def _entries(handlers: bytes) -> list[tuple[int, int]]:
    """The position and stack depth at which each exception handler starts.

    The table has four numbers a handler, in groups of six bits; the seventh says that more follow.
    """
    numbers = []
    number = 0
    for byte in handlers:
        number = (number << 6 | byte & 63) % 2**31
        if not byte & 64:
            numbers.append(number)
            number = 0
    # The exception is pushed, after the failed instruction's place if the lowest bit asks for it.
    return [
        (position, (depth >> 1) + (depth & 1) + 1)
        for position, depth in zip(numbers[2::4], numbers[3::4], strict=False)
    ]


def _stack_adds_up(instructions: dict[int, _Instruction], waiting: list[tuple[int, int]]) -> bool:
    """Every jump lands on an instruction, and every path gets there with the same stack depth."""
    depths: dict[int, int] = {}
    while waiting:
        position, depth = waiting.pop()
        if position not in instructions or depth < 0 or depths.get(position, depth) != depth:
            return False
        if position in depths:
            continue
        depths[position] = depth
        here = instructions[position]
        name = dis.opname[here.operation]
        if name == "RETURN_GENERATOR":  # it resumes with the value that was sent to it
            waiting.append((here.end, depth + 1))
            continue
        argument = here.argument if here.operation >= dis.HAVE_ARGUMENT else None
        try:
            effects = [dis.stack_effect(here.operation, argument, jump=j) for j in (False, True)]
        except ValueError:
            return False
        if here.operation in dis.hasjrel:
            distance = -here.argument if "BACKWARD" in name else here.argument
            waiting.append((here.end + distance, depth + effects[1]))
        if not ENDINGS.fullmatch(name):
            waiting.append((here.end, depth + effects[0]))
    return True
