"""The envs that one policy has open in one worker."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rleval.envs.factory import EnvFactory
from rleval.envs.vector import FirstOfVector
from rleval.envs.wrappers import is_all_stock
from rleval.inputs.inputs import Inputs, RunEnvs
from rleval.measure.env_batch import EnvBatch

#: In place of a run's number.
RECORDING = -1


class RealEnvs(Inputs):
    """Runs take turns in the middle of episodes, so each gets envs of its own.

    Some simulators take long to start, so the env that was recorded on plays too.
    """

    is_real_env = True

    def __init__(self, factory: EnvFactory, first: Any) -> None:
        self.about = factory.describe(first)
        super().__init__("env", lambda: self._envs(RECORDING, 1)[0], self.about)
        self.may_share = not is_all_stock(first)
        self.is_vector = isinstance(first, FirstOfVector)
        self._factory = factory
        self._runs = 0
        self._open: dict[int, Sequence[Any]] = {RECORDING: [first]}

    def several(self, count: int) -> RunEnvs:
        envs = partial(self._envs, self._runs, count)
        self._runs += 1
        if not self.one_run_at_a_time:
            envs()
        return envs

    def _envs(self, run: int, count: int) -> Sequence[Any]:
        if run in self._open:
            return self._open[run]
        if self.one_run_at_a_time:
            self.close()
        if self.is_vector and count > 1:
            rows = self._factory.make_vector(count)
            self._open[run] = EnvBatch(rows, rows.vector.single_observation_space)
        else:
            envs = list(self._open.get(RECORDING, ()) if run == 0 else ())
            self._open[run] = envs  # now, so that all are closed if a later one fails
            envs.extend(map(self._factory.make, range(len(envs), count)))
        return self._open[run]

    def close(self) -> None:
        runs = list(self._open.values())
        self._open.clear()
        every = (each for envs in runs for each in ([envs] if isinstance(envs, EnvBatch) else envs))
        for env in {id(each): each for each in every}.values():
            if hasattr(env, "close"):
                env.close()
