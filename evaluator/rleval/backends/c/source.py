"""Write a program as the C function `evaluate`, with the tables and kernels that it uses."""

import re
import textwrap
from dataclasses import dataclass

from rleval.backends.c.kernels import KERNELS
from rleval.backends.c.literals import c_type, table
from rleval.backends.c.program import Array, Program, Statement
from rleval.backends.c.translate import not_generated

#: Threads have smaller stacks than a main program; 512 KB is the least among desktop systems.
MAX_STACK_BYTES = 400_000

PREAMBLE = """\
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || \\
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Fast math removes the checks for NaN. Leave out -ffast-math and -Ofast for this file."
#endif

#if defined(__GNUC__)
#define ALIGNED __attribute__((aligned(64)))
#else
#define ALIGNED
#endif

/* The most observations that evaluate() takes at once. */
#define MAX_ROWS {max_rows}
/* Number i of row r, for each of `size` numbers in each row. */
#define FOR_EACH(size) for (int r = 0; r < rows; r++) for (int i = 0; i < (size); i++)
/* Number i of all the rows together. */
#define FOR_ALL(size) for (int i = 0; i < rows * (size); i++)
"""


@dataclass(frozen=True)
class CSource:
    """Defines `evaluate(rows, inputs..., outputs...)`, for at most MAX_ROWS rows."""

    code: str
    #: What its arrays take of the stack.
    stack_bytes: int
    #: What its weights and other tables take.
    table_bytes: int


def write_source(program: Program, max_rows: int) -> CSource:
    """MAX_ROWS is `max_rows`, or fewer if their arrays would not fit on the stack."""
    statements = _needed(program)
    body = "\n".join(statement.code for statement in statements)
    used = _words(body)
    scratch = [array for array in program.scratch if array.name in used]
    row_bytes = sum(array.size * array.dtype.itemsize for array in scratch)
    if row_bytes > MAX_STACK_BYTES:
        raise not_generated(
            f"it needs {row_bytes:,} bytes of stack per observation (the limit is "
            f"{MAX_STACK_BYTES:,})"
        )
    max_rows = min(max_rows, MAX_STACK_BYTES // max(row_bytes, 1))
    parameters = [
        "int rows",
        *(f"const {_pointer(array)}" for array in program.inputs),
        *(_pointer(output.array) for output in program.outputs),
    ]
    lines = [
        *(f"{c_type(a.dtype)} {a.name}[MAX_ROWS * {a.size}] ALIGNED;" for a in scratch),
        *(f"(void){array.name};" for array in program.inputs if array.name not in used),
        "",
        body,
    ]
    signature = "static void evaluate(\n    " + ",\n    ".join(parameters) + ")"
    tables = {name: values for name, values in program.tables.items() if name in used}
    sections = [
        PREAMBLE.format(max_rows=max_rows),
        *_kernels(used),
        *(table(name, values) for name, values in tables.items()),
        signature + "\n{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}\n",
    ]
    table_bytes = sum(values.nbytes for values in tables.values())
    return CSource("\n".join(sections), row_bytes * max_rows, table_bytes)


def _needed(program: Program) -> list[Statement]:
    """Without statements whose results nothing reads, of which compilers would warn."""
    read = {output.array.name for output in program.outputs}
    needed = []
    for statement in reversed(program.statements):
        if statement.writes.name in read:
            needed.append(statement)
            read |= _words(statement.code)
    return needed[::-1]


def _kernels(used: set[str]) -> list[str]:
    called = set(used)
    needed = []
    for name, code in reversed(KERNELS.items()):
        if name in called:
            needed.append(code)
            called |= set(re.findall(r"(\w+)\(", code))
    return needed[::-1]


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def _pointer(array: Array) -> str:
    return f"{c_type(array.dtype)} *{array.name}"
