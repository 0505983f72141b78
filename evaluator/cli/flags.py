"""The flags, in the groups that commands share. The API checks them and has the defaults."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from click import Choice, option

Decorator = Callable[[Any], Any]


def group(*flags: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, flag: flag(inner), reversed(flags), command)


def switch(name: str, text: str) -> Decorator:
    return option(name, is_flag=True, help=text)


def number(name: str, text: str, kind: type = int, metavar: str = "N") -> Decorator:
    return option(name, type=kind, metavar=metavar, help=text)


def listed(name: str, text: str) -> Decorator:
    return option(name, metavar="LIST", help=text)


policy = group(
    option(
        "--env",
        metavar="NAME",
        help="A Gymnasium id, a short name such as Pong, a registered name or module:Class.  "
        "[the checkpoint's]",
    ),
    option("--env-config", metavar="JSON", help="Merged over the checkpoint's env config."),
    option(
        "--import",
        "imports",
        metavar="FILE_OR_MODULE",
        multiple=True,
        help="Your code, imported first, here and on workers. Repeatable.",
    ),
    switch("--trust", "Allow code embedded in the checkpoint to run."),
    option("--policy", metavar="ID", help="The policy to use, of several."),
    option(
        "--map",
        metavar="AGENT_PATTERN=POLICY",
        multiple=True,
        help="Which policy plays which agents. Repeatable.",
    ),
    number("--seed", "Episode i is reset with seed S + i.  [0]", metavar="S"),
    number("--max-episode-steps", "Cut an endless episode here.  [108000]"),
    number("--stall-timeout", "Give up after this long without a step.  [60]", float, "SECONDS"),
)
runs = group(
    listed("--backend", "rllib, torch, torch-compile, onnx.  [rllib,onnx; for forward torch,onnx]"),
    listed("--device", "cpu, cuda, cuda:N.  [cpu]"),
    listed("--precision", "fp32, tf32, fp16, int8.  [fp32]"),
    listed("--threads", "Threads for the network.  [1]"),
    number("--steps", "Steps per repeat, over all workers.  [about 2 s on the slowest run]"),
    number("--repeats", "Repeats of each run, interleaved.  [5]"),
)
loop = group(
    number("--episodes", "Play exactly episodes 0 to N-1 in each repeat."),
    switch("--explore", "Sample actions as in training.  [greedy]"),
    switch("--record-actions", "Put each episode's actions in the JSON result."),
)
cluster = group(
    listed("--workers", "Ray workers; 0 means no Ray cluster.  [2, or the core count if lower]"),
    listed("--envs-per-worker", "Envs batched in each worker.  [8]"),
    option("--address", metavar="HOST:PORT", help="Join this Ray cluster."),
    switch("--oversubscribe", "Allow more workers than cores."),
    switch("--callbacks", "Run the checkpoint's callbacks on the rllib backend."),
)
pacing = group(
    number("--rate", "Pace the loop as a controller would.  [unpaced]", float, "HZ"),
    number("--deadline-ms", "Count actions later than this as missed.  [one tick]", float, "X"),
)
batches = listed("--batch-size", "Batch sizes.  [1,8,64]")
samples = option("--samples", metavar="FILE", help="Stream every step's timings to a CSV file.")
output = group(
    option(
        "--format",
        type=Choice(["table", "json", "csv", "markdown", "latex", "html"]),
        default="table",
        help="What to write to stdout.  [table]",
    ),
    switch("--verbose", "Show tracebacks, and what the env and libraries print."),
)
saving = option("--out", metavar="FILE", help="Also save the result as JSON.")
