"""Play a Gymnasium vector env: as one env, or as the batch that it is."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers.vector import DictInfoToList

#: The setting by which RLlib asks an env's creator for a vector env.
SIZE = "num_envs"
Step = tuple[Any, Any, Any, Any, Any]


def is_vector(env: Any) -> bool:
    return isinstance(env, gym.vector.VectorEnv)


class VectorRows:
    """Takes and gives a list with an item for each env, where the vector env has arrays."""

    def __init__(self, vector: Any) -> None:
        self.vector = vector
        self.size = int(vector.num_envs)
        is_listed = isinstance(vector, DictInfoToList)
        self._envs: Any = vector if is_listed else DictInfoToList(vector)

    @property
    def resets_at_next_step(self) -> bool:
        """Gymnasium's default, and the only way that RLlib knows."""
        mode = self.vector.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP)
        return gym.vector.AutoresetMode(mode) is gym.vector.AutoresetMode.NEXT_STEP

    def reset_all(self, seed: int | None) -> list[Step]:
        observations, infos = self._envs.reset(seed=seed)
        rows = zip(iterate(self.vector.observation_space, observations), infos, strict=True)
        return [(observation, 0.0, False, False, info) for observation, info in rows]

    def step_all(self, actions: Sequence[Any]) -> list[Step]:
        space = self.vector.single_action_space
        batch = concatenate(space, actions, create_empty_array(space, self.size))
        observations, *others = self._envs.step(batch)
        return list(zip(iterate(self.vector.observation_space, observations), *others, strict=True))

    def close(self) -> None:
        self.vector.close()


class FirstOfVector(gym.Env[Any, Any]):
    """The first env of a vector env. Any others get the same action."""

    def __init__(self, vector: Any) -> None:
        self.rows = VectorRows(vector)
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, *_, info = self.rows.reset_all(seed)[0]
        return observation, info

    def step(self, action: Any) -> Step:
        observation, *middle, info = self.rows.step_all([action] * self.rows.size)[0]
        reward, terminated, truncated = middle
        # One that resets within the same step keeps the episode's end in its info.
        observation = info.get("final_obs", observation)
        return observation, reward, terminated, truncated, info.get("final_info", info)

    def close(self) -> None:
        self.rows.close()
