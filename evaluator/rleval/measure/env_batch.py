"""Envs that only step together, in the form that the loops know: one env for each slot."""

from collections.abc import Sequence
from typing import Any, Protocol

from rleval.measure.agent import Step
from rleval.measure.heartbeat import ENV, PHASE, RESET
from rleval.measure.ledger import Ledger
from rleval.messages.errors import BadInput

#: A batch takes one seed and counts up from it, so the workers' seeds lie this far apart.
WORKER_SEEDS_APART = 1_000_000


class Together(Protocol):
    """It resets a finished env at the next step, and ignores the action for it."""

    size: int

    def reset_all(self, seed: int) -> list[Step]: ...

    def step_all(self, actions: Sequence[Any]) -> list[Step]: ...

    def close(self) -> None: ...


class Row:
    """One env of a batch. It hands out its part of what the batch last did."""

    def __init__(self, observation_space: Any) -> None:
        self.observation_space = observation_space
        self.latest: Step = (None, 0.0, False, False, {})
        self.is_first = True
        self.share_ns = 0
        self._ns = 0

    def own_clock(self) -> int:
        """Each call takes an equal share of the batch's time."""
        return self._ns

    def reset(self, seed: int) -> tuple[Any, Any]:
        if not self.is_first:
            raise BadInput(
                "An episode reached --max-episode-steps, and a vector env cannot end just one.",
                "Raise --max-episode-steps, or use --envs-per-worker 1.",
            )
        self._ns += self.share_ns
        return self.latest[0], self.latest[4]

    def step(self, action: Any) -> Step:
        self._ns += self.share_ns
        return self.latest


class EnvBatch(list[Row]):
    """Only its first episodes get a seed. The later ones follow from the batch's own generators."""

    def __init__(self, envs: Together, observation_space: Any) -> None:
        super().__init__(Row(observation_space) for _ in range(envs.size))
        self._envs = envs

    def begin(self, ledger: Ledger) -> None:
        self._ledger = ledger
        ledger.cells[PHASE] = RESET
        start = ledger.clock()
        seed = ledger.work.seed + ledger.work.worker * WORKER_SEEDS_APART
        self._hand_out(self._envs.reset_all(seed), start, all_first=True)

    def step_together(self, actions: Sequence[Any]) -> None:
        self._ledger.cells[PHASE] = ENV
        start = self._ledger.clock()
        self._hand_out(self._envs.step_all(actions), start, all_first=False)

    def _hand_out(self, steps: Sequence[Step], start: int, all_first: bool) -> None:
        share_ns = (self._ledger.clock() - start) // len(self)
        for row, step in zip(self, steps, strict=True):
            row.is_first = all_first or bool(row.latest[2] or row.latest[3])
            row.latest = step
            row.share_ns = share_ns

    def close(self) -> None:
        self._envs.close()
