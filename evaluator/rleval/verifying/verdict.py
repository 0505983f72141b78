"""The worker's part of `rleval verify`."""

from collections.abc import Collection
from dataclasses import dataclass, field

from rleval.analysis.checks.fitness import by_agreement
from rleval.analysis.findings.agreement import LOW_AGREEMENT, is_one_sided
from rleval.backends.engine import Target
from rleval.checkpoint.plain import plain
from rleval.messages.errors import RunFailed
from rleval.messages.figures import percent_down
from rleval.messages.text import listed
from rleval.pipeline.steps import Pipeline
from rleval.policy.agreement import ActionShape
from rleval.policy.wired_agent import WiredAgent
from rleval.policy.wiring import Spaces, Wiring
from rleval.result.checks import Check
from rleval.result.fields import Outcome
from rleval.result.model import Agreement
from rleval.sources.onnx_file.ports import NeedsRows, one_step, ports_of
from rleval.sources.onnx_file.reading import FileGraph
from rleval.sources.onnx_file.readings import Reader
from rleval.verifying.attempts import Attempt, Player
from rleval.verifying.diagnosis import Diagnosis, diagnose
from rleval.verifying.returns import paired_returns
from rleval.verifying.weights import SharedWeights

STEPS = 1000
USE_EXPORT = "`rleval export` writes a file that holds the whole policy."
OTHER_CHECKPOINT = "Export it again from this checkpoint, or give the one that it came from."


@dataclass(frozen=True)
class Question:
    name: str
    graph: FileGraph
    shared: SharedWeights
    accepted: Collection[str]
    plays_episodes: bool


@dataclass
class Verdict:
    check: Check
    #: Both are None if the file does not take what the env gives.
    wiring: Wiring | None
    agreement: Agreement | None
    returns: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    #: Why there are none.
    no_returns: str = ""


def verify_file(pipeline: Pipeline, question: Question) -> Verdict:
    from rleval.verifying.variants import Variant, variants  # it needs torch

    graph = question.graph
    ports = ports_of(graph, graph.lengths)
    try:
        engine = one_step(graph, ports)
    except NeedsRows as error:
        reason, fix = plain(error.cause[:-1]), plain(error.fix)
        check = Check(
            kind="agreement", subject=question.name, outcome="failed", reason=reason, fix=fix
        )
        return Verdict(check, None, None, no_returns="it cannot play one env")
    recording = pipeline.chosen(pipeline.source.record(STEPS))
    rollout = recording.rollout
    if rollout.is_random:
        raise RunFailed(
            "RLlib's own network answers the same observation in several ways: it is random, or "
            "keeps a state. So no file can be checked against it."
        )
    origin = pipeline.rllib.origin()
    lean = origin.policy.lean
    spaces = Spaces(origin.observation_space, origin.action_space)
    shape = ActionShape(recording.segments, [part.spans for part in lean.decoder.parts])
    player = Player(engine, Target("onnx", precision=graph.precision), shape)
    reader = Reader.of(graph, spaces, ports, engine)
    found = diagnose(reader, player, variants(Variant(spaces, rollout.decisions), lean, rollout))
    if not (attempt := found.attempt):
        if not (found.faults or question.shared.other_origin):
            raise reader.misfit("the checkpoint", "Give the checkpoint that it was exported from.")
        return Verdict(_check(question, found, None), None, None, no_returns="it fits no env")
    agreement = attempt.agreement(rollout.source)
    verdict = Verdict(_check(question, found, agreement), attempt.wiring, agreement)
    inputs = pipeline.source.inputs
    if not inputs.is_real_env:
        verdict.no_returns = "there is no env"
    elif inputs.multi_agent:
        verdict.no_returns = "one file cannot play an env of several agents"
    elif attempt.fault:
        verdict.no_returns = "it gives no valid action"
    elif question.plays_episodes:
        verdict.returns = paired_returns(pipeline, WiredAgent(attempt.wiring, engine))
        verdict.no_returns = "" if verdict.returns[0] else "no episode ended in time"
    return verdict


def _check(question: Question, found: Diagnosis, agreement: Agreement | None) -> Check:
    name, attempt = question.name, found.attempt

    def check(outcome: Outcome, reason: str, fix: str = "") -> Check:
        return Check(
            kind="agreement", subject=name, outcome=outcome, reason=plain(reason), fix=plain(fix)
        )

    chose = f"{name} does not take what the env gives"
    if attempt and agreement:
        share = "all" if attempt.share == 1 else f"{percent_down(attempt.share)} of"
        chose = f"{name} chose RLlib's action in {share} {agreement.samples:,} steps"
    link = ", but" if attempt and attempt.matches else ", since"
    if question.shared.other_origin and not (attempt and attempt.has_same_scores):
        return check("failed", f"{chose}{link} {question.shared.other_origin}", OTHER_CHECKPOINT)
    if found.faults:
        reasons, fixes = zip(*found.faults, strict=True)
        return check("failed", f"{chose}{link} {'; '.join(reasons)}", f"{fixes[0]} {USE_EXPORT}")
    assert attempt and agreement
    if not attempt.is_exact:
        rounded = by_agreement(name, agreement, question.accepted)
        fix = "`rleval latency CKPT FILE --fail-if-return-drops 5` judges its return."
        if not rounded.passed:
            return check(rounded.outcome, rounded.reason, fix)
        enough = f"at {question.graph.precision}, {LOW_AGREEMENT:.0%} are enough"
        return check("passed", f"{rounded.reason} ({enough})")
    if not attempt.matches:
        return check("failed", f"{chose}{_where_to_look(attempt, question.shared)}", USE_EXPORT)
    if is_one_sided(agreement) and not attempt.has_same_scores:
        if "one-action" in question.accepted:
            return check("passed", f"{chose}, and [one-action] is vouched for")
        fix = "Give --observations on which the action varies, or vouch: --accept one-action."
        return check(
            "cannot judge", f"{chose}, but always giving one action would do nearly as well", fix
        )
    return check("passed", chose)


def _where_to_look(attempt: Attempt, shared: SharedWeights) -> str:
    wiring = attempt.wiring
    fed = {name for role in wiring.inputs.values() for name, _ in wiring.spaces.observed(role)}
    if unfed := [name for name, _ in wiring.spaces.observed("obs") if name not in fed]:
        return f". None of its inputs gets {listed(unfed)}"
    if attempt.has_same_scores:
        return (
            ". Its network's outputs are RLlib's, so the cause lies in the way from those to "
            f"{listed(list(wiring.outputs))}"
        )
    if not shared.total:
        return ""
    if shared.same < shared.total:
        return (
            f", and only {shared.same} of its {shared.total} weight matrices are the checkpoint's"
        )
    return (
        ". Its weights are the checkpoint's, so the cause lies in the work around them, such as an "
        "activation, or the scale or order of its inputs"
    )
