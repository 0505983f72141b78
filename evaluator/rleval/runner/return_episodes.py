"""Play the episodes for the return, outside the timing: once for each policy and precision."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence

from rleval.analysis.episodes import share_alike
from rleval.measure.samples import Delays, RunLog, Samples
from rleval.messages.notes import Note
from rleval.result.estimates import ReturnEpisodes
from rleval.runner.requests import request
from rleval.runner.schedule import Pace
from rleval.runner.session import Session
from rleval.runner.spec import RunSpec
from rleval.runner.worker import Worker

NO_ENV = Note("no-return", "There is no env to play in, so there is no return. Give --env.")


#: Given the episodes that each has played, the seconds since the timing began, and those that one
#: episode of them all takes. It returns how many more to play.
ChooseEpisodes = Callable[[int, float, float], int]


def play_return_episodes(
    session: Session, paces: Mapping[RunSpec, Pace], choose: ChooseEpisodes, start: float
) -> None:
    """Each run's log gets those of its policy and precision."""
    players = players_of(session, paces)
    played = 0
    seconds_each = 0.0
    while players and (more := choose(played, time.perf_counter() - start, seconds_each)):
        began = time.perf_counter()
        for player, runs in list(players.items()):
            log = session.logs[player]
            session.progress.show(f"{log.run.backend}: {played + more:,} episodes for the return")
            episodes = play_more(session, player, log.return_episodes, more)
            if episodes is None:
                options = session.plan.options
                if options.return_episodes or options.budget or not options.usual_episodes:
                    session.notes[player.policy].append(NO_ENV)
                del players[player]
            for run in runs:
                session.logs[run].return_episodes = episodes
        played += more
        seconds_each = (time.perf_counter() - began) / more


def players_of(session: Session, paces: Mapping[RunSpec, Pace]) -> dict[RunSpec, list[RunSpec]]:
    """For each policy and precision: the fastest run that acts as RLlib does, and all its runs."""
    alike: dict[tuple[int, str], list[RunSpec]] = {}
    for run in session.logs:
        alike.setdefault((run.policy, run.setup.target.precision), []).append(run)
    return {_player(runs, session.logs, paces): runs for runs in alike.values()}


def _player(
    runs: Sequence[RunSpec], logs: Mapping[RunSpec, RunLog], paces: Mapping[RunSpec, Pace]
) -> RunSpec:
    # An env's steps per second. For the network alone, one call serves one step.
    rates = {run: paces[run].steps_per_s * _envs(run) / run.size for run in runs}
    return max(_faithful(runs, logs), key=rates.__getitem__)


def _envs(run: RunSpec) -> int:
    return max(1, run.settings().envs_per_worker)


def _faithful(runs: Sequence[RunSpec], logs: Mapping[RunSpec, RunLog]) -> list[RunSpec]:
    """All have passed the agreement check. This leaves out those whose timed actions then strayed
    from RLlib's. Actions that are sampled, or rounded by a lower precision, cannot tell."""
    reference = next((logs[run] for run in runs if not run.setup.backend.lean), None)
    if reference is None or not reference.greedy or reference.run.precision != "fp32":
        return list(runs)
    return [run for run in runs if share_alike(reference, logs[run]) in (None, 1)]


def play_more(
    session: Session,
    run: RunSpec,
    earlier: ReturnEpisodes | None,
    episodes: int,
    delays: Delays | None = None,
) -> ReturnEpisodes | None:
    """The earlier ones, and so many more. None without an env."""
    log = session.logs[run]
    first = len(earlier.returns) if earlier else 0
    work = dataclasses.replace(
        log.work.unpaced(),
        seed=log.work.seed + first,
        first_episode=first,
        episodes=episodes,
        steps=None,
        seconds=None,
        record_actions=False,
        delays=delays,
    )
    shares = [dataclasses.replace(share, envs=_envs(run)) for share in run.shares(work)]
    requests = [request(Worker.whole_episodes, run.key, share) for share in shares]
    parts: list[Samples] = list(filter(None, session.ask(run, requests, starting=True)))
    played = sorted((each for part in parts for each in part.episodes), key=lambda e: e.number)
    if not played:
        return None
    so_far = ReturnEpisodes(
        backend=log.run.backend,
        first_seed=log.work.seed,
        returns=[each.total_reward for each in played],
        steps=[each.steps for each in played],
        cut_seeds=[work.seed + each.number for each in played if each.capped],
    )
    log.info_offered.update(*(part.info_offered for part in parts))
    for place, each in enumerate(played, first):
        if each.info:
            so_far.info[place] = each.info
        if each.policy_returns:
            so_far.policy_returns[place] = each.policy_returns
    if earlier:
        so_far.returns[:0] = earlier.returns
        so_far.steps[:0] = earlier.steps
        so_far.cut_seeds[:0] = earlier.cut_seeds
        so_far.info = earlier.info | so_far.info
        so_far.policy_returns = earlier.policy_returns | so_far.policy_returns
    return so_far
