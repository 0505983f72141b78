"""The `rleval` command. It parses, calls the API and renders."""

from evaluator.cli.commands import main

__all__ = ["main"]
