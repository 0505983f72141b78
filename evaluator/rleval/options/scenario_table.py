"""The measuring commands, behind one table. `rleval --help` imports this, so keep it light."""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple


class ScenarioRow(NamedTuple):
    #: Its `Scenario` class. The module is imported only when the scenario is used.
    where: str
    #: What `rleval --help` says of its command.
    summary: str
    #: The options that it takes beside those of every measuring command.
    options: tuple[str, ...] = ()
    #: For options that it lacks and that users try: what to do instead.
    pointers: Mapping[str, str] = {}
    #: Options of every measuring command that mean nothing in this one.
    lacks: tuple[str, ...] = ()
    #: The help of options that mean something else here.
    helps: Mapping[str, str] = {}
    #: Whether --episodes sets the timed work, as --steps does.
    times_episodes: bool = True
    #: The arguments of the example in its --help.
    example: str = "CKPT"


_EPISODES = ("episodes", "explore", "record_actions")
_WORKERS = ("workers", "envs_per_worker", "address", "oversubscribe", "callbacks")
SCENARIOS = {
    "latency": ScenarioRow(
        "rleval.scenarios.latency:LatencyScenario",
        "Time each action of a policy that plays one env, and each episode.",
        (*_EPISODES, "no_env", "observations", "rate", "deadline_ms", "budget", "port"),
        {
            "workers": "`rleval throughput POLICY --workers 0,1,2 --episodes 20` times one "
            "evaluation and its actions, for each number of workers."
        },
        example="checkpoints/pong --env Pong",
    ),
    "throughput": ScenarioRow(
        "rleval.scenarios.throughput:ThroughputScenario",
        "Count the steps per second of many envs, played in batches on Ray workers.",
        (*_EPISODES, *_WORKERS, "port"),
        example="checkpoints/pong --workers 0,1,2",
    ),
    "forward": ScenarioRow(
        "rleval.scenarios.forward:ForwardScenario",
        "Time the network alone, by batch size and device.",
        ("observations", "batch_size", "budget"),
        example="checkpoints/pong --batch-size 1,8,64,512",
    ),
    "capacity": ScenarioRow(
        "rleval.scenarios.capacity:CapacityScenario",
        "Find the most requests per second that one process answers within a budget.",
        ("no_env", "observations", "batch_size", "max_wait_ms", "rate", "agents", "budget"),
        lacks=("return_episodes", "fail_if_return_drops", "info", "fast_env", "metric", "samples"),
        helps={
            "backend": "What runs the policy: torch, torch-compile, onnx, c.  [onnx]",
            "batch_size": "The largest batch.  [1,8,64]",
            "budget": "Required. A limit on the p50, mean, p90, p99 or max of the time from a "
            "request's arrival to its action. Repeatable.",
            "rate": "One agent's requests per second, for an answer in agents.",
            "repeats": "Searches of each run.  [5]",
            "steps": "Requests at each rate that a search tries.  [those of 0.1 s, and enough for "
            "a p99]",
        },
        example="checkpoints/cartpole --budget p99=5ms --rate 10",
    ),
    "delay": ScenarioRow(
        "rleval.scenarios.delay:DelayScenario",
        "Find how late a policy's actions may come before its return falls.",
        ("episodes", "port", "rate", "delay_steps", "pipelined", "tolerance", "extra_ms"),
        lacks=(
            *("return_episodes", "fail_if_slower", "fail_if_return_drops", "min_effect"),
            *("metric", "within", "samples", "junit"),
        ),
        helps={
            "episodes": "Episodes at each delay.  [40, and more while that can settle it]",
            "max_seconds": "Play fewer episodes, so that they take about this long.",
            "rate": "The controller's steps per second. Each run is timed at that rate, and then "
            "plays with its own delays.",
            "repeats": "Repeats of the timing under --rate.  [5]",
            "steps": "Actions in each of those repeats.  [those of about 2 s]",
        },
        times_episodes=False,
        example="checkpoints/cartpole --rate 50",
    ),
}


def find_scenario(name: str) -> Any:
    """The `Scenario`. Each caller types it as the part of that class which its own layer knows."""
    return pkgutil.resolve_name(SCENARIOS[name].where)()
