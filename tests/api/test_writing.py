"""No command loses work: it replaces only an empty file, or its own while that is unchanged."""

import errno
import json
import os
import shutil

import pandas as pd
import pytest
from helpers import TESTS, invoke, only_on_linux
from made_results import MACHINE, several
from made_studies import DQN, OLD, PPO

import rleval
from rleval import BadInput, RunFailed
from rleval.api.studying import folder
from rleval.system.own_files import claimed

BUNDLE = TESTS / "saved/bundle-1"
QUICK = ["latency", BUNDLE, "--no-env", "--steps", 20, "--repeats", 2]
pytestmark = pytest.mark.usefixtures("no_figures")


def files_in(place):
    return {file: file.read_bytes() for file in place.rglob("*") if file.is_file()}


@pytest.mark.parametrize("flag", ["--out", "--samples", "--junit"])
@pytest.mark.parametrize("content", [b"\x08\x08 a model", b'{"schema": 1}', b"run,backend,mine\n"])
def test_a_file_of_the_users_is_refused_by_name_before_measuring(flag, content, calls, tmp_path):
    (file := tmp_path / "mine").write_bytes(content)
    assert str(file) in invoke(*QUICK, "--budget", "p50=1s", flag, file, code=2).stderr
    assert files_in(tmp_path) == {file: content} and not calls


@pytest.mark.parametrize(
    ("flag", "name"), [("--out", "r.json"), ("--samples", "s.csv"), ("--junit", "j.xml")]
)
def test_its_own_file_is_replaced_until_someone_edits_it(flag, name, tmp_path, inline_workers):
    (file := tmp_path / name).touch()
    command = [*QUICK, "--budget", "p50=1s", flag, file]
    invoke(*command)
    first = file.read_bytes()
    file.write_bytes(first.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))  # as git may
    invoke(*command)
    file.write_bytes(edited := file.read_bytes().replace(b"onnx", b"mine", 1))
    assert "would be replaced" in invoke(*command, code=2).stderr
    assert file.read_bytes() == edited and not list(tmp_path.glob("*partial*"))


def test_a_result_that_a_release_saved_counts_as_its_own(tmp_path):
    file = shutil.copy(TESTS / "saved/f145f45/paced.json", tmp_path / "r.json")
    several().save(file)
    assert len(rleval.load(file).runs) == 6


@pytest.mark.parametrize(
    "command",
    [
        [*QUICK, "--format", "csv", "--out", "t.csv"],
        [*QUICK, "--samples", "s.json"],
        ["study", PPO, "--out", "study.pdf"],
        ["export", PPO, "--out", "policy.onnx"],
    ],
)
def test_an_ending_that_promises_another_format_is_refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "says otherwise" in invoke(*command, code=2).stderr
    assert not files_in(tmp_path)


@pytest.mark.parametrize("flag", ["--out", "--samples", "--junit"])
def test_two_commands_cannot_share_a_file(flag, calls, tmp_path):
    with claimed(file := tmp_path / "shared"):
        done = invoke(*QUICK, "--budget", "p50=1s", flag, file, code=2)
    assert "Another command is writing" in done.stderr and not calls and not files_in(tmp_path)


def test_a_partial_result_goes_beside_a_complete_one_until_the_next_is_complete(tmp_path):
    file, beside = tmp_path / "r.json", tmp_path / "r.partial.json"
    several().save(file)
    complete = file.read_bytes()
    assert several().model_copy(update={"status": "partial"}).save(file) == beside
    assert file.read_bytes() == complete and rleval.load(beside).status == "partial"
    several().save(file)
    assert list(tmp_path.iterdir()) == [file]


def test_interrupted_samples_go_beside_complete_ones(tmp_path, inline_workers, monkeypatch):
    invoke(*QUICK, "--samples", file := tmp_path / "s.csv")
    complete = file.read_bytes()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("rleval.runner.turns.play_return_episodes", interrupt)
    invoke(*QUICK, "--samples", file, code=130)
    assert file.read_bytes() == complete and len(pd.read_csv(tmp_path / "s.partial.csv")) == 40


@pytest.mark.parametrize("name", ["policy.onnx", "manifest.json"])
def test_export_leaves_a_bundle_that_someone_edited(name, tmp_path):
    file = shutil.copytree(BUNDLE, tmp_path / "bundle") / name
    file.write_bytes(file.read_bytes() + b" ")
    before = files_in(tmp_path)
    assert name in invoke("export", PPO, "--out", file.parent, code=2).stderr
    assert files_in(tmp_path) == before


def test_a_rerun_that_finds_no_checkpoint_changes_nothing(calls, tmp_path):
    rleval.study([PPO, DQN], out := tmp_path / "out", only="latency")
    before = files_in(out)
    with pytest.raises(BadInput, match="moved-a"):
        rleval.study([tmp_path / "moved-a", tmp_path / "moved-b"], out, only="latency")
    assert files_in(out) == before


def test_a_rerun_with_one_mistyped_path_reports_beside_the_finished_study(calls, tmp_path):
    rleval.study([PPO, DQN], out := tmp_path / "out", only="latency")
    before = files_in(out)
    with pytest.raises(RunFailed, match="1 of 2"):
        rleval.study([PPO, tmp_path / "typo"], out, only="latency")
    assert {file.name for file in dict(before.items() - files_in(out).items())} <= {".rleval-files"}
    assert "FAILED" in (out / "report.partial.html").read_text()
    assert rleval.load(out).status == "complete"
    rleval.study([PPO, DQN], out, only="latency")
    assert not list(out.glob("*.partial.*")) and len(calls) == 1


def test_after_a_rerun_no_table_is_of_the_earlier_study(calls, tmp_path):
    rleval.study([PPO, DQN, OLD], tmp_path, only="latency", label="gone,gone,kept")
    (mine := tmp_path / "tables/mine.tex").write_text("my own")
    assert (tmp_path / "tables/members.tex").exists()
    rleval.study(OLD, tmp_path, only="latency")
    assert not [file for file in tmp_path.glob("tables/*.tex") if "gone" in file.read_text()]
    assert mine.read_text() == "my own"


@pytest.mark.parametrize("name", ["tables/overview.tex", "report.html", "results.csv"])
def test_an_edited_table_stops_a_study_before_it_measures(name, calls, tmp_path):
    rleval.study(PPO, tmp_path, only="latency")
    (file := tmp_path / name).write_bytes(file.read_bytes() + b"% my caption\n")
    before = files_in(tmp_path)
    with pytest.raises(BadInput, match=file.name):
        rleval.study([PPO, DQN], tmp_path, only="latency")
    assert files_in(tmp_path) == before and len(calls) == 1


def test_a_cell_is_measured_again_when_a_file_of_its_env_config_changes(calls, tmp_path):
    data = tmp_path / "scale.txt"
    for text in ("1.0", "1.0", "0.1"):
        data.write_text(text)
        rleval.study(PPO, tmp_path / "out", only="latency", env_config={"a": [str(data)]})
    assert len(calls) == 2


@pytest.mark.parametrize("change", [{"cpu": "Another"}, {"versions": {"torch": "9.9"}}])
def test_no_cell_is_added_beside_those_of_another_machine(change, calls, tmp_path, monkeypatch):
    monkeypatch.setitem(MACHINE, "versions", {"torch": "2.7"})
    rleval.study(PPO, tmp_path, only="latency")
    monkeypatch.setattr(folder, "describe_machine", lambda: MACHINE | change)
    with pytest.raises(BadInput, match="would not compare"):
        rleval.study([PPO, DQN], tmp_path, only="latency")
    assert rleval.study(PPO, tmp_path, only="latency").status == "complete" and len(calls) == 1


def test_a_full_disk_names_the_place(calls, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", full)
    error = invoke("study", PPO, "--out", tmp_path, code=1).stderr
    assert str(tmp_path) in error and os.strerror(errno.ENOSPC) in error


def study_killed_at(moment, *arguments, **options):
    """In a child that dies just before it changes its nth file. Whether it got that far."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -9
    changes = iter(range(10**6))

    def deadly(function):
        def call(*args, **kwargs):
            if next(changes) == moment:
                os.kill(os.getpid(), 9)
            return function(*args, **kwargs)

        return call

    os.replace, os.unlink = deadly(os.replace), deadly(os.unlink)
    try:
        rleval.study(*arguments, **options)
    finally:
        os._exit(0)


@pytest.mark.slow
@only_on_linux("it forks")
def test_a_resumed_study_that_is_killed_at_any_moment_loses_nothing(calls, tmp_path):
    flags = {"only": "latency,forward"}
    rleval.study([PPO, DQN], finished := tmp_path / "finished", **flags)
    earlier = (finished / "report.html").read_text()
    for moment in range(100):
        out = shutil.copytree(finished, tmp_path / str(moment))
        cells = files_in(out / "results")
        was_killed = study_killed_at(moment, [PPO, DQN, OLD], out, **flags)
        assert cells.items() <= files_in(out / "results").items()
        report = (out / "report.html").read_text()
        assert report == earlier or (OLD.name in report and report.endswith(earlier[-20:]))
        assert json.loads((out / "study.json").read_text())["status"] == "complete"
        assert rleval.load(out).comparisons
        assert len(rleval.study([PPO, DQN, OLD], out, **flags).comparisons) == 2
        if not was_killed:
            break
    assert 10 < moment < 99
