"""Rewrite the tables of flags in docs/reference.md from their declarations.

Usage: .venv/bin/python scripts/write_flag_table.py
"""

from pathlib import Path

from rleval.cli import main
from rleval.cli.help import Flag
from rleval.options.declarations import Topic

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
START, END = "<!-- scripts/write_flag_table.py writes this part. -->", "<!-- It ends here. -->"


def tables() -> str:
    """Where commands word a flag differently, the first one's words stand."""
    flags: dict[str, Flag] = {}
    for command in main.commands.values():
        for each in command.params:
            if isinstance(each, Flag):
                flags.setdefault(each.opts[0], each)
    lines = []
    for topic in Topic:
        lines += [f"| {topic.value} | Meaning [default] |", "|---|---|"]
        for name, each in flags.items():
            if each.topic is topic:
                typed = f"{name} {each.metavar or ''}".strip()
                lines.append(f"| `{typed}` | {' '.join((each.help or '').split())} |")
        lines.append("")
    return "\n".join(lines)


def with_tables(page: str) -> str:
    return f"{page[: page.index(START)]}{START}\n\n{tables()}\n{page[page.index(END) :]}"


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8", newline="\n")
