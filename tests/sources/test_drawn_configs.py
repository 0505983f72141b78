"""Every backend acts as RLlib's own sampler does, for configs drawn at random.

RLEVAL_DRAWS sets how many are drawn.
"""

import os
import random

import lab
import numpy as np
import pytest
import tree
from helpers import open_worker, play
from lab import lab_envs

DRAWS = int(os.environ.get("RLEVAL_DRAWS", 6))
ATTEMPTS = 30
IMAGES = ("img", "imgdict", "frame")
PATHS = [("latency", "torch"), ("latency", "onnx"), ("latency", "rllib"), ("throughput", "rllib")]


def draw(rng, stack):
    def sometimes(chance):
        return rng.random() < chance

    algorithm = rng.choice(["PPO", "PPO", "PPO", *lab.CONFIGS])
    env = {"obs": rng.choice(["vec", "vec", *sorted(lab_envs.OBS.keys() - {"rgb"})])}
    env["act"] = "disc" if algorithm == "DQN" else rng.choice(list(lab_envs.ACT))
    if sometimes(0.25):
        env["mode"] = rng.choice(["together", "turns", "late"])
    model = {
        "fcnet_activation": rng.choice(["tanh", "relu", "swish", "linear"]),
        "vf_share_layers": sometimes(0.5),
        "free_log_std": sometimes(0.2) and env["act"].startswith("box"),
        "use_lstm": sometimes(0.3),
        "post_fcnet_hiddens" if stack == "old" else "head_fcnet_hiddens": rng.choice([[], [8]]),
    }
    if env["obs"] in IMAGES:
        model["conv_filters"] = [[4, [6, 6], 6], [8, [7, 7], 1]]
    config = {"normalize_actions": sometimes(0.6), "clip_actions": sometimes(0.5)}
    if algorithm == "DQN":
        config |= {"dueling": sometimes(0.5), "num_atoms": rng.choice([1, 5])}
    if stack == "old":
        model |= {f"lstm_use_prev_{what}": sometimes(0.6) for what in ("action", "reward")}
        config["clip_rewards"] = rng.choice([None, True, False, 2, 1.5, -1.5])
        config["observation_filter"] = rng.choice(["NoFilter", "MeanStdFilter"])
        for flag in ("_disable_preprocessor_api", "_disable_action_flattening"):
            config[flag] = model[flag] = sometimes(0.15)
        return lab.Settings(stack, algorithm, env, model, config)
    if env["obs"] in IMAGES:
        connectors = ["frames"] if env["obs"] == "frame" else []
    else:
        connectors = ["history"] if env["act"] == "disc" and sometimes(0.5) else []
        connectors += ["flatten"] if connectors or env["obs"] != "vec" else []
    for extra, chance in (("filter", 0.3), ("tight filter", 0.15), ("custom", 0.15)):
        if sometimes(chance) and not (extra == "tight filter" and "filter" in connectors):
            connectors.insert(rng.randint(0, len(connectors)), extra)
    if sometimes(0.1):
        connectors.insert(rng.randint(0, len(connectors)), "observations")
    return lab.Settings(stack, algorithm, env, model, config, tuple(connectors))


def playable(seed, tmp_path):
    """The first of this seed's configs that RLlib itself can play."""
    rng = random.Random(seed)
    for attempt in range(ATTEMPTS):
        settings, folder = draw(rng, ("new", "old")[seed % 2]), tmp_path / str(attempt)
        try:
            return settings, folder, lab.save_and_play(settings, folder, seed)
        except Exception:
            continue
    pytest.fail(f"RLlib played none of {ATTEMPTS} configs")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(DRAWS))
def test_every_backend_acts_as_rllibs_own_sampler(seed, tmp_path):
    settings, folder, reference = playable(seed, tmp_path)
    print(settings)
    worker = open_worker(folder, imports=lab.LAB_ENVS)
    for command, backend in PATHS:
        print(command, backend)
        worker.switch(command, backend)
        actions = play(worker, steps=len(reference)).episodes[0].actions
        tree.assert_same_structure(actions, reference)
        # Relative too, since an unbounded action can be as large as its observations.
        np.testing.assert_allclose(tree.flatten(actions), tree.flatten(reference), 1e-5, 1e-3)
