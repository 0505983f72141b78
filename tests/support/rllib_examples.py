"""Train each of RLlib's example RLModules and connectors for one iteration, and play it back.

    .venv/bin/python tests/support/rllib_examples.py [NAME...]

On every path, an example must give the actions of RLlib's own sampler, or be refused by name.
It takes a few minutes, so it is no part of scripts/test. Run it after a change of Ray.
"""

import copy
import importlib
import os
import sys
import tempfile
from pathlib import Path

from rleval.system.offline import stay_offline

stay_offline()

import gymnasium as gym
import lab
import torch
from gymnasium import spaces
from helpers import assert_same_actions, open_worker, play
from lab import LAB_ENVS, lab_envs
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rleval.measure.timed_env import as_json
from rleval.messages.errors import BadInput, summarize
from rleval.runner.cluster import start_local_ray

PATHS = [("latency", "rllib"), ("throughput", "rllib"), ("latency", "torch"), ("latency", "onnx")]
lab_envs.ACT["pair"] = spaces.Tuple((spaces.Discrete(3), spaces.Box(-2, 2, (1,))))
lab_envs.ACT["three"] = spaces.Discrete(3)
lab_envs.OBS["four"] = spaces.Box(-3, 3, (4,))
lab_envs.OBS["last move"] = spaces.Discrete(4)
lab_envs.OBS["masked"] = spaces.Dict(action_mask=spaces.Box(0, 1, (4,)), observations=lab_envs.V)


def example(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"ray.rllib.examples.{module}"), name)


def module(path, **model):
    return RLModuleSpec(module_class=example(f"rl_modules.classes.{path}"), model_config=model)


def single(config=PPOConfig, **env):
    return config().environment(lab_envs.Lab, env_config=env)


def with_module(path, config=PPOConfig, env=None, **model):
    return single(config, **env or {}).rl_module(rl_module_spec=module(path, **model))


def with_connectors(*makers, **env):
    config = single(**env).env_runners(env_to_module_connector=lambda *_: [m() for m in makers])
    return config


def with_built_in(name, **env):
    return with_connectors(lambda: lab.CONNECTORS[name](False), **env)


def with_learner_connector(path):
    return single().training(learner_connector=lambda *_: example(f"connectors.classes.{path}")())


def vpg():
    return example("algorithms.classes.vpg.VPGConfig")()


def two_agents(config, specs, env=None, **container):
    config.environment(lab_envs.Multi, env_config=env or {})
    config.multi_agent(policies={"pa", "pb"}, policy_mapping_fn=lab_envs.by_name)
    return config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs, **container))


def against(path):
    specs = {"pa": RLModuleSpec(), "pb": module(path)}
    config = two_agents(PPOConfig(), specs, {"obs": "four", "act": "three"})
    if "Heuristic" in path:
        config.environment(env_config={"obs": "last move"})
        flatten = {"multi_agent": True, "agent_ids": {"a"}}
        config.env_runners(env_to_module_connector=lambda *_: FlattenObservations(**flatten))
    return config.multi_agent(policies_to_train=["pa"])


def shared_encoder():
    home = "vpg_using_shared_encoder_rlm"
    encoder = module(f"{home}.SharedEncoder", embedding_dim=8)
    encoder.observation_space, encoder.action_space = lab_envs.V, lab_envs.ACT["disc"]
    sizes = {"embedding_dim": 8, "hidden_dim": 8}
    specs = {name: module(f"{home}.VPGPolicyAfterSharedEncoder", **sizes) for name in ("pa", "pb")}
    container = example(f"rl_modules.classes.{home}.VPGMultiRLModuleWithSharedEncoder")
    learner = "learners.classes.vpg_torch_learner_shared_optimizer.VPGTorchLearnerSharedOptimizer"
    config = vpg().training(learner_class=example(learner))
    return two_agents(config, specs | {"shared_encoder": encoder}, multi_rl_module_class=container)


def curiosity():
    model = module("intrinsic_curiosity_model_rlm.IntrinsicCuriosityModel", feature_dim=8)
    model.learner_only = True
    specs = {"default_policy": RLModuleSpec(), "_intrinsic_curiosity_model": model}
    learner = "learners.classes.intrinsic_curiosity_learners.PPOTorchLearnerWithCuriosity"
    weights = {"intrinsic_reward_coeff": 0.1, "forward_loss_weight": 0.2}
    config = single().training(learner_class=example(learner), learner_config_dict=weights)
    return config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))


def old_model():
    old = PPOConfig().api_stack(
        enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
    )
    return with_module("modelv2_to_rlm.ModelV2ToRLModule", old_api_stack_algo_config=old)


class Repeatable(gym.Wrapper):
    """One of RLlib's example envs, with the same start in every episode and a log of actions."""

    def reset(self, *, seed=None, options=None):
        lab_envs.LOG.append([])
        self.given = lab_envs.LOG[-1]
        return self.env.reset(seed=1)

    def step(self, action):
        self.given.append(action)
        return self.env.step(action)


def protobuf():
    home = "envs.classes.cartpole_with_protobuf_observation_space"
    env = example(f"{home}.CartPoleWithProtobufObservationSpace")
    lab_envs.register_env("protobuf", lambda config: Repeatable(env()))
    decoder = "protobuf_cartpole_observation_decoder.ProtobufCartPoleObservationDecoder"
    return with_connectors(example(f"connectors.classes.{decoder}")).environment("protobuf")


def row_index():
    class Corridors(
        example("envs.classes.multi_agent.double_row_corridor_env.DoubleRowCorridorEnv")
    ):
        def reset(self, **_):
            lab_envs.LOG.append([])
            self.given = lab_envs.LOG[-1]
            return super().reset()

        def step(self, actions):
            self.given.append(dict(actions))
            observed, paid, ended, cut, infos = super().step(actions)
            return observed, paid, ended, cut | {"__all__": len(self.given) >= 30}, infos

    lab_envs.register_env("corridors", Corridors)
    name = "add_other_agents_row_index_to_xy_pos.AddOtherAgentsRowIndexToXYPos"
    makers = example(f"connectors.classes.{name}"), lambda: FlattenObservations(multi_agent=True)
    config = with_connectors(*makers).environment("corridors")
    return config.multi_agent(
        policies={"agent_0", "agent_1"}, policy_mapping_fn=lambda agent, *_, **__: agent
    )


EXAMPLES = {
    "ActionMaskingTorchRLModule": lambda: with_module(
        "action_masking_rlm.ActionMaskingTorchRLModule", env={"obs": "masked"}
    ),
    "AutoregressiveActionsRLM": lambda: with_module(
        "autoregressive_actions_rlm.AutoregressiveActionsRLM", env={"act": "pair"}
    ),
    "CustomActionDistributionRLModule": lambda: with_module(
        "custom_action_distribution_rlm.CustomActionDistributionRLModule",
        action_dist_temperature=2.0,
    ),
    "LSTMContainingRLModule": lambda: with_module(
        "lstm_containing_rlm.LSTMContainingRLModule", max_seq_len=5, lstm_cell_size=8
    ),
    "LSTMContainingRLModuleWithTargetNetwork": lambda: with_module(
        "lstm_containing_rlm.LSTMContainingRLModuleWithTargetNetwork", APPOConfig, max_seq_len=5
    ),
    "TinyAtariCNN": lambda: with_module("tiny_atari_cnn_rlm.TinyAtariCNN", env={"obs": "frame"}),
    "VPGTorchRLModule": lambda: with_module("vpg_torch_rlm.VPGTorchRLModule", vpg, hidden_dim=8),
    "VPGPolicyNoSharedEncoder": lambda: with_module(
        "vpg_using_shared_encoder_rlm.VPGPolicyNoSharedEncoder", vpg, hidden_dim=8, embedding_dim=8
    ),
    "VPGMultiRLModuleWithSharedEncoder": shared_encoder,
    "IntrinsicCuriosityModel": curiosity,
    "ModelV2ToRLModule": old_model,
    "RandomRLModule": lambda: against("random_rlm.RandomRLModule"),
    "AlwaysSameHeuristicRLM": lambda: against(
        "rock_paper_scissors_heuristic_rlm.AlwaysSameHeuristicRLM"
    ),
    "BeatLastHeuristicRLM": lambda: against(
        "rock_paper_scissors_heuristic_rlm.BeatLastHeuristicRLM"
    ),
    "FlattenObservations": lambda: with_built_in("flatten", obs="withmb"),
    "FrameStacking": lambda: with_built_in("frames", obs="frame").training(
        learner_connector=lambda *_: lab.FrameStacking(num_frames=3, as_learner_connector=True)
    ),
    "MeanStdFilter": lambda: with_built_in("filter"),
    "PrevActionsPrevRewards": lambda: with_connectors(
        lambda: lab.CONNECTORS["history"](False), FlattenObservations
    ),
    "ReduceCartPoleObservationsToNonMarkovian": lambda: with_connectors(
        example(
            "connectors.single_agent_observation_preprocessor."
            "ReduceCartPoleObservationsToNonMarkovian"
        ),
        obs="four",
    ),
    "AddOtherAgentsRowIndexToXYPos": row_index,
    "ProtobufCartPoleObservationDecoder": protobuf,
    "CountBasedCuriosity": lambda: with_learner_connector(
        "count_based_curiosity.CountBasedCuriosity"
    ),
    "EuclidianDistanceBasedCuriosity": lambda: with_learner_connector(
        "euclidian_distance_based_curiosity.EuclidianDistanceBasedCuriosity"
    ),
}


def train_and_play(config, folder):
    """Returns the greedy actions of one episode in RLlib's own sampler."""
    config.env_runners(num_env_runners=0, rollout_fragment_length=30).environment(
        disable_env_checking=True
    )
    config.training(train_batch_size_per_learner=60, minibatch_size=30, num_epochs=1)
    config.learners(num_learners=0, num_aggregator_actors_per_learner=0)
    algorithm = config.reporting(min_time_s_per_iteration=0).debugging(seed=0).build_algo()
    algorithm.train()
    learned, sampler = algorithm.learner_group._learner.module, algorithm.env_runner
    trained = copy.deepcopy(learned.get_state())
    for connector in sampler._env_to_module:
        connector._update_stats = False  # filters stay frozen, as in an evaluation
    # A policy that always gives the same action would agree with a wrong rebuild too.
    for _ in range(100):
        weights = learned.get_state(inference_only=True)
        sampler.module.set_state(weights.get("default_policy", weights))
        lab_envs.LOG.clear()
        sampler.sample(num_episodes=1, explore=False)
        actions = as_json(max(lab_envs.LOG, key=len))
        if len(set(map(str, actions))) > 1:
            algorithm.save_to_path(folder)
            algorithm.stop()
            return actions
        learned.set_state(copy.deepcopy(trained))
        for each in learned.values():
            if isinstance(each, torch.nn.Module):
                lab.spread_weights(each)
    raise AssertionError("Its actions never vary.")


def outcome(name, folder, reference, command, backend):
    try:
        worker = open_worker(folder, command, backend, imports=LAB_ENVS, trust=True)
        assert_same_actions(play(worker, episodes=1).episodes[0].actions, reference)
    except BadInput as error:
        return "refused by name" if name in str(error) else f"FAILED: {error}"
    except Exception as error:
        return f"FAILED: {summarize(error)}"
    return "same actions"


def main(names):
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLEVAL_CACHE"] = scratch
        start_local_ray(Path(scratch), cores=1)
        for name in names:
            folder = Path(scratch, name)
            reference = train_and_play(EXAMPLES[name](), folder)
            varied = len(set(map(str, reference)))
            print(f"{name}: {len(reference)} steps, {varied} different actions")
            for command, backend in PATHS:
                found = outcome(name, folder, reference, command, backend)
                failed |= found.startswith("FAILED")
                print(f"    {command} on {backend}: {found}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or EXAMPLES))
