"""`rleval latency`: one env, one action at a time."""

from rleval.analysis.findings.bottleneck import bottleneck
from rleval.analysis.times import shown_time, time_alone
from rleval.measure.samples import RunLog
from rleval.messages.figures import figure
from rleval.options.declarations import Options
from rleval.pipeline.policy_loop import policy_loop
from rleval.pipeline.steps import Built, Pipeline
from rleval.report import answers, side_by_side, speed, tables
from rleval.report.view import OVERVIEW_PLOTS, View, for_one_policy, for_several_policies
from rleval.result.model import Result, Run
from rleval.result.names import measured
from rleval.scenarios.scenario import Layout, Scenario


class LatencyScenario(Scenario):
    name = "latency"
    has_typical_time = True

    def layouts(self, options: Options) -> list[Layout]:
        if options.steps or options.episodes:
            return [Layout()]
        # Without an env, an episode tells nothing, unless its actions are wanted.
        return [Layout(whole_episode=options.record_actions or not options.without_env)]

    def build_loop(self, pipeline: Pipeline, size: int) -> Built:
        built = policy_loop(pipeline, size)
        built.times_replay = not pipeline.job.no_env  # without an env, the loop is a replay itself
        return built

    def summarize(self, log: RunLog) -> Run:
        run = super().summarize(log)
        if run.steps and run.env is None:
            _leave_out_env(run, log)
        elif run.steps:
            run.bottleneck = bottleneck(run)
        return run

    def answer(self, result: Result) -> list[str]:
        runs = measured(result)
        best = min(runs, key=lambda run: shown_time(run, result).value)
        sentences = [speed.of_the_best(best, speed.time_per_call(best, result), runs, result)]
        action = best.latency_us["action"]
        alone = best.latency_us.get("action_alone", action)
        if helped := speed.whether_more_helped(best, runs):
            sentences.append(" ".join(helped))
        elif alone != action and (alone_us := time_alone(best)):
            sentences.append(f"Back to back, without the env, it takes {figure(alone_us)} us.")
        return sentences

    def in_conclusion(self, result: Result) -> list[str]:
        return []  # the conclusion's own sentences are about these runs

    def view(self) -> View:
        overview = for_several_policies(side_by_side.overview)
        first = [overview, side_by_side.members, side_by_side.comparisons]
        first += [tables.action, tables.budget, tables.deadline]
        return View.of_tables(
            answers.answer,
            main=[
                *first,
                for_one_policy(tables.phases),
                tables.policies,
                for_one_policy(tables.first_episodes),
                for_one_policy(tables.returns_of_several_episodes),
            ],
            every=[
                *first,
                *(tables.distribution, tables.alone, tables.loop, tables.phases, tables.policies),
                *(tables.episodes, tables.returns_of_several_episodes, *tables.ABOUT_RUNS),
            ],
            plots=(*OVERVIEW_PLOTS, "phases", "distribution", "over-time"),
        )


def _leave_out_env(run: Run, log: RunLog) -> None:
    """No real env ran. Count its stand-in's time as `other`, and drop the returns."""
    costs = [run.seconds, *(r.seconds for r in run.repeats), *(p.us_per_step for p in run.series)]
    for by_phase in costs:
        other = by_phase["other"] + by_phase["env"] + by_phase["reset"]
        by_phase.update(other=other, env=0, reset=0)
    del run.latency_us["env"]
    del run.distributions["env"]
    for name in list(run.intervals):
        if name.startswith(("env", "episodes")):
            del run.intervals[name]
    if not log.work.rate_hz:  # then the action was alone all along
        run.latency_us["action_alone"] = run.latency_us["action"]
        for name in [name for name in run.intervals if name.startswith("action_")]:
            run.intervals[name.replace("action", "action_alone")] = run.intervals[name]
    run.mean_return = None
    run.episodes_per_s = 0
    run.episode_totals = {}
    kept = run.episodes if log.work.record_actions else []
    run.episodes = [episode.model_copy(update={"env_s": 0.0}) for episode in kept]
