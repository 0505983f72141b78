"""The shape of the code: what a change has to touch, and what may import what."""

import ast
import collections
import graphlib
import inspect
import pydoc
import re
from pathlib import Path

import grimp
import pytest
from helpers import EXAMPLES, TESTS, invoke

import rleval
from rleval.backends import BACKENDS
from rleval.backends.backend import Backend
from rleval.cli import commands, main
from rleval.options.declarations import declared_for, flag
from rleval.options.scenario_table import SCENARIOS, ScenarioRow
from rleval.sources import SOURCES

PACKAGE = Path(rleval.__file__).parent
MODULES = {f.relative_to(PACKAGE).as_posix(): f.read_text("utf-8") for f in PACKAGE.rglob("*.py")}


def test_no_import_circle():
    """grimp also sees imports inside functions and under TYPE_CHECKING."""
    graph = grimp.build_graph("rleval", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "layout"),
    [("latency", {}), ("throughput", {"workers": 0}), ("forward", {"batch_size": 3})],
)
def test_a_backend_is_one_module_and_one_table_row(command, layout, monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", "toy_backend:ToyBackend")
    measure = getattr(rleval, command)
    (run,) = measure(EXAMPLES / "cartpole", backend="toy", steps=24, repeats=1, **layout).runs
    assert (run.backend, run.steps, run.agreement.actions) == ("toy", 24, 1)
    assert run.latency_us["forward"].p50 >= 1000, "its own time, not another backend's"


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_source_is_one_module_and_one_table_row(tmp_path, monkeypatch):
    monkeypatch.setattr("rleval.sources.saved.SOURCES", ["toy_source:LinearFile", *SOURCES])
    small, large = tmp_path / "small.linear", tmp_path / "large.linear"
    small.write_text(str([[1, 2]] * 3))
    large.write_text(str([[1, 2]] * 5))
    work = {"steps": 24, "repeats": 2}

    (run,) = rleval.latency(small, no_env=True, **work).runs
    assert (run.backend, run.steps, run.model.parameters) == ("onnx", 48, 6)
    runs = rleval.forward(small, batch_size=[1, 4], **work).runs
    assert [(run.batch_size, run.steps) for run in runs] == [(1, 48), (4, 48)]
    assert "small.linear is a policy that is saved as linear" in invoke("inspect", small).stdout

    def study():
        result = rleval.study([small, large], tmp_path / "study", no_env=True, **work)
        assert result.status == "complete" and len(result.comparisons) == 1
        return {cell["file"] for cell in result.details["cells"]}

    cells = study()
    large.write_text(str([[3, 4]] * 5))
    assert len(cells) == 4 and len(cells - study()) == 2, "only the changed one is measured anew"


@pytest.mark.slow
def test_a_scenario_is_one_module_and_one_table_row(tmp_path, monkeypatch):
    row = ScenarioRow("toy_scenario:Squad", "Time a squad.", ("budget",))
    monkeypatch.setitem(SCENARIOS, "squad", row)
    monkeypatch.setattr(main, "commands", dict(main.commands))
    commands.add_scenario("squad")
    bundle, file = TESTS / "saved/bundle-1", tmp_path / "squad.json"
    work = ["--steps", 40, "--repeats", 3]

    shown = invoke("squad", bundle, *work, "--budget", "p50=1s", "--out", file).stdout
    assert shown.startswith("A squad waits") and "the time per squad's actions" in shown
    (run,) = rleval.load(file).runs
    assert (run.batch_size, run.steps, run.budget.met, run.agreement.actions) == (4, 120, True, 1)
    assert rleval.compare(file, file).comparisons[0].ratio == pytest.approx(1)
    assert "Where the time goes" in invoke("report", file, "--format", "html").stdout
    assert len(rleval.squad(bundle, bundle, steps=40, repeats=2).comparisons) == 1
    study = rleval.study(bundle, tmp_path / "study", only="squad", steps=40, repeats=2)
    assert [(c["command"], c["status"]) for c in study.details["cells"]] == [("squad", "complete")]


def using(pattern, outside=()):
    """The modules, other than these, that have the pattern."""
    return [
        name
        for name, text in MODULES.items()
        if re.search(pattern, text) and not name.startswith(outside)
    ]


def test_no_other_code_asks_which_source_or_scenario_it_has():
    kinds = "SavedBundle|SavedCheckpoint|OnnxFile|Bundle|Checkpoint|\\w+Source"
    assert not using(rf"isinstance\([^()]*\b({kinds})\b|\bis_bundle\(", ("sources/", "checkpoint/"))
    assert not using(r"isinstance\([^()]*\b\w+Scenario\b")
    assert not using(r'(command|name) (==|!=|in) \(?"(latency|throughput|forward)"')


def test_no_other_code_asks_which_gpu_it_has():
    assert not using(r"""["'](cuda|webgpu)(:[^"']*)?["']""", ("backends/devices/",))


def test_no_code_reads_a_messages_text():
    reading = r"\.(split|partition|replace|startswith|removeprefix|find)\("
    assert not using(rf"(\.message|\.cause|\.fix|str\((error|why)\)){reading}", ("messages/",))
    assert not using(r'" in \w+\.(message|cause|fix)\b')


def test_the_product_has_no_mock():
    assert not using(r"\bunittest\b")


def test_a_type_name_has_one_meaning():
    defined = collections.defaultdict(list)
    for name, text in MODULES.items():
        for node in ast.parse(text).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                defined[node.name].append(name)
    twice = {name: places for name, places in defined.items() if len(places) > 1}
    assert twice.pop("Result"), "the API's adds methods to the saved one, under its public name"
    assert not twice


def test_a_half_written_backend_cannot_run():
    with pytest.raises(TypeError, match="compile"):
        type("Half", (Backend,), {})()


@pytest.mark.parametrize("name", [name for name in main.commands if declared_for(name)])
def test_flags_keywords_and_help_follow_from_the_declarations(name):
    function = rleval.render if name == "report" else getattr(rleval, name)
    declared = declared_for(name)
    flags = {word for parameter in main.commands[name].params for word in parameter.opts}
    assert declared.keys() <= inspect.signature(function).parameters.keys()
    for key in (key for key, option in declared.items() if option.help):
        assert flag(key) in flags and (name == "report" or f"{key}: " in pydoc.render_doc(function))
