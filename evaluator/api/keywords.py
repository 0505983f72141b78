"""Give each API function its keywords, from the options' declarations."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from evaluator.options import declared_for

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_options(function: Function) -> Function:
    """Show the options of the command of this name in `help()` and to a notebook's completion."""
    declared, signature = declared_for(function.__name__), inspect.signature(function)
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
