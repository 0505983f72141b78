"""The subjects that start from a checkpoint: RLlib's own path, and the lean ones beside it."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from evaluator.backends.engine import Engine, Target
from evaluator.backends.graph import NetworkGraph
from evaluator.backends.runtime import ANY_BATCH
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.training_config import callback_names
from evaluator.errors import BadInput, Unsupported
from evaluator.measure import heartbeat
from evaluator.measure.agent import Agent
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import closed_loop
from evaluator.measure.samples import Work
from evaluator.measure.timed_env import TimedEnv, TimedMultiAgentEnv
from evaluator.notes import Note
from evaluator.policy.agreement import Rollout, Tally, check_agent, check_network, replay
from evaluator.policy.lean_agent import LeanAgent, policy_graph
from evaluator.policy.lean_policy import LeanPolicy
from evaluator.policy.multi_agent import MultiAgentBatcher
from evaluator.runner.subjects import Subject, needs_real_inputs, network_calibration
from evaluator.sources.rllib import rebuild
from evaluator.sources.rllib.agent_mapping import only_policy
from evaluator.sources.rllib.env_choice import EnvChoice
from evaluator.sources.rllib.recording_agent import RecordingAgent
from evaluator.sources.rllib.user_code import MissingCode, UserCode

if TYPE_CHECKING:
    from evaluator.runner.worker import Player, Worker

#: Steps to record. Lower precision needs more, to tell 97% agreement from 99%.
CHECK_STEPS, LOW_PRECISION_STEPS, CALIBRATION_STEPS, BUNDLE_STEPS = 200, 1000, 400, 600
#: A slow env records fewer.
RECORDING_SECONDS = 2.0
LONG_RECORDING_SECONDS = 20.0
#: int8 is calibrated on other episodes than it is checked and timed on.
CALIBRATION_SEED = 1_000_000


def subject_for(host: "Worker", checkpoint: Checkpoint) -> Subject:
    if host.spec.mode in ("forward", "export"):
        return NetworkSubject(host, checkpoint)
    kind = RllibSubject if host.spec.target.backend == "rllib" else LeanSubject
    return kind(host, checkpoint)


class PolicySubject(Subject):
    def __init__(self, host: "Worker", checkpoint: Checkpoint) -> None:
        super().__init__(host)
        torch.set_num_threads(self.target.threads)
        job = self.job
        self.checkpoint, self.code = checkpoint, UserCode(job.imports, job.trust)
        choice = EnvChoice(
            checkpoint, self.code, job.env, job.env_config, host.worker, host.workers
        )
        self.rebuilt = self._rebuild(choice)
        self.stack, self.mapping = self.rebuilt.stack, self.rebuilt.stack.mapping
        self.notes += choice.notes
        self.facts |= {"env": self.rebuilt.env_name, "env_settings": self.rebuilt.env_settings}

    def _rebuild(self, choice: EnvChoice) -> rebuild.Rebuilt:
        where = self.target if self.target.backend == "rllib" else Target("rllib")
        return rebuild.in_env(choice, self.job.policy, self.job.patterns, where)

    def add_envs(self, ledger: Ledger) -> None:
        timed = TimedMultiAgentEnv if self.mapping.multi_agent else TimedEnv
        for slot in range(ledger.work.envs):
            timed(self.rebuilt.env(slot), ledger, slot)

    def loop_player(self, agent: Agent) -> "Player":
        def player(ledger: Ledger) -> Callable[[int | None], None]:
            self.add_envs(ledger)
            return lambda start_at: closed_loop(agent, ledger, start_at)

        return player

    def close(self) -> None:
        for env in self.rebuilt.envs:
            getattr(env, "close", lambda: None)()


class RllibSubject(PolicySubject):
    def build(self, size: int) -> tuple["Player", dict[str, Any]]:
        self.rebuilt.env(size - 1)
        if self.host.spec.mode == "latency":
            return self.loop_player(self.stack.agent(size, self.job.explore)), {}
        callbacks, facts = {}, {}
        if self.host.spec.callbacks:
            try:
                callbacks = rebuild.callback_settings(self.checkpoint, self.code)
            except MissingCode as error:
                raise Unsupported(str(error)) from error
            facts = {"callbacks": callback_names(self.checkpoint.config)}
        sampler = self.stack.sampler(size, self.job.explore, callbacks)

        def player(ledger: Ledger) -> Callable[[int | None], None]:
            self.add_envs(ledger)
            return sampler(ledger)

        return player, facts


class LeanSubject(PolicySubject):
    def record(self, seed: int, steps: int) -> dict[str, Rollout]:
        seconds = RECORDING_SECONDS if steps == CHECK_STEPS else LONG_RECORDING_SECONDS
        cap = self.job.work.max_episode_steps
        ledger = self.host.ledger(Work(seed, steps=steps, seconds=seconds, max_episode_steps=cap))
        with self.runtime.timing("agreement_s"):
            recorder = RecordingAgent(self.stack)
            with self.host.stage(heartbeat.CHECKING):
                self.loop_player(recorder)(ledger)(None)
        env = ledger.close().histograms["env"]
        self._env_step_us = env.total_ns / env.n / 1e3
        return recorder.rollouts("env" if self.rebuilt.env_name else "synthetic")

    @cached_property
    def rollouts(self) -> dict[str, Rollout]:
        exact = self.target.precision == "fp32"
        steps = CHECK_STEPS if exact else LOW_PRECISION_STEPS
        return self.record(
            self.job.work.seed, BUNDLE_STEPS if self.host.spec.mode == "export" else steps
        )

    @cached_property
    def calibration_rollouts(self) -> dict[str, Rollout]:
        if not self.rebuilt.env_name:
            raise needs_real_inputs()
        return self.record(self.job.work.seed + CALIBRATION_SEED, CALIBRATION_STEPS)

    @cached_property
    def leans(self) -> dict[str, LeanPolicy]:
        return {name: self.stack.lean_policy(name, r.inputs) for name, r in self.rollouts.items()}

    def cache_key(self, policy: str, kind: str) -> str | None:
        """The user's code can change unseen, so its exports are never cached."""
        if not self.leans[policy].standard:
            return None
        spaces = [str(space) for space in self.mapping.spaces_for(policy) or ()]
        bounds = [(p.space.low, p.space.high) for p in self.leans[policy].decoder.parts]
        return f"{self.checkpoint.sha256} {policy} {kind} {spaces} {bounds}"

    def network_engines(self, policy: str, size: int | None) -> Callable[[int], Engine]:
        lean, calibration = self.leans[policy], None
        graph = NetworkGraph(lean.network, lean.network_ports, len(lean.memory))
        if self.target.precision == "int8":
            names = [port.name for port in graph.ports]
            rollout = self.calibration_rollouts[policy]
            calibration = network_calibration(names, rollout, size or ANY_BATCH)
        return cache(
            self.runtime.engines(graph, size, calibration, self.cache_key(policy, "network"))
        )

    def lean_agents(
        self, policy: str, size: int | None, explore: bool
    ) -> Callable[[int], LeanAgent]:
        lean = self.leans[policy]
        graph = policy_graph(lean, explore)
        self._fused = list(graph.covers) if self.target.backend == "onnx" else []

        def feeds(engines: Callable[[int], Engine]) -> Iterator[dict[str, np.ndarray]]:
            agent = LeanAgent(lean, graph, engines(size or ANY_BATCH))
            for moment in replay(agent, decisions):
                yield moment.inputs

        int8 = self.target.precision == "int8"
        decisions = self.calibration_rollouts[policy].decisions if int8 else []
        engines = self.runtime.engines(
            graph, size, feeds if int8 else None, self.cache_key(policy, "policy")
        )
        return cache(lambda rows: LeanAgent(lean, graph, engines(rows)))

    def build(self, size: int) -> tuple["Player", dict[str, Any]]:
        self.rebuilt.env(size - 1)
        leans, explore = self.leans, self.job.explore
        if silent := [policy for policy in self.mapping.policies if policy not in leans]:
            raise Unsupported(
                f"The policy {silent[0]} never acted while RLlib was recorded, so its lean path "
                "cannot be checked.\nUse --backend rllib, or --map its agents to another policy."
            )
        if explore and not all(lean.exploration for lean in leans.values()):
            raise Unsupported("This policy explores in a way that only rllib can.\nDrop --explore.")
        in_pipeline = any(r.custom and not r.custom_preprocessor for r in leans.values())
        tally = Tally()
        agent, engine = (self._in_pipeline if in_pipeline else self._lean)(size, tally)
        facts = self.built(engine, tally, self.rollouts[next(iter(leans))].source)
        facts["fused"] = [] if in_pipeline else self._fused
        if custom := dict.fromkeys(name for lean in leans.values() for name in lean.custom):
            extent = "RLlib's connector pipelines" if in_pipeline else "the connector itself"
            note = f"{', '.join(custom)} has no lean equivalent, so the lean backends run {extent}."
            facts["notes"] = [Note("custom-connector", note)]
        return self.loop_player(agent), facts

    def _lean(self, size: int, tally: Tally) -> tuple[Agent, Engine]:
        fixed = None if self.mapping.multi_agent else size
        acting = {}
        for policy, rollout in self.rollouts.items():
            greedy = self.lean_agents(policy, fixed, explore=False)
            checked = greedy(size)
            with self.runtime.timing("agreement_s"):
                check_agent(checked, rollout, self.target, tally)
            acting[policy] = self.lean_agents(policy, fixed, True) if self.job.explore else greedy
        if self.mapping.multi_agent:
            return MultiAgentBatcher(acting, self.mapping.policy_of), checked.engine
        return acting[policy](size), checked.engine

    def _in_pipeline(self, size: int, tally: Tally) -> tuple[Agent, Engine]:
        fixed = None if self.mapping.multi_agent else size
        engines = {policy: self.network_engines(policy, fixed) for policy in self.leans}
        for policy, rollout in self.rollouts.items():
            engine, segments = engines[policy](size), self.leans[policy].decoder.segments
            with self.runtime.timing("agreement_s"):
                check_network(engine, rollout, segments, self.target, tally)
        return self.stack.around(engines, size, self.job.explore), engine


class NetworkSubject(LeanSubject):
    """One policy's network, on the env's observations if the env is at hand."""

    def _rebuild(self, choice: EnvChoice) -> rebuild.Rebuilt:
        self.policy = only_policy(self.checkpoint, self.job.policy)
        # The other agents play their own policies if the mapping is known; else this one.
        for everyone in dict.fromkeys((None, self.job.policy)):
            try:
                rebuilt = rebuild.in_env(choice, everyone, self.job.patterns, Target("rllib"))
            except BadInput as error:
                problem = error
                continue
            if self.policy in rebuilt.stack.mapping.policies:
                return rebuilt
            problem = BadInput(f"No agent plays {self.policy}.\nGive it one with --map.")
        if self.job.env or self.job.env_config or self.job.patterns:
            raise problem
        exporting = self.host.spec.mode == "export"
        rebuilt = rebuild.without_env(self.checkpoint, self.code, self.policy, exporting)
        cause = str(problem).partition("\n")[0]
        note = f"The inputs are seeded random ones; give --env for real observations. {cause}"
        self.notes.append(Note("synthetic-inputs", note))
        return rebuilt

    def _rollout(self) -> Rollout:
        if self.policy not in self.rollouts:
            raise BadInput(f"{self.policy} never acted in this env.\nGive it an agent with --map.")
        return self.rollouts[self.policy]

    def _env_facts(self) -> dict[str, Any]:
        return {"env_step_us": self._env_step_us if self.rebuilt.env_name else None}

    def build(self, size: int) -> tuple["Player", dict[str, Any]]:
        rollout, segments = self._rollout(), self.leans[self.policy].decoder.segments
        engine = self.network_engines(self.policy, size)(size)
        player, facts = self.network_player(engine, rollout, segments)
        return player, facts | self._env_facts()

    def episode_player(self) -> "Player | None":
        return super().build(1)[0] if self.rebuilt.env_name else None

    def export(self, folder: Path, facts: dict[str, Any]) -> dict[str, Any]:
        from evaluator.pipeline.bundle_writer import write_bundle

        rollout = self._rollout()
        facts = facts | self.facts | self._env_facts()
        return write_bundle(folder, self.leans[self.policy], rollout, facts)
