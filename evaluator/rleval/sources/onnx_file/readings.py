"""The ways in which an ONNX file's ports can be connected to an env, by their shapes and names."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from rleval.backends.engine import Engine, Port
from rleval.inputs.array_names import leaves
from rleval.messages.errors import WITHOUT_ENV, BadInput
from rleval.policy import wiring as roles
from rleval.policy.wiring import Spaces, Wiring, is_float, layout_in, squeezed, widths_of
from rleval.sources.onnx_file.ports import STEP_COUNTS
from rleval.sources.onnx_file.reading import FileGraph

#: Of the inputs for each reading of the outputs, and of those readings. Orders come as the file's.
MOST_READINGS = 24
#: The words by which the name of a state's input differs from that of its output.
DIRECTIONS = {"in", "ins", "input", "out", "outs", "output", "next", "new", "prev", "previous"}
OBSERVATION_WORDS = {"obs", "observation", "observations"}
#: An output with one of these beside "action" in its name is about the action, and not the action.
ABOUT_THE_ACTION = {"dist", "logits", "logit", "logp", "prob", "probs", "mean", "std", "values"}


def words_of(name: str) -> list[str]:
    """With h0, hn and hx as h: torch's names for one state."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"^([hc])_?[0nx]$", r"\1", spaced))


@dataclass(frozen=True)
class Reader:
    graph: FileGraph
    spaces: Spaces
    ports: Sequence[Port]
    results: Mapping[str, Port]
    #: The roles that are settled.
    given: Mapping[str, str] = field(default_factory=dict)
    #: Whether a role that a port's name points to rules out the others.
    by_names: bool = True

    @classmethod
    def of(cls, graph: FileGraph, spaces: Spaces, ports: Sequence[Port], one: Engine) -> "Reader":
        """`one` is the file at batch size 1. Only a run shows the shapes of all outputs."""
        results = {name: Port(name, own.shape, own.dtype.name) for name, own in one.outputs.items()}
        return cls(graph, spaces, ports, results, graph.roles)

    def readings(self) -> list[Wiring]:
        """The likeliest first. Raises BadInput for a given role that does not fit its port."""
        found = []
        for outputs in self.readings_of_outputs():
            needed = self._needed_for(outputs)
            choices = {port.name: self._roles_of(port, outputs, needed) for port in self.ports}
            every = islice(self._without_repeats(choices, {}), MOST_READINGS**2)
            ranked = sorted(((self._rank(each, needed), each) for each in every), key=itemgetter(0))
            for rank, inputs in ranked[:MOST_READINGS]:
                if rank == ranked[0][0] and self._observed_by(inputs):
                    unfed = self._unfed(inputs, needed)
                    found.append(
                        Wiring(self.spaces, self.ports, self.results, inputs, outputs, unfed)
                    )
        return found

    def misfit(self, name: str, fix: str) -> BadInput:
        """For a file that has no reading."""
        if self.readings_of_outputs():
            side, kind, ports, space = "input", "observation", self.ports, self.spaces.observation
        else:
            side, kind, ports, space = (
                "output",
                "action",
                [*self.results.values()],
                self.spaces.action,
            )
        shown = ", ".join(f"{port.name} is {port.dtype} {port.shape}" for port in ports)
        return BadInput(
            f"No {side} of {self.graph.path.name} fits the {kind} space of {name}, {space}: "
            f"{shown}.",
            fix,
        )

    def readings_of_outputs(self) -> list[dict[str, str]]:
        given = {name: role for name, role in self.given.items() if name in self.results}
        free = [name for name in self.results if name not in self._named_states()]
        direct = list(islice(self._as_actions(free, self.spaces.actions), MOST_READINGS))
        whole = [{name: role} for name in free for role in self._as_distribution(name)]
        if given:
            if fitting := [each for each in (*direct, *whole) if given.items() <= each.items()]:
                return fitting
            every = {
                f"{name}={role}": None for each in (*direct, *whole) for name, role in each.items()
            }
            raise _does_not_fit(given, f"the action space {self.spaces.action}", list(every))
        evident = [each for each in direct if all(map(self.is_evident_action, each))]
        names = {name for each in evident for name in each}
        if evident:  # a program would take it, so no other output may stand in for it
            return [*evident, *(each for each in whole if names >= each.keys())]
        return [*direct, *whole] if self._is_continuous() else [*whole, *direct]

    def _is_continuous(self) -> bool:
        return all(is_float(space) for _, space in self.spaces.actions)

    def is_evident_action(self, name: str) -> bool:
        words = set(words_of(name))
        is_named = words & {"action", "actions"} and not words & ABOUT_THE_ACTION
        return bool(is_named) or not is_float(self.results[name])

    def _as_actions(self, free: Sequence[str], actions: roles.Leaves) -> Iterator[dict[str, str]]:
        """An output of its own for each array of the action."""
        if not actions:
            yield {}
            return
        (role, space), *others = actions
        fitting = [
            name
            for name in free
            if math.prod(self.results[name].shape) == math.prod(space.shape)
            and (is_float(self.results[name]) or not is_float(space))
        ]
        named = [name for name in fitting if self.by_names and _has_key(name, role)]
        for name in [name for name in fitting if self.given.get(name) == role] or named or fitting:
            for rest in self._as_actions([other for other in free if other != name], others):
                yield {name: role, **rest}

    def _as_distribution(self, name: str) -> list[str]:
        actions = self.spaces.actions
        size = math.prod(self.results[name].shape)
        with_spread, without = (sum(widths_of(actions, spread)) for spread in (True, False))
        if not (is_float(self.results[name]) and size and size in (with_spread, without)):
            return []
        bounds = [(space.low, space.high) for _, space in actions if is_float(space)]
        if not bounds:
            return [roles.LOGITS]
        # A mean that stands alone and as it is would be the action itself.
        found = [roles.MEAN] if size == with_spread or len(actions) > 1 else []
        if any(np.isfinite(both).any() for both in bounds):
            found.insert(0, roles.CLIPPED)
        if any(np.isfinite(both).all() for both in bounds):
            is_unit = all((low == -1).all() and (high == 1).all() for low, high in bounds)
            if name in self.given or not is_unit:  # else rescaling is clipping
                found.insert(0, roles.RESCALED)
            found.append(roles.TANH)
        return found

    def _states_for(self, port: Port) -> list[str]:
        shape = squeezed(port.shape)
        return [
            name
            for name, result in self.results.items()
            if (squeezed(result.shape), result.dtype) == (shape, port.dtype)
        ]

    def _named_states(self) -> set[str]:
        fed_back = {role for role in self.given.values() if role in self.results}
        named = {n for port in self.ports for n in self._states_for(port) if _is_pair(port.name, n)}
        return (fed_back | named) - self.given.keys()

    def _needed_for(self, outputs: Mapping[str, str]) -> set[str]:
        """The inputs that reach the action, at once or through a state. RLlib exports more."""
        needed = set().union(*(self.graph.behind[name] for name in outputs))
        for port in [*self.ports] * 2:
            for name in self._states_for(port) if port.name in needed else ():
                if _is_pair(port.name, name) or port.name in self.graph.behind[name]:
                    needed |= self.graph.behind[name]
        return needed

    def _observation_roles(self) -> list[str]:
        """The whole, each part and each array; and the whole in the space's own order."""
        names = [name for name, _ in leaves(self.spaces.observation, "obs")]
        parts = [f"obs.{key}" for key in self.spaces.observation.children]
        by_arrays: dict[Any, str] = {}
        for role in (*names, "obs", *parts, "+".join(names)):
            by_arrays.setdefault(tuple(name for name, _ in self.spaces.observed(role)), role)
        return list(by_arrays.values())

    def _roles_of(self, port: Port, outputs: Mapping[str, str], needed: set[str]) -> list[str]:
        observed = [
            r for r in self._observation_roles() if layout_in(port, self.spaces.observed(r))
        ]
        states = [name for name in self._states_for(port) if name not in outputs]
        is_number = math.prod(port.shape) == 1
        rewards = [roles.REWARD] if is_number and is_float(port) else []
        actions = [roles.LAST_ACTION] if layout_in(port, self.spaces.actions) else []
        has_choices = any(space.choices is not None for _, space in self.spaces.actions)
        if has_choices and layout_in(port, self.spaces.actions) == roles.FLAT:
            actions.append(roles.LAST_ACTION_OR_ZEROS)
        fitting = [*observed, *states, *actions, *rewards]
        if role := self.given.get(port.name):
            is_observed = layout_in(port, self.spaces.observed(role))
            if is_observed or role in (*fitting, roles.ZEROS, roles.ONES):
                return [role]
            every = [f"{port.name}={each}" for each in (*fitting, roles.ZEROS, roles.ONES)]
            raise _does_not_fit({port.name: role}, f"{port.dtype} {port.shape}", every)
        if is_number and STEP_COUNTS.search(port.name):
            return [roles.ONES]
        if port.name not in needed:
            return [roles.ZEROS]
        words = set(words_of(port.name))
        keyed = [role for role in observed if _has_key(port.name, role)]
        by_name = (
            [max(keyed, key=len)] if keyed else [],
            [name for name in states if _is_pair(port.name, name)],
            rewards if words & {"reward", "rewards"} else [],
            actions if words & {"action", "actions"} else [],
            observed if words & OBSERVATION_WORDS else [],
        )
        named = next(filter(None, by_name), []) if self.by_names else []
        others = [name for name in fitting if not (self.by_names and name in self._named_states())]
        return named or [*others, roles.ZEROS]

    def _observed_by(self, inputs: Mapping[str, str]) -> list[str]:
        return [name for role in inputs.values() for name, _ in self.spaces.observed(role)]

    def _without_repeats(
        self, choices: Mapping[str, Sequence[str]], chosen: dict[str, str]
    ) -> Iterator[dict[str, str]]:
        if len(chosen) == len(choices):
            yield chosen
            return
        name = list(choices)[len(chosen)]
        taken = {*chosen.values(), *self._observed_by(chosen)} - {roles.ZEROS, roles.ONES}
        for role in choices[name]:
            if name in self.given or taken.isdisjoint([role, *self._observed_by({name: role})]):
                yield from self._without_repeats(choices, chosen | {name: role})

    def _unfed(self, inputs: Mapping[str, str], needed: set[str]) -> list[str]:
        zeros = [name for name, role in inputs.items() if role == roles.ZEROS]
        return [name for name in zeros if name in needed and name not in self.given]

    def _rank(self, inputs: Mapping[str, str], needed: set[str]) -> tuple[int, int]:
        """A reading must use as much of the observation, and feed as many inputs, as any does."""
        return -len(self._observed_by(inputs)), len(self._unfed(inputs, needed))


def _has_key(port: str, role: str) -> bool:
    """Whether the port's name holds the keys of a role such as obs.goal."""
    keys = words_of(role.partition(".")[2])
    return bool(keys) and "+" not in role and set(keys) <= set(words_of(port))


def _is_pair(first: str, second: str) -> bool:
    one, other = ([w for w in words_of(name) if w not in DIRECTIONS] for name in (first, second))
    return bool(one) and one == other


def _does_not_fit(given: Mapping[str, str], what: str, choices: Sequence[str]) -> BadInput:
    typed = " ".join(f"--port {name}={role}" for name, role in given.items())
    fix = f"Choose from {', '.join(choices)}." if choices else "No output does: check the env."
    return BadInput(f"{typed} does not fit {what}.", fix)


def only_reading(reader: Reader, env: str) -> Wiring:
    """For a file that nothing can be set against. Raises BadInput unless its ports settle it."""
    # That a float is a discrete action, only its values or its user can show.
    every = [each for each in reader.readings() if not _is_guess(each, reader)]
    if not every:
        raise reader.misfit(
            env, f"Give the env that it was made for, with its wrappers. {WITHOUT_ENV}"
        )
    name = reader.graph.path.name
    if unfed := every[0].unfed:
        raise BadInput(
            f"Nothing that {env} or {name} gives fits its input {unfed[0]}.",
            f"If that is a state, export its next value too. If it is a constant, give --port "
            f"{unfed[0]}=zeros or --port {unfed[0]}=ones.",
        )
    if len(every) == 1:
        return every[0]
    # One question at a time, so that the list stays short.
    if len(alike := [each for each in every if each.inputs == every[0].inputs]) > 1:
        every = alike
    shared = set.intersection(*({*each.inputs.items(), *each.outputs.items()} for each in every))
    lines = []
    for each in every:
        pairs = [*each.outputs.items(), *each.inputs.items()]
        own = [
            (p, words) for p, words in zip(pairs, each.in_words(), strict=True) if p not in shared
        ]
        flags = " ".join(f"--port {port}={role}" for (port, role), _ in own)
        lines.append(f"  {flags}: {'; '.join(words for _, words in own)}")
    raise BadInput(
        f"The ports of {name} can be read in several ways, and its return depends on which:",
        "Add the flag of the right one. Or name its checkpoint before it, which shows that.",
        lines,
    )


def _is_guess(wiring: Wiring, reader: Reader) -> bool:
    spaces = dict(wiring.spaces.actions)
    return any(
        is_float(wiring.results[name]) and not is_float(spaces[role])
        for name, role in wiring.outputs.items()
        if role in spaces and name not in reader.given and not reader.is_evident_action(name)
    )
