"""A study as LaTeX: its methods, each of its tables, and a document that uses them."""

import re
from collections.abc import Collection, Iterator

from rleval.report import answers, methods, side_by_side, views
from rleval.report.document import slug
from rleval.report.formats import latex
from rleval.report.render import render
from rleval.report.view import OVERVIEW
from rleval.result.model import Result

OVERVIEW_FIGURE = "study-overview.pdf"


def table_files(study: Result) -> dict[str, str]:
    return {f"{name}.tex": text for name, text in _tables(study)}


def _tables(study: Result) -> Iterator[tuple[str, str]]:
    """Each command's tables in one file, and each table in a file named like its label."""
    assert study.study_parts
    yield "methods", latex.to_prose(methods.paragraphs(study))
    for table in side_by_side.opening_tables(study):
        yield table.name, "\n".join(latex.to_floats(table, views.context(study), table.name))
    for result in study.study_parts.commands:
        yield result.command, render([result], "latex")
        for table in views.body(result):
            name = f"{result.command}-{slug(table.name)}"
            if table.name not in OVERVIEW:
                yield name, "\n".join(latex.to_floats(table, views.context(result), name))


def document(study: Result, tables: Collection[str], figures: Collection[str]) -> str:
    """It has each command's main tables, and compiles in the study's folder."""
    assert study.study_parts

    def inputs(*names: str) -> list[str]:
        return [rf"\input{{tables/{name}}}" for name in names if f"{name}.tex" in tables]

    lines = [r"\documentclass[11pt,a4paper]{article}", r"\usepackage{graphicx}", r"\sloppy"]
    lines += [r"\begin{document}", r"\section{Method}", *inputs("methods"), r"\section{Results}"]
    found = [*views.view_of(study).answer(study), *answers.doubts(study)]
    lines += [latex.to_prose(list(map(_without_advice, found))), *inputs("overview")]
    if OVERVIEW_FIGURE in figures:
        caption = f"All checkpoints. {methods.overview_caption(study)}"
        lines.append(latex.to_figure(f"figures/{OVERVIEW_FIGURE}", caption, "overview"))
    lines += inputs("members")
    for result in study.study_parts.commands:
        main = views.body(result, details=False)
        lines += [r"\clearpage", *inputs(*(f"{result.command}-{slug(t.name)}" for t in main))]
    return "\n".join([*lines, r"\end{document}", ""])


def _without_advice(paragraph: str) -> str:
    """A sentence that names a flag is for whoever runs the command, and not for a reader."""
    return " ".join(
        each for each in methods.sentences(paragraph) if not re.search(r"(^| )--\w", each)
    )
