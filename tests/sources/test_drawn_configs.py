"""Every backend acts as RLlib's own sampler does, for configs drawn at random.

scripts/check-acting draws many more.
"""

import os
import random

import lab
import numpy as np
import pytest
import tree
from helpers import open_worker, play
from lab import lab_envs, lab_pieces

DRAWS = int(os.environ.get("RLEVAL_DRAWS", 8))
FIRST = int(os.environ.get("RLEVAL_FIRST_DRAW", 0))
ATTEMPTS = 30
IMAGES = ("img", "imgdict", "frame")
STYLES = (None, "reused", "reused", "lists", "float64", "reversed", "plain dict")
#: Each with the envs that it plays at once.
PATHS = [
    *(("latency", backend, 1) for backend in ("torch", "onnx", "rllib")),
    *(("throughput", backend, 3) for backend in ("rllib", "onnx")),
    ("throughput", "rllib", 1),
]


def draw(rng, stack):
    def sometimes(chance):
        return rng.random() < chance

    algorithm = rng.choice(["PPO", "PPO", "PPO", *lab.CONFIGS])
    env = {"obs": rng.choice(["vec", "vec", *sorted(lab_envs.OBS.keys() - {"rgb"})])}
    env["act"] = "disc" if algorithm == "DQN" else rng.choice(["disc"] * 5 + [*lab_envs.ACT])
    env["style"] = rng.choice(STYLES)
    env["length"] = rng.choice([1, 2, 5, 12, 12, 30])
    if sometimes(0.25):
        env["mode"] = rng.choice(["together", "turns", "late"])
        env["length"] += 22 if env["mode"] == "late" else 2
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
    env["seeded"] = True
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
    elif env["obs"] not in IMAGES and sometimes(0.75):
        connectors += rng.sample(sorted(lab_pieces.SHIFTS), rng.choice([1, 1, 2]))
    if "WholeHistory" in connectors and sometimes(0.5):
        env["length"] = 210  # beyond a fragment
    modules = {}
    if env["act"] == "disc" and env["obs"] not in IMAGES and algorithm != "DQN":
        modules |= {"pa": lab_pieces.Linear} if sometimes(0.4) else {}
        modules |= {"pb": lab_pieces.TakesTurns} if "mode" in env and sometimes(0.6) else {}
    explore = algorithm != "DQN" and sometimes(0.2)
    return lab.Settings(stack, algorithm, env, model, config, tuple(connectors), modules, explore)


def playable(seed, tmp_path):
    """The first of this seed's configs that RLlib itself can play."""
    rng = random.Random(seed)
    for attempt in range(ATTEMPTS):
        settings, folder = draw(rng, ("new", "new", "old")[seed % 3]), tmp_path / str(attempt)
        try:
            actions = lab.save(settings, folder, seed)
            return settings, folder, {envs: actions(envs, 2 * envs + 1) for envs in (1, 3)}
        except Exception:
            continue
    pytest.fail(f"RLlib played none of {ATTEMPTS} configs")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, FIRST + DRAWS))
def test_every_backend_acts_as_rllibs_own_sampler(seed, tmp_path):
    settings, folder, by_envs = playable(seed, tmp_path)
    print(settings)
    worker = open_worker(folder, imports=lab.LAB_PIECES, explore=settings.explore)
    for command, backend, envs in PATHS:
        if settings.explore and backend != "rllib":  # it draws other random numbers
            continue
        print(command, backend, envs)
        worker.switch(command, backend)
        for _repeat in range(2):
            played = play(worker, envs, episodes=len(by_envs[envs])).episodes
            actions = [episode.actions for episode in played]
            tree.assert_same_structure(actions, by_envs[envs])
            # Relative too, since an unbounded action can be as large as its observations.
            np.testing.assert_allclose(
                tree.flatten(actions), tree.flatten(by_envs[envs]), 1e-5, 1e-3
            )
