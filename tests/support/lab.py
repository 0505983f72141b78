"""Make a checkpoint from settings with RLlib's own classes, and see what its own sampler plays."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from ray import cloudpickle
from ray.rllib.algorithms import appo, bc, dqn, impala, marwil, ppo, sac
from ray.rllib.connectors import env_to_module
from ray.rllib.connectors.common.frame_stacking import FrameStacking
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.evaluation.rollout_worker import RolloutWorker

from rleval.measure.timed_env import as_json
from rleval.sources.rllib.old_stack.policy import _plain_lstm_sizes

CASES = Path(__file__).parents[1] / "cases"
LAB_ENVS = CASES / "acting/lab_envs.py"
LAB_PIECES = CASES / "acting/lab_pieces.py"
sys.path.insert(0, str(LAB_ENVS.parent))
import lab_envs  # noqa: E402
import lab_pieces  # noqa: E402

CONFIGS = {
    "PPO": ppo.PPOConfig,
    "APPO": appo.APPOConfig,
    "IMPALA": impala.IMPALAConfig,
    "DQN": dqn.DQNConfig,
    "SAC": sac.SACConfig,
    "BC": bc.BCConfig,
    "MARWIL": marwil.MARWILConfig,
}
CONNECTORS = {
    "flatten": lambda multi: env_to_module.FlattenObservations(multi_agent=multi),
    "filter": lambda multi: env_to_module.MeanStdFilter(multi_agent=multi),
    "tight filter": lambda multi: env_to_module.MeanStdFilter(
        multi_agent=multi, clip_by_value=0.5, de_mean_to_zero=False
    ),
    "history": lambda multi: env_to_module.PrevActionsPrevRewards(
        multi_agent=multi, n_prev_actions=2, n_prev_rewards=3
    ),
    "frames": lambda multi: FrameStacking(num_frames=3, multi_agent=multi),
    "observations": lambda multi: env_to_module.AddObservationsFromEpisodesToBatch(),
    "custom": lambda multi: lab_envs._Scale(),
    **{name: lambda multi, cls=cls: cls() for name, cls in lab_pieces.SHIFTS.items()},
}


@dataclass
class Settings:
    stack: str
    algorithm: str = "PPO"
    #: For the envs of lab_envs.py. With a "mode", the env is the multi-agent one.
    env: dict = field(default_factory=dict)
    model: dict = field(default_factory=dict)
    #: Attributes of the AlgorithmConfig.
    config: dict = field(default_factory=dict)
    connectors: tuple = ()
    #: By policy: a class in place of the default module.
    modules: dict = field(default_factory=dict)
    explore: bool = False


def _config(settings):
    multi, new = "mode" in settings.env, settings.stack == "new"
    config = CONFIGS[settings.algorithm]()
    config.api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
    config.environment(lab_envs.Multi if multi else lab_envs.Lab, env_config=settings.env)
    config.env_runners(num_env_runners=0, rollout_fragment_length=lab_envs.N)
    config.disable_env_checking, config.explore, config.input_ = True, False, "sampler"
    if multi:
        config.multi_agent(policies={"pa", "pb"}, policy_mapping_fn=lab_envs.by_name)
    model = {"fcnet_hiddens": [16], "lstm_cell_size": 8} | settings.model
    if new:
        config.rl_module(model_config=model)
        config.env_runners(
            env_to_module_connector=lambda *_: [CONNECTORS[c](multi) for c in settings.connectors]
        )
        if "ReadsShared" in settings.connectors:
            config.env_runners(module_to_env_connector=lambda *_: lab_pieces.WritesShared())
        specs = {name: RLModuleSpec(module_class=cls) for name, cls in settings.modules.items()}
        if specs and multi:
            specs = {"pa": RLModuleSpec(), "pb": RLModuleSpec()} | specs
            config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
        elif specs:
            config.rl_module(rl_module_spec=specs["pa"])
    else:
        config.model.update(model)
        config.batch_mode = "complete_episodes"
    vars(config).update(settings.config)
    return config


def spread_weights(network):
    """Fresh output layers are nearly zero, which would hide every difference."""
    with torch.no_grad():
        for weight in network.parameters():
            weight += torch.randn_like(weight) / weight[0].numel() ** 0.5 if weight.dim() else 0


def _save_new(config, folder):
    runner_class = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    runner = runner_class(config=config)
    modules = runner.module if config.is_multi_agent else {"default_policy": runner.module}
    for name, module in modules.items():
        if isinstance(module, torch.nn.Module):
            spread_weights(module)
        module.save_to_path(folder / "learner_group/learner/rl_module" / name)
    runner.sample(num_episodes=1, explore=False)  # filters learn their statistics
    for connector in runner._env_to_module:
        connector._update_stats = False
    runner.save_to_path(folder / "env_runner")
    constructor = {"class": config.algo_class, "ctor_args_and_kwargs": ((config.get_state(),), {})}
    (folder / "class_and_ctor_args.pkl").write_bytes(cloudpickle.dumps(constructor))
    (folder / "algorithm_state.pkl").write_bytes(cloudpickle.dumps({}))

    def play(envs, episodes, explore):
        """As a restored EnvRunner does."""
        restored = runner_class(config=config.copy().env_runners(num_envs_per_env_runner=envs))
        restored.set_state(runner.get_state())
        for connector in restored._env_to_module:
            connector._update_stats = False
        restored._seed = 0
        torch.manual_seed(0)
        lab_envs.LOG.clear()
        lab_envs.LAYOUT["envs"] = envs
        restored.sample(num_episodes=episodes, explore=explore)
        lab_envs.LAYOUT["envs"] = 1

    return play


def _save_old(config, folder):
    with _plain_lstm_sizes():
        worker = RolloutWorker(
            env_creator=config.env,
            config=config,
            default_policy_class=config.algo_class.get_default_policy_class(config),
        )
    for policy in worker.policy_map.values():
        spread_weights(policy.model)
    worker.sample()  # filters learn their statistics
    for name, policy in worker.policy_map.items():
        policy.agent_connectors.in_eval()
        policy.export_checkpoint(str(folder / "policies" / name))
    state = {"algorithm_class": config.algo_class, "config": config.get_state(), "worker": {}}
    (folder / "algorithm_state.pkl").write_bytes(cloudpickle.dumps(state))

    def play(envs, episodes, explore):
        lab_envs.LOG.clear()  # the worker has begun an episode, with a learning filter
        while len(lab_envs.LOG) < 2:
            worker.sample()

    return play


def save(settings, folder, seed=0):
    """Write the checkpoint to `folder`. Returns what gives RLlib's actions, by episode.

    That takes how many envs to play at once, and how many episodes.
    """
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)
    play = (_save_new if settings.stack == "new" else _save_old)(_config(settings), folder)

    def actions(envs, episodes):
        play(envs, 2 * episodes + envs, settings.explore)  # so that the longer ones end too
        if settings.stack == "old":  # its episodes are all alike
            return [as_json(lab_envs.LOG[0])] * episodes
        by_seed = {episode.seed: as_json(episode) for episode in lab_envs.LOG}
        return [by_seed[seed] for seed in range(episodes)]

    return actions


def save_and_play(settings, folder, seed=0):
    """The greedy actions of one episode."""
    return save(settings, folder, seed)(1, 1)[0]
