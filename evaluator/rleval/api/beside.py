"""Set an ONNX file or a bundle against a checkpoint that the same command names."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rleval.api.planning import untimed_plan
from rleval.api.policies import Named
from rleval.backends.engine import Target
from rleval.checkpoint.plain import plain
from rleval.messages.errors import BadInput, RlevalError
from rleval.messages.notes import Note
from rleval.options.declarations import Options
from rleval.result.fields import Standing, Verified
from rleval.runner.progress import Progress
from rleval.runner.session import Session
from rleval.sources.job import Subject
from rleval.verifying.weights import SharedWeights, shared_weights

if TYPE_CHECKING:  # importing onnx takes a moment, which a checkpoint's command need not spend
    from rleval.sources.onnx_file.reading import FileGraph
    from rleval.verifying.verdict import Verdict


def with_exports_checked(
    policies: Sequence[Named], subject: Subject, options: Options
) -> list[Named]:
    """A bundle whose manifest names one of the checkpoints was checked when it was written."""
    checkpoints = [each for each in policies if each.saved.runs_in_rllib]
    digests = {each.saved.digest for each in checkpoints}
    return [
        _checked(named, graph, checkpoints, subject, options)
        if digests and named.saved.origin_digest not in digests and (graph := named.saved.as_file())
        else named
        for named in policies
    ]


def _checked(
    named: Named,
    graph: "FileGraph",
    checkpoints: Sequence[Named],
    subject: Subject,
    options: Options,
) -> Named:
    original = max(checkpoints, key=lambda each: _shared(named, graph, each, options).same)

    def found(outcome: Standing, reason: str, verdict: "Verdict | None" = None) -> Named:
        shown = (verdict.wiring, verdict.agreement) if verdict else (None, None)
        verified = Verified(outcome=outcome, reason=plain(reason))
        return replace(named, saved=named.saved.beside(original.saved, *shown), verified=verified)

    if origin := _shared(named, graph, original, options).other_origin:
        return found(
            "other-checkpoint",
            f"{named.label} is another policy than {original.label}, since {origin}",
        )
    unchecked = f"The actions of {named.label} were not checked"
    if subject is not Subject.ALL_POLICIES:  # no env's observation is fed to it here
        return found("not-checked", f"{unchecked}. `rleval verify` does that")
    try:
        verdict, _ = verdict_on(named, graph, original, options, plays_episodes=False)
    except RlevalError as error:
        return found("not-checked", f"{unchecked}: {error.cause}".removesuffix("."))
    check = verdict.check
    if not (verdict.wiring or options.without_env):
        raise BadInput(f"{check.reason}.", check.fix)
    if check.outcome == "failed":
        return found("other-actions", check.reason, verdict)
    return found("passed" if check.passed else "not-checked", check.reason, verdict)


def _shared(named: Named, graph: "FileGraph", original: Named, options: Options) -> SharedWeights:
    policy = original.policy or options.policy
    return shared_weights(graph.matrices(), named.saved.origin_digest, original.saved, policy)


def verdict_on(
    named: Named, graph: "FileGraph", original: Named, options: Options, plays_episodes: bool
) -> tuple["Verdict", list[Note]]:
    """Also gives what loading the checkpoint noted."""
    from rleval.verifying.verdict import Question, verify_file

    shared = _shared(named, graph, original, options)
    if shared.same and len(original.saved.policy_ids) > 1 and not options.policy:
        original = replace(original, policy=shared.policy)
    accepted = [*options.accept, *named.saved.facts().get("accepted", ())]
    question = Question(named.label, graph, shared, accepted, plays_episodes)
    plan = untimed_plan(original, Subject.ONE_POLICY, Target("onnx"), options.without("explore"))
    with Progress(options.progress) as progress, Session(plan, progress) as session:
        session.load()
        verdict = session.apply(plan.runs[0], partial(verify_file, question=question))
    return verdict, list(session.notes[0])
