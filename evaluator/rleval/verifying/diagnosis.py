"""Find the reading under which a file acts as its checkpoint, or the reason why there is none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rleval.policy import wiring as roles
from rleval.policy.wiring import Wiring
from rleval.sources.onnx_file.readings import Reader, words_of
from rleval.verifying.attempts import Attempt, Player
from rleval.verifying.variants import Variant

MEAN_WORDS = {"mean", "means", "mu", "loc"}
NOT_FINISHED = {
    roles.RESCALED: "its actions are not rescaled",
    roles.CLIPPED: "its actions are not clipped",
    roles.TANH: "its actions are not squashed",
}
SAMPLES = (
    "it samples its actions, so it gives others each time",
    "Export the greedy action, or the distribution's parameters.",
)


class Diagnosis(NamedTuple):
    #: The file as a program would run it, on what the env gives. None if that does not fit it.
    attempt: Attempt | None
    #: Where it does not match: what is known of why, each clause with its fix.
    faults: Sequence[tuple[str, str]] = ()


def diagnose(reader: Reader, player: Player, variants: Iterable[Variant]) -> Diagnosis:
    whole = None
    for variant in variants:
        whole = whole or variant
        own = replace(reader, spaces=variant.spaces)
        if found := _match(own, player, variant):
            attempt, faults = found
            if not faults:
                return Diagnosis(attempt)
            return Diagnosis(_as_it_stands(reader, player, whole, attempt), faults)
    assert whole
    closest = _as_it_stands(reader, player, whole, None)
    return Diagnosis(closest, _evident_faults(closest, player) if closest else ())


def _match(
    reader: Reader, player: Player, variant: Variant
) -> tuple[Attempt, list[tuple[str, str]]] | None:
    named = _readings(reader, is_whole=not variant.faults)
    # Names can mislead: RLlib's exporter gives a state's name to the wrong array.
    others = _readings(replace(reader, by_names=False), is_whole=not variant.faults)
    for readings in (named, [each for each in others if not _is_among(each, named)]):
        attempt = player.best(readings, variant.steps)
        if attempt and attempt.matches:
            faults = [*variant.faults, *_unfinished_action(attempt, reader)]
            if readings is not named:
                faults.append(_misleading_names(attempt.wiring, named))
            return attempt, faults
    return None


def _readings(reader: Reader, is_whole: bool) -> list[Wiring]:
    """The roles that were given to inputs name parts of the env's observation."""
    if not is_whole:
        kept = {name: role for name, role in reader.given.items() if not role.startswith("obs")}
        reader = replace(reader, given=kept)
    return reader.readings()


def _is_among(wiring: Wiring, others: Sequence[Wiring]) -> bool:
    return any((wiring.inputs, wiring.outputs) == (each.inputs, each.outputs) for each in others)


def _unfinished_action(attempt: Attempt, reader: Reader) -> list[tuple[str, str]]:
    """A program would take an output that looks like the action as it is."""
    wiring = attempt.wiring
    name, role = wiring.distribution or ("", "")
    if role not in NOT_FINISHED or name in reader.given or wiring.has_spread:
        return []
    is_mean = MEAN_WORDS & set(words_of(name)) or attempt.has_spread_apart
    if is_mean and not reader.is_evident_action(name):
        return []
    return [
        (
            f"{NOT_FINISHED[role]}: they match once your program {roles.WORK_ON_MEAN[role]}",
            f"Put that in the file. If your program does it, say so with --port {name}={role}.",
        )
    ]


def _misleading_names(wiring: Wiring, named: Sequence[Wiring]) -> tuple[str, str]:
    expected = {*named[0].inputs.items(), *named[0].outputs.items()} if named else set()
    pairs = [*wiring.outputs.items(), *wiring.inputs.items()]
    own = [each for each in zip(pairs, wiring.in_words(), strict=True) if each[0] not in expected]
    flags = " ".join(f"--port {name}={role}" for (name, role), _ in own)
    return (
        f"its ports' names mislead: it matches only if {', and '.join(words for _, words in own)}",
        f"Rename them. If your program connects them so, say so with {flags}.",
    )


def _as_it_stands(
    reader: Reader, player: Player, whole: Variant, repaired: Attempt | None
) -> Attempt | None:
    """Under the likeliest reading that needs no repair."""
    readings = reader.readings()
    if repaired and not _unfinished_action(repaired, reader):
        outputs = repaired.wiring.outputs
        readings = [each for each in readings if each.outputs == outputs] or readings
    elif readings and not readings[0].distribution:
        readings = [each for each in readings if not each.distribution]
    return player.best(readings, whole.steps)


def _evident_faults(attempt: Attempt, player: Player) -> list[tuple[str, str]]:
    if attempt.fault:
        return [(f"t{attempt.fault[1:].removesuffix('.')}", "Check its weights and its outputs.")]
    if player.is_random(attempt):
        return [SAMPLES]
    return [
        (
            f"nothing that it or the env gives fits its input {name}, which gets zeros",
            "If that is a state, export its next value too.",
        )
        for name in attempt.wiring.unfed[:1]
    ]
