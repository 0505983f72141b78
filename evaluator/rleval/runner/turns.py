"""Measure a session's runs: warm each up, then have them play their repeats in turns."""

import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from rleval.measure import warmup
from rleval.measure.cache_probe import USUAL_CHANGE
from rleval.measure.probe import UNDISTURBED, BestTimes
from rleval.measure.samples import Samples, Work
from rleval.messages.errors import RlevalError
from rleval.runner.best_probe import BestProbe
from rleval.runner.delay_curves import DelayCurves
from rleval.runner.load_tests import LoadTests
from rleval.runner.requests import Request, request
from rleval.runner.return_episodes import ChooseEpisodes, play_return_episodes
from rleval.runner.sample_file import SampleFile
from rleval.runner.schedule import TURNS_PER_BLOCK, ChooseRepeat, Pace, Schedule, repeats
from rleval.runner.session import Session
from rleval.runner.spec import RunSpec
from rleval.runner.worker import Worker
from rleval.system.cores import quietest_core


class Measurement:
    """Fills the session's logs. After a failure or Ctrl-C, they hold what was played until then."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._logs = session.logs
        self._progress = session.progress
        self._options = options = session.plan.options
        self._samples = SampleFile(Path(options.samples)) if options.samples else None
        self._best_probe = BestProbe("probe", UNDISTURBED)
        self._best_cache = BestProbe("cache-probe", USUAL_CHANGE)
        runs = session.plan.runs
        self._progress.parts = 1 + sum(1 + options.repeats + run.whole_episode for run in runs)

    def run(self, next_repeat: ChooseRepeat, more_episodes: ChooseEpisodes) -> None:
        is_complete = False
        try:
            self._measure(next_repeat, more_episodes)
            is_complete = True
        finally:
            if self._samples:
                self._samples.close(is_complete)

    def _measure(self, next_repeat: ChooseRepeat, more_episodes: ChooseEpisodes) -> None:
        paces = {run: self._warm_up(run) for run in self._logs}
        searches = {
            run: search
            for run, pace in paces.items()
            if run.setup.scenario
            and (search := run.setup.scenario.search(self._options, run.size, pace.steps_per_s))
        }
        if searches:
            LoadTests(self._session, paces, searches).run(next_repeat)
        else:
            start = time.perf_counter()
            self._play(paces, next_repeat, start)
            if any(run.setup.scenario and run.setup.scenario.plays_late for run in paces):
                DelayCurves(self._session, paces).run()
            else:
                play_return_episodes(self._session, paces, more_episodes, start)

    def _play(self, paces: Mapping[RunSpec, Pace], next_repeat: ChooseRepeat, start: float) -> None:
        schedule = Schedule(self._session.plan, paces)
        schedule.refuse_endless_steps()
        for run, log in self._logs.items():
            log.work = dataclasses.replace(log.work, is_probed=schedule.is_probed(run))
        with_episode = [run for run in self._logs if run.whole_episode]
        if schedule.has_short_turns and all(map(_times_whole_episode, self._logs)):
            schedule.choose_steps(seconds_timed=self._episodes_in_turns(schedule))
            with_episode = []
        for run, log in self._logs.items():
            log.work = schedule.work(run)
            log.turns_per_block = TURNS_PER_BLOCK if schedule.has_short_turns else None
        for repeat, chosen in repeats(next_repeat, start):
            runs = list(self._logs)
            if chosen.places is not None:
                runs = [runs[place] for place in sorted(chosen.places)]
            if repeat >= self._options.repeats:
                self._progress.parts += len(runs)
            self._progress.show(chosen.status)
            self._repeat(schedule, repeat, runs)
        for run in with_episode:
            self._whole_episode(run)
        self._best_probe.remember()
        self._best_cache.remember()

    def _warm_up(self, run: RunSpec) -> Pace:
        log = self._logs[run]
        limits = warmup.limits()
        self._progress.show(f"{log.run.backend}: warming up")
        requests = [request(Worker.warm_up, run.key, w, limits) for w in run.shares(log.work)]
        warmed = self._session.ask(run, requests, starting=True)
        first = warmed[0].samples
        log.run.startup["warmup_s"] = first.wall_ns / 1e9
        log.run.first_call_us = log.run.first_call_us or (first.first_call_ns or 0) / 1e3
        log.settled = all(each.settled for each in warmed)
        self._progress.advance()
        return Pace(
            steps_per_s=sum(each.steps_per_s for each in warmed),
            action_s=first.histograms["action"].percentile(50) / 1e9,
            may_pin=warmed[0].may_pin and run.setup.is_one_local_thread,
            has_replay=warmed[0].has_replay,
            times_replay=warmed[0].times_replay,
        )

    def _repeat(self, schedule: Schedule, repeat: int, runs: Sequence[RunSpec]) -> None:
        keeps = repeat < 2  # the second shows whether a run repeats itself
        works = {
            run: dataclasses.replace(self._logs[run].work, keep_actions=keeps, resumes=repeat > 0)
            for run in runs
        }
        self._take_turns(schedule, works, repeat, partial(self._keep, complete=True))

    def _episodes_in_turns(self, schedule: Schedule) -> float:
        """Each run's whole episode, timed like a repeat. Returns the seconds of the longest."""
        seconds = [0.0]

        def keep(run: RunSpec, samples: list[Samples]) -> None:
            self._logs[run].whole_episode = samples[0]
            seconds.append(samples[0].wall_ns / 1e9)

        self._progress.show("one whole episode")
        self._take_turns(schedule, {run: self._one_episode(run) for run in self._logs}, None, keep)
        return max(seconds)

    def _take_turns(
        self,
        schedule: Schedule,
        works: Mapping[RunSpec, Work],
        repeat: int | None,
        keep: Callable[[RunSpec, list[Samples]], None],
    ) -> None:
        """Until each run has played its work. `repeat` is None for the whole episodes."""
        core = None if all(run.workers for run in works) else quietest_core()
        spool = self._samples is not None and repeat is not None
        make_turn = schedule.episode_turn if repeat is None else schedule.turn
        done = dict.fromkeys(works, 0.0)
        turns: Counter[RunSpec] = Counter()
        armed: list[RunSpec] = []

        def arming(run: RunSpec) -> list[Request[Worker, None]]:
            return [request(Worker.arm, run.key, w, spool, True) for w in run.shares(works[run])]

        def arm(runs: Sequence[RunSpec]) -> None:
            self._session.ask_side_by_side({run: arming(run) for run in runs})
            armed.extend(runs)

        try:
            if schedule.has_short_turns:  # so that the turns of the first round are close in time
                # The first resets count in a repeat of episodes, so each then has the machine.
                resets_count = repeat is not None and any(w.episodes for w in works.values())
                together = [[run] for run in works] if resets_count else [list(works)]
                for runs in together:
                    arm(runs)
            for run in schedule.order(done, repeat or 0):
                if run not in armed:
                    arm([run])
                turn = make_turn(run, turns[run], core)
                turns[run] += 1
                self._session.groups[run.setup].play(run.key, turn, run.processes)
                replies = self._session.wait(run)
                if steps := [reply for reply in replies if not isinstance(reply, Samples)]:
                    done[run] = min(steps) / run.size / (works[run].steps or 1)
                    continue
                armed.remove(run)
                del done[run]
                keep(run, replies)
                self._best_probe.see(replies[0].best_probe_ns, run)
                self._best_cache.see(replies[0].best_cache_ns)
                for each, log in self._logs.items():
                    work_ns = self._best_probe.ns_beside(each)
                    log.best_times = BestTimes(work_ns, self._best_cache.ns) if work_ns else None
                self._progress.advance()
        except (RlevalError, KeyboardInterrupt):
            self._session.close_workers()
            for run in armed:
                self._rescue(run)
            raise

    def _rescue(self, run: RunSpec) -> None:
        with contextlib.suppress(RlevalError):
            group = self._session.groups[run.setup]
            snapshots = [group.snapshot(worker, run.key) for worker in range(run.processes)]
            if any(snapshots):
                self._keep(run, [s or Samples() for s in snapshots], complete=False)

    def _keep(self, run: RunSpec, samples: list[Samples], complete: bool) -> None:
        log = self._logs[run]
        for part in samples:
            part.complete = complete
            if log.repeats:  # every repeat replays the same episodes
                part.episodes = []
        log.repeats.append(samples)
        if self._samples:
            place = list(self._logs).index(run)
            for worker in range(len(samples)):
                read = partial(self._session.groups[run.setup].spool, worker, run.key)
                number = worker + 1 if run.workers else 0
                self._samples.append(place, log.run, len(log.repeats) - 1, number, read)

    def _one_episode(self, run: RunSpec) -> Work:
        seconds = self._session.plan.episode_seconds
        if self._options.max_seconds:  # the episodes together get half of it
            seconds = min(seconds, self._options.max_seconds / 2 / len(self._logs))
        work = self._logs[run].work.unpaced()
        return dataclasses.replace(work, episodes=1, steps=None, seconds=seconds, keep_actions=True)

    def _whole_episode(self, run: RunSpec) -> None:
        log = self._logs[run]
        self._progress.show(f"{log.run.backend}: one whole episode")
        # A scenario may have to build a loop for it first, which counts as start-up.
        call = request(Worker.whole_episodes, run.key, self._one_episode(run))
        log.whole_episode = self._session.ask(run, [call], starting=True)[0]
        self._progress.advance()


def _times_whole_episode(run: RunSpec) -> bool:
    scenario = run.setup.scenario
    return bool(run.whole_episode and scenario and scenario.times_whole_episode)
