"""New API stack: call the connector pipelines at an EnvRunner's moments, with its arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from rleval.measure.agent import Step
from rleval.sources.rllib.new_stack.connectors import is_users
from rleval.sources.rllib.new_stack.episodes import Episodes
from rleval.sources.rllib.phase_timer import Stage
from rleval.sources.rllib.sampler_hooks import intercept

#: The key under which connectors find each finished multi-agent episode's successor.
SUCCESSORS = "vector_env_episodes_map"
#: What connectors have logged is dropped after so many calls, since nobody reads it.
CALLS_PER_LOGGER = 10_000


class PipelineCalls:
    """Both pipelines for one batch of envs. They hold the state of the user's connectors."""

    def __init__(
        self, to_module: Any, to_env: Any, module: Any, episodes: Episodes, explore: bool
    ) -> None:
        self.module = module
        self.episodes = episodes
        self._to_module = to_module
        self._to_env = to_env
        self._shared: dict[str, Any] = {}
        self._always = {"rl_module": module, "explore": explore, "shared_data": self._shared}
        self._calls = 0
        self._logger: Any = None
        self._has_logger = True
        own = [connector for connector in (*to_module, *to_env) if is_users(connector)]
        for connector in own:
            intercept(connector, self._with_logger)
        self._has_own = bool(own)

    def _with_logger(self, call: Stage) -> Stage:
        """A pipeline that is given the logger also times itself, which is no part of an action."""

        def call_with_logger(connector: Any, **kwargs: Any) -> Any:
            if self._calls % CALLS_PER_LOGGER == 0:
                self._logger = MetricsLogger()
            self._calls += 1
            kwargs["metrics"] = self._logger if self._has_logger else None
            return call(connector, **kwargs)

        return call_with_logger

    def to_module(self) -> dict[str, Any]:
        """An episode's last observation goes through it too."""
        episodes = self.episodes
        told = episodes.latest_step() if self._has_own else {}
        if self._has_own:
            told["metrics_prefix_key"] = ("env_to_module_connector",)
        if episodes.multi_agent:
            self._show_finished(told)
        batch = self._to_module(batch={}, episodes=episodes.running, **self._always, **told)
        episodes.replace_finished()
        return dict(batch)

    def _show_finished(self, told: dict[str, Any]) -> None:
        """Finished multi-agent episodes get a call of their own, whose batch is dropped."""
        pairs = self.episodes.replace_finished()
        self._shared[SUCCESSORS] = {old.id_: new.id_ for old, new in pairs}
        if finished := [old for old, _ in pairs]:
            for episode in finished:  # an agent that never acted is left out
                episode.agent_episodes = {a: e for a, e in episode.agent_episodes.items() if e}
            self._has_logger = False
            self._to_module(batch={}, episodes=finished, **self._always, **told)
            self._has_logger = True

    def to_env(self, batch: dict[str, Any]) -> dict[str, Any]:
        told = {"metrics_prefix_key": ("module_to_env_connector",)} if self._has_own else {}
        return dict(
            self._to_env(batch=batch, episodes=self.episodes.running, **self._always, **told)
        )


class ConnectorPreprocessor:
    """Runs the observation connectors themselves for a lean agent, which does the rest."""

    keeps_state = True

    def __init__(self, new_calls: Callable[[], PipelineCalls]) -> None:
        self._new_calls = new_calls
        self._calls = new_calls()

    def begin(self, resumes: bool) -> None:
        if resumes:
            self._calls.episodes.restart()
        else:
            self._calls = self._new_calls()

    def reset(self, slot: int, first: Step, dropped_action: Any) -> None:
        self._calls.episodes.start(slot, first, dropped_action)

    def observe(self, slot: int, step: Step, action: Any) -> None:
        self._calls.episodes.add(slot, step, action, None)

    def arrays(self, latest: Sequence[Step]) -> Sequence[np.ndarray]:
        return list(tree.flatten(self._calls.to_module()[Columns.OBS]))
