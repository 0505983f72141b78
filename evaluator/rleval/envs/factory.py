"""Makes the envs of a run, all alike, and says what they are."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from rleval.checkpoint.plain import keys_not_kept, plain
from rleval.checkpoint.spaces import Space
from rleval.envs import atari, names, old_api, vector
from rleval.envs.description import EnvDescription
from rleval.envs.horizon import with_horizon
from rleval.envs.step_length import stated_rate_hz
from rleval.envs.wrappers import layers_of, wrappers_of
from rleval.messages.errors import BadInput, SetupFault, Unsupported, summarize
from rleval.messages.notes import Note
from rleval.messages.text import abbreviated


@dataclass
class EnvFactory:
    """Makes one kind of env, wrapped as the policy saw it in training."""

    name: str
    config: dict[str, Any]
    #: The user's class or registered function, given (config, slot). None for a Gymnasium id.
    creator: Callable[[dict[str, Any], int], Any] | None = None
    #: What the policy observes, from which Atari wrappers are inferred.
    seen: Space | None = None
    may_skip_frames: bool = True
    #: The steps after which RLlib ended an episode, whatever the env's own limit.
    horizon: int | None = None
    #: Skip the work whose results Atari's wrappers discard.
    fast_env: bool = False
    #: Surrounds the making of each env, so that a supervisor can tell if a simulator hangs there.
    while_creating: Callable[[], AbstractContextManager[Any]] = nullcontext

    def __post_init__(self) -> None:
        plain(self.config)  # from now on, its secrets are kept out of error messages

    def make(self, slot: int) -> Any:
        with self.while_creating():
            return self._make(slot)

    def make_vector(self, size: int) -> vector.VectorRows:
        with self.while_creating():
            rows = vector.VectorRows(self._created(0, self.config | {vector.SIZE: size}))
        if rows.size == size and rows.resets_at_next_step:
            return rows
        rows.close()
        if rows.size != size:
            raise Unsupported(
                f"{self.name} was asked for {size} envs, and gave a vector env of {rows.size}.",
                f"Use --envs-per-worker {rows.size}, or have it read the setting {vector.SIZE}.",
            )
        raise Unsupported(
            f"{self.name} does not reset a finished env at the next step, as RLlib expects.",
            "Use --envs-per-worker 1, or set its `autoreset_mode` to NEXT_STEP.",
        )

    def _created(self, slot: int, config: dict[str, Any]) -> Any:
        try:
            return self._create(slot, config)
        except BadInput:
            raise
        except Exception as error:  # the user's code can raise anything
            raise SetupFault(
                f"Cannot create the env {self.name} with config {abbreviated(plain(config))}: "
                f"{summarize(error)}",
                "Check --env and --env-config.",
            ).changed(is_the_envs=True) from error

    def _make(self, slot: int) -> Any:
        env = self._created(slot, self.config)
        if vector.is_vector(env):
            if env.num_envs > 1 and self.config.get(vector.SIZE) != 1:
                env.close()
                self.config = self.config | {vector.SIZE: 1}
                env = self._created(slot, self.config)
            return vector.FirstOfVector(env)
        if not (hasattr(env, "step") and hasattr(env, "reset")):
            raise BadInput(
                f"{self.name} gave a {type(env).__name__}, which has no step() and reset().",
                "Give --env a Gymnasium env or an RLlib MultiAgentEnv.",
            )
        env = old_api.adapt(env)
        if atari.is_game(env):
            env = self._as_trained(env)
        return with_horizon(env, self.horizon) if self.horizon else env

    def _create(self, slot: int, config: dict[str, Any]) -> Any:
        if not self.creator:
            names.require_simulator(self.name)
            spec = gym.spec(self.name)
            if spec.vector_entry_point and (vector.SIZE in config or not spec.entry_point):
                return gym.make_vec(self.name, vectorization_mode="vector_entry_point", **config)
            return gym.make(self.name, **{"disable_env_checker": True, **config})
        try:
            return self.creator(config, slot)
        except gym.error.UnregisteredEnv:
            if "ale_py" in sys.modules:
                raise
        names.register_atari()  # the training script may have done that for this creator
        return self.creator(config, slot)

    def _as_trained(self, game: Any) -> Any:
        if len(game.observation_space.shape or ()) > 1:
            names.require(self.name, "cv2", "pip install opencv-python-headless")
            import cv2

            cv2.setNumThreads(1)  # its pool would take cores from other workers to resize one frame
        if self.seen and game.observation_space.shape == game.unwrapped.observation_space.shape:
            game = atari.wrap(game, self.seen, self.may_skip_frames)
        game = atari.play_whole_games(game)
        if self.fast_env:
            from rleval.envs.fast_atari import speed_up  # it loads OpenCV

            game = speed_up(game)
        return game

    def describe(self, env: Any) -> EnvDescription:
        name = self.name
        settings = dict(self.config)
        notes = []
        is_fast = False
        if atari.is_game(env):
            spec = env.unwrapped.spec
            name = names.bare(spec.id) if spec else name
            settings = settings | atari.settings(env)
            if self.fast_env:
                from rleval.envs.fast_atari import is_sped_up

                is_fast = is_sped_up(env)
        if is_fast:
            settings["fast_env"] = True
        elif self.fast_env:
            message = (
                f"--fast-env changes nothing in {name}: it speeds up only Atari games whose "
                "frames RLlib's wrappers skip."
            )
            notes.append(Note("fast-env-unused", message))
        if any(isinstance(layer, old_api.OldGymApi) for layer in layers_of(env)):
            message = (
                f"{name} has the old gym API, so it plays through an adapter, whose time counts as "
                "the env's. Episodes repeat only if it draws from seed() or a global generator."
            )
            notes.append(Note("old-gym-api", message))
        if isinstance(env, vector.FirstOfVector) and env.rows.size > 1:
            message = (
                f"{name} always has {env.rows.size} envs. Where a run plays one, the others get "
                "the same action, and the env's time is that of them all."
            )
            notes.append(Note("vector-env", message))
        if self.horizon:
            message = f"Episodes end after {self.horizon:,} steps, the saved `horizon`."
            notes.append(Note("horizon", message))
        inexact = keys_not_kept(settings)
        limited = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers_of(env))
        limited = limited or atari.is_game(env) or bool(self.horizon)
        return EnvDescription(
            name,
            plain(settings),
            wrappers_of(env),
            notes,
            inexact,
            limited,
            self.horizon,
            stated_rate_hz(env),
        )
