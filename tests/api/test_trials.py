"""Which settings differ among Tune's trials, and which trials are replicates."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from evaluator.api.policies import Named, as_labelled, described
from evaluator.options.reading import read_options


def trial(number, varied, config, checkpoint="checkpoint_000000"):
    folder = Path(f"/x/PPO_Env_abcde_{number:05}_{number}_{varied}_2026-01-02_03-04-05")
    config = {"lr": 0.1, "model": {"fcnet_hiddens": [256]}} | config
    facts = {"algorithm": "PPO"}
    saved = SimpleNamespace(path=folder / checkpoint, training_config=config, facts=lambda: facts)
    return Named(folder, saved)


def grid(make_config):
    cells = [(size, seed) for seed in (1, 2) for size in (16, 64)]
    return [
        trial(number, f"fcnet_hiddens={size},seed={seed}", make_config(size, seed))
        for number, (size, seed) in enumerate(cells)
    ]


@pytest.mark.parametrize(
    "config",
    [
        lambda size, seed: {"_model_config": {"fcnet_hiddens": [size]}, "seed": seed},
        lambda size, seed: {"model": {"fcnet_hiddens": [size]}, "env_config": {"seed": seed}},
        lambda size, seed: {"_rl_module_spec": object(), "seed": seed, "__stdout_file__": seed},
    ],
    ids=["new stack", "old stack", "hidden in an object"],
)
def test_trials_that_differ_only_in_their_seed_are_a_group(config):
    named = described(grid(config), ())
    assert [each.group for each in named] == ["fcnet_hiddens=16", "fcnet_hiddens=64"] * 2
    assert named[3].label == "fcnet_hiddens=64,seed=2"
    assert list(named[3].facts()["settings"]) == ["fcnet_hiddens", "seed"]


def test_a_setting_that_the_folders_name_leaves_out_keeps_trials_apart():
    named = described([trial(n, f"seed={n}", {"seed": n, "gamma": n / 10}) for n in (1, 2)], ())
    assert [(each.group, each.settings["gamma"]) for each in named] == [(None, 0.1), (None, 0.2)]


def test_two_checkpoints_of_one_trial_are_no_replicates():
    both = [trial(0, "seed=1", {"seed": 1}, f"checkpoint_00000{n}") for n in (1, 2)]
    assert [each.group for each in described(both, ())] == [None, None]


def test_values_that_print_alike_stay_apart():
    rates = [0.12341, 0.12342] * 2
    named = described(
        [trial(n, "lr=0.1234", {"lr": lr, "seed": n}) for n, lr in enumerate(rates)], ()
    )
    assert [each.group for each in named] == ["lr=0.123", "lr=0.123 (2)"] * 2


@pytest.mark.parametrize(
    ("keys", "groups"),
    [(["seed"], ["seed=1", "seed=1", "seed=2", "seed=2"]), (["lr"], ["lr=0.1"] * 4)],
)
def test_group_by_makes_other_groups(keys, groups):
    named = grid(lambda size, seed: {"_model_config": {"fcnet_hiddens": [size]}, "seed": seed})
    assert [each.group for each in described(named, keys)] == groups


def test_equal_labels_make_a_group():
    options = read_options("latency", {"label": "a,b,a"})
    assert as_labelled(options, [None] * 3) == [("a (1)", "a"), ("b", "b"), ("a (2)", "a")]
