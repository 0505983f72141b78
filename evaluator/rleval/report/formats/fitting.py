"""Fit a table to the width of a terminal or a page, losing nothing."""

import math
import re
import textwrap
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from rleval.messages.text import printable
from rleval.report.document import WITH_INTERVAL, Table

#: A text column is not wrapped to fewer characters.
NARROWEST = 16
#: To textwrap it is a space, and no printable cell has one.
SOFT_BREAK = "\t"


class Room(NamedTuple):
    """The room for a table, in the widths of a digit."""

    width: float
    gap: float
    text_width: Callable[[str], float] = len

    def taken_by(self, table: Table) -> float:
        columns = zip(table.headers, *table.rows, strict=True)
        texts = sum(max(map(self.text_width, cells)) for cells in columns)
        return texts + self.gap * (len(table.headers) - 1)


def column_widths(table: Table) -> list[int]:
    return [max(map(len, cells)) for cells in zip(table.headers, *table.rows, strict=True)]


def fitted(table: Table, space: Room) -> list[Table]:
    """The table as it is; or else with each row on several lines; or else in parts."""
    table = replace(table, rows=[list(map(printable, row)) for row in table.rows])
    if table.labels == len(table.headers):
        return [_wrapped(table, space)]
    stacked = _stacked(table, break_names=True)
    for whole in (table, _stacked(table, break_names=False), stacked, _wrapped(stacked, space)):
        if space.taken_by(whole) <= space.width:
            return [whole]
    labels = list(range(table.labels))
    label_width = min(space.taken_by(table.with_columns(labels)), space.width / 2)
    groups: list[list[int]] = [[]]
    for column in range(table.labels, len(table.headers)):
        wider = space.taken_by(table.with_columns([*groups[-1], column]))
        if groups[-1] and label_width + space.gap + wider > space.width:
            groups.append([])
        groups[-1].append(column)
    return continued([_wrapped(table.with_columns(labels + group), space) for group in groups])


def continued(parts: list[Table]) -> list[Table]:
    """Parts of one table: the later ones say so, and only the last has the notes."""
    return [
        replace(
            part,
            title=f"{part.title}, continued" if i else part.title,
            notes=part.notes if i == len(parts) - 1 else [],
        )
        for i, part in enumerate(parts)
    ]


def _stacked(table: Table, break_names: bool) -> Table:
    """Intervals go under their figures, and the rest of a name under its first word."""
    rows = []
    for name, *others in table.rows:
        matches = [WITH_INTERVAL.fullmatch(cell) for cell in others]
        cells = [name.split(" ", 1) if break_names else [name]]
        cells += [list(m.groups()) if m else [c] for m, c in zip(matches, others, strict=True)]
        rows += [list(line) for line in zip_longest(*cells, fillvalue="")]
    return replace(table, rows=rows)


def _wrapped(table: Table, space: Room) -> Table:
    """The widest text columns go on in further rows."""
    widths = column_widths(table)
    # One more, since the characters that move down may be narrower than a digit.
    excess = space.taken_by(table) - space.width
    for _ in range(math.ceil(excess) + (excess % 1 > 0)):
        widest = max(range(table.labels), key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= NARROWEST:
            break
        widths[widest] -= 1
    rows = []
    for row in table.rows:
        cells = list(map(_lines, row, widths))
        rows += [list(line) for line in zip_longest(*cells, fillvalue="")]
    return replace(table, rows=rows)


def _lines(cell: str, width: int) -> list[str]:
    """A name made of settings breaks after a comma."""
    if len(cell) <= width:
        return [cell]
    lines = textwrap.wrap(
        re.sub(r",(?=\w+=)", f",{SOFT_BREAK}", cell),
        width,
        expand_tabs=False,
        replace_whitespace=False,
    )
    return [line.replace(SOFT_BREAK, "") for line in lines]
