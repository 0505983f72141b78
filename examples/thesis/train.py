"""Train PPO on Reach with two network sizes and three seeds each, into results/sizes."""

import private_ray  # isort: skip

import argparse
from pathlib import Path

import reach_env  # noqa: F401 (it registers "Reach")
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--iterations", type=int, default=15)
iterations = parser.parse_args().iterations

results = Path("results").resolve()
if (results / "sizes").exists():
    parser.error("results/sizes is there already. Delete or move it to train again.")

config = (
    PPOConfig()
    .environment("Reach")
    .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
    .training(lr=1e-3, num_epochs=4, train_batch_size_per_learner=2000)
    .rl_module(model_config={"fcnet_hiddens": tune.grid_search([[32, 32], [512, 512]])})
    .debugging(seed=tune.grid_search([1, 2, 3]))
)
run = tune.RunConfig(
    name="sizes",
    storage_path=str(results),
    stop={"training_iteration": iterations},
    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
    verbose=0,
)
print("Training six trials. This takes a few minutes.")
with private_ray.cluster():
    if tune.Tuner("PPO", param_space=config, run_config=run).fit().errors:
        raise SystemExit("A trial failed.")
