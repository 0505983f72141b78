"""The returns of RLlib and of a file, in the same episodes."""

import time
from functools import partial

from rleval.measure.agent import Agent
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop
from rleval.measure.samples import Work
from rleval.pipeline.steps import Pipeline

#: At most so many episodes. No later one starts after this long.
EPISODES, SECONDS = 10, 15
#: An episode is given up after this long.
EPISODE_SECONDS = 30


def paired_returns(pipeline: Pipeline, file: Agent) -> tuple[list[float], list[float]]:
    """RLlib's and the file's, of the episodes that both ended."""
    agents = pipeline.rllib.serial_agent(), file
    returns: tuple[list[float], list[float]] = [], []
    end = time.monotonic() + SECONDS
    for episode in range(EPISODES):
        pair = []
        for agent in agents:
            if (earned := _return_of(pipeline, agent, episode)) is None:
                return returns
            pair.append(earned)
        for own, earned in zip(returns, pair, strict=True):
            own.append(earned)
        if time.monotonic() > end:
            break
    return returns


def _return_of(pipeline: Pipeline, agent: Agent, episode: int) -> float | None:
    asked, inputs = pipeline.job.work, pipeline.source.inputs
    work = Work(
        asked.seed + episode,
        episodes=1,
        seconds=EPISODE_SECONDS,
        max_episode_steps=asked.max_episode_steps,
        first_episode=episode,
    )
    ledger = Ledger(work, pipeline.heartbeat.cells)
    inputs.playing(partial(closed_loop, agent), lambda: [inputs.one()])(ledger)(None)
    ended = [each for each in ledger.close().episodes if each.complete or each.capped]
    return ended[0].total_reward if ended else None
