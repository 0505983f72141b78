"""An RLlib checkpoint in a worker. RLlib acts as the baseline, and for the recording."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from rleval.backends.backend import Engines, Model
from rleval.backends.engine import Target
from rleval.backends.torch.engine import WeightCopies
from rleval.checkpoint import evaluation
from rleval.checkpoint.plain import keys_not_kept, plain
from rleval.checkpoint.spec import Checkpoint
from rleval.checkpoint.stubs import label
from rleval.checkpoint.training_config import callback_names
from rleval.envs.description import EnvDescription
from rleval.inputs.array_names import leaves, nested_names
from rleval.inputs.env_choice import EnvChoice
from rleval.inputs.inputs import RANDOM_INPUTS, Inputs
from rleval.inputs.logged_env import check_range
from rleval.inputs.real_envs import RealEnvs
from rleval.measure.agent import Agent
from rleval.measure.heartbeat import CHECKING
from rleval.measure.loops import Loop
from rleval.measure.replay import ReplayEnv, random_tape
from rleval.measure.samples import Work
from rleval.messages.errors import BadInput, Unsupported
from rleval.messages.notes import Note
from rleval.policy.acting import GraphAgent
from rleval.policy.agreement import CHECK_STEPS
from rleval.policy.lean_policy import LeanPolicy
from rleval.policy.multi_agent import MultiAgentBatcher
from rleval.policy.policy_graph import RebuiltPolicy
from rleval.policy.recording import Recording, Rollout
from rleval.sources.job import Loading, Subject
from rleval.sources.rllib import lean_parts, rebuild
from rleval.sources.rllib.agent_mapping import only_policy
from rleval.sources.rllib.recording_agent import Watched, watch
from rleval.sources.source import Origin, Shipped, Source, needs_real_inputs
from rleval.user_code.lookup import MissingCode, UserCode

#: The recording of CHECK_STEPS ends after this long, so a slow env records fewer.
RECORDING_SECONDS = 2.0
#: The same for any longer recording.
LONG_RECORDING_SECONDS = 20.0
#: Added to the seed, so that int8 is calibrated on other episodes than it is checked and timed on.
CALIBRATION_SEED = 1_000_000
CALIBRATION_STEPS = 400


class CheckpointSource(Source):
    """It also implements `RllibCode`, so `self.rllib` is `self`."""

    def __init__(self, checkpoint: Checkpoint, loading: Loading) -> None:
        job = loading.job
        runtime = loading.runtime
        torch.set_num_threads(runtime.target.threads)
        self._checkpoint = checkpoint
        self._loading = loading
        self._job = job
        self._code = UserCode(job.imports, job.trust)
        self._choice = EnvChoice(rebuild.saved_env(checkpoint), self._code, **loading.env_flags())
        self.rebuilt = self._rebuild()
        self._policies = self.rebuilt.stack
        self._mapping = self.rebuilt.stack.mapping
        self._recorded: dict[str, RebuiltPolicy] = {}
        self.callbacks: list[str] = []

        super().__init__(self.rebuilt.inputs)
        self.rllib = self
        self.scripted = self._policies.scripted
        self.may_keep_state = self._policies.may_keep_state
        self.notes += self.rebuilt.notes + self._policies.notes
        if job.no_env or runtime.subject is not Subject.ALL_POLICIES:
            self.chosen = only_policy(checkpoint, job.policy)
        #: None where there are no real observations.
        self._calibration_inputs = self.inputs if self.inputs.is_real_env else None
        if job.no_env:
            self.inputs = self._stand_ins()

    def _rebuild(self) -> rebuild.Rebuilt:
        job = self._job
        runtime = self._loading.runtime
        # For a lean backend, RLlib only gives the expected actions, and does so on the CPU.
        target = Target("rllib") if runtime.backend.lean else runtime.target
        if job.no_env:
            return self._without_env(target)
        if runtime.subject is Subject.ALL_POLICIES:
            return rebuild.in_env(self._checkpoint, self._choice, job.policy, job.patterns, target)
        return self._one_policy(target)

    def _without_env(self, target: Target) -> rebuild.Rebuilt:
        whole = self._loading.runtime.subject is not Subject.NETWORK
        return rebuild.without_env(self._checkpoint, self._code, self._job.policy, whole, target)

    def _one_policy(self, target: Target) -> rebuild.Rebuilt:
        """In its env if that is at hand, and otherwise on random observations."""
        job = self._job
        chosen = only_policy(self._checkpoint, job.policy)
        # First try with each agent on its own policy. That mapping may be unknown, so then try
        # with every agent on the chosen one.
        attempts = [None, chosen] if len(self._checkpoint.policies) > 1 else [None]
        for policy_of_all in attempts:
            try:
                rebuilt = rebuild.in_env(
                    self._checkpoint, self._choice, policy_of_all, job.patterns, target
                )
            except BadInput as error:
                if error.is_the_envs and job.meets_other_envs:
                    raise
                problem = error
                continue
            if chosen in rebuilt.stack.mapping.policies:
                return rebuilt
            rebuilt.inputs.close()
            problem = BadInput(f"No agent plays {chosen}.", "Give it one with --map.")
        if job.env or job.env_config or job.patterns:
            raise problem
        rebuilt = self._without_env(target)
        note = (
            f"The inputs are seeded random ones; give --env for real observations. {problem.cause}"
        )
        rebuilt.notes.insert(0, Note("synthetic-inputs", note))
        return rebuilt

    def _stand_ins(self) -> Inputs:
        logged = self._job.logged
        if logged is None:
            self.notes.append(RANDOM_INPUTS)
            tape = random_tape(self.rebuilt.inputs.one(), self._job.work.seed)
            return Inputs("synthetic", partial(ReplayEnv, tape))
        space = self._mapping.spaces[None][0]
        if not self.rebuilt.assumed_spaces:
            self.notes += check_range(logged, leaves(space, "obs"))
        ports, _ = lean_parts.observation_ports(space)
        names = nested_names(space, "obs", OrderedDict)  # the old API stack would sort a plain dict
        if self._loading.runtime.target.precision == "int8":
            calibrated_on, logged = logged.split()
            self._calibration_inputs = Inputs.from_steps(
                "observations", calibrated_on, ports, names
            )
        return Inputs.from_steps("observations", logged, ports, names)

    def record(self, steps: int) -> dict[str, Recording]:
        watched = self._watch_rllib(self.inputs, self._job.work.seed, steps)
        recordings = {}
        for name, rollout in watched.rollouts.items():
            policy = self._recorded[name] = self._lean_policy(name, rollout)
            segments = policy.lean.decoder.segments
            recordings[name] = Recording(
                rollout, policy.network(), policy, segments, watched.env_step_us
            )
        if not recordings:
            raise Unsupported(
                "Only scripted policies acted.", "Give the network an agent with --map."
            )
        return recordings

    def calibration(self) -> dict[str, Rollout]:
        if self._calibration_inputs is None:
            raise needs_real_inputs("the env with --env, or logged ones with --observations")
        seed = self._job.work.seed + CALIBRATION_SEED
        return self._watch_rllib(self._calibration_inputs, seed, CALIBRATION_STEPS).rollouts

    def _watch_rllib(self, inputs: Inputs, seed: int, steps: int) -> Watched:
        seconds = RECORDING_SECONDS if steps <= CHECK_STEPS else LONG_RECORDING_SECONDS
        cap = self._job.work.max_episode_steps
        work = Work(seed, steps=steps, seconds=seconds, max_episode_steps=cap)
        heartbeat = self._loading.heartbeat
        with heartbeat.stage(CHECKING):
            return watch(self._policies, inputs, work, heartbeat.cells)

    def _lean_policy(self, name: str, rollout: Rollout) -> RebuiltPolicy:
        lean = self._policies.lean_policy(name, rollout)
        if self._job.explore and not self._policies.explores_as_it_infers(name, rollout):
            lean.exploration = None
        rollout.is_random = not lean.standard and _is_random(lean, rollout)
        # The user's code can change unseen, and can change any export, so none is cached with it.
        if not lean.standard or self._job.imports or self._job.trust:
            return RebuiltPolicy(lean, cache_key=None)
        spaces = [str(space) for space in self._mapping.spaces_for(name) or ()]
        bounds = [(part.space.low, part.space.high) for part in lean.decoder.parts]
        return RebuiltPolicy(
            lean, f"{self._checkpoint.sha256} {name} {spaces} {bounds} {lean.order}"
        )

    def combine(self, agents: dict[str, Callable[[int], GraphAgent]], size: int) -> Agent:
        self._require_all(agents)
        if self._mapping.multi_agent:
            return MultiAgentBatcher(agents, self._mapping.policy_of)
        return super().combine(agents, size)

    @property
    def _networks_in_play(self) -> list[str]:
        return [name for name in self._mapping.policies if name not in self.scripted]

    def _require_all(self, recorded: dict[str, Any]) -> None:
        if silent := [policy for policy in self._networks_in_play if policy not in recorded]:
            raise Unsupported(
                f"The policy {silent[0]} never acted while RLlib was recorded, so no other "
                "backend can be checked against it.",
                "Use --backend rllib, or --map its agents to another policy.",
            )

    def shipped(self, recording: Recording) -> Shipped:
        policy = self._recorded[self.chosen]
        if policy.custom_connectors or self._loading.runtime.subject is Subject.NETWORK:
            remark = "That is the network, without its connectors."
            return Shipped(recording.network.as_onnx(1), remark)
        return Shipped(policy.exported_graph().model.as_onnx(1))

    def serial_agent(self) -> Agent:
        return self._policies.agent(1, self._job.explore)

    def sampler(self, size: int) -> Loop:
        callbacks = {}
        if self._loading.runtime.callbacks:
            try:
                callbacks = rebuild.callback_settings(self._checkpoint, self._code)
            except MissingCode as error:
                raise Unsupported(error.cause, error.fix) from error
            self.callbacks = callback_names(self._checkpoint.config)
        return self._policies.sampler(size, self._job.explore, callbacks)

    def renewer(self) -> Callable[[], None]:
        networks = self._policies.networks()
        return WeightCopies(each for each in networks if isinstance(each, torch.nn.Module)).renew

    def spare_networks(self) -> list[Model]:
        return [self._spare_network(name) for name in self._networks_in_play]

    def _spare_network(self, name: str) -> Model:
        """Recording the run's own copy would step its env, and leave its module in eval mode.

        RLlib's forward pass would then take a shorter way than it does for its users.
        """
        spare = rebuild.without_env(self._checkpoint, self._code, name, keep_connectors=False)
        rollout = watch(spare.stack, spare.inputs, Work(steps=1)).rollouts[name]
        return RebuiltPolicy(spare.stack.lean_policy(name, rollout), None).network()

    def around(self, engines: dict[str, Engines], size: int) -> Agent:
        self._require_all(engines)
        return self._policies.around(engines, size, self._job.explore)

    def origin(self) -> Origin:
        if self.rebuilt.assumed_spaces:
            raise BadInput(
                "This checkpoint does not hold the policy's spaces, so only a guess would turn the "
                "network's outputs into actions.",
                "Give its env with --env.",
            )
        spaces = self._mapping.spaces_for(self.chosen)
        assert spaces
        env = self._saved_env() if self._job.logged else self.inputs.env
        horizon = evaluation.horizon(self._checkpoint.config)
        return Origin(self._recorded[self.chosen], *spaces, env, horizon)

    def _saved_env(self) -> EnvDescription | None:
        """The env that logged steps stand in for. If it cannot be made, it is at least named."""
        try:
            factory = self._choice.factory()
            env = factory.make(0)
        except BadInput:
            return _named_env(self._checkpoint)
        made = RealEnvs(factory, env)
        made.close()
        return made.env


def _is_random(lean: LeanPolicy, rollout: Rollout) -> bool:
    """Whether RLlib's own network answers the same inputs in two ways."""

    def outputs(batch: list[np.ndarray]) -> torch.Tensor:
        return lean.network(*map(torch.tensor, batch))[0]

    with torch.no_grad():
        return not all(torch.equal(outputs(b), outputs(b)) for b in rollout.batches(1, limit=8))


def _named_env(checkpoint: Checkpoint) -> EnvDescription | None:
    if not checkpoint.env:
        return None
    config = checkpoint.env_config
    inexact = keys_not_kept(config)
    return EnvDescription(plain(label(checkpoint.env)), plain(config), inexact_settings=inexact)
