"""Makes the envs of a run, all alike, and says what they are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import gymnasium as gym

from evaluator.checkpoint.spaces import Space
from evaluator.checkpoint.stubs import plain
from evaluator.envs import atari, names
from evaluator.errors import BadInput, summarize


@dataclass
class EnvFactory:
    name: str
    config: dict[str, Any]
    #: The user's class or registered function, given (config, slot). None for a Gymnasium id.
    creator: Callable[[dict[str, Any], int], Any] | None = None
    #: What the policy observes, from which Atari wrappers are inferred.
    seen: Space | None = None
    may_skip_frames: bool = True

    def make(self, slot: int) -> Any:
        try:
            if self.creator:
                env = self.creator(self.config, slot)
            else:
                env = gym.make(self.name, **{"disable_env_checker": True, **self.config})
        except BadInput:
            raise
        except Exception as error:  # the user's code can raise anything
            raise BadInput(
                f"Cannot create the env {self.name} with config {plain(self.config)}: "
                f"{summarize(error)}\nCheck --env and --env-config."
            ) from error
        if not (hasattr(env, "step") and hasattr(env, "reset")):
            raise BadInput(
                f"{self.name} gave a {type(env).__name__}, which has no step() and reset().\n"
                "Give --env a Gymnasium env or an RLlib MultiAgentEnv."
            )
        if not atari.is_game(env):
            return env
        cv2.setNumThreads(1)  # its pool would take cores from other workers to resize one frame
        if self.seen and env.observation_space.shape == env.unwrapped.observation_space.shape:
            env = atari.wrap(env, self.seen, self.may_skip_frames)
        return atari.play_whole_games(env)

    def describe(self, env: Any) -> tuple[str, dict[str, Any]]:
        if not atari.is_game(env):
            return self.name, plain(self.config)
        spec = env.unwrapped.spec
        return names.bare(spec.id) if spec else self.name, plain(self.config | atari.settings(env))
