"""What earlier releases saved opens whole, and their finished studies resume."""

import json
import random
import shlex
import shutil

import pandas as pd
import pytest
from helpers import CORPUS, TESTS, invoke, open_worker, play
from made_results import damaged, without_newer_fields

import rleval
from rleval.api.studying import command as studies
from rleval.options.declarations import FORMATS

SAVED, CASES = TESTS / "saved", TESTS / "cases"
RELEASES = [SAVED / "3fdf8da", SAVED / "f145f45"]
STUDIES = sorted(study for release in RELEASES for study in release.glob("study-*"))
RESULTS = sorted(file for release in RELEASES for file in release.glob("*.json"))
RESULTS += [study / "study.json" for study in STUDIES]
#: What the studies' commands name.
INPUTS = {
    "cartpole": CORPUS / "new_ppo_cartpole/checkpoint",
    "dqn": CORPUS / "new_dqn_cartpole/checkpoint",
    "team_old": CASES / "verdicts/team_old",
    "team_new": CASES / "verdicts/team_new",
    "track_env.py": CASES / "inputs/track_env.py",
    "ones.json": CASES / "inputs/ones.json",
}


@pytest.mark.parametrize("file", RESULTS, ids=lambda file: str(file.relative_to(SAVED)))
def test_a_result_opens_whole_and_renders(file):
    result, saved = rleval.load(file), json.loads(file.read_text())
    assert without_newer_fields(result.to_dict(), saved) == saved
    for format in set(FORMATS) - {"html"}:  # that one draws figures, which takes seconds
        assert rleval.render(result, format, details=True)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("3fdf8da/bundle-int8", "int8"),
        ("3fdf8da/bundle-lstm", "fp32"),
        ("3fdf8da/bundle-long-config", "fp32"),
        ("f145f45/bundle-module", "fp32"),
    ],
)
def test_a_bundle_acts_as_its_samples_say(name, precision):
    worker = open_worker(SAVED / name, precision=precision, no_env=True)
    assert play(worker, steps=5).steps == 5 and worker.run.agreement.actions > 0.9


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.name)
@pytest.mark.usefixtures("no_figures")
def test_a_finished_study_resumes(study, tmp_path, monkeypatch):
    out = shutil.copytree(study, tmp_path / study.name)
    for input, source in INPUTS.items():
        (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / input)
    before = {file: file.read_bytes() for file in (out / "results").iterdir()}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(studies, "measure", lambda *_: pytest.fail("measured again"))
    # That release abbreviated a long list in its command.txt.
    command = (out / "command.txt").read_text().replace("""'{"waypoints": "..."}'""", "@ones.json")
    invoke(*shlex.split(command)[1:])
    assert {file: file.read_bytes() for file in (out / "results").iterdir()} == before


@pytest.mark.parametrize("folder", [SAVED / "study-1", *STUDIES], ids=lambda f: f.name)
def test_a_studys_folder_opens_with_all_its_measurements(folder):
    result, saved = rleval.load(folder), pd.read_csv(folder / "results.csv")
    assert result.status == "complete" and rleval.render(result, "markdown")
    table = result.to_dataframe()
    assert table.action_p50_us.tolist() == pytest.approx(saved.action_p50_us.tolist())
    assert bool(result.comparisons) == bool(rleval.load(folder / "study.json").comparisons)


@pytest.mark.slow
def test_a_studys_folder_with_any_field_damaged_opens_or_gives_a_named_error(tmp_path, draws=60):
    rng, refused = random.Random(0), 0
    folder = shutil.copytree(SAVED / "3fdf8da/study-gate", tmp_path / "study")
    files = [folder / "study.json"] * 3 + sorted(folder.glob("results/*"))
    for _ in range(draws):
        text = (file := rng.choice(files)).read_text()
        file.write_text(damaged(text, rng))
        try:
            result = rleval.load(folder, group_by=rng.choice([None, "algorithm"]))
        except rleval.BadInput:
            refused += 1
        else:
            assert all(rleval.render(result, format) for format in ("table", "csv", "latex"))
        file.write_text(text)
    assert 0 < refused < draws
