"""RLlib's time lands in the right phase: costs planted in its classes, on a fake clock."""

import functools
import io

import fakes
import numpy as np
import pytest
from helpers import CORPUS
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch
from ray.rllib.connectors.module_to_env import GetActions
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from ray.rllib.utils.exploration import StochasticSampling
from ray.rllib.utils.filter import MeanStdFilter

from rleval.backends.engine import Target
from rleval.checkpoint.load import load_checkpoint
from rleval.inputs.env_choice import EnvChoice
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop
from rleval.measure.samples import Work
from rleval.sources.rllib import rebuild
from rleval.sources.rllib.new_stack import stack as new_stack
from rleval.sources.rllib.old_stack import stack as old_stack
from rleval.user_code.imports import Import
from rleval.user_code.lookup import UserCode

#: Microseconds. No sum of a few of them is a multiple of another.
PRE, FORWARD, POST, ENV = 101, 1009, 13, 50_021
STEPS = 12
PLANTED = [
    (AddObservationsFromEpisodesToBatch, "__call__", PRE),
    (DefaultPPOTorchRLModule, "_forward", FORWARD),
    (GetActions, "__call__", POST),
    (MeanStdFilter, "__call__", PRE),
    (FullyConnectedNetwork, "forward", FORWARD),
    (StochasticSampling, "get_exploration_action", POST),
]
STACKS = pytest.mark.parametrize("case", ["new_ppo_cartpole", "old_ppo_filter"])


def costing(clock, us, call):
    @functools.wraps(call)
    def spend_then_call(*args, **kwargs):
        clock.spend(us)
        return call(*args, **kwargs)

    return spend_then_call


@pytest.fixture
def clock(monkeypatch):
    clock = fakes.Clock()
    for cls, name, us in PLANTED:
        monkeypatch.setattr(cls, name, costing(clock, us, getattr(cls, name)))
    return clock


def rebuilt_from(case):
    checkpoint = load_checkpoint(CORPUS / case / "checkpoint")
    imports = [Import("user_code", str(CORPUS / case))] if "multi_agent" in case else []
    choice = EnvChoice(rebuild.saved_env(checkpoint), UserCode(imports, trust=False), None, {})
    patterns = [(f"{name}_*", name) for name in checkpoint.policies]
    return rebuild.in_env(checkpoint, choice, None, patterns, Target("rllib"))


def new_ledger(rebuilt, clock, envs=1):
    ledger = Ledger(Work(steps=STEPS, envs=envs), clock=clock, spool=io.BytesIO())
    made = [rebuilt.inputs._factory.make(slot) for slot in range(envs)]
    for env in made:
        env.step = costing(clock, ENV, env.step)
    rebuilt.inputs.playing(lambda _: None, lambda: made)(ledger)
    return ledger


def check_phases(ledger, preprocess_calls=1):
    samples, envs = ledger.close(), ledger.work.envs
    batches = np.frombuffer(ledger.spool.getvalue(), np.int64).reshape(-1, 5)[:, 1:] // fakes.US
    assert batches.tolist() == [[PRE * preprocess_calls, FORWARD, POST, ENV * envs]] * STEPS
    assert min(samples.ns.values()) >= 0


@STACKS
def test_each_serial_agent_books_each_phase_to_its_own_ledger(case, clock):
    rebuilt = rebuilt_from(case)
    agents = [rebuilt.stack.agent(1, explore) for explore in (False, True)]
    for agent in (*agents, agents[0]):
        ledger = new_ledger(rebuilt, clock)
        closed_loop(agent, ledger)(None)
        check_phases(ledger)


@STACKS
@pytest.mark.parametrize("explore", [False, True])
def test_a_sampler_books_each_phase(case, explore, clock):
    rebuilt = rebuilt_from(case)
    sampler = rebuilt.stack.sampler(2, explore, {})
    for _ in range(2):
        ledger = new_ledger(rebuilt, clock, envs=2)
        sampler(ledger)(None)
        # The old stack filters each env's observation by itself.
        check_phases(ledger, preprocess_calls=2 if case.startswith("old") else 1)


@STACKS
def test_samplers_and_agents_of_one_policy_take_turns(case, clock, monkeypatch):
    for stack in (new_stack, old_stack):
        monkeypatch.setattr(stack, "FRAGMENT_STEPS", 4)
    rebuilt = rebuilt_from(case)
    ledgers = [new_ledger(rebuilt, clock) for _ in range(3)]
    plays = [rebuilt.stack.sampler(1, False, {})(ledger) for ledger in ledgers[:2]]
    plays.append(closed_loop(rebuilt.stack.agent(1, False), ledgers[2]))
    turns = 0
    while any(ledger.open_slots > 0 for ledger in ledgers):
        for ledger, play in zip(ledgers, plays, strict=True):
            if ledger.open_slots > 0:
                ledger.turn_batches, turns = 3, turns + 1
                play(None)
                ledger.pause()
    assert turns >= 9
    for ledger in ledgers:
        check_phases(ledger)


@pytest.mark.parametrize("in_sampler", [False, True])
def test_each_policy_is_booked_once_for_its_own_forward_pass(in_sampler, clock):
    rebuilt = rebuilt_from("new_multi_agent")
    for _ in range(2):
        ledger = new_ledger(rebuilt, clock)
        if in_sampler:
            rebuilt.stack.sampler(1, False, {})(ledger)(None)
        else:
            closed_loop(rebuilt.stack.agent(1, False), ledger)(None)
        samples = ledger.close()
        each = [samples.histograms[name, "forward"] for name in rebuilt.stack.mapping.policies]
        assert all(times.total_ns == times.n * FORWARD * fakes.US > 0 for times in each)
        assert sum(times.total_ns for times in each) == samples.ns["forward"]
        assert min(samples.ns.values()) >= 0
