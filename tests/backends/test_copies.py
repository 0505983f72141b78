"""A fresh copy of the network lies elsewhere in memory, and changes no action."""

import dataclasses

import psutil
import pytest
from helpers import TESTS, case_input, open_worker, play

from rleval.backends.copies import MOST_KEPT, Copies
from rleval.runner.repeat import Turn
from rleval.runner.spec import LoopKey
from rleval.runner.worker import Worker

KEY = LoopKey(0, 1)


def renewing_at_every_third_step(worker, steps):
    work = dataclasses.replace(worker.job.work, steps=steps, record_actions=True)
    worker.ask(Worker.arm, KEY, work, False)
    for _ in range(steps):
        reply = worker.ask(Worker.play, KEY, Turn(batches=3, renews=True))
        if not isinstance(reply, int):
            return reply


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["rllib", "torch", "onnx", "c"])
@pytest.mark.parametrize("case", ["new_ppo_lstm", "old_ppo_lstm", "new_multi_agent"])
def test_renewing_in_mid_episode_keeps_the_state_and_the_actions(case, backend):
    path, options = case_input(case)
    worker = open_worker(path, backend=backend, **options)
    expected = [episode.actions for episode in play(worker, steps=40).episodes]
    samples = renewing_at_every_third_step(worker, 40)
    assert [episode.actions for episode in samples.episodes] == expected and not samples.one_copy


@pytest.mark.parametrize("backend", ["rllib", "torch"])
def test_torchs_weights_move(backend):
    worker = open_worker(case_input("new_ppo_cartpole")[0], backend=backend)
    worker.build()
    module = worker.source.rebuilt.stack.modules["default_policy"]
    weight = max(module.encoder.actor_encoder.parameters(), key=lambda each: each.numel())
    places = set()
    for _ in range(30):  # each copy takes the place of one that is drawn by chance
        renewing_at_every_third_step(worker, 2)
        places.add(weight.data_ptr())
    assert len(places) >= 4


@pytest.mark.slow
def test_copies_of_the_c_library_are_loaded_and_unloaded():
    worker = open_worker(TESTS / "saved/bundle-1", backend="c", no_env=True)

    def loaded():
        return {each.path for each in psutil.Process().memory_maps() if "policy.so" in each.path}

    others = loaded()
    worker.build()
    renewing_at_every_third_step(worker, 30)
    first = loaded() - others
    renewing_at_every_third_step(worker, 90)
    assert len(first) == len(loaded() - others) == MOST_KEPT and loaded() - others != first


def test_a_large_network_keeps_no_earlier_copies():
    used = []
    Copies(object, used.append, size_bytes=2**30).renew()
    assert len(used) == 1


def test_a_network_that_is_slow_to_copy_keeps_its_copy_and_says_so(monkeypatch):
    monkeypatch.setattr("rleval.runner.worker.RENEWAL_SECONDS", 0)
    worker = open_worker(TESTS / "saved/bundle-1", no_env=True)
    worker.build()
    assert renewing_at_every_third_step(worker, 9).one_copy
