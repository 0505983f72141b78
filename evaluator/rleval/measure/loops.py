"""The two timing loops: a closed loop over N envs, and the network alone."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from itertools import cycle
from typing import Any, Protocol

from rleval.measure.agent import Agent, Step
from rleval.measure.env_batch import EnvBatch
from rleval.measure.heartbeat import (
    EPISODE,
    FORWARD,
    OTHER,
    PHASE,
    POSTPROCESS,
    PREPROCESS,
    phase_byte,
)
from rleval.measure.late_actions import LateAgent
from rleval.measure.ledger import Ledger
from rleval.measure.pacer import Pacer
from rleval.measure.timed_env import PolicyOf, TimedEnv, TimedMultiAgentEnv, is_over

#: Plays the ledger's next turn, from the given moment or at once. By default that is all its work.
Play = Callable[[int | None], None]
#: Anything that can be timed. It sets a repeat up for a ledger, first resets included.
Loop = Callable[[Ledger], Play]
#: A loop's body. It yields where a turn ends, having been sent the moment to start.
Turns = Generator[None, int | None, None]


def _in_turns(turns: Turns) -> Play:
    next(turns)

    def play(start_at: int | None) -> None:
        with contextlib.suppress(StopIteration):
            turns.send(start_at)

    return play


def in_envs(loop: Loop, envs: Sequence[Any], policy_of: PolicyOf | None) -> Loop:
    """Gives each of the loop's ledgers these envs. Only multi-agent ones have a `policy_of`."""

    def prepare(ledger: Ledger) -> Play:
        played = list(envs)
        if isinstance(envs, EnvBatch):
            envs.begin(ledger)
            ledger.step_together = envs.step_together
        elif ledger.around_first_env:
            played[0] = ledger.around_first_env(played[0])
        for slot, env in enumerate(played):  # each adds itself to the ledger
            if policy_of:
                TimedMultiAgentEnv(env, ledger, slot, policy_of)
            else:
                TimedEnv(env, ledger, slot)
        return loop(ledger)

    return prepare


def closed_loop(agent: Agent, ledger: Ledger) -> Play:
    if delays := ledger.work.delays:
        agent = LateAgent(agent, delays)
    return _in_turns(_closed_turns(agent, ledger))


def _closed_turns(agent: Agent, ledger: Ledger) -> Turns:
    envs: list[TimedEnv] = ledger.envs
    clock = ledger.clock
    phase = phase_byte(ledger.cells)
    stamp = ledger.stamps.extend
    preprocess = agent.preprocess
    forward = agent.forward
    postprocess = agent.postprocess
    observe = agent.observe
    split = agent.split
    spooling = ledger.spool is not None
    pacer = Pacer(ledger) if ledger.work.deadline_ms else None
    slots = [(slot, env.step) for slot, env in enumerate(envs)]

    step_together = ledger.step_together
    # As in a Gymnasium vector env, a finished env then stays in the next batch, and is reset while
    # the others step.
    resets_late = len(envs) > 1 and bool(agent.sees_last_observation or step_together)
    finished: list[int] = []
    stepping = slots

    def new_episode(slot: int) -> Step:
        observation, info = envs[slot].reset()
        first = observation, 0.0, False, False, info
        agent.reset(slot, first, envs[slot].seed)
        if pacer:
            pacer.restart()
        return first

    agent.begin(ledger)
    latest = [new_episode(slot) for slot, _ in slots]
    ledger.start((yield))
    left = ledger.turn_batches or -1
    while ledger.open_slots > 0:
        if pacer:
            pacer.wait()
        phase[0] = PREPROCESS
        t0 = clock()
        preprocess(latest)
        phase[0] = FORWARD
        t1 = clock()
        forward()
        t2 = clock()
        phase[0] = POSTPROCESS
        actions = postprocess()
        t3 = clock()
        if split:
            before, network = split()
            t1, t2 = t1 + before, t1 + before + network
        stamp((t0, t1, t2, t3))
        ledger.action_ns += t3 - t0
        if pacer:
            pacer.answered(t0, t3)
        if spooling:
            ledger.env_marks.append(len(ledger.env_ns))
        left -= 1
        # Before the env's step, so that the next turn's first action follows one like any other.
        if not left:
            ledger.start((yield))
            left = ledger.turn_batches or -1

        if resets_late:
            if step_together:
                step_together(actions)
            stepping = [pair for pair in slots if pair[0] not in finished] if finished else slots
            for slot in finished:
                latest[slot] = new_episode(slot)
            finished.clear()
        for slot, step in stepping:
            latest[slot] = result = step(actions[slot])
            if observe:
                observe(slot, result)
            if (result[2] or result[3]) and is_over(result[2], result[3]) and ledger.open_slots > 0:
                if resets_late:
                    finished.append(slot)
                    continue
                if agent.sees_last_observation:  # no env gets this action, so it is not timed
                    phase[0] = OTHER
                    preprocess(latest)
                    forward()
                    postprocess()
                latest[slot] = new_episode(slot)
        if t3 >= ledger.next_flush:
            ledger.flush()
            if ledger.turn_is_over:
                left = 1


class Network(Protocol):
    def load(self, batch: Any) -> None: ...

    compute: Callable[[], None]

    def fetch(self) -> None: ...


def forward_loop(network: Network, batches: Sequence[Any], ledger: Ledger) -> Play:
    return _in_turns(_forward_turns(network, batches, ledger))


def _forward_turns(network: Network, batches: Sequence[Any], ledger: Ledger) -> Turns:
    clock = ledger.clock
    stamp = ledger.stamps.extend
    load = network.load
    compute = network.compute
    fetch = network.fetch
    ledger.cells[PHASE] = FORWARD
    ledger.cells[EPISODE] = -1
    ledger.open_slots = 1
    ledger.start((yield))
    left = ledger.turn_batches or -1
    for call, batch in enumerate(cycle(batches), start=1):
        t0 = clock()
        load(batch)
        t1 = clock()
        compute()
        t2 = clock()
        fetch()
        t3 = clock()
        stamp((t0, t1, t2, t3))
        if t3 >= ledger.next_flush:
            ledger.flush()
        if call == ledger.work.steps or not ledger.open_slots:
            ledger.open_slots = 0
            return
        left -= 1
        if not left:
            ledger.start((yield))
            left = ledger.turn_batches or -1
