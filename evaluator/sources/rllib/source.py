"""An RLlib checkpoint as a Source."""

from functools import partial
from typing import Any

import torch

from evaluator.backends.backend import Engines
from evaluator.backends.engine import Target
from evaluator.backends.graph import NetworkGraph
from evaluator.backends.torch_model import TorchModel
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.training_config import callback_names
from evaluator.errors import BadInput, Unsupported
from evaluator.measure.agent import Agent
from evaluator.measure.heartbeat import CHECKING, Heartbeat
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import Loop, Play, closed_loop
from evaluator.measure.samples import Work
from evaluator.measure.timed_env import TimedEnv, TimedMultiAgentEnv
from evaluator.notes import Note
from evaluator.policy.agreement import CHECK_STEPS, Rollout
from evaluator.policy.multi_agent import MultiAgentBatcher
from evaluator.policy.recording import Recording
from evaluator.sources.rllib import rebuild
from evaluator.sources.rllib.agent_mapping import only_policy
from evaluator.sources.rllib.env_choice import EnvChoice
from evaluator.sources.rllib.recording_agent import RecordingAgent
from evaluator.sources.rllib.user_code import MissingCode, UserCode
from evaluator.sources.source import Source, needs_real_inputs
from evaluator.sources.spec import Job, Seat, Setup

#: A slow env records fewer steps: it gets this long for CHECK_STEPS, and for any more.
RECORDING_SECONDS, LONG_RECORDING_SECONDS = 2.0, 20.0
#: int8 is calibrated on other episodes than it is checked and timed on.
CALIBRATION_SEED, CALIBRATION_STEPS = 1_000_000, 400


class CheckpointSource(Source):
    def __init__(
        self, checkpoint: Checkpoint, job: Job, setup: Setup, seat: Seat, heartbeat: Heartbeat
    ) -> None:
        super().__init__()
        torch.set_num_threads(setup.target.threads)
        self._checkpoint, self._job, self._setup = checkpoint, job, setup
        self._heartbeat, self._code = heartbeat, UserCode(job.imports, job.trust)
        choice = EnvChoice(
            checkpoint, self._code, job.env, job.env_config, seat.index, seat.workers
        )
        # For a lean backend, RLlib only gives the expected actions, and does so on the CPU.
        target = Target("rllib") if setup.backend.lean else setup.target
        if setup.scenario.closed_loop:
            self.rebuilt = rebuild.in_env(choice, job.policy, job.patterns, target)
        else:
            self.rebuilt = self._one_policy(choice, target)
        self._policies, self._mapping = self.rebuilt.stack, self.rebuilt.stack.mapping
        self.env_name, self.env_settings = self.rebuilt.env_name, self.rebuilt.env_settings
        self.notes += choice.notes

    def _one_policy(self, choice: EnvChoice, target: Target) -> rebuild.Rebuilt:
        """In its env if that is at hand, and otherwise on random observations."""
        job = self._job
        self.chosen = only_policy(self._checkpoint, job.policy)
        # The other agents play their own policies if the mapping is known; else this one.
        for everyone in dict.fromkeys((None, job.policy)):
            try:
                rebuilt = rebuild.in_env(choice, everyone, job.patterns, target)
            except BadInput as error:
                problem = error
                continue
            if self.chosen in rebuilt.stack.mapping.policies:
                return rebuilt
            problem = BadInput(f"No agent plays {self.chosen}.\nGive it one with --map.")
        if job.env or job.env_config or job.patterns:
            raise problem
        whole = self._setup.scenario.whole_policy
        rebuilt = rebuild.without_env(self._checkpoint, self._code, self.chosen, whole)
        cause = str(problem).partition("\n")[0]
        note = f"The inputs are seeded random ones; give --env for real observations. {cause}"
        self.notes.append(Note("synthetic-inputs", note))
        return rebuilt

    def record(self, steps: int) -> dict[str, Recording]:
        rollouts, env_step_us = self._watch_rllib(self._job.work.seed, steps)
        return {
            policy: self._recording(policy, rollout, env_step_us if self.env_name else None)
            for policy, rollout in rollouts.items()
        }

    def calibration(self) -> dict[str, Rollout]:
        if not self.env_name:
            raise needs_real_inputs()
        return self._watch_rllib(self._job.work.seed + CALIBRATION_SEED, CALIBRATION_STEPS)[0]

    def _watch_rllib(self, seed: int, steps: int) -> tuple[dict[str, Rollout], float]:
        """What each policy saw and did, and the microseconds of an env step."""
        seconds = RECORDING_SECONDS if steps <= CHECK_STEPS else LONG_RECORDING_SECONDS
        cap = self._job.work.max_episode_steps
        work = Work(seed, steps=steps, seconds=seconds, max_episode_steps=cap)
        ledger, agent = Ledger(work, self._heartbeat.cells), RecordingAgent(self._policies)
        with self._heartbeat.stage(CHECKING):
            self.loop(agent, 1)(ledger)(None)
        env = ledger.close().histograms["env"]
        return agent.rollouts("env" if self.env_name else "synthetic"), env.total_ns / env.n / 1e3

    def _recording(self, policy: str, rollout: Rollout, env_step_us: float | None) -> Recording:
        lean, key = self._policies.lean_policy(policy, rollout.inputs), None
        if lean.standard:  # the user's code can change unseen, so its exports are never cached
            spaces = [str(space) for space in self._mapping.spaces_for(policy) or ()]
            bounds = [(part.space.low, part.space.high) for part in lean.decoder.parts]
            key = f"{self._checkpoint.sha256} {policy} {spaces} {bounds}"
        network = TorchModel(NetworkGraph(lean.network, lean.network_ports, len(lean.memory)), key)
        return Recording(rollout, network, lean.decoder.segments, lean, key, env_step_us)

    def baseline(self, size: int) -> Loop:
        if not self._setup.scenario.on_workers:
            return self.loop(self._policies.agent(size, self._job.explore), size)
        callbacks = {}
        if self._setup.callbacks:
            try:
                callbacks = rebuild.callback_settings(self._checkpoint, self._code)
            except MissingCode as error:
                raise Unsupported(str(error)) from error
            self.callbacks = callback_names(self._checkpoint.config)
        return self._in_envs(self._policies.sampler(size, self._job.explore, callbacks), size)

    @property
    def can_play(self) -> bool:
        return self.env_name is not None

    def loop(self, agent: Agent, size: int) -> Loop:
        return self._in_envs(lambda ledger: partial(closed_loop, agent, ledger), size)

    def _in_envs(self, loop: Loop, size: int) -> Loop:
        envs = [self.rebuilt.env(slot) for slot in range(size)]
        timed = TimedMultiAgentEnv if self._mapping.multi_agent else TimedEnv

        def prepare(ledger: Ledger) -> Play:
            for slot, env in enumerate(envs):
                timed(env, ledger, slot)
            return loop(ledger)

        return prepare

    def combine(self, agents: dict[str, Any], size: int) -> Agent:
        self._require_all(agents)
        if self._mapping.multi_agent:
            return MultiAgentBatcher(agents, self._mapping.policy_of)
        (make,) = agents.values()
        return make(size)

    def around(self, engines: dict[str, Engines], size: int) -> Agent:
        self._require_all(engines)
        return self._policies.around(engines, size, self._job.explore)

    def _require_all(self, recorded: dict[str, Any]) -> None:
        if silent := [policy for policy in self._mapping.policies if policy not in recorded]:
            raise Unsupported(
                f"The policy {silent[0]} never acted while RLlib was recorded, so its lean path "
                "cannot be checked.\nUse --backend rllib, or --map its agents to another policy."
            )

    def fixed_batch(self, size: int) -> int | None:
        return None if self._mapping.multi_agent else size

    def close(self) -> None:
        for env in self.rebuilt.envs:
            getattr(env, "close", lambda: None)()
