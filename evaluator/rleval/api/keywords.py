"""The options as keywords: in each API function's signature, and in its errors."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from rleval.options.declarations import DECLARATIONS, declared_for, flag

Function = TypeVar("Function", bound=Callable[..., Any])
#: A flag, and the next word if that is a value and no part of the sentence.
FLAG = re.compile(
    r"(?<![^\s`(])(--[a-z][a-z-]*[a-z])(?![\w/-])"
    r"""(?: ('[^']*'|"[^"]*"|"""
    r"(?:(?<=--accept )[a-z,-]*[a-z]|[A-Z_=]{2,}"
    r"|\S*[\d/_=]\S*?|\S+[.:,]\w\S*?|rllib|onnx|torch|cpu|cuda|webgpu|c)"
    r"(?=[.,;:`)]*(?:\s|$))))?"
)


def takes_options(function: Function) -> Function:
    """Show the options of the command of this name in `help()` and to a notebook's completion."""
    declared = declared_for(function.__name__)
    signature = inspect.signature(function)
    parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for name, option in declared.items()
    ]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    lines = [
        textwrap.fill(f"{name}: {option.help}", 96, subsequent_indent="    ")
        for name, option in declared.items()
        if option.help
    ]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    return function


def in_keywords(message: str) -> str:
    """Reword "Use --backend onnx" as "Use backend='onnx'"."""
    keywords = {flag(name): name for name in (*DECLARATIONS, "out", "format")}

    def keyword(match: re.Match[str]) -> str:
        name = keywords.get(match[1])
        value = match[2]
        if name is None:
            return match[0]
        if name in DECLARATIONS and DECLARATIONS[name].type.metavar is None:
            return f"{name}=True" + (f" {value}" if value else "")
        if value and not (value[0] in "'\"" or re.fullmatch(r"[\d.]+", value)):
            value = repr(value)
        return f"{name}={value or ''}"

    calls = re.sub(r"`rleval (\w+) (--[^`]*)`", r"`\1(..., \2)`", message)
    return FLAG.sub(keyword, calls)
