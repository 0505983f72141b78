"""Replicates: their means and intervals, one group against another, and how they are shown."""

import io
import math
import random
import re
import shutil
import subprocess

import pandas as pd
import pytest
from helpers import codes
from made_results import experiment, several

import rleval
from rleval import BadInput
from rleval.analysis.groups import add_groups
from rleval.analysis.ranking import beaten_and_not
from rleval.report import side_by_side
from rleval.report.formats.latex import to_floats
from rleval.report.plots import figures as plots

SIZES = {16: (100, 200), 64: (150, 500), 256: (400, 480)}


def sizes(seeds=3, **given):
    trials = [
        ({"fcnet_hiddens": [size, size], "seed": seed}, us + seed, earned - 5 * seed)
        for seed in range(seeds)
        for size, (us, earned) in SIZES.items()
    ]
    return experiment(trials, **given)


def flat(result, **options):
    return " ".join(rleval.render(result, **options).split())


def test_each_group_has_its_members_mean_on_each_setup():
    result = sizes()
    assert [(group.label, group.n) for group in result.groups[::2]] == [
        (f"fcnet_hiddens={size}x{size}", 3) for size in SIZES
    ]
    small, _, large = result.groups[1::2]
    assert small.runs == [1, 7, 13] and small.settings == {"fcnet_hiddens": [16, 16]}
    assert small.time_us.value == pytest.approx(102, rel=0.02) and small.mean_return.value == 195
    assert large.comparison.ratio == pytest.approx(large.time_us.value / small.time_us.value)
    assert (large.comparison.verdict, large.comparison.return_change.value) == ("slower", 280)
    assert "compared with fcnet_hiddens=16x16, 4 are slower" in flat(result)


def test_the_return_has_an_interval_from_four_members_on_and_until_then_the_members():
    assert sizes(3).groups[0].mean_return.high is None
    assert "200; 195; 190" in flat(sizes(3))
    half_width = 3.182 * math.sqrt(125 / 3) / math.sqrt(4)
    assert sizes(4).groups[0].mean_return.high == pytest.approx(192.5 + half_width, rel=1e-3)


def test_policies_without_replicates_make_no_groups():
    assert "groups" not in sizes(seeds=1).to_dict()


@pytest.mark.parametrize("members", [4, 6])
def test_a_groups_intervals_hold_the_true_means(members, draws=1000):
    trials = [({"lr": 1, "seed": seed}, 100, 0) for seed in range(members)]
    result, rng = experiment(trials, backends=[("onnx", 1)]), random.Random(0)
    result.comparisons = []
    held = {"time": 0, "return": 0}
    for _ in range(draws):
        for run in result.runs:
            run.intervals = {}
            run.latency_us["action"].p50 = rng.gauss(100, 8)
            run.mean_return.value = rng.gauss(300, 90)
        add_groups(result)
        (group,) = result.groups
        held["time"] += group.time_us.low <= 100 <= group.time_us.high
        held["return"] += group.mean_return.low <= 300 <= group.mean_return.high
    assert all(0.92 * draws <= count <= 0.98 * draws for count in held.values()), held


def test_equal_members_are_no_surer_of_their_time_than_one_of_them_is():
    result = experiment([({"lr": 1, "seed": seed}, 100, 0) for seed in range(2)])
    own = result.runs[0].intervals["action_p50_us"]
    time = result.groups[0].time_us
    assert time.high / time.low == pytest.approx(own.high / own.low) and time.high > time.low


def test_a_seed_that_failed_is_no_fall_of_its_setting():
    earned = {(1, 0): 500, (2, 0): 500, (1, 1): 500, (2, 1): 33}
    result = experiment([({"lr": lr, "seed": seed}, 100, r) for (lr, seed), r in earned.items()])
    found = codes(result)
    assert "replicates-differ" in found and "return-drops" not in found


def test_a_setting_is_beaten_only_by_one_that_is_shown_to_be_faster_and_to_earn_more():
    def beaten(small_returns):
        trials = [({"size": 1, "seed": n}, 100 + n, own) for n, own in enumerate(small_returns)]
        trials += [({"size": 2, "seed": n}, 300 + n, 190 + n) for n in range(3)]
        return beaten_and_not(experiment(trials))

    assert beaten([400, 405, 410]) == (["size=2"], ["size=1"])
    assert beaten([100, 405, 410]) == ([], ["size=1", "size=2"])


def test_settings_and_groups_are_columns():
    result = sizes()
    table = pd.read_csv(io.StringIO(rleval.render(result, "csv")))
    assert table.seed.tolist()[::6] == [0, 1, 2] and table.fcnet_hiddens[2] == "64x64"
    assert table.group[0] == "fcnet_hiddens=16x16"
    assert table.time_us[3] / table.time_us[1] == pytest.approx(table.ratio[3])
    overview = side_by_side.overview(result)
    assert overview.headers[:3] == ["fcnet_hiddens", "backend", "n"]
    assert overview.rows[1][:3] == ["16x16", "onnx", "3"]


def test_a_settings_name_stays_text_and_takes_no_columns_place():
    result = experiment([({"=a": n, "steps": n, "seed": 0}, 100, 0) for n in (1, 2)])
    table = pd.read_csv(io.StringIO(rleval.render(result, "csv")))
    assert table["'=a"].tolist() == table.setting_steps.tolist() == [1, 1, 2, 2]
    assert table.steps[0] == result.runs[0].steps


def test_a_saved_result_is_grouped_anew(tmp_path):
    sizes().save(file := tmp_path / "r.json")
    result = rleval.load(file, group_by="seed")
    assert [group.label for group in result.groups[::2]] == ["seed=0", "seed=1", "seed=2"]
    assert result.to_dataframe("groups").seed.tolist()[::2] == [0, 1, 2]
    assert not rleval.load(file, group_by="seed,fcnet_hiddens").groups
    assert "seed=1" in rleval.render(rleval.load(file), group_by=["seed"])
    with pytest.raises(BadInput, match=r"Choose from .*fcnet_hiddens, seed"):
        rleval.load(file, group_by="lr")


@pytest.mark.parametrize("seeds", [1, 2, 3])
def test_time_and_return_stand_in_one_latex_table_that_fits_a4(seeds, tmp_path):
    table = side_by_side.opening_tables(sizes(seeds))[0]
    (text,) = to_floats(table, "", "overview")
    assert "time (" in text and "return" in text
    if shutil.which("pdflatex"):
        page = r"\documentclass[11pt,a4paper]{article}\begin{document}" + text + r"\end{document}"
        (tmp_path / "t.tex").write_text(page)
        command = ["pdflatex", "-halt-on-error", "t.tex"]
        log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout
        assert not re.search(b"Overfull|too large", log)


@pytest.mark.slow
def test_groups_are_joined_along_a_numeric_setting_with_their_members_as_points():
    time, earned = plots.figures(sizes(), lambda name: name == "overview")["overview"].axes
    assert [tick.get_text() for tick in time.get_xticklabels()] == ["16x16", "64x64", "256x256"]
    joined, *members = earned.lines
    assert list(joined.get_ydata()) == [195, 495, 475] and joined.get_linestyle() == "-"
    assert [len(line.get_ydata()) for line in members] == [3, 3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model-size", "return"])
def test_no_name_covers_a_point_a_tick_or_another_name(name):
    trials = [({"lr": n, "seed": 0}, 100 + n % 3, 500 - n % 2) for n in range(8)]
    figure = plots.figures(experiment(trials), lambda each: each == name)[name]
    plots.image(figure, "png")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    boxes = [text.get_window_extent() for text in axes.texts if text.get_text()]
    points = [at for line in axes.lines for at in axes.transData.transform(line.get_xydata())]
    assert len(boxes) == len(points) == 16
    for box in boxes:
        assert box.count_overlaps(boxes) == 1 and not box.count_contains(points)
        assert all(axes.bbox.contains(*corner) for corner in box.corners())


@pytest.mark.slow
def test_no_tick_of_the_first_figure_covers_another():
    figure = plots.figures(several(), lambda name: name == "overview")["overview"]
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) > 3 and all(box.count_overlaps(boxes) == 1 for box in boxes)
