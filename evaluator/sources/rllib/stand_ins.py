"""What a policy acts on where there is no env: logged observations, or seeded random ones."""

from functools import partial
from typing import Any

import numpy as np
import tree

from evaluator.checkpoint.spaces import Space
from evaluator.errors import BadInput
from evaluator.measure.replay import TAPE_STEPS, Tape, TapingEnv
from evaluator.sources.logged import Logged
from evaluator.sources.rllib import lean_parts


def logged_tape(logged: Logged, space: Space) -> Tape:
    ports, _ = lean_parts.observation_ports(space)
    tape = logged.tape(ports, partial(tree.unflatten_as, lean_parts.structure(space)))
    for name, _, leaf in lean_parts.named_leaves("obs", space):
        if leaf.kind in ("discrete", "multidiscrete"):
            choices = logged.arrays[name].reshape(-1, *leaf.shape) - leaf.start
            if np.any(choices < 0) or np.any(choices >= leaf.choices):
                raise BadInput(
                    f"{name} in {logged.name} has values outside {leaf}.\n"
                    "Log the observations of the env that this policy was trained on."
                )
    return tape


def random_tape(env: Any, seed: int) -> Tape:
    """Drawn beforehand, since drawing between the calls would cool the caches as an env does."""
    tape, over = Tape(), True
    taping = TapingEnv(env, tape)
    for _ in range(TAPE_STEPS):
        if over:
            taping.reset(seed + len(tape))
        over = any(taping.step(None)[2:4])
    return tape
