import html.parser
import io
import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from helpers import TESTS
from made_results import without_newer_fields

import rleval
from rleval import BadInput
from rleval.options.declarations import FORMATS
from rleval.report.document import Table
from rleval.report.formats.latex import to_latex

SAVED = sorted((TESTS / "saved").glob("result-1-*.json"))
LATENCY = TESTS / "saved/result-1-latency.json"
NASTY = (
    '=cmd|<script>x</script> *a_b* [l](http://x) \\input{/etc/passwd} 50% & $\\x$ é漢\x1b[31m\n"'
)


@pytest.fixture
def nasty():
    results = [rleval.load(file) for file in SAVED]
    for result in results:
        result.checkpoint["name"] = NASTY
        for run in result.runs:
            run.env, run.backend, run.env_settings = NASTY, NASTY, {NASTY: NASTY}
        for finding in result.findings:
            finding.message = NASTY
    return results


@pytest.mark.parametrize("file", SAVED, ids=lambda file: file.stem)
def test_results_of_schema_1_open_whole_and_render(file):
    result = rleval.load(file)
    saved = json.loads(file.read_text())
    assert without_newer_fields(result.to_dict(), saved) == saved
    assert all(rleval.render(result, name).strip() for name in FORMATS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_result_saved_again_on_windows_reads_the_same(encoding, tmp_path):
    (tmp_path / "r.json").write_text(LATENCY.read_text(), encoding, newline="\r\n")
    assert rleval.load(tmp_path / "r.json") == rleval.load(LATENCY)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:900], "cut short"),
        (lambda text: "[1]", "not an rleval result"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "newer rleval"),
        (lambda text: text.replace('"threads": 1', '"threads": "x"'), "damaged at runs.0.threads"),
    ],
)
def test_a_bad_result_names_the_cause(change, message, tmp_path):
    (tmp_path / "r.json").write_text(change(LATENCY.read_text()))
    with pytest.raises(BadInput, match=message):
        rleval.load(tmp_path / "r.json")


@pytest.mark.slow
def test_html_is_one_offline_file_in_which_names_stay_text(nasty):
    tags, text = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(rleval.render(nasty, "html"))
    assert not {"script", "a", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) >= 6 and all(source.startswith("data:") for source in sources)
    shown = "".join(text)
    assert "<script>x</script>" in shown and "é漢" in shown
    assert (
        shown.index("Conclusion")
        < shown.index("Where the time goes")
        < shown.index("Method and machine")
    )


def test_names_stay_text_in_markdown_and_the_terminal(nasty):
    from markdown_it import MarkdownIt

    page = MarkdownIt("commonmark").enable("table").render(rleval.render(nasty, "markdown"))
    assert "<table>" in page and not re.search("<(script|em|a)[ >]", page)
    assert "<td" in page and "=cmd|&lt;script&gt;x&lt;/script&gt; *a_b* [l](http://x)" in page
    assert "\x1b" not in rleval.render(nasty)


def test_csv_has_numeric_columns_and_no_formulas(nasty):
    table = pd.read_csv(io.StringIO(rleval.render(nasty, "csv")))
    words = {
        "checkpoint",
        "command",
        "status",
        "backend",
        "device",
        "precision",
        "env",
        "bottleneck",
    }
    assert set(table.columns) - set(table.select_dtypes("number").columns) == words
    assert len(table) == sum(len(result.runs) for result in nasty)
    assert all(cell.startswith("'=") for column in ("checkpoint", "env") for cell in table[column])


@pytest.mark.slow
def test_latex_escapes_names_and_compiles(nasty, tmp_path):
    tables = rleval.render(nasty, "latex")
    assert tables.isascii() and "\\input" not in tables
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    (tmp_path / "t.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{tables}\\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True
    )
    assert (tmp_path / "t.pdf").exists()


def test_a_wide_latex_table_puts_its_intervals_under_the_figures():
    def lines(figure):
        return to_latex([Table("T", ["run", *"abcd"], [["x (y)", *[figure] * 4]])]).splitlines()

    assert r"x (y) & 2 (1-3) & 2 (1-3) & 2 (1-3) & 2 (1-3) \\" in lines("2 (1-3)")
    wide = lines("200,000 (170,000-220,000)")
    assert "x (y)" + " & 200,000" * 4 + r" \\" in wide
    assert " & (170,000-220,000)" * 4 + r" \\" in wide
