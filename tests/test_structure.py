"""The shape of the code: what a change has to touch, and what may import what."""

import graphlib
import inspect
import pydoc

import grimp
import pytest
from helpers import EXAMPLES, TESTS

import evaluator
from evaluator.backends import BACKENDS
from evaluator.backends.backend import Backend
from evaluator.cli import main
from evaluator.options.declarations import DECLARATIONS, declared_for, flag


def test_no_import_circle():
    """grimp also sees imports inside functions and under TYPE_CHECKING."""
    graph = grimp.build_graph("evaluator", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "layout"),
    [("latency", {}), ("throughput", {"workers": 0}), ("forward", {"batch_size": 3})],
)
def test_a_backend_is_one_module_and_one_table_row(command, layout, monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", "toy_backend:ToyBackend")
    measure = getattr(evaluator, command)
    (run,) = measure(EXAMPLES / "cartpole", backend="toy", steps=24, repeats=1, **layout).runs
    assert (run.backend, run.steps, run.agreement.actions) == ("toy", 24, 1)
    assert run.latency_us["forward"].p50 >= 1000, "its own time, not another backend's"


def test_a_half_written_backend_cannot_run():
    with pytest.raises(TypeError, match="compile"):
        type("Half", (Backend,), {})()


@pytest.mark.parametrize("name", [name for name in main.commands if declared_for(name)])
def test_flags_keywords_and_help_follow_from_the_declarations(name):
    function, declared = getattr(evaluator, name), declared_for(name)
    flags = {word for parameter in main.commands[name].params for word in parameter.opts}
    assert declared.keys() <= inspect.signature(function).parameters.keys()
    for key in (key for key, option in declared.items() if option.help):
        assert flag(key) in flags and f"{key}: " in pydoc.render_doc(function)


def test_the_reference_has_every_flag():
    page = (TESTS.parent / "docs/reference.md").read_text()
    assert not [key for key, o in DECLARATIONS.items() if o.help and f"`{flag(key)}" not in page]
