"""The rules about whether a backend acts as RLlib does."""

from collections.abc import Iterator

from rleval.analysis.episodes import differing_episodes
from rleval.analysis.findings.registry import MEASURING, Found, named_runs, rule
from rleval.result.model import Agreement, Result, Run

LOW_AGREEMENT = 0.97


def _rounded_runs(result: Result) -> Iterator[tuple[str, Run, Agreement]]:
    """For each run below fp32: what it did in words, the run, and its agreement."""
    for name, run in named_runs(result):
        if (agreement := run.agreement) and run.precision != "fp32":
            earned = f", and returned {run.mean_return.value:.4g}" if run.mean_return else ""
            if (change := run.return_change) and change.low is not None:
                earned += (
                    f", a change of {change.value:+.3g} ({change.low:+.3g} to {change.high:+.3g}) "
                    "from fp32"
                )
            if run.cut_episodes:
                earned += " in episodes that were cut"
            share = f"{agreement.actions:.1%} of {agreement.samples} steps"
            yield f"{name} chose RLlib's action in {share}{earned}.", run, agreement


@rule("low-agreement", each=True)
def low_agreement(result: Result) -> Iterator[Found]:
    for news, run, agreement in _rounded_runs(result):
        if agreement.actions < LOW_AGREEMENT:
            advice = "That is a different policy: compare the returns before you use it."
            is_fit = bool(run.fit and run.fit.passed)
            message = news if is_fit else f"{news} {advice}"
            yield Found(message, agreement=agreement.actions).about(run.label, harmless=is_fit)


def is_one_sided(agreement: Agreement) -> bool:
    """Whether a backend that always gave the same action would count as agreeing."""
    return (agreement.commonest_action or 0) >= LOW_AGREEMENT


def one_action_text(name: str, agreement: Agreement, precision: str) -> str:
    still = "The network's outputs were compared too. " if precision == "fp32" else ""
    return (
        f"RLlib chose one and the same action in {agreement.commonest_action:.0%} of the "
        f"{agreement.samples:,} steps that {name} was checked on, so a backend that always gave "
        f"that action would agree too. {still}Check it on inputs for which the action varies."
    )


@rule("one-action", MEASURING)
def one_action(result: Result) -> Iterator[Found]:
    lower_precision_first = sorted(
        named_runs(result), key=lambda named: named[1].precision == "fp32"
    )
    for name, run in lower_precision_first:
        if run.agreement and is_one_sided(run.agreement):
            message = one_action_text(name, run.agreement, run.precision)
            yield Found(message, share=run.agreement.commonest_action)


@rule("low-precision", each=True)
def low_precision(result: Result) -> Iterator[Found]:
    for news, _, agreement in _rounded_runs(result):
        if agreement.actions >= LOW_AGREEMENT:
            yield Found(news, agreement=agreement.actions)


@rule("episodes-differ")
def episodes_differ(result: Result) -> Iterator[Found]:
    """Greedy fp32 runs of one policy must play the same episodes."""
    if result.options.get("explore"):
        return
    exact = [(name, run) for name, run in named_runs(result) if run.precision == "fp32"]
    for name, run in exact:
        first_name, first = next(pair for pair in exact if pair[1].must_play_like(run))
        differing = differing_episodes(first, run)
        same = run.agreement.timed_actions if run.agreement else None
        if first is not run and first.repeats_itself is False:
            message = (
                f"{first_name} played the same seeds in two ways, so the env or the policy is "
                f"random beyond the seed given to reset(). No episode can show whether {name} acts "
                "as it does."
            )
            yield Found(message, episodes=len(differing)).about(run.label)
        elif same is not None and same < 1:
            message = f"{1 - same:.2%} of the timed actions of {name} differ from {first_name}'s."
            evidence = {"episodes": len(differing), "same_actions": same}
            yield Found(f"{message} {_why(run, first)}", **evidence).about(run.label)
        elif differing:
            message = (
                f"Episode {differing[0]} of {name} has another length or return than "
                f"{first_name}'s ({len(differing)} do in all)."
            )
            yield Found(f"{message} {_why(run, first)}", episodes=len(differing)).about(run.label)


def _why(run: Run, first: Run) -> str:
    """The causes that the evidence leaves open."""
    causes = ["Rounding may have changed a close choice"]
    if not first.repeats_itself:
        causes.append("the env may ignore the seed given to reset()")
    elif not run.matches(first, apart_from=("backend", "device", "threads")):
        causes.append("the envs of a batch may draw from one random generator")
    causes.append("or the two may act otherwise on observations that were not checked")
    checked = ""
    if run.agreement and run.agreement.samples:
        checked = f"It agreed with RLlib on all {run.agreement.samples:,} steps that were checked. "
    return f"{checked}{', '.join(causes)}."
