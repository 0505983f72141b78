"""What a command is to measure."""

import dataclasses
from dataclasses import dataclass

from evaluator.options import Options
from evaluator.result.model import Run
from evaluator.sources.spec import Job, Setup


@dataclass(frozen=True)
class RunSpec:
    """One row of the result, before it is measured."""

    setup: Setup
    workers: int = 0
    #: Envs per worker, or for the network alone the batch size.
    size: int = 1
    #: Also play one episode to its end, apart from the timed repeats.
    whole_episode: bool = False

    @property
    def processes(self) -> int:
        return max(1, self.workers)

    @property
    def slots(self) -> int:
        return self.processes * self.size

    def settings(self) -> Run:
        return Run(
            **dataclasses.asdict(self.setup.target),
            workers=self.workers,
            envs_per_worker=self.size if self.setup.scenario.closed_loop else 0,
            batch_size=self.size,
        )


@dataclass(frozen=True)
class Plan:
    job: Job
    runs: list[RunSpec]
    options: Options
    #: A whole episode is cut after this long.
    episode_seconds: float = 30.0
