"""Every finding's code, with how grave it is and what it puts in doubt."""

import enum
from typing import NamedTuple


class Severity(enum.IntEnum):
    """Findings are listed in this order."""

    FAULT = enum.auto()
    LIMIT = enum.auto()
    ADVICE = enum.auto()
    CAVEAT = enum.auto()
    #: What was chosen or assumed in loading the policy or its env.
    CHOICE = enum.auto()
    NOTE = enum.auto()


class Doubt(enum.Enum):
    """Most findings only explain a figure. A doubt says that it may be that of something else."""

    #: The command is refused. In a saved result, no check of a time can judge.
    WORK = "what was timed"
    #: The gate on the time cannot judge.
    SAME_WORK = "whether both sides did the same work"
    #: No check of a time can pass.
    STEADINESS = "whether the times will last"
    #: Returns are withheld, no check of the return can judge, and `export` refuses.
    ACTIONS = "whether these are your policy's actions"
    #: No check of the return can judge.
    GAME = "whether both sides played the same game"
    #: A lower precision is fit only if its return is shown to hold.
    PRECISION = "whether a lower precision acts as the policy does"


class Code(NamedTuple):
    severity: Severity
    doubt: Doubt | None = None


def _plain(severity: Severity, *codes: str) -> dict[str, Code]:
    return dict.fromkeys(codes, Code(severity))


#: Within a severity, findings are listed in this order. docs/findings.md explains each.
CODES = {
    "free-axis": Code(Severity.FAULT, Doubt.WORK),
    "guessed-batch": Code(Severity.FAULT, Doubt.WORK),
    "input-dependent": Code(Severity.FAULT, Doubt.WORK),
    "other-actions": Code(Severity.FAULT, Doubt.WORK),
    "work-differs": Code(Severity.FAULT, Doubt.SAME_WORK),
    "drift": Code(Severity.FAULT, Doubt.STEADINESS),
    "module-only": Code(Severity.FAULT, Doubt.ACTIONS),
    "assumed-config": Code(Severity.FAULT, Doubt.ACTIONS),
    "assumed-spaces": Code(Severity.CHOICE, Doubt.ACTIONS),
    "history-by-row": Code(Severity.CHOICE, Doubt.ACTIONS),
    "episodes-differ": Code(Severity.FAULT, Doubt.ACTIONS),
    "policies-differ": Code(Severity.CAVEAT, Doubt.GAME),
    "cut-return": Code(Severity.CAVEAT, Doubt.GAME),
    "wrappers-differ": Code(Severity.CHOICE, Doubt.GAME),
    "random-mapping": Code(Severity.CHOICE, Doubt.GAME),
    "low-agreement": Code(Severity.FAULT, Doubt.PRECISION),
    "one-action": Code(Severity.CAVEAT, Doubt.PRECISION),
    **_plain(
        Severity.FAULT,
        *("tail-grew", "return-drops", "return-may-drop", "success-drops"),
        *("machine-stalls", "server-stalls", "late-wake-ups", "gpu-unused", "learner-bound"),
        *("callback-overhead", "endless-episode", "memory-growth", "software-gpu"),
    ),
    **_plain(
        Severity.LIMIT,
        *("falls-behind", "env-bound", "model-bound", "framework-bound", "stragglers"),
        *("oversubscribed", "action-too-slow", "queue-grows", "gpu-verdict", "deadline-missed"),
    ),
    **_plain(Severity.ADVICE, "faster-backend"),
    **_plain(
        Severity.CAVEAT,
        *("budget-unknown", "policies-add-up", "too-few-repeats", "machine-speed-changed"),
        *("partial-result", "unmatched-runs", "replicates-differ", "out-of-time", "one-copy"),
        *("wait-too-long", "state-not-kept", "not-played", "log-disagrees", "untested-ray"),
        *("two-onnxruntimes", "not-pinned", "on-battery", "tracemalloc", "noisy-machine"),
        *("page-faults", "seeded-resets", "outliers", "warmup-unsettled", "no-ratio"),
        *("envs-apart", "info-missing", "no-quiet-moment", "other-checkpoint", "not-checked"),
        "partly-on-cpu",
    ),
    **_plain(
        Severity.CHOICE,
        *("rebuilt-from-tensorflow", "noisy-network", "scripted-policy", "synthetic-inputs"),
        *("time-axis", "fp16-on-cpu", "env-successor", "env-setting-ignored", "outside-space"),
        *("float16-network", "vector-env", "assumed-ports", "copies-in-forward"),
    ),
    **_plain(
        Severity.NOTE,
        *("low-precision", "long-episode", "episodes-cut", "called-from-python", "no-return"),
        *("skipped", "custom-connector", "setting-ignored", "latest-checkpoint", "network-only"),
        *("evaluation-config", "env-config", "horizon", "old-gym-api", "fast-env-unused"),
        *("stateful-wrappers", "no-torch-program", "c-unchecked", "selftest", "timed-in-batches"),
        *("iteration-time", "no-timers", "log-unused", "not-replicates"),
    ),
}
#: Those that --accept takes.
DOUBTS = [name for name, code in CODES.items() if code.doubt]
#: It takes this too, which is a risk and no doubt: a cluster that has no token.
OPEN_CLUSTER = "open-cluster"
#: And this: in `delay`, an env that copes with an action which its mask forbids.
MASKED_ACTION = "masked-action"


def code_of(name: str) -> Code:
    """A later release's result may have codes that this one does not know."""
    return CODES.get(name, Code(Severity.NOTE))
