"""What limits a run, and the most that a faster network could give."""

from collections.abc import Iterator, Mapping

from rleval.analysis.findings.registry import (
    DOCTOR,
    MEASURING,
    Found,
    named_runs,
    rule,
)
from rleval.messages.text import counted
from rleval.options.declarations import declared_for
from rleval.result.model import ACTION_PHASES, Result, Run

PARTS = {
    "env": ("env", "reset"),
    "model": ("forward",),
    "framework": ("preprocess", "postprocess", "other"),
}
#: The keys above are part of the saved format. These are the words for people.
WORDS = {"env": "the env", "model": "the network", "framework": "the framework"}
STRAGGLER_SHARE = 0.25
#: A part is called the limit if it takes this many times as long as the next.
CLEAR_LEAD = 1.2


def shares(seconds: Mapping[str, float]) -> dict[str, float]:
    """Of the time spent working, so that pacing and waiting do not count."""
    spent = {part: sum(seconds.get(p, 0) for p in phases) for part, phases in PARTS.items()}
    total = sum(spent.values()) or 1
    return {part: value / total for part, value in spent.items()}


def idle_share(run: Run) -> float:
    return run.seconds["idle"] / (sum(run.seconds.values()) or 1)


def bottleneck(run: Run) -> str:
    if run.oversubscribed:
        return "too few cores"
    if run.workers > 1 and idle_share(run) > STRAGGLER_SHARE:
        return "stragglers"
    split = shares(run.seconds)
    return max(split, key=split.__getitem__)


def bound(
    subject: str, seconds: Mapping[str, float], advice: str = "", others: str = ""
) -> tuple[str, Found]:
    """The code for the largest part of this time, and the words for it."""
    split = shares(seconds)
    part = max(split, key=split.__getitem__)
    action = sum(seconds.get(p, 0) for p in ACTION_PHASES)
    working = sum(seconds.get(p, 0) for phases in PARTS.values() for p in phases) or 1
    limits = [1 / max(1 - share, 1e-3) for share in (split["model"], action / working)]
    shown = (
        f"{split['env']:.0%} of its time goes to the env, {split['model']:.0%} to the network and "
        f"{split['framework']:.0%} to the framework code around it"
    )
    *_, second, largest = sorted(split.values())
    is_clear = largest >= CLEAR_LEAD * second
    limit = f"is limited by {WORDS[part]}{others}" if is_clear else "has no single bottleneck"
    return f"{part}-bound", Found(
        f"{subject} {limit}: {shown}. Even an infinitely fast network would make it only "
        f"{limits[0]:.2f}x as fast. {advice}".strip(),
        shares=split,
        max_speedup_network=limits[0],
        max_speedup_action=limits[1],
    )


def _advice(part: str, run: Run, result: Result) -> str:
    """Only what this command can do, and has not tried already."""
    options = declared_for(result.command)
    if part == "env":
        wrappers = run.env_settings.get("wrappers")
        skips_frames = isinstance(wrappers, list) and "MaxAndSkipEnv" in wrappers
        if skips_frames and "fast_env" not in result.flags:
            return "--fast-env speeds this env up."
        has_idle_cores = max(1, *(r.workers for r in result.runs)) < result.machine.get("cores", 0)
        if "workers" in options and has_idle_cores:
            return "Try more --workers."
        return "A faster env would help more."
    ran = {setting for each in result.runs for setting in (each.backend, each.precision)}
    tried = ran | {each.precision for each in result.skipped}
    tried |= {each.backend for each in result.skipped if each.precision == "fp32"}
    on_cpu = run.device == "cpu"
    can_quantize = on_cpu and run.agreement and run.agreement.inputs == "env"
    ideas = []
    if "onnx" not in tried:
        ideas.append(f"--backend {run.backend},onnx")
    elif part == "model" and can_quantize and "onnx" in ran and "int8" not in tried:
        ideas.append("--precision fp32,int8")
    if "envs_per_worker" in options:
        ideas.append("more --envs-per-worker")
    if ideas:
        return f"Try {' or '.join(ideas)}."
    return f"`rleval profile` shows what takes the time{'' if on_cpu else ' on a CPU'}."


def _limited_by(limit: str, result: Result) -> Iterator[tuple[str, Run, str]]:
    """The first run with this bottleneck, and words for the others that have it."""
    matching = [(name, run) for name, run in named_runs(result) if run.bottleneck == limit]
    if matching:
        (name, run), *rest = matching
        yield name, run, f", like {counted(len(rest), 'other run')}" if rest else ""


def _declare_bound(part: str) -> None:
    @rule(f"{part}-bound", MEASURING)
    def of_any_run(result: Result) -> Iterator[Found]:
        for name, run, others in _limited_by(part, result):
            yield bound(name, run.seconds, _advice(part, run, result), others)[1]

    @rule(f"{part}-bound", DOCTOR)
    def of_rllib(result: Result) -> Iterator[Found]:
        """The doctor is asked why RLlib is slow, so only that run, the first, counts."""
        for _, run in named_runs(result)[:1]:
            if run.bottleneck == part:
                yield bound("RLlib's serial loop", run.seconds)[1]


for _part in PARTS:
    _declare_bound(_part)


@rule("stragglers")
def stragglers(result: Result) -> Iterator[Found]:
    fix = "Their envs or their cores differ in speed: --details shows each worker."
    if "episodes" in result.flags:
        fix = "Play more episodes, or use --steps for the steady state."
    for name, run, others in _limited_by("stragglers", result):
        yield Found(
            f"The workers of {name} wait {idle_share(run):.0%} of the time for the slowest"
            f"{others}. {fix}",
            idle=idle_share(run),
        )


@rule("oversubscribed")
def oversubscribed(result: Result) -> Iterator[Found]:
    for name, _, others in _limited_by("too few cores", result):
        yield Found(
            f"{name} has more workers or threads than cores{others}, so its phases include "
            "waiting for a core. Lower --workers or --threads before you publish it."
        )
