"""New API stack: the episode objects that connectors read, kept as an EnvRunner keeps them."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rleval.envs.spaces import to_gym
from rleval.measure.agent import Step
from rleval.sources.rllib.agent_mapping import AgentMapping
from rleval.sources.rllib.phase_timer import Stage

#: Episodes are cut at this length, as in training, so that a long one does not fill the memory.
FRAGMENT_STEPS = 200
ARRAY_SPACES = (
    gym.spaces.Box,
    gym.spaces.Discrete,
    gym.spaces.MultiDiscrete,
    gym.spaces.MultiBinary,
)


def env_spaces(mapping: AgentMapping) -> tuple[Any, Any]:
    """The env's observation and action space; for a multi-agent env, Dicts by agent id."""
    observations, actions = (
        {agent: to_gym(pair[side]) for agent, pair in mapping.spaces.items()} for side in (0, 1)
    )
    if mapping.multi_agent:
        return gym.spaces.Dict(observations), gym.spaces.Dict(actions)
    return observations[None], actions[None]


class Episodes:
    """One running episode for each env of a batch."""

    def __init__(self, mapping: AgentMapping, size: int, lookback: int | None) -> None:
        """`lookback` is what a cut episode keeps. With None, no episode is cut."""
        self.multi_agent = mapping.multi_agent
        self._mapping = mapping
        self._lookback = lookback
        self._observations, self._actions = env_spaces(mapping)
        self._size = size
        self.restart()

    def restart(self) -> None:
        size = self._size
        self.running = [self._new() for _ in range(size)]
        self._lengths = [0] * size
        self._latest: list[Step] = [(None, 0.0, False, False, {})] * size
        #: The last action chosen for each env. Empty until the first step.
        self._chosen: dict[int, Any] = {}

    def _new(self) -> Any:
        if not self.multi_agent:
            return SingleAgentEpisode(
                observation_space=self._observations, action_space=self._actions
            )
        return MultiAgentEpisode(
            observation_space=dict(self._observations),
            action_space=dict(self._actions),
            agent_to_module_mapping_fn=lambda agent, *_, **__: self._mapping.policy_of(agent),
        )

    def start(self, slot: int, first: Step, dropped_action: Any) -> None:
        """`dropped_action` is the one chosen for the last observation of the episode before."""
        if self.running[slot].is_reset:
            self.running[slot] = self._new()
        if self.multi_agent:
            agents = list(self._mapping.spaces)
            flags = dict.fromkeys([*agents, "__all__"], False)
            first = first[0], dict.fromkeys(agents, 0.0), flags, dict(flags), first[4]
        observation, *_, info = self._take(slot, first)
        if self.multi_agent:
            self.running[slot].add_env_reset(observations=observation, infos=info)
        else:
            self.running[slot].add_env_reset(observation, info)
        if self._chosen:
            self._chosen[slot] = dropped_action
        self._lengths[slot] = 0

    def add(self, slot: int, step: Step, action: Any, extra: dict[Any, Any] | None) -> None:
        observation, reward, terminated, truncated, info = self._take(slot, step)
        episode = self.running[slot]
        ended = (
            {"terminateds": terminated, "truncateds": truncated}
            if self.multi_agent
            else {"terminated": terminated, "truncated": truncated}
        )
        episode.add_env_step(observation, action, reward, info, extra_model_outputs=extra, **ended)
        self._chosen[slot] = action
        self._lengths[slot] += 1
        if self._lookback and self._lengths[slot] % FRAGMENT_STEPS == 0 and not episode.is_done:
            self.running[slot] = episode.cut(len_lookback_buffer=self._lookback)

    def _take(self, slot: int, step: Step) -> Step:
        """As RLlib's vector envs pass a step on. They copy it, since envs reuse their arrays."""
        if self.multi_agent:
            step = copy.deepcopy(step[0]), *step[1:]
        else:
            observation = _in_space(self._observations, step[0])
            step = observation, np.float64(step[1]), step[2], step[3], _as_arrays(step[4])
        self._latest[slot] = step
        return step

    def replace_finished(self) -> list[tuple[Any, Any]]:
        """Returns each with its successor, which has no observation until its env is reset."""
        pairs = []
        for slot, episode in enumerate(self.running):
            if episode.is_done:
                self.running[slot] = self._new()
                pairs.append((episode, self.running[slot]))
        return pairs

    def latest_step(self) -> dict[str, Any]:
        """What an EnvRunner tells its observation connectors, beside the episodes."""
        observations, rewards, terminated, truncated, infos = map(
            list, zip(*self._latest, strict=True)
        )
        told: dict[str, Any] = {Columns.OBS: observations, Columns.INFOS: infos}
        if self._chosen:
            told[Columns.ACTIONS] = [self._chosen[slot] for slot in sorted(self._chosen)]
            told[Columns.REWARDS] = np.array(rewards)
            told[Columns.TERMINATEDS] = np.array(terminated, None if self.multi_agent else bool)
            told[Columns.TRUNCATEDS] = np.array(truncated, None if self.multi_agent else bool)
        return told


def keeping_episodes_whole(call: Stage) -> Stage:
    """For an EnvRunner's observation pipeline. No fragment then cuts the episodes that it sees.

    RLlib's evaluation cuts none, but it resets the envs whenever it is asked for more episodes.
    """

    def keep_then_call(pipeline: Any, **kwargs: Any) -> Any:
        for episode in kwargs["episodes"]:
            episode.__class__ = UNCUT.get(type(episode), type(episode))
        return call(pipeline, **kwargs)

    return keep_then_call


def _uncut(cls: Any) -> type:
    methods = {
        "cut": lambda episode, **_: episode,
        "to_numpy": lambda episode: cls.to_numpy(episode) if episode.is_done else episode,
    }
    return type(cls.__name__, (cls,), {"__slots__": (), **methods})


UNCUT = {cls: _uncut(cls) for cls in (SingleAgentEpisode, MultiAgentEpisode)}


def _in_space(space: Any, value: Any) -> Any:
    """A copy with the space's types and order of keys, whatever the env gave."""
    if isinstance(space, ARRAY_SPACES):
        return np.array(value, space.dtype).reshape(space.shape or ())[()]
    if isinstance(space, gym.spaces.Dict):
        return {key: _in_space(child, value[key]) for key, child in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(_in_space, space.spaces, value))
    return copy.deepcopy(value)


def _as_arrays(value: Any) -> Any:
    """An info, as it comes out of Gymnasium's batching."""
    if isinstance(value, dict):
        return {k: _as_arrays(item) for k, item in value.items() if not str(k).startswith("_")}
    return np.array(value)[()] if isinstance(value, int | float | np.ndarray) else value
