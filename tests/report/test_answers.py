"""What people read: the answer first, one screen, and figures that say no more than they know."""

import csv
import io
import json
import random
import re

import fakes
import pytest
from helpers import CORPUS, TESTS
from made_results import damaged, experiment, judged, log, made, several

import rleval
from rleval import BadInput
from rleval.analysis.stats import log_interval
from rleval.measure.samples import Work
from rleval.options.declarations import FORMATS
from rleval.report import views
from rleval.report.document import WITH_INTERVAL, Table
from rleval.report.formats import html as page
from rleval.report.formats.fitting import Room, fitted
from rleval.report.numbers import time_change, with_interval
from rleval.report.plots import figures as plots
from rleval.report.rows import csv_rows
from rleval.result.comparing import Comparison
from rleval.result.estimates import Interval, MeanReturn
from rleval.result.model import Agreement, Finding, to_json

SAVED = sorted((TESTS / "saved").glob("result-1-*.json"))


def opening(result):
    return " ".join(rleval.render(result).partition("\n\n")[0].split())


def flat(result, **options):
    return " ".join(rleval.render(result, **options).split())


def test_latency_opens_with_the_fastest_run_and_its_speedup():
    result = made(log(800, backend="rllib"), log(100))
    assert re.match(
        r"onnx takes 10\d.* us per action \(median\), which is 8.0.* as fast as rllib",
        opening(result),
    )
    for name in ("markdown", "latex", "html"):
        text = rleval.render(result, name)
        assert text.index("onnx takes") < text.index("Action latency")


def test_the_answer_says_when_the_fastest_run_is_another_policy():
    wrong = Agreement(actions=0.23, max_abs_error=1, inputs="env")
    result = made(log(800, backend="rllib"), log(100, precision="int8", agreement=wrong))
    assert "only 23.0% of its actions are RLlib's" in opening(result)


@pytest.mark.parametrize(("forward", "verb"), [(100, "helped"), (900, "hurt")])
def test_throughput_says_whether_more_workers_helped(forward, verb):
    result = made(log(100, "throughput", 1), log(forward, "throughput", 2))
    assert re.search(
        f"More workers {verb}: with 2 workers, it is .* as with 1 worker", opening(result)
    )


@pytest.mark.parametrize(
    ("lengths", "words"), [((4, 5), "All runs played"), ((4, 6), "did not all")]
)
def test_an_evaluation_shows_its_seconds_and_whether_all_played_alike(lengths, words):
    logs = [
        fakes.log("throughput", Work(episodes=4, workers=n), env={"lengths": own}, workers=n)
        for n, own in ((1, (4, 5)), (2, lengths))
    ]
    result = made(*logs, episodes=4)
    assert result.runs[0].intervals["evaluation_s"].value == pytest.approx(
        result.runs[0].wall_s / 3
    )
    assert " s for one evaluation" in opening(result)
    assert "seconds action p50 (us)" in flat(result) and words in flat(result)


def test_forward_does_not_set_one_batch_size_against_another():
    costs = [("torch", 1, 100), ("torch", 6, 200), ("onnx", 1, 10), ("onnx", 6, 50)]
    result = made(
        *(log(us, "forward", envs=n, backend=name, envs_per_worker=0) for name, n, us in costs)
    )
    assert re.search(r"10\.0+x \S+ as fast as torch batch=1", opening(result))
    assert "observations/s, from onnx batch=6" in opening(result)


@pytest.mark.parametrize(
    ("forward", "repeats", "words"),
    [(150, 3, "slower than small"), (107, 3, "slower than"), (50, 3, "faster"), (100, 1, "cannot")],
)
def test_the_gates_sentence_agrees_with_the_exit_code(forward, repeats, words):
    logs = log(100, repeats=repeats), log(forward, repeats=repeats, label="large")
    result, failure = judged(*logs, fail_if_slower=10)
    assert words in opening(result)
    assert (f"10% gate on the time {'FAILED' if failure else 'passed'}") in opening(result)
    assert bool(failure) == (forward == 150 or repeats == 1)


def test_the_budgets_sentence_names_the_run_to_choose():
    logs = log(800, backend="rllib"), log(100)
    assert "us. Choose onnx." in opening(made(*logs, budget="p50=200us"))
    assert "FAILED: no run is shown to meet it" in opening(made(*logs, budget="p50=20us"))


def test_compare_names_what_it_compared(tmp_path):
    made(log(100)).save(tmp_path / "before.json")
    made(log(200)).save(tmp_path / "after.json")
    result = rleval.compare(tmp_path / "before.json", tmp_path / "after.json")
    assert opening(result).startswith("onnx in after.json is slower than before.json: it takes")
    assert "Base: latency of runs/small, from before.json" in flat(result)
    assert str(tmp_path) not in to_json(result)


def test_inspect_and_doctor_open_with_a_sentence():
    assert "436 acting parameters. To run it, add --env" in opening(
        rleval.inspect(CORPUS / "new_bc")
    )
    examined = made(log(10, backend="rllib")).model_copy(update={"command": "doctor"})
    assert "spends 83% of its time in the env" in opening(examined)


def test_the_headline_fits_one_screen_and_details_have_the_rest():
    slow_env = {"step_us": 1500, "lengths": (60,)}
    result = made(log(3000, backend="rllib", env=slow_env), log(400, env=slow_env))
    for run in result.runs:
        run.latency_us["action_alone"] = run.latency_us["forward"].model_copy(update={"p50": 321})
    advice = "Here is what to do about it, at some length. " * 3
    for code in ("noisy-machine", "page-faults", "outliers"):
        result.findings.append(Finding(code=code, message=f"Something was seen. {advice}"))
    lines = rleval.render(result).splitlines()
    assert len(lines) <= 35 and max(map(len, lines)) <= 100
    assert all(flat(result).count(f"[{finding.code}]") == 1 for finding in result.findings)
    assert all(words in flat(result) for words in ("actions (s)", "p50 alone", "321", "--details"))
    assert "Start-up, which" not in flat(result)
    assert flat(result, details=True).count(advice.strip()) == 3


@pytest.mark.parametrize("mode", ["latency", "throughput", "forward"])
def test_no_line_is_wider_than_100_columns(mode):
    text = rleval.render(several(mode, fail_if_slower=5), details=True)
    assert max(map(len, text.splitlines())) <= 100


def test_fitting_a_table_loses_no_cell():
    rng = random.Random(0)
    for _ in range(100):
        count, label = rng.randint(1, 12), "x" * rng.randint(1, 150)
        cells = [f"{i}{'0' * rng.randint(1, 9)} ({i}1-{i}2)" for i in range(1, count + 1)]
        parts = fitted(Table("T", ["run", *["p"] * count], [[label, *cells]]), Room(80, 2))
        rows = [row for part in parts for row in part.rows]
        assert all(len("  ".join(row)) <= 80 for row in rows)
        assert "".join(row[0] for row in parts[0].rows) == label
        shown = [word for row in rows for cell in row[1:] for word in cell.split()]
        assert sorted(shown) == sorted(" ".join(cells).split())


def test_a_missing_p99_says_what_would_give_it():
    note = "needs 662 timed calls, and a run made only 180 in all. To get it, use --steps 221"
    assert note in flat(made(log(100)))
    assert "No p99" not in flat(made(log(100, steps=221)))


def test_a_mean_return_shows_its_n_or_why_it_is_withheld():
    table = next(t for t in views.body(made(log(100, steps=63))) if t.name == "returns")
    assert table.headers[-1] == "n" and table.rows[0][-1] == "14"
    assert "A return is withheld" in flat(made(log(100, "throughput", env={"lengths": (25,)})))


def test_no_figure_lies_outside_its_printed_interval():
    rng = random.Random(0)
    for _ in range(2000):
        middle = 10 ** rng.uniform(-3, 7)
        low, high, value = (middle * rng.uniform(1, 10 ** rng.uniform(0, 1)) for _ in range(3))
        text = with_interval(value, Interval(value=middle, low=min(low, high), high=max(low, high)))
        shown, start, end = map(float, re.findall(r"[\d.]+", text.replace(",", "")))
        assert start <= shown <= end


def test_an_absurd_interval_is_left_out_but_a_wide_one_of_a_return_is_not():
    assert with_interval(11, Interval(value=11, low=0.6, high=193)) == "11.0 (unsure)"
    assert with_interval(11, log_interval([1, 121])) == "11.0 (unsure)"
    assert with_interval(11, log_interval([11])) == "11.0", "one repeat has no interval at all"
    assert WITH_INTERVAL.fullmatch(with_interval(11, MeanReturn(value=11, low=0.6, high=193)))
    assert "(1-193)" not in flat(rleval.load(SAVED[1]), details=True)


def test_csv_rows_have_each_runs_own_checkpoint_and_judgement():
    result = several(budget="p50=1ms")
    rows = csv_rows(result)
    assert [row["checkpoint"] for row in rows[1:3]] == ["runs/small", "runs/pong-old-stack"]
    assert [row["verdict"] for row in rows[1::2]] == [None, "slower", "faster"]
    assert rows[3]["ratio_low"] <= rows[3]["ratio"] == pytest.approx(30, rel=0.01)
    assert [row["budget_met"] for row in rows[1::2]] == [True, False, True]
    assert [row["best"] for row in rows] == [False] * 5 + [True]
    assert rows[1]["model_parameters"] == 10_000
    released = (TESTS / "saved/study-1/results.csv").read_text().partition("\n")[0].split(",")
    header = next(csv.reader(io.StringIO(rleval.render(result, "csv"))))
    assert header[: len(released)] == released and header == list(rows[0])


def test_a_fragment_is_escaped_and_has_no_figure():
    fragment = page.to_fragment(made(log(100), log(200, label="<b>&")))
    assert "&lt;b&gt;&amp; onnx is slower" in fragment and "<table>" in fragment
    assert not re.search("<(b|img|html|style)[ >]", fragment)


@pytest.mark.slow
def test_a_backend_keeps_its_colour_and_a_single_point_makes_no_figure():
    def colours(figure):
        return {line.get_color() for line in figure.axes[0].lines if "onnx" in line.get_label()}

    drawn = plots.figures(several())
    assert list(drawn)[:3] == ["overview", "model-size", "return"]
    alone = plots.figures(made(log(100, "throughput", 1), log(100, "throughput", 2)))
    figures = [drawn["overview"], drawn["return"], drawn["distribution"], alone["scaling"]]
    assert len({colour for figure in figures for colour in colours(figure)}) == 1
    assert list(plots.figures(made(log(100, "throughput")))) == ["phases"]
    assert not plots.figures(made(log(100, "forward")))
    legend = plots.figures(made(log(100), log(200, label="_b")))["distribution"].legends[0]
    assert [text.get_text().strip() for text in legend.get_texts()] == ["small onnx", "_b onnx"]


def every_kind():
    judged_runs = several(fail_if_slower=5, budget="p50=1ms")
    results = [judged_runs, several("throughput"), several("forward")]
    results += [rleval.compare(judged_runs, judged_runs), rleval.inspect(CORPUS / "new_bc")]
    trials = [({"lr": lr, "seed": seed}, 100 * lr, seed) for lr in (1, 2) for seed in (1, 2)]
    results.append(experiment(trials, fail_if_return_drops=5))
    results.append(made(log(10)).model_copy(update={"command": "doctor"}))
    manifest = json.loads((TESTS / "saved/bundle-1/manifest.json").read_text())
    details = {"folder": "bundle", "manifest": manifest}
    results.append(rleval.Result(command="export", details=details))
    details = {"folder": "study", "cells": [], "measured": "latency"} | judged_runs.details
    results.append(judged_runs.model_copy(update={"command": "study", "details": details}))
    files = [*SAVED, TESTS / "saved/study-1/study.json"]
    return [to_json(result) for result in results] + [file.read_text() for file in files]


@pytest.mark.slow
def test_a_result_with_any_field_damaged_renders_or_gives_a_named_error(tmp_path, draws=150):
    rng, refused, texts = random.Random(0), 0, every_kind()
    for draw in range(draws):
        (tmp_path / "r.json").write_text(damaged(rng.choice(texts), rng))
        try:
            result = rleval.load(tmp_path / "r.json")
        except BadInput:
            refused += 1
            continue
        for name in FORMATS:
            if name != "html" or draw % 50 == 49:  # figures are slow to draw
                assert rleval.render(result, name)
        try:
            rleval.render(rleval.compare(result, result))
        except BadInput:
            continue
    assert 0 < refused < draws


@pytest.mark.parametrize(
    ("ratio", "low", "high", "words"),
    [
        (0.728, 0.70, 0.76, "27% (24-30) less time"),
        (0.636, 0.628, 0.645, "36.4% (35.5-37.2) less time"),
        (1.7, 1.64, 1.76, "70% (64-76) more time"),
        (1.01, 0.97, 1.05, "between 3% less and 5% more time"),
        (0.004, 0.0038, 0.0042, "99.6% (99.6-99.6) less time"),
        (0.0004, None, None, "99.96% less time"),
        (6.16, 5.92, 6.37, "6.16x (5.92-6.37) as much time"),
        (1.2, None, None, "20% more time"),
    ],
)
def test_a_ratio_is_said_as_more_or_less_time(ratio, low, high, words):
    assert time_change(Comparison.model_construct(ratio=ratio, low=low, high=high), "time") == words
