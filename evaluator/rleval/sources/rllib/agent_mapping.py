"""Which policy acts for which agent, and whether the env's spaces fit it."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rleval.checkpoint.spaces import Space
from rleval.checkpoint.spec import Checkpoint
from rleval.envs.spaces import check_fit, from_gym
from rleval.messages.errors import BadInput, summarize
from rleval.messages.notes import Note
from rleval.system import ray_internals
from rleval.user_code.lookup import MissingCode, UserCode

#: How often the checkpoint's mapping is asked about an agent, to see if its answer varies.
MAPPING_DRAWS = 64


@dataclass
class AgentMapping:
    """An env's agents, with the policy that plays each and the spaces that it plays in."""

    multi_agent: bool
    policy_of: Callable[[Any], str]
    policies: list[str]
    #: The env's (observation, action) spaces by agent id; a single agent's id is None.
    spaces: dict[Any, tuple[Space, Space]]
    notes: list[Note] = field(default_factory=list)

    def spaces_for(self, policy: str) -> tuple[Space, Space] | None:
        return next(
            (s for agent, s in self.spaces.items() if self.policy_of(agent) == policy), None
        )


def map_agents(
    checkpoint: Checkpoint,
    env: Any,
    env_name: str,
    code: UserCode,
    policy: str | None,
    patterns: Sequence[tuple[str, str]],
) -> AgentMapping:
    multi_agent = isinstance(getattr(env, "unwrapped", env), MultiAgentEnv)
    varying: list[Any] = []
    if multi_agent:
        wrapped = env
        env = env.unwrapped
        policy_of = cache(_policy_chooser(checkpoint, code, policy, patterns, varying))
        declared = env.possible_agents or env.agents or ray_internals.legacy_agent_ids(env)
        agents = list(declared or wrapped.reset(seed=0)[0])
        used = dict.fromkeys(map(policy_of, agents)) if declared else checkpoint.policies
    else:
        only = only_policy(checkpoint, policy)
        policy_of = cache(lambda _: only)
        agents = [None]
        used = {only: None}
    spaces = {}
    for agent in agents:
        trained = checkpoint.env_spaces(policy_of(agent), agent)
        offered = [_offered(env, kind, agent) for kind in ("observation", "action")]
        name = env_name if agent is None else f"{env_name} (agent {agent})"
        check_fit(name, "observation", trained[0], offered[0])
        check_fit(name, "action", trained[1], offered[1])
        observation = offered[0] or trained[0]
        action = offered[1] or trained[1]
        if not (observation and action):
            raise BadInput(
                f"Neither {name} nor the checkpoint has spaces.", "Declare them in the env."
            )
        spaces[agent] = observation, action
    mapping = AgentMapping(multi_agent, policy_of, list(used), spaces)
    if varying:
        shown = ", ".join(f"{agent}={policy_of(agent)}" for agent in varying[:6])
        note = (
            "The checkpoint's policy mapping varies between episodes. So that all runs do the same "
            f"work, they play one match-up: {shown}. Choose another with --map."
        )
        mapping.notes.append(Note("random-mapping", note))
    return mapping


def only_policy(checkpoint: Checkpoint, policy: str | None) -> str:
    if policy is None and len(checkpoint.networks) > 1:
        raise BadInput(
            f"The checkpoint has several policies: {', '.join(checkpoint.networks)}.",
            "Pick one with --policy ID.",
        )
    return policy or checkpoint.networks[0]


def _offered(env: Any, kind: str, agent: Any) -> Space | None:
    space = getattr(env, f"{kind}_space", None)
    if agent is not None:
        by_agent = getattr(env, f"{kind}_spaces", None) or space
        if isinstance(by_agent, dict | gym.spaces.Dict) and agent in by_agent.keys():  # noqa: SIM118
            space = by_agent[agent]
        elif space is None and by_agent is None:
            getter = f"get_{kind}_space"
            overridden = getattr(type(env), getter) is not getattr(MultiAgentEnv, getter)
            space = getattr(env, getter)(agent) if overridden else None
    return None if space is None else from_gym(space)


def _policy_chooser(
    checkpoint: Checkpoint,
    code: UserCode,
    policy: str | None,
    patterns: Sequence[tuple[str, str]],
    varying: list[Any],
) -> Callable[[Any], str]:
    """Adds to `varying` each agent that the checkpoint's mapping gives several policies."""
    choices = f"The policies are {', '.join(checkpoint.policies)}."

    def by_pattern(agent: Any) -> str:
        for pattern, mapped in patterns:
            if str(agent) == pattern or fnmatchcase(str(agent), pattern):
                return mapped
        raise BadInput(
            f"No --map matches the agent {agent}.", f"Add --map {agent}=POLICY. {choices}"
        )

    if patterns:
        return by_pattern
    if policy or len(checkpoint.policies) == 1:
        return lambda _: only_policy(checkpoint, policy)
    fix = (
        f'Say who plays what with --map AGENT_PATTERN=POLICY, such as --map "agent_*=ID". {choices}'
    )
    try:
        function = code.find(checkpoint.config.get("policy_mapping_fn"), "policy mapping")
    except MissingCode as error:
        trust = "" if code.trust else " Or add --trust to run the checkpoint's own mapping."
        raise BadInput(
            f"The checkpoint has several policies. {error.cause}", f"{fix}{trust}"
        ) from error

    played: Counter[str] = Counter()

    def by_function(agent: Any) -> str:
        try:
            answers = _possible_policies(function, agent)
        except Exception as error:  # the checkpoint's code can raise anything
            raise BadInput(f"The policy mapping failed: {summarize(error)}", fix) from error
        saved = [name for name in checkpoint.policies if name in answers]
        if not saved:
            raise BadInput(f"The mapping gives {agent} the unsaved policy {min(answers)}.", fix)
        if len(answers) > 1:
            varying.append(agent)
        # The least used so far: the same in every process, and as many policies as possible play.
        chosen = min(saved, key=played.__getitem__)
        played[chosen] += 1
        return chosen

    return by_function


def _possible_policies(function: Callable[..., Any], agent: Any) -> set[str]:
    """A mapping may draw random numbers, or go by the episode's id."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        return {str(_ask(function, agent, episode)) for episode in range(MAPPING_DRAWS)}
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _ask(function: Callable[..., Any], agent: Any, number: int) -> Any:
    """Ray has changed the function's signature twice."""
    episode = SimpleNamespace(id_=number, episode_id=number, env_id=0)
    for arguments in ((episode,), (episode, None)):
        try:
            return function(agent, *arguments)
        except TypeError:
            continue
    return function(agent)
