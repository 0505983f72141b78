"""Fit a table to the width of a terminal or a page, losing nothing."""

import textwrap
from dataclasses import replace
from itertools import zip_longest

from evaluator.report.document import WITH_INTERVAL, Table
from evaluator.text import printable

#: In characters: the space between two columns, and the least that a text column is wrapped to.
GAP, NARROWEST = 2, 16


def column_widths(table: Table) -> list[int]:
    return [max(map(len, cells)) for cells in zip(table.headers, *table.rows, strict=True)]


def _width(table: Table) -> int:
    return sum(column_widths(table)) + GAP * (len(table.headers) - 1)


def fitted(table: Table, width: int) -> list[Table]:
    """The table as it is; or else with intervals under their figures; or else in parts."""
    table = replace(table, rows=[list(map(printable, row)) for row in table.rows])
    if table.labels == len(table.headers):
        return [_wrapped(table, width)]
    for whole in (table, _stacked(table)):
        if _width(whole) <= width:
            return [whole]
    labels = list(range(table.labels))
    label_width = min(_width(table.with_columns(labels)), width // 2)
    groups: list[list[int]] = [[]]
    for column in range(table.labels, len(table.headers)):
        wider = _width(table.with_columns([*groups[-1], column]))
        if groups[-1] and label_width + GAP + wider > width:
            groups.append([])
        groups[-1].append(column)
    return continued([_wrapped(table.with_columns(labels + group), width) for group in groups])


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


def _stacked(table: Table) -> Table:
    rows = []
    for row in table.rows:
        labels, figures = row[: table.labels], row[table.labels :]
        matches = [WITH_INTERVAL.fullmatch(figure) for figure in figures]
        rows.append([*labels, *(m[1] if m else f for m, f in zip(matches, figures, strict=True))])
        if any(matches):
            rows.append([""] * table.labels + [m[2] if m else "" for m in matches])
    return replace(table, rows=rows)


def _wrapped(table: Table, width: int) -> Table:
    """The widest text columns go on in further rows."""
    widths = column_widths(table)
    for _ in range(_width(table) - width):
        widest = max(range(table.labels), key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= NARROWEST:
            break
        widths[widest] -= 1
    rows = []
    for row in table.rows:
        cells = [
            textwrap.wrap(cell, most) if len(cell) > most else [cell]
            for cell, most in zip(row, widths, strict=True)
        ]
        rows += [list(line) for line in zip_longest(*cells, fillvalue="")]
    return replace(table, rows=rows)
