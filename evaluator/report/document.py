"""A report as plain blocks, which every text format renders in its own way."""

from dataclasses import dataclass


@dataclass
class Heading:
    text: str


@dataclass
class Paragraph:
    text: str


@dataclass
class Bullets:
    title: str
    items: list[str]


@dataclass
class Table:
    title: str
    headers: list[str]
    rows: list[list[str]]
    #: How many columns on the left hold text; the rest hold figures.
    labels: int = 1

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.headers)) if any(row[i] for row in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        labels = sum(i < self.labels for i in kept)
        return Table(self.title, [self.headers[i] for i in kept], rows, labels)


Block = Heading | Paragraph | Bullets | Table
