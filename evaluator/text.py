"""Keep users' text as text, wherever it is shown."""

import re


def printable(text: str) -> str:
    """One line, without the control characters that would steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in re.sub(r"\s+", " ", text))


def inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
