"""What a policy acts on where there is no env: logged observations, or seeded random ones."""

from functools import partial
from operator import itemgetter
from typing import Any

import tree

from evaluator.checkpoint.spaces import Space
from evaluator.measure.replay import TAPE_STEPS, Tape, TapingEnv
from evaluator.sources.logged import Logged
from evaluator.sources.logged_env import LoggedEnv
from evaluator.sources.rllib import lean_parts


def logged_env(logged: Logged, space: Space) -> LoggedEnv:
    ports, _ = lean_parts.observation_ports(space)
    if not space.children:  # dm-tree would take microseconds between the timed calls
        return LoggedEnv(logged, ports, itemgetter(0))
    return LoggedEnv(logged, ports, partial(tree.unflatten_as, lean_parts.structure(space)))


def random_tape(env: Any, seed: int) -> Tape:
    """Drawn beforehand, since drawing between the calls would cool the caches as an env does."""
    tape, over = Tape(), True
    taping = TapingEnv(env, tape)
    for _ in range(TAPE_STEPS):
        if over:
            taping.reset(seed + len(tape))
        over = any(taping.step(None)[2:4])
    return tape
