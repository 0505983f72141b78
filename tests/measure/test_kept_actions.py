"""The actions that are kept for the check that all backends played alike."""

import fakes
import numpy as np
import pytest

from rleval.measure.ledger import Ledger
from rleval.measure.samples import Work
from rleval.measure.timed_env import KEPT_ACTIONS, KEPT_NUMBERS, TimedEnv


@pytest.mark.parametrize(("width", "kept"), [(1, KEPT_ACTIONS), (100, KEPT_NUMBERS // 100)])
def test_wide_actions_take_no_more_memory_than_a_leak_would_need_to_show(width, kept):
    clock = fakes.Clock()
    ledger = Ledger(Work(steps=10**6, keep_actions=True), clock=clock)
    env = TimedEnv(fakes.Env(clock, lengths=(10**6,)), ledger, 0)
    env.reset()
    for _ in range(kept + 10):
        env.step(np.zeros(width))
    assert env.kept_actions()[0].shape == (kept, width)
