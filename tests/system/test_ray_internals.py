"""The private names of Ray that rleval uses: all exist, all fail loudly, all are in one module."""

import ast
import inspect
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import MeanStdFilter, NumpyToTensor
from ray.rllib.env.wrappers.atari_wrappers import MaxAndSkipEnv
from ray.rllib.models import MODEL_DEFAULTS
from ray.rllib.models.torch.visionnet import VisionNetwork
from ray.tune.registry import ENV_CREATOR, register_env

from rleval.system import ray_internals
from rleval.system.private_names import LibraryMismatch

PACKAGE = Path(ray_internals.__file__).parent
BOX = gym.spaces.Box(-1, 1, (2,))
#: Each reads or sets a private attribute of its first argument.
ON_AN_OBJECT = {
    "flattens_everything": (),
    "set_connector_factory": ("env_to_module", list),
    "runner_pipelines": (),
    "set_tensor_device": ("cpu",),
    "freeze_filter": (),
    "filters_by_agent": (),
    "inner_inference": (),
    "inner_exploration": (),
    "skips_preprocessor": (),
    "flattens_actions": (),
    "set_atari": (True,),
    "preprocessor_of": (),
    "hidden_convolutions": (),
    "hook_rollout_worker": (None, None),
}


@pytest.mark.parametrize("function", ON_AN_OBJECT)
def test_a_name_that_is_gone_is_blamed_on_the_version_of_ray(function):
    with pytest.raises(LibraryMismatch, match=f"Ray {ray.__version__}, which has no"):
        getattr(ray_internals, function)(SimpleNamespace(sampler=None), *ON_AN_OBJECT[function])


def test_ray_is_not_started_if_its_api_server_cannot_be_left_out(monkeypatch):
    node = ray._private.node.Node
    original = node.start_api_server
    with ray_internals.without_api_server():
        assert node.start_api_server is not original
    monkeypatch.delattr(node, "start_api_server")
    with (
        pytest.raises(LibraryMismatch, match="start_api_server"),
        ray_internals.without_api_server(),
    ):
        pass


def test_the_names_exist_in_the_installed_ray():
    """Those of the samplers and the modules are reached by test_rllib_phases.py."""
    init = inspect.getsource(inspect.unwrap(ray.init))
    assert all(f'"{key}"' in init for key in ray_internals.loopback_options(Path()))
    register_env("internals", dict)
    assert ray_internals.registered(ENV_CREATOR, "internals") is dict
    assert ray_internals.registered(ENV_CREATOR, "never registered") is None
    assert issubclass(ray_internals.combine_callbacks([RLlibCallback] * 2), RLlibCallback)
    assert ray_internals.frames_skipped(MaxAndSkipEnv(gym.make("CartPole-v1"), 3)) == 3
    assert ray_internals.flattens_everything(ray_internals.flatten_observations_class()())

    connector = MeanStdFilter()
    connector.input_observation_space = BOX
    ray_internals.freeze_filter(connector)
    assert list(ray_internals.filters_by_agent(connector)) == [None]
    ray_internals.set_tensor_device(NumpyToTensor(), "cpu")

    config = PPOConfig()
    ray_internals.set_atari(config, True)
    assert config.is_atari and ray_internals.flattens_actions(config)
    assert not ray_internals.skips_preprocessor(config)
    model = MODEL_DEFAULTS | {"conv_filters": [[2, [4, 4], 1]]}
    vision = VisionNetwork(gym.spaces.Box(0, 1, (4, 4, 1)), BOX, 4, model, "vision")
    assert isinstance(ray_internals.hidden_convolutions(vision), torch.nn.Sequential)


def private_names(source):
    """Private attributes of anything but `self`, and private names in imports from Ray."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            names = [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{a.name}".strip(".") for a in node.names]
            names = [part for path in paths if path.startswith("ray.") for part in path.split(".")]
        else:
            names = []
        yield from (name for name in names if name.startswith("_") and not name.endswith("__"))


def test_no_other_module_uses_a_private_name_of_ray():
    assert list(private_names("from ray._private import a\nb._c, self._d")) == ["_private", "_c"]
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text()
        meets_ray = "rllib" in path.parts[-2] or "import ray\n" in source or "from ray." in source
        if meets_ray and path.name != "ray_internals.py":
            # ale-py's, not Ray's.
            assert set(private_names(source)) <= {"_frameskip", "_replace", "_asdict"}, path
