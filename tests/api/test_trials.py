"""Which settings differ among Tune's trials, and which trials are replicates."""

import functools
import itertools
import random
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import pytest

from rleval.api.policies import Named, as_labelled, described
from rleval.checkpoint import unpickle
from rleval.checkpoint.stubs import Call, Ref
from rleval.options.reading import read_options


def trial(number, varied, config, checkpoint="checkpoint_000000"):
    folder = Path(f"/x/PPO_Env_abcde_{number:05}_{number}_{varied}_2026-01-02_03-04-05")
    config = {"lr": 0.1, "model": {"fcnet_hiddens": [256]}} | config
    facts = {"algorithm": "PPO"}
    saved = SimpleNamespace(path=folder / checkpoint, training_config=config, facts=lambda: facts)
    saved.weight_shapes, saved.digest = [], ""
    return Named(folder, saved)


def in_object(size):
    target = Ref("ray.rllib.core.rl_module.default_model_config", "DefaultModelConfig")
    return Call(target, state={"fcnet_hiddens": [size], "use_lstm": False})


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
        lambda size, seed: {
            "_model_config": in_object(size),
            "seed": seed,
            "__stdout_file__": seed,
        },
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


def made_up_experiment(rng):
    """Checkpoints in any order, and for each what it truly shares with its replicates."""
    tune_id = "".join(rng.choices(rng.choice(["0123456789", "0123456789abcdef"]), k=5))
    model = rng.choice([in_object, lambda size: {"fcnet_hiddens": [size]}])
    sizes, rates = rng.sample([4, 16, 512], rng.randint(1, 3)), [3e-4, 1e-5][: rng.randint(1, 2)]
    seeds = rng.sample([0, 1, 7, 12345, 2026], rng.randint(2, 4))
    iterations = rng.choice([[20], [20], [5, 40]])
    in_name = rng.sample(["fcnet_hiddens", "lr", "seed"], rng.randint(0, 3))
    made = []
    for number, (size, lr, seed) in enumerate(itertools.product(sizes, rates, seeds)):
        values = {"fcnet_hiddens": size, "lr": f"{lr:.4f}", "seed": seed}
        varied = ",".join(f"{key}={values[key]}" for key in sorted(in_name))
        name = filter(None, [f"PPO_Env-v1_{tune_id}_{number:05}_{number}", varied])
        folder = Path("/x", "_".join([*name, "2026-01-02_03-04-05"]))
        stopped_early = len(iterations) == 1 and seed == seeds[0] and rng.random() < 0.3
        for place, iteration in enumerate([2] if stopped_early else iterations):
            facts = {"algorithm": "PPO", "training_iteration": iteration}
            saved = SimpleNamespace(
                path=folder / f"checkpoint_{place:06}",
                training_config={"_model_config": model(size), "lr": lr, "seed": seed},
                facts=facts.copy,
                weight_shapes=[(size, 4)],
                digest=f"{number}-{place}",
            )
            made.append((Named(saved.path, saved), (size, lr, iteration)))
    rng.shuffle(made)
    return zip(*made, strict=True)


def test_made_up_experiments_get_their_true_groups_and_distinct_labels():
    for seed in range(150):
        given, truth = made_up_experiment(random.Random(seed))
        named = described(given, ())
        assert len({each.label for each in named}) == len(named), seed
        for (one, its), (other, theirs) in itertools.combinations(
            zip(named, truth, strict=True), 2
        ):
            assert (one.group is not None and one.group == other.group) == (its == theirs), seed


def pair(**second):
    both = [trial(n, f"seed={n}", {"seed": n}) for n in (1, 2)]
    for each in both:
        each.saved.facts = {"training_iteration": 20}.copy
    vars(both[1].saved).update(second)
    return both


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ({"weight_shapes": [(512, 4)]}, "differ in shape"),
        ({"facts": {"training_iteration": 1}.copy}, "trained for 1 and 20 iterations"),
        ({"training_config": trial(0, "", {"seed": 1}).saved.training_config}, "the same seed"),
    ],
)
def test_what_is_no_replicate_is_not_pooled_and_the_reason_is_given(second, reason):
    assert [each.group for each in described(pair(), ())] == ["all seeds"] * 2
    named = described(pair(**second), ())
    assert [each.group for each in named] == [None, None]
    assert reason in named[1].not_pooled


def test_checkpoints_of_one_trial_are_named_by_their_iteration():
    both = [trial(0, "seed=1", {"seed": 1}, f"checkpoint_00000{n}") for n in (0, 1)]
    for each, iteration in zip(both, (10, 20), strict=True):
        each.saved.facts = {"training_iteration": iteration}.copy
    assert [each.label for each in described(both, ())] == ["iteration=10", "iteration=20"]


def test_trials_keep_their_names_beside_another_checkpoint():
    other = trial(0, "", {})
    other.saved.path = Path("/x/baseline")
    trials = grid(lambda size, seed: {"_model_config": in_object(size), "seed": seed})
    labels = [each.label for each in described([Named(other.saved.path, other.saved), *trials], ())]
    assert labels[:2] == ["baseline", "fcnet_hiddens=16,seed=1"]


def test_two_settings_with_the_same_last_key_are_told_apart():
    rates = list(itertools.product((1, 2), (0.01, 0.001)))
    configs = [{"env_config": {"lr": a}, "lr": b} for a, b in rates]
    named = described([trial(n, "lr=1", config) for n, config in enumerate(configs)], ())
    assert [(each.settings["env_config.lr"], each.settings["lr"]) for each in named] == rates
    assert not any(each.group for each in named)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: (lambda x: x * 2) if n == 2 else (lambda x: x * 3),
        lambda n: lambda x: x * n,
        lambda n: functools.partial(pow, exp=n),
    ],
    ids=["code", "closure", "partial"],
)
def test_functions_in_a_config_are_settings_too(make):
    configs = [{"shape": unpickle.loads(cloudpickle.dumps(make(n)))} for n in (2, 3, 2, 3)]
    named = described(
        [trial(n, f"seed={n}", own | {"seed": n}) for n, own in enumerate(configs)], ()
    )
    groups = [each.group for each in named]
    assert groups[:2] == groups[2:] and len(set(groups)) == 2
