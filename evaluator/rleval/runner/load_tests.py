"""Play the schedules that each run's search asks for. The runs take turns, a schedule at a time."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from itertools import count

from rleval.analysis import load_search
from rleval.analysis.load_search import LoadSearch, Schedules
from rleval.measure.samples import Load, Samples
from rleval.runner.repeat import Turn
from rleval.runner.requests import request
from rleval.runner.schedule import ChooseRepeat, Pace, balanced, repeats
from rleval.runner.session import Session
from rleval.runner.spec import RunSpec
from rleval.runner.worker import Worker
from rleval.system.cores import quietest_core


class LoadTests:
    def __init__(
        self,
        session: Session,
        paces: Mapping[RunSpec, Pace],
        searches: Mapping[RunSpec, LoadSearch],
    ) -> None:
        self._session = session
        self._paces = paces
        self._searches = searches
        for run, search in searches.items():
            log = session.logs[run]
            log.work = dataclasses.replace(log.work.unpaced(), steps=None, envs=run.size)
            log.loads = search.log

    def run(self, next_repeat: ChooseRepeat) -> None:
        progress = self._session.progress
        progress.parts += len(self._searches)
        repeat = 0
        start = time.perf_counter()
        kept_free = load_search.CONFIRM_SECONDS * len(self._searches)
        for repeat, chosen in repeats(next_repeat, start - kept_free):
            if repeat >= self._session.plan.options.repeats:
                progress.parts += len(self._searches)
            progress.show(chosen.status)
            self._in_turns(LoadSearch.repeat, repeat)
        if limit := self._session.plan.options.max_seconds:
            for search in self._searches.values():
                search.seconds = (limit - (time.perf_counter() - start)) / len(self._searches)
        progress.show("confirming")
        self._in_turns(LoadSearch.conclude, repeat + 1)

    def _in_turns(self, part: Callable[[LoadSearch], Schedules], first_round: int) -> None:
        core = quietest_core()
        playing = {run: part(search) for run, search in self._searches.items()}
        last: dict[RunSpec, Samples] = {}
        for number in count(first_round):
            if not playing:
                return
            for run in balanced(list(playing), number):
                try:
                    load = playing[run].send(last[run]) if run in last else next(playing[run])
                except StopIteration:
                    del playing[run]
                    self._session.progress.advance()
                else:
                    last[run] = self._serve(run, load, core, is_first=run not in last)

    def _serve(self, run: RunSpec, load: Load, core: int | None, is_first: bool) -> Samples:
        session = self._session
        work = dataclasses.replace(session.logs[run].work, load=load)
        session.ask(run, [request(Worker.arm, run.key, work, False, is_first)])
        turn = Turn(core=core if self._paces[run].may_pin else None)
        (samples,) = session.ask(run, [request(Worker.play, run.key, turn)])
        assert isinstance(samples, Samples), "a schedule is played in one turn"
        return samples
