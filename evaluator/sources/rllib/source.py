"""An RLlib checkpoint as a Source."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from evaluator.backends.backend import Engines, Model
from evaluator.backends.engine import Target
from evaluator.backends.graph import NetworkGraph
from evaluator.backends.torch_model import TorchModel
from evaluator.checkpoint.spaces import Space
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.training_config import callback_names
from evaluator.envs.factory import EnvDescription, EnvFactory
from evaluator.errors import BadInput, Unsupported
from evaluator.measure.agent import Agent
from evaluator.measure.heartbeat import CHECKING, CREATING, Heartbeat
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import Loop
from evaluator.measure.replay import ReplayEnv
from evaluator.measure.samples import Work
from evaluator.notes import Note
from evaluator.policy.agreement import CHECK_STEPS, Rollout
from evaluator.policy.multi_agent import MultiAgentBatcher
from evaluator.policy.recording import Recording
from evaluator.sources.logged_env import LoggedEnv, check_range
from evaluator.sources.rllib import lean_parts, rebuild, stand_ins
from evaluator.sources.rllib.agent_mapping import only_policy
from evaluator.sources.rllib.env_choice import EnvChoice
from evaluator.sources.rllib.recording_agent import RecordingAgent
from evaluator.sources.rllib.spare_network import spare_network
from evaluator.sources.rllib.user_code import MissingCode, UserCode
from evaluator.sources.source import Source, needs_real_inputs
from evaluator.sources.spec import Job, Seat, Setup

#: A slow env records fewer steps: it gets this long for CHECK_STEPS, and for any more.
RECORDING_SECONDS, LONG_RECORDING_SECONDS = 2.0, 20.0
#: int8 is calibrated on other episodes than it is checked and timed on.
CALIBRATION_SEED, CALIBRATION_STEPS = 1_000_000, 400


class _WatchedChoice(EnvChoice):
    """Tells the supervisor while an env is being created, since a simulator can hang there."""

    heartbeat: Heartbeat

    def factory(self) -> EnvFactory:
        factory = super().factory()
        factory.make = self.heartbeat.stage(CREATING)(factory.make)  # type: ignore[method-assign]
        return factory


class CheckpointSource(Source):
    """Rebuilds the policies in RLlib, which then acts as the baseline and for the recording."""

    def __init__(
        self, checkpoint: Checkpoint, job: Job, setup: Setup, seat: Seat, heartbeat: Heartbeat
    ) -> None:
        super().__init__()
        torch.set_num_threads(setup.target.threads)
        self._checkpoint, self._job, self._setup = checkpoint, job, setup
        self._heartbeat, self._code = heartbeat, UserCode(job.imports, job.trust)
        choice = _WatchedChoice(
            checkpoint, self._code, job.env, job.env_config, seat.index, seat.workers
        )
        choice.heartbeat, choice.fast_env = heartbeat, job.fast_env
        self._choice = choice
        # For a lean backend, RLlib only gives the expected actions, and does so on the CPU.
        target = Target("rllib") if setup.backend.lean else setup.target
        if job.no_env:
            self.rebuilt = self._without_env(target)
        elif setup.scenario.closed_loop:
            self.rebuilt = rebuild.in_env(choice, job.policy, job.patterns, target)
        else:
            self.rebuilt = self._one_policy(choice, target)
        self._policies, self._mapping = self.rebuilt.stack, self.rebuilt.stack.mapping
        if self.rebuilt.description:
            self._play_in(self.rebuilt.description)
        self.multi_agent = self._mapping.multi_agent
        self.assumed_spaces = self.rebuilt.assumed_spaces
        self.notes += self.rebuilt.notes + self._policies.notes
        self._envs: dict[int, list[Any]] = {}
        #: Without an env: makers of what stands in for one, to act on and to calibrate on.
        self._stand_in: Callable[[], Any] | None = None
        self._calibration_stand_in: Callable[[], Any] | None = None
        if job.no_env:
            self._make_stand_ins()

    def _without_env(self, target: Target) -> rebuild.Rebuilt:
        self.chosen = only_policy(self._checkpoint, self._job.policy)
        whole = self._setup.scenario.whole_policy
        return rebuild.without_env(self._checkpoint, self._code, self.chosen, whole, target)

    def _make_stand_ins(self) -> None:
        logged, space = self._job.logged, self._mapping.spaces[None][0]
        if logged is None:
            tape = stand_ins.random_tape(self.rebuilt.env(0), self._job.work.seed)
            self._stand_in = partial(ReplayEnv, tape)
            note = "The inputs are seeded random ones; --observations takes logged ones."
            self.notes.append(Note("synthetic-inputs", note))
            return
        if not self.assumed_spaces:
            arrays = [(name, leaf) for name, _, leaf in lean_parts.named_leaves("obs", space)]
            self.notes += check_range(logged, arrays)
        if self._setup.target.precision == "int8":
            held_out, logged = logged.split()
            self._calibration_stand_in = partial(stand_ins.logged_env, held_out, space)
        self._stand_in = partial(stand_ins.logged_env, logged, space)

    def saved_env(self) -> EnvDescription | None:
        """The checkpoint's env, even if logged steps stand in for it. None if it cannot be made."""
        if self.env_description or not self._job.logged:
            return self.env_description
        try:
            factory = self._choice.factory()
            self.rebuilt.envs.append(env := factory.make(0))
        except BadInput:
            return None
        return factory.describe(env)

    def observation_space(self) -> Space:
        """That of the chosen policy, before any preprocessing."""
        spaces = self._mapping.spaces_for(self.chosen)
        assert spaces
        return spaces[0]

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
            problem = BadInput(f"No agent plays {self.chosen}.", "Give it one with --map.")
        if job.env or job.env_config or job.patterns:
            raise problem
        note = (
            f"The inputs are seeded random ones; give --env for real observations. {problem.cause}"
        )
        self.notes.append(Note("synthetic-inputs", note))
        return self._without_env(target)

    def record(self, steps: int) -> dict[str, Recording]:
        rollouts, env_step_us = self._watch_rllib(self._first_env(), self._job.work.seed, steps)
        return {
            policy: self._recording(policy, rollout, env_step_us if self.env_name else None)
            for policy, rollout in rollouts.items()
        }

    def calibration(self) -> dict[str, Rollout]:
        if not (self.env_name or self._calibration_stand_in):
            raise needs_real_inputs()
        env = (self._calibration_stand_in or self._first_env)()
        return self._watch_rllib(env, self._job.work.seed + CALIBRATION_SEED, CALIBRATION_STEPS)[0]

    def _watch_rllib(self, env: Any, seed: int, steps: int) -> tuple[dict[str, Rollout], float]:
        """What each policy saw and did, and the microseconds of an env step."""
        seconds = RECORDING_SECONDS if steps <= CHECK_STEPS else LONG_RECORDING_SECONDS
        if isinstance(env, ReplayEnv | LoggedEnv):
            steps = min(steps, env.steps)
        cap = self._job.work.max_episode_steps
        work = Work(seed, steps=steps, seconds=seconds, max_episode_steps=cap)
        ledger, agent = Ledger(work, self._heartbeat.cells), RecordingAgent(self._policies)
        with self._heartbeat.stage(CHECKING):
            self.loop(agent, [env])(ledger)(None)
        times = ledger.close().histograms["env"]
        inputs = "env" if self.env_name else "observations" if self._job.logged else "synthetic"
        return agent.rollouts(inputs), times.total_ns / times.n / 1e3

    def _recording(self, policy: str, rollout: Rollout, env_step_us: float | None) -> Recording:
        lean, key = self._policies.lean_policy(policy, rollout.inputs), None
        # The user's code can change unseen, and can change any export, so none is cached with it.
        if lean.standard and not (self._job.imports or self._job.trust):
            spaces = [str(space) for space in self._mapping.spaces_for(policy) or ()]
            bounds = [(part.space.low, part.space.high) for part in lean.decoder.parts]
            key = f"{self._checkpoint.sha256} {policy} {spaces} {bounds}"
        network = TorchModel(NetworkGraph(lean.network, lean.network_ports, len(lean.memory)), key)
        return Recording(rollout, network, lean.decoder.segments, lean, key, env_step_us)

    def baseline(self) -> Agent:
        return self._policies.agent(1, self._job.explore)

    def sampler(self, size: int) -> Loop:
        callbacks = {}
        if self._setup.callbacks:
            try:
                callbacks = rebuild.callback_settings(self._checkpoint, self._code)
            except MissingCode as error:
                raise Unsupported(error.cause, error.fix) from error
            self.callbacks = callback_names(self._checkpoint.config)
        return self._policies.sampler(size, self._job.explore, callbacks)

    def spare_networks(self) -> list[Model]:
        return [spare_network(self._checkpoint, self._code, p) for p in self._mapping.policies]

    @property
    def can_play(self) -> bool:
        return self.env_name is not None

    def _first_env(self) -> Any:
        return self._stand_in() if self._stand_in else self.rebuilt.env(0)

    def envs(self, size: int) -> list[Any]:
        if self._stand_in:
            return [self._stand_in() for _ in range(size)]
        if size not in self._envs:
            make = self.rebuilt.make_env if self._envs else self.rebuilt.env
            self._envs[size] = [make(slot) for slot in range(size)]
        return self._envs[size]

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
                "cannot be checked.",
                "Use --backend rllib, or --map its agents to another policy.",
            )

    def fixed_batch(self, size: int) -> int | None:
        return None if self._mapping.multi_agent else size

    def close(self) -> None:
        made = [*self.rebuilt.envs, *(env for envs in self._envs.values() for env in envs)]
        for env in {id(env): env for env in made}.values():
            getattr(env, "close", lambda: None)()
