"""Every setting of the installed RLlib is honoured, refused, or without effect on the action."""

import dataclasses
import importlib.util

import pytest
from helpers import TESTS
from opening_helpers import act, in_env, with_config, without_env
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.models import MODEL_DEFAULTS

from rleval.checkpoint import algorithms, settings
from rleval.checkpoint.config import RENAMED
from rleval.messages.errors import BadInput


class Own:
    """Stands for a class or function of the user's."""


HONOURED = {
    *settings.OF_THE_ENV,
    *settings.OF_AN_OLD_POLICY,
    *settings.OF_THE_ACTION_PATH,
    # These say what kind of checkpoint it is, and what it holds.
    *("algo_class", "framework", "policies", "observation_space", "action_space", "_is_atari"),
    *("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"),
    *("_enable_rl_module_api", "enable_connectors", "evaluation_config"),
}
LINES = (TESTS / "cases/settings_without_effect.txt").read_text().splitlines()
WITHOUT_EFFECT = {name for line in LINES if not line.startswith("#") for name in line.split()}


def test_every_field_of_the_installed_config_is_classed():
    fields = set()
    for name in (*algorithms.SUPPORTED, "CQL"):
        if not importlib.util.find_spec(f"ray.rllib.algorithms.{name.lower()}"):
            continue  # an earlier Ray has no TQC
        package = importlib.import_module(f"ray.rllib.algorithms.{name.lower()}")
        fields |= {RENAMED.get(key, key) for key in vars(getattr(package, f"{name}Config")())}
    acting = HONOURED | settings.REFUSED.keys()
    assert sorted(fields - acting - WITHOUT_EFFECT) == []
    assert not acting & WITHOUT_EFFECT


def test_every_field_of_the_installed_module_specs_is_classed():
    fields = {f.name for cls in (RLModuleSpec, MultiRLModuleSpec) for f in dataclasses.fields(cls)}
    honoured = {"module_class", "multi_rl_module_class", "catalog_class", "rl_module_specs"}
    honoured |= {"observation_space", "action_space", "model_config", "learner_only"}
    earlier_names = {"model_config_dict", "module_specs"}
    # The saved weights replace those that training started from.
    without_effect = {"inference_only", "load_state_path", "modules_to_load"}
    assert fields <= honoured | earlier_names | without_effect


def test_every_field_of_the_old_model_config_reaches_the_policy_or_is_refused():
    rebuilt, _ = in_env(TESTS / "corpus/old_ppo_cartpole")
    saved = rebuilt.stack.checkpoint.policies["default_policy"].model_config
    used = rebuilt.stack.policies["default_policy"].config.model
    differing = {key for key in MODEL_DEFAULTS if key in saved and used[key] != saved[key]}
    assert not differing and used.keys() >= MODEL_DEFAULTS.keys()


@pytest.mark.parametrize("key", settings.REFUSED)
def test_own_sampling_code_is_refused_by_name_but_the_network_runs(key, tmp_path):
    folder = with_config(tmp_path, **{key: Own})
    with pytest.raises(BadInput, match=f"{key}=Own"):
        in_env(folder)
    assert len(act(without_env(folder, keep_connectors=False), steps=3)) == 3


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("observation_filter", "MeanStdFilter"),
        ("model", {"fcnet_activation": "elu"}),
        ("env_to_module_connector", Own),
        ("env_runner_cls", Own),
    ],
)
def test_an_evaluation_config_that_changes_the_policy_is_refused(key, value, tmp_path):
    with pytest.raises(BadInput, match=f"evaluation_config changes {key}"):
        in_env(with_config(tmp_path, evaluation_config={key: value}))


def test_a_setting_of_another_ray_stops_nothing(tmp_path):
    unknown = {"setting_of_a_later_ray": Own}
    rebuilt, notes = in_env(with_config(tmp_path, evaluation_config=unknown, **unknown))
    assert len(act(rebuilt, steps=3)) == 3 and not notes
