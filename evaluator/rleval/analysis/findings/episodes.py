"""The rules about episodes that were cut short."""

from collections.abc import Iterator

from rleval.analysis.findings.registry import Found, named_runs, rule
from rleval.messages.text import counted
from rleval.options.declarations import MAX_LISTED_EPISODES, declared_for
from rleval.result.model import Result, Run

#: An episode that runs out of time counts as endless from this length on.
ENDLESS_STEPS = 10_000


def _out_of_time(result: Result) -> Iterator[tuple[Run, str, int]]:
    """Each run whose one whole episode was cut by the clock, that news, and its steps."""
    if result.options.keys() & {"steps", "episodes"} or result.status != "complete":
        return
    for name, run in named_runs(result):
        first = run.episodes[0] if run.episodes and not run.per_worker else None
        if first and not first.has_ended:
            news = f"Episode 0 of {name} had not ended after {first.steps:,} steps"
            yield run, f"{news}, when its time was up.", first.steps


def _capped(result: Result) -> Iterator[tuple[Run, str]]:
    """Each run with an episode that reached --max-episode-steps, and that news."""
    for name, run in named_runs(result):
        if capped := next((episode for episode in run.episodes if episode.capped), None):
            where = f"at {capped.steps:,} steps by --max-episode-steps"
            yield run, f"Episode {capped.index} of {name} was cut {where}."


@rule("endless-episode")
def endless_episode(result: Result) -> Iterator[Found]:
    fix = "Give the env a time limit (gymnasium.wrappers.TimeLimit), or RLlib's evaluation hangs."
    for run, news in _capped(result):
        if not run.env_has_time_limit:
            unknown = "Raise that to see whether it ends by itself."
            advice = unknown if "max_episode_steps" in result.options else fix
            yield Found(f"{news} {advice}", episodes=run.episode_totals["capped"])
    for run, news, steps in _out_of_time(result):
        if steps >= ENDLESS_STEPS and not run.env_has_time_limit:
            yield Found(f"{news} {fix}", steps=steps)


@rule("cut-return")
def cut_return(result: Result) -> Iterator[Found]:
    for run, news in _capped(result):
        if run.env_has_time_limit:
            message = f"{news} Its return is not that of a whole episode."
            yield Found(message, episodes=run.episode_totals["capped"]).about(run.label)
    for name, run in named_runs(result):
        if cut := run.cut_episodes:
            yield Found(
                f"The mean return of {name} counts {counted(cut, 'episode')} that "
                "--max-episode-steps cut, so it may not be that of whole episodes.",
                episodes=cut,
            ).about(run.label)


@rule("long-episode")
def long_episode(result: Result) -> Iterator[Found]:
    if not any(e.has_ended for run in result.runs for e in run.episodes):
        for run, news, steps in _out_of_time(result):
            if steps < ENDLESS_STEPS or run.env_has_time_limit:
                if "episodes" in declared_for(result.command):
                    yield Found(f"{news} --episodes 1 plays it to its end.", steps=steps)
                else:
                    yield Found(news, steps=steps)


@rule("episodes-cut")
def episodes_cut(result: Result) -> Iterator[Found]:
    for _, run in named_runs(result):
        if (count := run.episode_totals.get("complete", 0)) > MAX_LISTED_EPISODES:
            yield Found(
                f"Only the first {MAX_LISTED_EPISODES:,} of {count:,} episodes are listed; "
                "episode_totals covers all.",
                listed=MAX_LISTED_EPISODES,
            )
