"""The manual's pages, and --help."""

import re
import runpy
import shlex

import pytest
from helpers import TESTS, invoke

from rleval.cli import main
from rleval.cli.repeated_flags import last_values
from rleval.options.declarations import declared_for
from rleval.options.reading import read_options

ROOT = TESTS.parent
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


def test_the_flag_tables_are_current():
    script = runpy.run_path(ROOT / "scripts/write_flag_table.py")
    page = script["PAGE"].read_text("utf-8")
    assert page == script["with_tables"](page), "run scripts/write_flag_table.py"


@pytest.mark.parametrize(
    "page", [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "checkpoints/README.md"], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]*)", MANUAL[0].read_text("utf-8")))
    assert {page.relative_to(ROOT).as_posix() for page in MANUAL[1:]} <= linked


def test_the_manual_stays_short():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 24_000


@pytest.mark.parametrize("name", main.commands)
def test_help_has_every_flag_under_a_heading_and_a_valid_example(name):
    assert f"\n  {name} " in invoke("--help").stdout
    shown, command = invoke(name, "--help").stdout, main.commands[name]
    flags = [word for each in command.params for word in each.opts if word.startswith("--")]
    assert sorted(re.findall(r"^  (--[\w-]+)", shown, re.M)) == sorted(flags)
    assert all(len(re.findall(r"^  --", part, re.M)) <= 12 for part in shown.split("\n\n"))

    example = shlex.split(re.search(rf"^Example:\n  rleval {name} (.*)", shown, re.M)[1])
    assert all((ROOT / word).exists() for word in example if word.startswith("checkpoints/"))
    given = command.make_context(name, example).params
    read_options(name, last_values({k: v for k, v in given.items() if k in declared_for(name)}))
