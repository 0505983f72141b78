"""Embedded code runs only on the Python that compiled it."""

import argparse
import asyncio.tasks
import json
import sys
import types
from pathlib import Path

import pytest
from helpers import TESTS

from rleval.checkpoint import bytecode
from rleval.checkpoint.stubs import Call, Ref

#: By version and function: the bytecode and exception table that each Python made of one source.
COMPILED = json.loads((TESTS / "cases/early/bytecode.json").read_text())["compiled"]
HERE = "{}.{}".format(*sys.version_info)


def runs_here(instructions, handlers):
    fields = [None] * bytecode.CODE_FIELDS
    fields[bytecode.BYTECODE_FIELD], fields[bytecode.HANDLERS_FIELD] = instructions, handlers
    return bytecode.runs_here(Call(Ref("types", "CodeType"), tuple(fields)))


def nested(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


@pytest.mark.parametrize("module", [argparse, asyncio.tasks])
def test_all_of_this_pythons_code_is_recognised(module):
    compiled = compile(Path(module.__file__).read_bytes(), "module", "exec")
    assert all(runs_here(code.co_code, code.co_exceptiontable) for code in nested(compiled))


@pytest.mark.parametrize("version", sorted(COMPILED))
def test_each_version_is_told_from_the_others(version):
    for name, fields in COMPILED[version].items():
        assert runs_here(*map(bytes.fromhex, fields)) == (version == HERE), name
