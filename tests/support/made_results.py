"""Results of every kind, from runs whose costs are exact."""

import itertools
import json

import fakes

from rleval.analysis.checks.outcome import failure_of
from rleval.analysis.judging import judge
from rleval.measure.samples import Work
from rleval.options.declarations import Effect
from rleval.options.reading import read_options
from rleval.result.estimates import ReturnEpisodes
from rleval.result.model import ModelSize
from rleval.result.settings import settings_label

MACHINE = {"cpu": "Intel(R) Xeon(R) Platinum 8481C CPU @ 2.70GHz", "cores": 16}


def log(forward, mode="latency", workers=0, envs=1, steps=60, repeats=3, env=None, **facts):
    """Each repeat is a little slower than the one before, so that there are intervals."""
    work = Work(steps=steps // (max(1, workers) * envs), workers=max(1, workers), envs=envs)
    calls = itertools.count()
    agent = {"pre": 0, "post": 0, "observe": 0}
    agent["forward"] = lambda: forward * (1 + 0.01 * next(calls) / steps)
    env = {"reset_us": 0, "lengths": (4, 5)} | (env or {})
    facts = {"label": "small", "workers": workers} | facts
    facts.setdefault("model", ModelSize(parameters=round(forward * 100), flops=2000, bytes=400))
    return fakes.log(mode, work, repeats, agent, env, **facts)


def judged(*logs, facts=None, notes=(), **given):
    """As `measure` returns it, and the message that would make it exit 1."""
    result = fakes.result(*logs, machine=MACHINE, findings=list(notes))
    options = read_options(result.command, given)
    result.options = {"seed": 0} | options.with_effect(Effect.RECORDED)
    result.checkpoints = [
        {"name": f"runs/{label}", "label": label, "algorithm": "PPO", "api_stack": "new"}
        | (facts or {}).get(label, {})
        for label in dict.fromkeys(run.label for run in result.runs)
    ]
    result.checkpoint = result.checkpoints[0]
    result.flags = options.flags
    judge(result, options)
    return result, failure_of(result)


def made(*logs, **given):
    return judged(*logs, **given)[0]


def several(mode="latency", **given):
    costs = {"small": 100, "pong-old-stack": 3000, "lr=0.0003,hidden=256": 50}
    logs = [
        log(us * factor, mode, label=label, backend=backend, env={"lengths": (len(label) % 5 + 2,)})
        for label, us in costs.items()
        for backend, factor in (("rllib", 8), ("onnx", 1))
    ]
    return made(*logs, **given)


def without_newer_fields(loaded, saved):
    if isinstance(saved, dict):
        return {key: without_newer_fields(loaded[key], value) for key, value in saved.items()}
    if isinstance(saved, list):
        return [without_newer_fields(*pair) for pair in zip(loaded, saved, strict=True)]
    return loaded


def with_returns(made_log, returns):
    """As if --return-episodes had been played."""
    steps = [1] * len(returns)
    played = ReturnEpisodes(backend="onnx", first_seed=0, returns=returns, steps=steps)
    made_log.return_episodes = played
    return made_log


def experiment(trials, backends=(("rllib", 8), ("onnx", 1)), **given):
    """`trials` has each one's settings, its network's microseconds and its return."""
    labels = [settings_label(settings, list(settings)) for settings, _, _ in trials]
    logs = [
        with_returns(log(us * factor, label=label, backend=name), [earned - 1, earned + 1] * 50)
        for label, (_, us, earned) in zip(labels, trials, strict=True)
        for name, factor in backends
    ]
    facts = {label: {"settings": trial[0]} for label, trial in zip(labels, trials, strict=True)}
    for own in facts.values():
        own["group"] = settings_label(own["settings"], [k for k in own["settings"] if k != "seed"])
    return judged(*logs, facts=facts, **given)[0]


def damaged(text, rng):
    node = saved = json.loads(text)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.15:
            break
        node = node[key]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice([None, "x", "", -1, 0, 99, [], {}, float("nan"), 1e308, True])
    return json.dumps(saved)


def succeeding(label, successes):
    own = log(20, label=label)
    infos = {place: {"is_success": float(each)} for place, each in enumerate(successes)}
    own.return_episodes = ReturnEpisodes(
        backend="onnx", first_seed=0, returns=[1] * len(infos), steps=[1] * len(infos), info=infos
    )
    return own
