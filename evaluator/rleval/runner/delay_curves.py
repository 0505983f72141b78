"""Play the same episodes at each delay, until it is settled up to which one the return holds."""

import math
import time
from collections.abc import Mapping

from rleval.analysis.delays import (
    measured_delays,
    outcome_at,
    paired_change,
    stops_the_verdict,
    with_episodes,
)
from rleval.measure.samples import Delays, RunLog
from rleval.messages.codes import MASKED_ACTION
from rleval.messages.errors import RunFailed
from rleval.messages.text import counted
from rleval.options.declarations import (
    FEWEST_CHECKED_EPISODES,
    MAX_LISTED_EPISODES,
    USUAL_MAX_SECONDS,
)
from rleval.result.estimates import ReturnEpisodes
from rleval.result.fields import Outcome
from rleval.result.histogram import Histogram
from rleval.result.model import Run
from rleval.runner.return_episodes import play_more, players_of
from rleval.runner.schedule import Pace
from rleval.runner.session import Session
from rleval.runner.spec import RunSpec

#: Without --delay-steps, these are played in turn.
USUAL_DELAYS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
#: With too few episodes for a clear fall, so many low returns in a row end the curve.
LOW_IN_A_ROW = 3
#: Under --max-seconds, the first round has so many episodes. Later ones grow by at most the
#: factor, since their time is only an estimate.
FIRST_ROUND, GROWTH = 2, 4


class DelayCurves:
    """All policies play the same seeds and delays, so that their curves compare."""

    def __init__(self, session: Session, paces: Mapping[RunSpec, Pace]) -> None:
        self._session = session
        self._options = options = session.plan.options
        self._players = players_of(session, paces)
        self._delays = sorted({0, *(options.delay_steps or ())})
        self._first_look = self._next_look = options.return_episodes or FEWEST_CHECKED_EPISODES
        self._played = 0
        self._start = time.perf_counter()
        for player, runs in self._players.items():
            for run in runs:
                session.logs[run].late_episodes = session.logs[player].late_episodes
        self._measured = {
            run: _delays_of(session.logs[run], options.rate, options.extra_ms)
            for runs in self._players.values()
            for run in runs
            if options.rate
        }

    def run(self) -> None:
        while more := self._more_episodes():
            self._played += more
            self._play_round()
            while self._goes_further():
                self._delays.append(USUAL_DELAYS[len(self._delays)])
                self._play_round()

    def _seconds_left(self) -> float:
        """Without --max-seconds, the first look is reached however long that takes."""
        usual = USUAL_MAX_SECONDS if self._next_look > self._first_look else math.inf
        return (self._options.max_seconds or usual) - (time.perf_counter() - self._start)

    def _more_episodes(self) -> int:
        if self._played == self._next_look:
            if self._options.return_episodes or all(map(self._is_settled, self._players)):
                return 0
            self._next_look = min(2 * self._played, MAX_LISTED_EPISODES)
        wanted, left = self._next_look - self._played, self._seconds_left()
        if math.isinf(left):
            return wanted
        if not self._played:
            return min(wanted, FIRST_ROUND)
        fitting = math.floor(left / (time.perf_counter() - self._start) * self._played)
        return max(min(wanted, fitting, self._played * (GROWTH - 1)), 0)

    def _run_at_each_delay(self, player: RunSpec) -> list[Run]:
        log = self._session.logs[player]
        return [with_episodes(log.run, each) for each in log.late_episodes.values()]

    def _outcomes(self, player: RunSpec) -> list[Outcome]:
        base, *late = self._run_at_each_delay(player)
        share = self._options.tolerance / 100
        return [outcome_at([base], [each], share, self._first_look, len(late))[0] for each in late]

    def _is_settled(self, player: RunSpec) -> bool:
        session, policy = self._session, player.policy
        notes = [*session.plan.jobs[policy].saved.notes, *session.notes[policy]]
        if any(stops_the_verdict(note, self._options.accept) for note in notes):
            return True  # no number of episodes removes a doubt
        first_not_passed = next((each for each in self._outcomes(player) if each != "passed"), None)
        return first_not_passed != "cannot judge"

    def _goes_further(self) -> bool:
        if self._options.delay_steps or len(self._delays) == len(USUAL_DELAYS):
            return False
        has_time = len(self._delays) == 1 or self._seconds_left() > 0
        return has_time and not all(map(self._has_ended, self._players))

    def _has_ended(self, player: RunSpec) -> bool:
        log = self._session.logs[player]
        if self._delays[-1] >= max(log.late_episodes[self._delays[-1]].steps):
            return True  # no second action arrived, so a longer delay changes nothing
        base, *late = self._run_at_each_delay(player)
        changes = [paired_change([base], [each]) for each in late]
        is_low = [-100 * each.value > self._options.tolerance * abs(each.base) for each in changes]
        in_a_row = LOW_IN_A_ROW if self._played >= self._first_look else 1
        return "failed" in self._outcomes(player) or sum(is_low[-in_a_row:]) == in_a_row

    def _play_round(self) -> None:
        """Bring every delay up to the episodes played."""
        logs = self._session.logs
        for player, runs in self._players.items():
            curve = logs[player].late_episodes
            for steps in self._delays:
                curve[steps] = self._play(player, curve.get(steps), Delays((steps,)))
                for run in runs:
                    logs[run].return_episodes = curve[0]
            for run in runs if self._options.rate else ():
                self._play_in_real_time(player, run)

    def _play_in_real_time(self, player: RunSpec, run: RunSpec) -> None:
        log, delays = self._session.logs[run], self._measured[run]
        same = log.late_episodes.get(delays.steps[0]) if len(delays.steps) == 1 else None
        earlier = log.in_real_time[1] if log.in_real_time else None
        log.in_real_time = delays, same or self._play(player, earlier, delays)

    def _play(
        self, player: RunSpec, earlier: ReturnEpisodes | None, delays: Delays
    ) -> ReturnEpisodes:
        if earlier and len(earlier.returns) == self._played:
            return earlier
        options = self._options
        late = f"a delay of {counted(delays.steps[0], 'step')}"
        late = late if len(delays.steps) == 1 else "the measured delays"
        self._session.progress.show(f"{counted(self._played, 'episode')} with {late}")
        delays = delays._replace(
            pipelined=options.pipelined, allows_masked=MASKED_ACTION in options.accept
        )
        more = self._played - (len(earlier.returns) if earlier else 0)
        try:
            episodes = play_more(self._session, player, earlier, more, delays)
        except RunFailed as error:
            if any(delays.steps):
                raise error.changed(cause=f"With {late}: {error.cause}") from None
            raise
        assert episodes, "this command plays only real envs"
        return episodes


def _delays_of(log: RunLog, rate_hz: float, extra_ms: float) -> Delays:
    responses = Histogram()
    for parts in log.repeats:
        responses.merge(parts[0].histograms["response"])
    return measured_delays(responses, rate_hz, extra_ms)
