"""The one env wrapper of every backend: it seeds episodes, times the env and records them."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from rleval.measure.agent import Step
from rleval.measure.env_batch import Row
from rleval.measure.heartbeat import ENV, EPISODE, PHASE, RESET, STEP, phase_byte
from rleval.measure.infos import numbers_in, numbers_of_agents
from rleval.measure.ledger import Ledger
from rleval.measure.observations import EnvFault, check_observation, declared_sizes
from rleval.measure.samples import EpisodeSample
from rleval.messages.errors import BadInput
from rleval.options.declarations import MAX_LISTED_EPISODES

#: Up to this many numbers, Python sums a list faster than numpy starts a call.
SMALL_ARRAY = 32
#: A worker keeps this many actions of a repeat, for the check that all backends played alike.
KEPT_ACTIONS = 20_000
#: Of actions with many numbers, fewer are kept. Else their memory would look like a leak's.
KEPT_NUMBERS = 50_000
#: The names in infos are collected up to this many, for a message.
MOST_OFFERED = 30
#: Given an agent's id, the policy that plays it.
PolicyOf = Callable[[Any], str]


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [as_json(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _numbers(value: Any) -> list[float]:
    if isinstance(value, dict):
        return _numbers([value[key] for key in sorted(value, key=str)])
    if isinstance(value, tuple | list):
        return [number for item in value for number in _numbers(item)]
    return list(np.ravel(value).tolist())


class TimedEnv:
    """Plays the episodes of one slot: its first index, then every (workers x envs)th."""

    multi_agent = False

    def __init__(self, env: Any, ledger: Ledger, slot: int) -> None:
        work = ledger.work
        self.env = env
        self.ledger = ledger
        self.work = work
        self._step = env.step
        self._clock = env.own_clock if isinstance(env, Row) else ledger.clock
        self._cells = ledger.cells
        self._times = ledger.env_ns
        self._phase = phase_byte(ledger.cells)
        self._shares_cells = work.envs > 1
        self._stride = work.workers * work.envs
        self.index = slot * work.workers + work.worker - self._stride
        self.steps = self._earlier_steps = 0
        self._counting = work.episodes is None or self.index + self._stride < work.episodes
        ledger.open_slots += self._counting
        ledger.envs.append(self)
        by_agent = getattr(env, "observation_spaces", None) if self.multi_agent else None
        self._sizes = declared_sizes(by_agent or getattr(env, "observation_space", None))
        if self.multi_agent and not by_agent:  # it may be one agent's space, or all of theirs
            self._sizes = None
        self._taken: dict[int, list[Any]] = {}
        self._most_kept = KEPT_ACTIONS
        self._keep: Callable[[Any], None] = self._keep_first

        start = self._clock()
        self._first: tuple[Any, Any] | None = self._seeded_reset()
        ledger.book_first_reset(self._clock() - start, self._counting)
        first = self._first[0]
        small = isinstance(first, np.ndarray) and first.ndim == 1 and first.size < SMALL_ARRAY
        #: The length of an observation that takes the quick check, or 0.
        self._small = first.size if small else 0

    @property
    def seed(self) -> int:
        return self.work.seed + self.index

    @property
    def counted_steps(self) -> int:
        return self._earlier_steps + (0 if self._recorded else self.steps)

    def reset(self) -> tuple[Any, Any]:
        if self._first is not None:  # made before the clock started
            first = self._first
            self._first = None
            return first
        start = self._clock()
        result = self._seeded_reset()
        self.ledger.book_reset(self._clock() - start, self._counting)
        return result

    def step(self, action: Any) -> Any:
        cells = self._cells
        clock = self._clock
        step = self._step  # Python is slow to call a function that it finds on an instance
        self._phase[0] = ENV
        if self._shares_cells:
            cells[EPISODE] = self._number
        cells[STEP] = steps = self.steps + 1
        start = clock()
        result = step(action)
        spent = clock() - start
        observation, reward, terminated, truncated, _ = result
        self._times.append(spent)
        self._env_ns += spent
        self.steps = steps
        self._reward += float(reward)
        if steps <= self._keep_until:
            self._keep(action)
        if self._small:
            try:
                numbers = observation.tolist()
                total = sum(numbers)
                # The difference is NaN, which is true, if any number is NaN or infinite.
                suspect = total - total or len(numbers) != self._small
            except (AttributeError, TypeError):  # no flat array this time
                suspect = True
            if suspect:
                check_observation(observation, self._sizes)
        else:
            check_observation(observation, self._sizes)
        if terminated or truncated or steps >= self._look_at:
            capped = self._milestone(action, terminated or truncated, result[4])
            return (*result[:3], True, result[4]) if capped else result
        return result

    def _keep_first(self, action: Any) -> None:
        """An episode's first action shows how many fit."""
        self._most_kept = min(KEPT_ACTIONS, KEPT_NUMBERS // max(len(_numbers(action)), 1))
        self._keep_until = self._most_kept // self.work.envs - self._earlier_steps
        self._keep = self._taken.setdefault(self.index, []).append
        self._keep(action)

    def kept_actions(self) -> dict[int, np.ndarray]:
        """Call once the clock has stopped. Rows that agents' absence shortens end in zeros."""
        kept = {}
        for index, actions in self._taken.items():
            if rows := list(map(_numbers, actions)):
                width = max(map(len, rows))
                kept[index] = np.array([row + [0] * (width - len(row)) for row in rows], np.float32)
        return kept

    def stop_counting(self) -> None:
        """From here on, this slot only keeps the batch full."""
        if self._counting:
            self._record(complete=False, capped=False)
            self._counting = False
            self.ledger.open_slots -= 1

    def _seeded_reset(self) -> tuple[Any, Any]:
        self.index += self._stride
        self._number = self.work.first_episode + self.index
        self._cells[PHASE] = RESET
        self._cells[EPISODE] = self._number
        self._cells[STEP] = 0
        result = self.env.reset(seed=self.seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise BadInput(
                "The env's reset() does not return (observation, info): it has the old gym API.",
                "Port it to Gymnasium, or wrap it with the shimmy package.",
            )
        check_observation(result[0], self._sizes)
        self.steps = 0
        self._reward = 0.0
        self._env_ns = 0
        self._recorded = not self._counting
        self._action_ns_before = self.ledger.action_ns
        self._actions: list[Any] | None = [] if self.work.record_actions else None
        self._look_at = self._next_milestone()
        self._keep_until = self._most_kept // self.work.envs - self._earlier_steps
        if self.work.keep_actions and self._counting and self._keep_until > 0:
            self._keep = self._keep_first
        else:
            self._keep_until = 0
        return result

    def _next_milestone(self) -> int:
        if not self._counting:
            return self.work.max_episode_steps
        left = (self.work.steps or sys.maxsize) - self._earlier_steps
        return 0 if self.work.record_actions else min(left, self.work.max_episode_steps)

    def _milestone(self, action: Any, done: bool, info: Any) -> bool:
        """Everything that is not needed at every step. True if the episode must be cut here."""
        work = self.work
        capped = not done and self.steps >= work.max_episode_steps
        if self._counting:
            if self._actions is not None:
                self._actions.append(as_json(action))
            out_of_steps = self.counted_steps >= (work.steps or sys.maxsize)
            was_last = self.index + self._stride >= (work.episodes or sys.maxsize)
            if done or capped:
                self._record(complete=bool(done), capped=capped, info=info)
            if out_of_steps or ((done or capped) and was_last):
                self.stop_counting()
        self._look_at = self._next_milestone()
        return capped

    def _record(self, complete: bool, capped: bool, info: Any = None) -> None:
        if self._recorded or not self.steps:
            return
        self._recorded = True
        self._earlier_steps += self.steps
        if not math.isfinite(self._reward):
            raise EnvFault("the env returned a NaN or infinite reward in this episode")
        samples = self.ledger.samples
        samples.finished_episodes += complete
        samples.capped_episodes += capped
        samples.total_reward += self._reward
        if complete or capped:
            total, squares = samples.ended_returns
            samples.ended_returns = total + self._reward, squares + self._reward**2
        if self.index < MAX_LISTED_EPISODES:
            action_ns = (self.ledger.action_ns - self._action_ns_before) // self.work.envs
            figures = self.index, self.steps, self._reward, action_ns, self._env_ns
            offered = self._offered(info) if complete or capped else {}
            kept = {n: x for key in self.work.info_keys for n, x in offered.get(key, {}).items()}
            if len(samples.info_offered) < MOST_OFFERED:
                samples.info_offered.update(offered)
            by_policy = self._policy_returns()
            samples.episodes.append(
                EpisodeSample(*figures, complete, capped, self._actions, kept, by_policy)
            )

    def _offered(self, info: Any) -> dict[str, dict[str, float]]:
        """By each name that --info can ask for, the figures that it stands for."""
        return {key: {key: value} for key, value in numbers_in(info).items()}

    def _policy_returns(self) -> dict[str, float]:
        return {}


class TimedMultiAgentEnv(TimedEnv):
    """A step is one `env.step`, and an episode's return is the sum over its agents."""

    multi_agent = True

    def __init__(self, env: Any, ledger: Ledger, slot: int, policy_of: PolicyOf) -> None:
        self._policy_of = policy_of
        super().__init__(env, ledger, slot)

    def _seeded_reset(self) -> tuple[Any, Any]:
        result = super()._seeded_reset()
        self._earned = dict.fromkeys(result[0], 0.0)
        #: The last info of each agent that has left. Others' from earlier steps are out of date.
        self._left: dict[Any, Any] = {}
        self._observations = result[0]
        return result

    def _offered(self, info: Any) -> dict[str, dict[str, float]]:
        return numbers_of_agents(self._left | info, self._earned, self._policy_of)

    def _policy_returns(self) -> dict[str, float]:
        returns: dict[str, float] = defaultdict(float)
        for agent, earned in self._earned.items():
            returns[self._policy_of(agent)] += float(earned)
        return dict(sorted(returns.items()))

    def step(self, action: Any) -> Any:
        cells = self._cells
        cells[PHASE] = ENV
        cells[EPISODE] = self._number
        cells[STEP] = self.steps + 1
        start = self._clock()
        observations, rewards, terminated, truncated, infos = self._step(action)
        spent = self._clock() - start
        self._times.append(spent)
        self._env_ns += spent
        self.steps += 1
        earned = self._earned
        for agent in observations:
            earned.setdefault(agent, 0.0)
        for agent, reward in rewards.items():
            self._reward += float(reward)
            earned[agent] = earned.get(agent, 0.0) + float(reward)
        for agent in infos:
            if terminated.get(agent) or truncated.get(agent):
                self._left[agent] = infos[agent]
        seen, self._observations = self._observations, observations
        result = observations, rewards, terminated, truncated, infos
        if self.steps <= self._keep_until:
            self._keep(action)
        check_observation(observations, self._sizes)
        done = is_over(terminated, truncated)
        if (done or self.steps >= self._look_at) and self._milestone(action, done, infos):
            return cut_off(result, {agent: seen[agent] for agent in action if agent in seen})
        return result


def cut_off(step: Step, seen: Any) -> Step:
    """The same step as its episode's last. `seen` has what the agents that moved had seen."""
    observations, rewards, terminated, truncated, infos = step
    if not isinstance(truncated, dict):
        return observations, rewards, terminated, True, infos
    # In a turn-based game, RLlib wants a last observation for the agent that has just moved.
    moved = {agent: seen[agent] for agent in seen if agent not in observations}
    rewards = dict.fromkeys(moved, 0.0) | rewards
    return moved | observations, rewards, terminated, {**truncated, "__all__": True}, infos


def is_over(terminated: Any, truncated: Any) -> bool:
    if isinstance(terminated, dict):
        return bool(terminated.get("__all__") or truncated.get("__all__"))
    return bool(terminated or truncated)
