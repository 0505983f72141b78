"""What limits a run, and the most that a faster model could give."""

from collections.abc import Mapping, Sequence

from evaluator.result.model import ACTION_PHASES, Finding, Run
from evaluator.result.names import run_names

PARTS = {
    "env": ("env", "reset"),
    "model": ("forward",),
    "framework": ("preprocess", "postprocess", "other"),
}
STRAGGLER_SHARE = 0.25
ADVICE = {
    "env": "No GPU can beat that. Speed up the env, or add workers while there are free cores.",
    "model": "Batch more envs per worker, or try --backend onnx, --precision int8 or a GPU.",
    "framework": "No GPU can beat that. Use --backend onnx, more envs per worker, or cheaper "
    "connectors and callbacks.",
}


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


def bound_finding(subject: str, seconds: Mapping[str, float], others: str = "") -> Finding:
    split = shares(seconds)
    part = max(split, key=split.__getitem__)
    action = sum(seconds.get(p, 0) for p in ACTION_PHASES)
    working = sum(seconds.get(p, 0) for phases in PARTS.values() for p in phases) or 1
    limits = [1 / max(1 - share, 1e-3) for share in (split["model"], action / working)]
    shown = ", ".join(f"{name} {share:.0%}" for name, share in split.items())
    return Finding(
        code=f"{part}-bound",
        message=f"{subject} is {part}-bound ({shown}){others}. A network that took no time would "
        f"give {limits[0]:.2f}x at most. {ADVICE[part]}",
        evidence={
            "shares": split,
            "max_speedup_network": limits[0],
            "max_speedup_action": limits[1],
        },
    )


def bottleneck_findings(runs: Sequence[Run]) -> list[Finding]:
    groups: dict[str, list[tuple[str, Run]]] = {}
    for name, run in zip(run_names(runs), runs, strict=True):
        if run.bottleneck:
            groups.setdefault(run.bottleneck, []).append((name, run))
    findings = []
    for limit, ((name, run), *rest) in groups.items():
        others = f", like {len(rest)} other run{'s' * (len(rest) > 1)}" if rest else ""
        if limit in PARTS:
            findings.append(bound_finding(name, run.seconds, others))
        elif limit == "stragglers":
            message = (
                f"The workers of {name} wait {idle_share(run):.0%} of the time for the slowest"
                f"{others}. Play more episodes, or use --steps for the steady state."
            )
            findings.append(
                Finding(code="stragglers", message=message, evidence={"idle": idle_share(run)})
            )
        else:
            message = (
                f"{name} has more workers or threads than cores{others}, so its phases include "
                "waiting for a core. Lower --workers or --threads before you publish it."
            )
            findings.append(Finding(code="oversubscribed", message=message))
    return findings
