"""How often each check is wrong: rleval's own stopping rule and judge, on made-up measurements.

The tests run a few draws of each. Run this file for many, which takes some minutes.
"""

import functools

import fakes
import numpy as np

from rleval.analysis.checks.rule import worst_outcome
from rleval.analysis.judging import judge
from rleval.api.stopping import StoppingRule
from rleval.measure.samples import RunLog, Samples, Work
from rleval.options.declarations import Effect
from rleval.options.reading import read_options
from rleval.options.scenario_table import find_scenario
from rleval.result.estimates import ReturnEpisodes
from rleval.result.model import Result, Run

SETTINGS = {"backend": "onnx", "device": "cpu", "precision": "fp32", "threads": 1, "workers": 0}
REPEAT_SECONDS = 2


def command(actions_us, returns=None, groups=None, episode_seconds=0.02, **given):
    """The judged result of `latency`. By label, `actions_us` draws the times of one repeat.

    `returns` draws, for so many more episodes, a row of returns for each policy.
    """
    options = read_options("latency", given)
    settings = SETTINGS | {"envs_per_worker": 1, "batch_size": 1, "env": "Fake-v0"}
    logs = [RunLog(Run(label=label, **settings), Work()) for label in actions_us]
    facts = [{"label": k} | ({"group": groups[k]} if groups else {}) for k in actions_us]

    def so_far():
        runs = fakes.summarize_runs([(find_scenario("latency"), log) for log in logs])
        result = Result(command="latency", runs=runs, checkpoint=facts[0], checkpoints=facts)
        result.options, result.flags = options.with_effect(Effect.RECORDED), options.flags
        judge(result, options)
        return result

    rule, seconds = StoppingRule(so_far, options, is_shown=False), 0
    while rule.next_repeat(len(logs[0].repeats), seconds, REPEAT_SECONDS):
        seconds += REPEAT_SECONDS
        for log, draw in zip(logs, actions_us.values(), strict=True):
            log.repeats.append([_samples(draw())])
    earned = np.empty((len(logs), 0))
    while more := rule.more_episodes(earned.shape[1], seconds, episode_seconds):
        seconds += more * episode_seconds
        earned = np.hstack([earned, returns(more)])
        for log, own in zip(logs, earned.tolist(), strict=True):
            log.return_episodes = ReturnEpisodes(
                backend="onnx", first_seed=0, returns=own, steps=[]
            )
    return so_far()


def _samples(actions_us):
    ns = (actions_us * 1000).astype(np.int64)
    samples = Samples(wall_ns=int(ns.sum()), steps=len(ns), complete=True)
    samples.ns["forward"] = samples.wall_ns
    for name in ("action", "env"):
        samples.histograms[name].add(ns)
    return samples


def timing(rng, us=100, noise=0.01, spread=0.05, calls=20):
    """`noise` is between repeats, and `spread` between calls."""
    return lambda: us * rng.lognormal(0, noise) * rng.lognormal(0, spread, calls)


def slowdown(rng, factor, noise):
    times = {"old": timing(rng), "new": timing(rng, 100 * factor, noise)}
    return command(times, fail_if_slower=10)


def many_slowdowns(rng, policies, noise):
    """All are equally fast, and no slowdown is allowed."""
    times = {str(i): timing(rng, noise=noise) for i in range(policies)}
    return command(times, fail_if_slower=0, repeats=5)


def group_slowdown(rng, factor, sizes, scatter):
    groups = {f"{g}{i}": g for g, size in zip("ab", sizes, strict=True) for i in range(size)}
    times = {
        label: timing(rng, 100 * rng.lognormal(0, scatter) * (factor if group == "b" else 1))
        for label, group in groups.items()
    }
    return command(times, groups=groups, fail_if_slower=10)


def budget(rng, statistic, factor, noise, spread):
    """The true figure over all calls is `factor` times the limit."""
    sigma = np.hypot(noise, spread)
    true_us = 100 * np.exp({"p50": 0, "mean": sigma**2 / 2, "p99": 2.3263 * sigma}[statistic])
    times = {"only": timing(rng, 100, noise, spread, calls=200)}
    return command(times, budget=f"{statistic}={true_us / factor}us")


def _return_gate(rng, returns, **flags):
    times = {"old": timing(rng), "new": timing(rng)}
    return command(times, returns, fail_if_return_drops=10, repeats=2, **flags)


def successes(rng, before, after, paired=True, **flags):
    def returns(count):
        luck = rng.random((2, count))
        return np.array([luck[0] < before, luck[0 if paired else 1] < after], float)

    return _return_gate(rng, returns, **flags)


def crashes(rng, fall, cost, **flags):
    """The old policy always earns 500. The new one now and then loses `cost`."""

    def returns(count):
        return 500 - cost * np.array([np.zeros(count), rng.random(count) < fall * 500 / cost])

    return _return_gate(rng, returns, **flags)


def scattered_returns(rng, fall, noise, **flags):
    means = np.array([[100], [100 - 100 * fall]])
    return _return_gate(rng, lambda count: rng.normal(means, noise, (2, count)), **flags)


def group_returns(rng, means, sizes, scatters, **flags):
    """A group for each of `means`. Its members' true returns scatter around that."""
    names = [str(group) for group, size in enumerate(sizes) for _ in range(size)]
    groups = {f"{name}.{i}": name for i, name in enumerate(names)}
    own = np.concatenate([rng.normal(*each) for each in zip(means, scatters, sizes, strict=True)])

    def returns(count):
        return rng.normal(own[:, None], 5, (len(own), count))

    return command({label: timing(rng) for label in groups}, returns, groups, repeats=2, **flags)


def share(simulate, outcome, draws, *arguments, **flags):
    """Of seeded commands: those with this outcome, or with the finding of this code."""
    results = (simulate(np.random.default_rng(seed), *arguments, **flags) for seed in range(draws))
    return np.mean(
        [
            outcome in (worst_outcome(each.checks), *(finding.code for finding in each.findings))
            for each in results
        ]
    )


class PausingClock(fakes.RunningClock):
    """`work` stops for `pause_ms` in every `period_s`, as a server's garbage collector might."""

    def __init__(self, service_us, pause_ms, period_s, first_s):
        super().__init__(service_us / 2000)
        self.service_us, self.pause_us, self.period_ns = service_us, 1e3 * pause_ms, 1e9 * period_s
        self.next_pause, self.readings = self.ns + 1e9 * first_s, 0

    def __call__(self):
        self.readings += 1  # while the server only spins, the clock can take larger steps
        self.ns += 1 if self.readings < 8 else round(self.service_us * 50)
        return self.ns

    def work(self, requests):
        self.readings = 0
        if self.pause_us and self.ns >= self.next_pause:
            self.next_pause = self.ns + self.period_ns
            return self.service_us + self.pause_us
        return self.service_us


def served(seed, service_ms, budget_ms, per_s=None, pause_ms=0, period_s=1):
    """The run of `capacity`, for a server that answers one request at a time."""
    clock = PausingClock(1e3 * service_ms, pause_ms, period_s, period_s * (seed % 20 + 0.5) / 20)
    load = {"agents": round(10 * per_s), "rate": 0.1} if per_s else {}
    log = fakes.capacity_log(
        clock.work, clock=clock, seed=seed, budget=f"p99={budget_ms}ms", **load
    )
    return fakes.capacity(log)[0].runs[0]


@functools.cache
def _gaps():
    return np.random.default_rng(0).exponential(1000, 2_000_000)


def true_p99_ms(service_ms, per_s):
    """Lindley's recursion for one server, in closed form."""
    walk = np.cumsum(service_ms - _gaps() / per_s)
    return np.quantile(walk - np.minimum.accumulate(np.minimum(walk, 0)), 0.99) + service_ms


SERVERS = [(1, 5), (1, 20), (1, 50), (0.1, 5), (10, 200), (2, 20)]
OVERLOADS = [(1, 20, 920), (1, 50, 990), (10, 200, 98)]
PAUSES = [(50, 2), (125, 5)]
SLOW_ENV = {"episode_seconds": 1}
#: Each is at its limit or beyond it, and so must not pass.
VIOLATIONS = [
    *((slowdown, (f, noise), {}) for f in (1.1, 1.2) for noise in (0.02, 0.3)),
    *((group_slowdown, (1.1, sizes, 0.05), {}) for sizes in ((3, 3), (5, 2), (1, 4))),
    *(
        (budget, (s, 1, *noise), {})
        for s in ("p50", "mean", "p99")
        for noise in ((0.01, 0.1), (0.3, 1))
    ),
    *((successes, (1, 0.9), flags) for flags in ({}, SLOW_ENV)),
    *((successes, (0.8, 0.72, paired), {}) for paired in (True, False)),
    *((crashes, (0.1, cost), {}) for cost in (500, 3500)),
    *((scattered_returns, (0.1, noise), {}) for noise in (1, 100)),
    *(
        (group_returns, ((100, 90), *each), {"fail_if_return_drops": 10})
        for each in (((3, 3), (5, 5)), ((5, 2), (2, 6)))
    ),
]
#: Each is well within its limit.
SOUND = [
    (slowdown, (1, 0.02), {}),
    (slowdown, (1, 0.08), {}),
    (budget, ("p99", 0.5, 0.05, 0.3), {}),
    (successes, (1, 1), SLOW_ENV),
    (scattered_returns, (0, 20), {}),
]
#: Nothing differs, so this outcome is a false alarm.
ALARMS = [
    ("failed", many_slowdowns, (12, 0.1), {}),
    ("return-drops", group_returns, ([100] * 12, [3] * 12, [20] * 12), {"return_episodes": 100}),
]


def main(draws=1000):
    cases = [("passed", *each) for each in (*VIOLATIONS, *SOUND)] + ALARMS
    for outcome, simulate, arguments, flags in cases:
        count = draws // 4 if (outcome, simulate, arguments, flags) in ALARMS else draws
        found = share(simulate, outcome, count, *arguments, **flags)
        print(f"{simulate.__name__}{arguments} {flags or ''}: {outcome} {found:.1%}", flush=True)


def capacities(seeds=20):
    for service, limit in SERVERS:
        runs = [served(seed, service, limit) for seed in range(seeds)]
        rates = [run.capacity.requests_per_s.value for run in runs]
        held = sum(rate > 0 and true_p99_ms(service, rate) <= limit for rate in rates)
        print(f"{service} ms within {limit} ms: held in {held}, at {min(rates)} to {max(rates)}/s,",
              f"median {np.median(rates)}", flush=True)  # fmt: skip
    for case in OVERLOADS:
        print(f"{case}: met in", sum(bool(served(seed, *case).budget.met) for seed in range(seeds)))
    for pause in PAUSES:
        runs = (served(seed, 0.1, 5, None, *pause) for seed in range(seeds))
        print(f"pauses {pause}: met in", sum(bool(run.budget.met) for run in runs), flush=True)


if __name__ == "__main__":
    main()
    capacities()
