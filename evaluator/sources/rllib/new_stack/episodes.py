"""New API stack: the episode objects that connectors read, kept as an EnvRunner keeps them."""

from typing import Any

import gymnasium as gym
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from evaluator.envs.spaces import to_gym
from evaluator.measure.agent import Step
from evaluator.sources.rllib.agent_mapping import AgentMapping

#: Episodes are cut at this length, as in training, so that a long one does not fill the memory.
FRAGMENT_STEPS = 200


def env_spaces(mapping: AgentMapping) -> tuple[Any, Any]:
    """The env's observation and action space; for a multi-agent env, Dicts by agent id."""
    observations, actions = (
        {agent: to_gym(pair[side]) for agent, pair in mapping.spaces.items()} for side in (0, 1)
    )
    if mapping.multi_agent:
        return gym.spaces.Dict(observations), gym.spaces.Dict(actions)
    return observations[None], actions[None]


class Episodes:
    def __init__(self, mapping: AgentMapping, size: int, lookback: int) -> None:
        self.running: list[Any] = [None] * size
        self._mapping = mapping
        self._lookback = lookback
        self._observations, self._actions = env_spaces(mapping)
        self._lengths = [0] * size

    def start(self, slot: int, first: Step) -> None:
        if self._mapping.multi_agent:
            episode = MultiAgentEpisode(
                observation_space=dict(self._observations),
                action_space=dict(self._actions),
                agent_to_module_mapping_fn=lambda agent, *_, **__: self._mapping.policy_of(agent),
            )
            episode.add_env_reset(observations=first[0], infos=first[4])
        else:
            episode = SingleAgentEpisode(
                observation_space=self._observations, action_space=self._actions
            )
            episode.add_env_reset(first[0], first[4])
        self.running[slot] = episode
        self._lengths[slot] = 0

    def add(self, slot: int, step: Step, action: Any, extra: dict[Any, Any] | None) -> None:
        observation, reward, terminated, truncated, info = step
        episode = self.running[slot]
        ended = (
            {"terminateds": terminated, "truncateds": truncated}
            if self._mapping.multi_agent
            else {"terminated": terminated, "truncated": truncated}
        )
        episode.add_env_step(observation, action, reward, info, extra_model_outputs=extra, **ended)
        self._lengths[slot] += 1
        if self._lengths[slot] % FRAGMENT_STEPS == 0 and not episode.is_done:
            self.running[slot] = episode.cut(len_lookback_buffer=self._lookback)
