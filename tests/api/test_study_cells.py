"""What a study measures, keeps and refuses. Runs of exact cost stand in for the workers."""

import hashlib
import io
import re
import shutil
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import CORPUS, TESTS, codes, invoke, link
from made_results import MACHINE
from made_studies import COSTS, DQN, OLD, PPO, replicated_experiment

import rleval
from rleval import BadInput, RunFailed
from rleval.api import measuring
from rleval.api.studying import command as studies
from rleval.api.studying import folder
from rleval.api.studying.fingerprint import fingerprint
from rleval.api.studying.progress import StudyProgress
from rleval.api.studying.stable_pickle import stable_pickle
from rleval.options.reading import read_options
from rleval.report import side_by_side
from rleval.sources.caller import CallerCode
from rleval.sources.rllib.saved import SavedCheckpoint

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def replicated(tmp_path):
    return replicated_experiment(tmp_path / "experiment")


def contents(out):
    return {file: file.read_bytes() for file in out.glob("results/*")}


def ratios(result):
    return {each.new: round(each.ratio, 2) for each in result.comparisons}


def test_checkpoints_take_turns_and_each_keeps_its_own_file(calls, tmp_path):
    result = rleval.study([PPO, DQN, OLD], tmp_path, label="a,b,c")
    assert calls == [(command, "a", "b", "c") for command in ("latency", "throughput", "forward")]
    assert ratios(result) == {"b onnx": 2, "c onnx": 0.5}
    assert "All checkpoints" in rleval.render(result)
    assert rleval.render(rleval.load(tmp_path / "study.json")) == rleval.render(result)
    cells = [rleval.load(tmp_path / cell["file"]) for cell in result.details["cells"]]
    assert [{run.label for run in cell.runs} for cell in cells[::3]] == [{"a"}, {"b"}, {"c"}]
    assert ["A note." in rleval.render(cell) for cell in cells[::3]] == [False, False, True]
    table = pd.read_csv(tmp_path / "results.csv").query("command == 'latency'")
    assert table.checkpoint.tolist() == list(COSTS)
    assert table.ratio.round(2).tolist()[1:] == [2, 0.5]
    report = (tmp_path / "report.html").read_text()
    assert report.count("All checkpoints") == report.count("A note.") == 1
    assert report.index("All checkpoints") < report.index("Findings")
    for name in ("overview", "latency-action", "throughput-throughput"):
        text = (tmp_path / f"tables/{name}.tex").read_text()
        assert text.count(r"\begin{table}") == 1 and f"\\label{{tab:{name}}}" in text
        assert "95\\% confidence intervals" in text


def test_a_resume_measures_only_what_is_missing_beside_the_first(calls, tmp_path):
    rleval.study([PPO, DQN], tmp_path, only="latency", label="a,b")
    before = contents(tmp_path)
    result = rleval.study([PPO, DQN, OLD], tmp_path, only="latency", label="x,y,z")
    assert calls == [("latency", "a", "b"), ("latency", "x", "z")]
    assert ratios(result) == {"y onnx": 2, "z onnx": 0.5}
    result = rleval.study([PPO, DQN, OLD], tmp_path, only="forward", label="x,y,z")
    assert calls[2:] == [("forward", "x", "y", "z")] and len(result.details["cells"]) == 6
    assert before.items() <= contents(tmp_path).items()


def test_times_from_different_moments_still_give_the_ratio_beside_them(calls, tmp_path):
    rleval.study([PPO], tmp_path, only="latency", label="a")
    calls.slowness = 0.4
    result = rleval.study([PPO, DQN], tmp_path, only="latency", label="a,b")
    assert result.runs[1].latency_us["action"].p50 < result.runs[0].latency_us["action"].p50
    table = side_by_side.overview(result)
    base, new = (float(row[table.headers.index("time (us)")].split()[0]) for row in table.rows)
    assert new / base == pytest.approx(2, rel=0.02) and ratios(result) == {"b onnx": 2}
    base, new = pd.read_csv(tmp_path / "results.csv").time_us
    assert new / base == pytest.approx(result.comparisons[0].ratio)
    assert "The fastest is a onnx" in " ".join(rleval.render(result).split())


def test_one_command_plays_the_return_episodes_for_all(calls, tmp_path):
    for _ in range(2):
        with pytest.raises(RunFailed, match="a fall of at least") as failure:
            rleval.study([PPO, OLD], tmp_path, label="a,b", fail_if_return_drops=10)
    assert calls.with_returns == ["latency"] and "return-drops" in codes(failure.value.result)
    assert pd.read_csv(tmp_path / "results.csv").mean_return.tolist() == [100] * 3 + [50] * 3


def test_the_conclusion_is_whole_in_the_terminal_and_in_the_report(calls, tmp_path, monkeypatch):
    busy = iter([0, 100, 0])  # only before the second command
    monkeypatch.setattr(
        measuring, "describe_machine", lambda: MACHINE | {"busy_percent": next(busy)}
    )
    result = rleval.study([PPO, DQN, OLD], tmp_path, label="a,b,c", return_episodes=20)
    report = (tmp_path / "report.html").read_text().partition("rleval latency")[0]
    for text in (" ".join(rleval.render(result).split()), report):
        assert "b onnx is slower than a onnx" in text and "Only one number of workers" in text
        assert "The return falls: c returns 50" in text and "CPUs were 100% busy" in text
    assert result.details["unbeaten"] == ["c", "a", "b"]
    captions = [re.findall(r"\\caption.*", f.read_text()) for f in tmp_path.glob("tables/*.tex")]
    assert len(captions) > 10 and not re.search(r"-\{\}-|To get it", str(captions))


def test_a_study_is_reshaped_without_measuring_or_its_checkpoints(calls, replicated, tmp_path):
    out = tmp_path / "out"
    ran = rleval.study(replicated, out, return_episodes=3)
    assert [(group.label, group.n) for group in ran.groups] == [("lr=0.003", 2), ("lr=0.0001", 2)]
    shutil.rmtree(replicated)
    before = contents(out)
    opened = rleval.load(out)
    assert rleval.render(opened) == rleval.render(ran) == invoke("report", out).stdout
    table = opened.to_dataframe()
    assert table.equals(ran.to_dataframe()) and len(table) == 12
    assert table.lr.tolist()[::3] == [0.003, 0.0001] * 2 and (table.action_p50_us > 0).all()
    assert len(opened.to_dataframe("groups")) == 6
    assert (~opened.to_dataframe("episodes").timed).sum() == 12
    shown = invoke("report", out, "--group-by", "algorithm", "--format", "csv").stdout
    assert set(pd.read_csv(io.StringIO(shown)).group) == {"algorithm=PPO"}
    assert "is also an input" in invoke("report", out, "--out", min(before), code=2).stderr
    assert contents(out) == before and len(calls) == 3
    assert rleval.render(ran, "csv").startswith("checkpoint,command,status,error,file,label\n")


def test_a_folder_that_is_no_study_or_lacks_a_file_says_so(calls, tmp_path):
    with pytest.raises(BadInput, match="no study's"):
        rleval.load(tmp_path)
    rleval.study([PPO, DQN], tmp_path, only="latency")
    min(contents(tmp_path)).unlink()
    result = rleval.load(tmp_path)
    assert result.status == "partial" and "Cannot read" in rleval.render(result)


def test_a_dict_names_its_policies_and_a_list_in_it_is_a_group(calls, tmp_path):
    result = rleval.study({"ppo": [PPO, OLD], "dqn, tuned": DQN}, tmp_path, only="latency")
    assert calls == [("latency", "ppo (1)", "ppo (2)", "dqn, tuned")]
    assert [(group.label, group.n) for group in result.groups] == [("ppo", 2), ("dqn, tuned", 1)]


def test_a_result_grid_stands_for_its_trials(calls, replicated):
    from ray import tune

    def trial(folder):
        checkpoint = tune.Checkpoint.from_directory(max(folder.glob("checkpoint_*")))
        return tune.Result(metrics={}, checkpoint=checkpoint, error=None, path=str(folder))

    grid = tune.ResultGrid.__new__(tune.ResultGrid)
    grid._results = [trial(folder) for folder in sorted(replicated.iterdir(), reverse=True)]
    assert [group.label for group in rleval.latency(grid).groups] == ["lr=0.003", "lr=0.0001"]


def test_a_ratio_to_another_first_checkpoint_is_not_shown(calls, tmp_path):
    rleval.study([PPO, DQN], tmp_path, only="latency", fail_if_slower=150)
    with pytest.raises(RunFailed, match="cannot judge") as failure:
        rleval.study([OLD, DQN], tmp_path, only="latency", fail_if_slower=150)
    result = failure.value.result
    assert not result.comparisons and [finding.code for finding in result.findings] == ["no-ratio"]
    assert "150% gate on the time FAILED" in " ".join(rleval.render(result).split())


def test_the_gate_fails_again_on_a_resume(calls, tmp_path):
    for _ in range(2):
        with pytest.raises(RunFailed, match="in forward, b onnx is at least") as failure:
            rleval.study([PPO, DQN], tmp_path, only="forward", label="a,b", fail_if_slower=10)
        assert failure.value.result.status == "complete"
        assert "FAILED: in forward, b onnx" in " ".join(rleval.render(failure.value.result).split())
    assert len(calls) == 1


@pytest.mark.parametrize("bad", ["a", "b"])
@pytest.mark.parametrize("is_named", [True, False])
def test_one_bad_checkpoint_does_not_sink_the_others(bad, is_named, calls, tmp_path):
    calls.errors = {bad: RunFailed("It broke.").changed(policy=bad if is_named else None)}
    with pytest.raises(RunFailed, match="1 of 3 measurements") as failure:
        rleval.study([PPO, DQN, OLD], tmp_path, only="latency", label="a,b,c")
    result = failure.value.result
    errors = {cell["label"]: cell["error"] for cell in result.details["cells"]}
    assert errors == dict.fromkeys("abc") | {bad: "It broke."}
    assert ratios(result) == {"c onnx": 0.25 if bad == "a" else 0.5}


def test_many_checkpoints_are_measured_in_groups_that_share_the_first(calls, tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "MOST_AT_ONCE", 2)
    rleval.study([PPO, DQN, OLD], tmp_path, only="latency", label="a,b,c")
    assert calls == [("latency", "a", "b"), ("latency", "a", "c")]


def test_an_experiment_stands_for_its_trials_and_no_env_leaves_out_throughput(calls, tmp_path):
    result = rleval.study(CORPUS / "new_tune_experiment", tmp_path / "a", no_env=True)
    assert [call[0] for call in calls] == ["latency", "forward"] and len(result.checkpoints) > 1
    with pytest.raises(BadInput, match="needs an env"):
        rleval.study(PPO, tmp_path / "b", no_env=True, only="throughput")


def test_a_cell_depends_on_all_that_shapes_it(tmp_path, monkeypatch):
    checkpoint, packages = SavedCheckpoint.open(PPO), tmp_path / "site-packages"
    (packages / "their_models").mkdir(parents=True)
    monkeypatch.syspath_prepend(packages)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_env.py").write_text("import my_helper")
    (packages / "their_models/__init__.py").touch()

    def digest(**given):
        return fingerprint(checkpoint, read_options("study", given))

    np.savez(tmp_path / "log.npz", obs=np.zeros((3, 4)))
    for file, given in (
        (tmp_path / "my_helper.py", {"imports": "my_env.py"}),
        (tmp_path / "my_helper.py", {"env": "my_env:Env"}),
        (packages / "their_models/layers.py", {"imports": "their_models"}),
        (packages / "their_models/layers.py", {"env": "their_models:Env"}),
        (tmp_path / "log.npz", {"observations": "log.npz"}),
    ):
        before = digest(**given)
        assert digest(**given) == before
        with file.open("ab") as opened:
            opened.write(b"# changed\n")
        assert digest(**given) != before
    assert len({digest(), digest(address="a:1"), digest(address="b:1")}) == 3
    assert digest() == digest(env="ale_py:ALE/Pong-v5")


def test_a_cell_depends_on_the_env_that_a_notebook_defines(calls, tmp_path):
    def maker(length):
        return lambda config: length

    for env in (short := maker(10), short, maker(20)):
        rleval.study(PPO, tmp_path, only="latency", env=env)
    assert len(calls) == 2 and "test_study_cells:<lambda>" in (tmp_path / "command.txt").read_text()


def test_a_cell_depends_on_the_module_that_a_trusted_checkpoint_names(tmp_path, monkeypatch):
    case = CORPUS / "known_cost"
    module = shutil.copy(case / "user_code.py", tmp_path / "user_code.py")
    monkeypatch.chdir(tmp_path)
    arguments = SavedCheckpoint.open(case / "checkpoint"), read_options("study", {"trust": True})
    before = fingerprint(*arguments)
    module.write_text(module.read_text() + "# changed\n")
    assert fingerprint(*arguments) != before


def test_out_never_lies_inside_a_checkpoint_or_a_bundle(calls, tmp_path):
    checkpoint = shutil.copytree(OLD / "checkpoint", tmp_path / "real")
    bundle = shutil.copytree(TESTS / "saved/bundle-1", tmp_path / "bundle")
    alias = link(tmp_path / "alias", checkpoint)
    pairs = [(PPO, checkpoint), (alias, checkpoint), (checkpoint, alias), (bundle, bundle)]
    for given, out in pairs:
        with pytest.raises(BadInput, match="inside"):
            rleval.study([DQN, given], out / "study")
        assert not (out / "study").exists()
        if given is PPO:
            (checkpoint / "rllib_checkpoint.json").unlink()


@pytest.mark.slow
def test_one_study_holds_a_folder_until_it_ends_or_crashes(calls, tmp_path):
    hold = (
        "import sys, filelock; lock = filelock.FileLock(sys.argv[1]); lock.acquire();"
        "print(flush=True); input()"
    )
    command = [sys.executable, "-c", hold, str(tmp_path / folder.LOCK)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(BadInput, match="Another study is running"):
            rleval.study(PPO, tmp_path)
        other.kill()
    assert rleval.study(PPO, tmp_path, only="latency").status == "complete"
    with folder.held(tmp_path), pytest.raises(BadInput, match="Another study is running"):
        rleval.study(PPO, tmp_path)


def test_progress_comes_as_plain_lines_with_the_time_left(capsys):
    now = [0]
    progress = StudyProgress(True, cells=4, clock=lambda: now[0])
    progress.begin("latency", ["a", "b"], 2)
    with progress:
        progress.parts, now[0] = 2, 60
        progress.show("warming up")
        now[0] = 120
        progress.advance()
        progress.advance()
    assert capsys.readouterr().err.splitlines() == [
        "[0%] latency: a, b",
        "[0%] latency: warming up",
        "[25%] latency: warming up, about 6 min left",
    ]


@pytest.mark.slow
def test_real_checkpoints_are_paired_and_one_that_cannot_run_is_named(tmp_path, inline_workers):
    paths, flags = [PPO, CORPUS / "new_bc", OLD], {"backend": "rllib", "steps": 20, "repeats": 2}
    with pytest.raises(RunFailed, match="1 of 3 measurements") as failure:
        rleval.study(paths, tmp_path, only="latency", **flags)
    result = failure.value.result
    assert [cell["status"] for cell in result.details["cells"]] == [
        "complete",
        "failed",
        "complete",
    ]
    assert list(ratios(result)) == ["old_ppo_cartpole rllib"]
    assert "FAILED: new_bc: " in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("code", "digest"),
    [
        (CallerCode(Fraction), "703cfafe18d28e84"),
        (CallerCode(env_config={"table": bytes(100_000), "gain": 1j}), "325872ffe2e30ffc"),
    ],
)
def test_a_notebooks_code_has_the_digest_that_finished_studies_hold(code, digest):
    """Those of 0.2.0, whose package had another name."""
    assert hashlib.sha256(stable_pickle(code)).hexdigest().startswith(digest)
