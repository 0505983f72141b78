"""What a study's groups, sentences, tables and methods say, and that they say the same."""

import io
import re
import shutil
import subprocess

import pandas as pd
import pytest
from helpers import CORPUS, TESTS, codes, invoke, invoke_json
from made_results import experiment
from made_studies import DQN, OLD, PPO, replicated_experiment

import rleval
from rleval import BadInput
from rleval.api.studying import command as studies
from rleval.report import conclusion, side_by_side
from rleval.report.numbers import with_interval
from rleval.report.plots import figures as plots
from rleval.result.estimates import MeanReturn

QUICK = {"backend": "onnx", "steps": 20, "repeats": 2}


def flat(result):
    return " ".join(rleval.render(result).split())


@pytest.mark.parametrize("tune_id", ["64019", "6401a"])
def test_any_id_of_tunes_gives_the_same_groups_in_study_and_inspect(
    tune_id, calls, no_figures, tmp_path
):
    trials = replicated_experiment(tmp_path / "trials", tune_id)
    result = rleval.study(trials, tmp_path / "out", only="latency")
    assert [(group.label, group.n) for group in result.groups] == [
        ("lr=0.003", 2),
        ("lr=0.0001", 2),
    ]
    assert result.to_dataframe("groups").parameters.tolist() == [7000] * 2
    assert result.to_dataframe().training_iteration.tolist() == [3] * 4
    inspected = invoke_json("inspect", trials)["checkpoints"]
    assert [each["group"] for each in inspected] == ["lr=0.003", "lr=0.0001"] * 2


@pytest.mark.slow
def test_settings_inside_a_model_config_object_make_groups(tmp_path, monkeypatch):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    monkeypatch.setattr("ray.put", lambda value: value)  # there are no remote EnvRunners to get it
    for name, layers in (("small", [4]), ("large", [8, 8])):
        for seed in (1, 2):
            config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
            config = config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=layers))
            algorithm = config.debugging(seed=seed).build_algo()
            trial = f"PPO_CartPole-v1_ab123_0000{seed}_{seed}_seed={seed}_2026-01-01_10-00-00"
            algorithm.save_to_path(
                str(tmp_path / "trials" / f"{name}{trial}" / "checkpoint_000000")
            )
            algorithm.stop()
    groups = [each["group"] for each in rleval.inspect(tmp_path / "trials").checkpoints]
    assert sorted(groups) == ["fcnet_hiddens=4"] * 2 + ["fcnet_hiddens=8x8"] * 2


def test_copies_of_a_trial_are_not_pooled_unless_the_user_asks(calls, no_figures, tmp_path):
    trial = min((CORPUS / "new_tune_experiment").glob("PPO_*"))
    copies = [shutil.copytree(trial, tmp_path / side / trial.name) for side in "ab"]
    result = rleval.study(copies, tmp_path / "out", only="latency")
    assert not result.groups and "not-replicates" in codes(result)
    result = rleval.study(copies, tmp_path / "out", only="latency", label="same,same")
    assert [group.n for group in result.groups] == [2] and "not-replicates" not in codes(result)


def test_the_sentence_the_table_and_the_csv_show_one_time(calls, no_figures, tmp_path):
    result = rleval.study([PPO, DQN, OLD], tmp_path, only="latency", label="a,b,c")
    table = side_by_side.overview(result)
    shown = [row[table.headers.index("time (us)")] for row in table.rows]
    assert f"is {shown[2]} us" in flat(result)
    saved = pd.read_csv(tmp_path / "results.csv").time_us.tolist()
    assert [float(text.split()[0]) for text in shown] == [float(f"{us:.3g}") for us in saved]


@pytest.mark.parametrize(("value", "text"), [(196, "196"), (9.4, "9.40"), (1996, "1,996")])
def test_a_return_is_not_rounded_to_the_envs_maximum(value, text):
    interval = MeanReturn(value=value, low=value / 2, high=value * 1.5)
    assert with_interval(value, interval).split()[0] == text


def test_returns_that_are_not_shown_to_differ_are_not_ranked():
    earned = {1: (150, 200, 250), 2: (163, 213, 263)}
    result = experiment(
        [({"lr": lr, "seed": n}, 100, r) for lr in earned for n, r in enumerate(earned[lr])]
    )
    said = " ".join(conclusion.paragraphs(result))
    assert not re.search("highest|lowest|beats|The fastest is", said) and "213" in said


@pytest.mark.slow
def test_a_plots_bars_are_the_tables_intervals():
    trials = [({"lr": lr, "seed": n}, 100, 50 * n * lr) for lr in (1, 2) for n in range(4)]
    result = experiment(trials, [("onnx", 1)])
    _, earned = plots.figures(result, lambda name: name == "overview")["overview"].axes
    bars = [line[:, 1].tolist() for bar in earned.collections for line in bar.get_segments()]
    means = [group.mean_return for group in result.groups]
    assert bars == [pytest.approx([mean.low, mean.high]) for mean in means]


def test_a_study_plays_enough_episodes_for_every_policy_and_says_how_many(
    tmp_path, inline_workers, no_figures
):
    result = rleval.study([TESTS / "saved/bundle-1"] * 2, tmp_path, only="latency", **QUICK)
    assert [run.mean_return.n for run in result.runs] == [studies.STUDY_EPISODES] * 2
    for name in ("overview", "methods"):
        assert "30 whole episodes" in (tmp_path / f"tables/{name}.tex").read_text()


def test_a_withheld_return_is_not_given_as_that_of_all():
    result = experiment([({"lr": lr, "seed": 0}, 100, 9) for lr in (1, 2, 3)], [("onnx", 1)])
    result.runs[2].mean_return = None
    said = conclusion.paragraphs(result)[-1]
    assert "for all" not in said and "lr=3" in said


@pytest.mark.slow
def test_episodes_that_the_steps_cut_off_do_not_lower_the_episode_rate(inline_workers):
    flags = {"workers": 0, "backend": "onnx", "repeats": 2, "steps": 3100}
    pendulum = CORPUS / "new_sac_pendulum"
    assert rleval.throughput(pendulum, **flags).runs[0].episodes_per_s is None
    (run,) = rleval.throughput(pendulum, return_episodes=2, **flags).runs
    assert run.episodes_per_s == pytest.approx(run.steps_per_s / 200)


@pytest.mark.slow
def test_an_env_that_no_cell_can_make_ends_the_study_at_once(tmp_path, monkeypatch):
    started, measure = [], studies.measure
    monkeypatch.setattr(studies, "measure", lambda *a: started.append(a) or measure(*a))
    with pytest.raises(BadInput, match="windy"):
        rleval.study(CORPUS / "new_tune_experiment", tmp_path, env="windy", **QUICK)
    assert len(started) == 1


def test_two_studies_are_compared_command_by_command(calls, no_figures, tmp_path):
    for name, calls.slowness in (("before", 1), ("after", 1.5)):
        rleval.study([PPO, DQN], tmp_path / name, label="a,b")
    words = ["compare", tmp_path / "before", tmp_path / "after"]
    found = invoke_json(*words)["comparisons"]
    assert [each["command"] for each in found[::2]] == ["latency", "throughput", "forward"]
    assert [found[place]["ratio"] for place in (0, 1, 4, 5)] == pytest.approx([1.5] * 4, rel=0.02)
    checks = invoke_json(*words, "--fail-if-slower", 10, code=1)["checks"]
    assert [check["outcome"] for check in checks if "in forward" in check["subject"]] == [
        "failed"
    ] * 2
    table = pd.read_csv(io.StringIO(invoke(*words, "--format", "csv").stdout))
    assert len(table) == 6


@pytest.mark.slow
def test_a_budget_adds_the_capacity_to_a_study(tmp_path, inline_workers, no_figures):
    flags = {"no_env": True, "batch_size": 1, "budget": "p50=50ms", "backend": "onnx", "repeats": 2}
    result = rleval.study(TESTS / "saved/bundle-1", tmp_path, max_seconds=3, **flags)
    assert [cell["command"] for cell in result.details["cells"]][-1] == "capacity"
    assert "Capacity: " in flat(result) and (tmp_path / "tables/capacity.tex").exists()


@pytest.mark.slow
def test_the_chapter_has_this_studys_method_and_compiles_from_its_folder(calls, tmp_path):
    trials = replicated_experiment(tmp_path / "trials")
    rleval.study(trials, out := tmp_path / "out", return_episodes=12, seed=7, only="latency")
    methods = " ".join((out / "tables/methods.tex").read_text().split())
    for fact in ("Xeon", "16 cores", "seed 7 + i", "12 whole episodes", "2 groups of 2 policies"):
        assert fact in methods and fact in (out / "report.html").read_text()
    if shutil.which("pdflatex"):
        command = ["pdflatex", "-halt-on-error", "chapter.tex"]
        log = subprocess.run(command, cwd=out, check=True, capture_output=True).stdout
        assert not re.search(b"Overfull|too large", log)


def test_studies_with_other_labels_pair_by_their_checkpoints(calls, no_figures, tmp_path):
    rleval.study([PPO, DQN], tmp_path / "a", only="latency", label="a,b")
    rleval.study([OLD, DQN, PPO], tmp_path / "b", only="latency", label="x,y,z")
    found = rleval.compare(tmp_path / "a", tmp_path / "b").comparisons
    assert [(each.base, each.new) for each in found] == [("a onnx", "z onnx"), ("b onnx", "y onnx")]


def test_a_study_under_a_budget_opens_and_resumes(calls, no_figures, tmp_path):
    for flags in ({}, {"repeats": 5}):
        rleval.study([DQN, PPO], tmp_path, only="latency", budget="p50=1ms", **flags)
    assert len(calls) == 1 and rleval.load(tmp_path).status == "complete"
    with pytest.raises(BadInput, match="differs in repeats"):
        rleval.study([DQN, PPO], tmp_path, only="latency", budget="p50=1ms", repeats=6)
    for file in (tmp_path / "study.json", min(tmp_path.glob("results/*"))):
        assert "part of a study" in invoke("latency", PPO, "--out", file, code=2).stderr


def test_checkpoints_of_one_trial_that_the_user_pools_give_no_interval(tmp_path):
    trials = [({"lr": 1, "seed": s, "iteration": n}, 100, n) for s in (1, 2) for n in (1, 2, 3)]
    experiment(trials).save(file := tmp_path / "r.json")
    group = rleval.load(file, group_by="lr").groups[0]
    assert (group.n, group.mean_return.value, group.mean_return.low) == (6, 2, None)
