"""The `rleval` command. It parses, calls the API and renders."""

from rleval.cli.commands import main

__all__ = ["main"]
