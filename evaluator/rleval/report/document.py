"""A report as plain blocks, which every text format renders in its own way."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

#: A figure, and the interval after it.
#: A figure with its interval, or with the members that stand in for one.
WITH_INTERVAL = re.compile(r"([-\d,.]+x?) (\([-\d,.]+(?:(?:-| to |; )[-\d,.]+)+\))")


@dataclass
class Heading:
    text: str


@dataclass
class Paragraph:
    text: str


@dataclass
class Answer(Paragraph):
    """The sentences that answer the command's question."""


@dataclass
class Bullets:
    title: str
    items: list[str]


class Remark(NamedTuple):
    """A sentence under a table, such as why a figure is missing."""

    text: str
    #: What to type about it. A caption in a thesis leaves this out.
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()


@dataclass
class Table:
    title: str
    headers: list[str]
    rows: list[list[str]]
    #: How many columns on the left hold text; the rest hold figures.
    labels: int = 1
    notes: list[Remark] = field(default_factory=list)
    #: For its LaTeX label and file. Without one, the title serves.
    name: str = ""

    def with_columns(self, kept: Sequence[int]) -> "Table":
        return dataclasses.replace(
            self,
            headers=[self.headers[i] for i in kept],
            rows=[[row[i] for i in kept] for row in self.rows],
            labels=sum(i < self.labels for i in kept),
        )

    def without_empty_columns(self) -> "Table":
        filled = [i for i in range(len(self.headers)) if any(row[i] for row in self.rows)]
        return self.with_columns(filled or [0])

    def has_intervals(self) -> bool:
        return any(WITH_INTERVAL.fullmatch(c) for row in self.rows for c in row[self.labels :])


Block = Heading | Paragraph | Bullets | Table


def slug(text: str) -> str:
    """For the name of a file or a label."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:60]
