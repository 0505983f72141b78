"""A bundle as a Source. It needs gymnasium only to play an env, and torch only for its backends."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluator.backends.backend import Model
from evaluator.backends.engine import OUTPUTS, REWARD, STATE, Port, Target
from evaluator.errors import BadInput, Unsupported, summarize
from evaluator.installation import missing_library
from evaluator.measure.heartbeat import CREATING, Heartbeat
from evaluator.notes import Note
from evaluator.policy.agreement import Rollout
from evaluator.policy.bundle_agent import ExportedPolicy, filled
from evaluator.policy.recording import Recording
from evaluator.sources import bundle
from evaluator.sources.bundle_samples import Samples, as_decisions
from evaluator.sources.bundle_spaces import leaves, nested_names
from evaluator.sources.logged_env import LoggedEnv, check_range
from evaluator.sources.source import Source, needs_real_inputs
from evaluator.sources.spec import Job, Seat, Setup

if TYPE_CHECKING:
    from evaluator.backends.graph import Graph

WITHOUT_ENV = "`rleval latency --no-env` times the policy without its env."


class BundleNetwork(Model):
    def __init__(self, saved: bundle.Bundle, trust: bool) -> None:
        self._saved, self._trust, self.ports = saved, trust, saved.ports
        self.output_names = self.wanted = saved.output_names

    def as_onnx(self, batch: int | None) -> bytes:
        return self._saved.model(bundle.NETWORK_ONNX)

    def as_torch(self, target: Target) -> "Graph":
        if not self._saved.lists(bundle.NETWORK_TORCH):
            raise Unsupported(f"This bundle has no {bundle.NETWORK_TORCH}.", "Use --backend onnx.")
        from evaluator.backends.graph import NetworkGraph
        from evaluator.sources.bundle_program import load_program

        program = load_program(self._saved.read(bundle.NETWORK_TORCH), target, self._trust)
        return NetworkGraph(program, self._saved.ports, len(self.output_names) - 1)


class BundlePolicy(Model):
    def __init__(self, saved: bundle.Bundle, observed: Sequence[Port]) -> None:
        initial = saved.arrays(bundle.INITIAL_STATE)
        with saved.named_errors(bundle.INITIAL_STATE):
            states = [Port(k, v.shape[1:], v.dtype.name, v[0]) for k, v in initial.items()]
            if not all(port.name.startswith(STATE) for port in states):
                raise ValueError("it holds more than state")
        rewards = [Port(REWARD, ())] if REWARD in saved.policy_inputs else []
        self._saved, self.ports = saved, [*observed, *states, *rewards]
        self.output_names = saved.policy_outputs
        self.wanted = [name for name in self.output_names if name != OUTPUTS]

    def as_onnx(self, batch: int | None) -> bytes:
        return self._saved.model(bundle.POLICY)

    def as_torch(self, target: Target) -> "Graph":
        raise Unsupported("A bundle has the whole policy only as ONNX.", "Use --backend onnx.")


class BundleSource(Source):
    def __init__(
        self, saved: bundle.Bundle, job: Job, setup: Setup, seat: Seat, heartbeat: Heartbeat
    ) -> None:
        super().__init__()
        self._saved, self._job, self._scenario = saved, job, setup.scenario
        self.precision = saved.precision
        self._envs: dict[int, list[Any]] = {}
        self._make_env: Callable[[int], Any] | None = None
        if setup.scenario.whole_policy:
            # Without an env, nothing shows how the arrays nest, so they stand side by side.
            self._observation = _side_by_side([port.name for port in self._samples.observed])
            self._action = _side_by_side(self._samples.actions)
            if saved.action_space:
                self._action = nested_names(saved.action_space, "action")

        if job.logged and saved.observation_space:
            self.notes += check_range(job.logged, leaves(saved.observation_space, "obs"))
        # int8 is calibrated on the first third of the steps, and checked and timed on the rest.
        self._logged, self._calibrated_on, self._held_out = job.logged, None, 0
        if self.must_calibrate(setup.target):
            if job.logged:
                self._calibrated_on, self._logged = job.logged.split()
            elif saved.source != "synthetic":
                self._calibrated_on = self._samples.steps.split()[0]
                self._held_out = len(self._calibrated_on.first)

        if not setup.scenario.closed_loop:
            self.env_name, self.env_settings = saved.env, saved.env_settings
        elif not job.no_env:
            self._open_env(seat, heartbeat)
        if saved.source == "synthetic" and not (job.logged or self.can_play):
            note = "The bundle's samples are random ones; --observations takes logged ones."
            self.notes.append(Note("synthetic-inputs", note))
        if saved.precision == "fp16" and not setup.target.on_gpu:
            note = "A CPU converts most fp16 layers back to fp32, so this says nothing about a GPU."
            self.notes.append(Note("fp16-on-cpu", note))

    @cached_property
    def _samples(self) -> Samples:
        return Samples(self._saved)

    def _stand_in(self) -> LoggedEnv:
        ports, steps = self._samples.observed, self._logged or self._samples.steps

        def assemble(arrays: list[Any]) -> Any:
            rows = {port.name: [array] for port, array in zip(ports, arrays, strict=True)}
            return filled(self._observation, rows, 0)

        return LoggedEnv(steps, ports, itemgetter(0) if len(ports) == 1 else assemble)

    def _open_env(self, seat: Seat, heartbeat: Heartbeat) -> None:
        saved, samples = self._saved, self._samples
        try:
            from evaluator.sources.bundle_env import BundleEnvChoice, checked_spaces

            choice = BundleEnvChoice(saved, samples.observed, self._job, seat)
            factory = choice.factory()
            self._make_env = heartbeat.stage(CREATING)(factory.make)
            env = self._make_env(0)
        except ImportError as error:
            cause = f"Playing an env needs a package that is not installed ({summarize(error)})."
            problem = missing_library(error) or f"{cause}\nInstall it."
            raise BadInput(f"{problem} {WITHOUT_ENV}") from error
        except BadInput as error:
            message = str(error).replace("he checkpoint", "he bundle")
            error.args = (message if self._job.env else f"{message}\n{WITHOUT_ENV}",)
            raise
        self._envs[1] = [env]
        described = factory.describe(env)
        self._play_in(described)
        for note in (*choice.notes, *described.notes):
            self.notes.append(replace(note, message=note.message.replace("checkpoint", "bundle")))
        arrays = samples.arrays
        acted = [Port(n, arrays[n].shape[1:], arrays[n].dtype.name) for n in samples.actions]
        spaces = checked_spaces(env, described.name, saved, samples.observed, acted)
        self._observation, self._action = map(nested_names, spaces, ("obs", "action"))
        wrappers = [wrapper.name for wrapper in described.wrappers]
        if saved.env_wrappers not in (None, wrappers) and not self._job.fast_env:
            sides = [" > ".join(each or ["none"]) for each in (saved.env_wrappers, wrappers)]
            message = (
                f"The bundle was exported in an env with the wrappers {sides[0]}, and this one has "
                f"{sides[1]}. The policy may see other observations than it was trained on."
            )
            self.notes.append(Note("wrappers-differ", message))

    def record(self, steps: int) -> dict[str, Recording]:
        saved = self._saved
        network, timed, exported = BundleNetwork(saved, self._job.trust), None, None
        if self._scenario.whole_policy:
            samples = self._samples
            rollout = samples.of_policy(self._observation)
            spans = dict.fromkeys(samples.actions, np.inf)
            for name, leaf in leaves(saved.action_space, "action") if saved.action_space else ():
                if leaf.kind == "box":
                    spans[name] = leaf.high - leaf.low
            model = BundlePolicy(saved, samples.observed)
            in_order = saved.action_space is not None  # the first release saved none
            exported = ExportedPolicy(
                model, self._observation, self._action, spans, self._held_out, in_order
            )
        else:
            rollout = saved.rollout(slice(self._held_out, None))
            timed = self._samples.network_inputs(self._logged) if self._logged else None
        recording = Recording(
            rollout,
            network,
            saved.segments,
            env_step_us=saved.env_step_us,
            exported=exported,
            timed_on=timed,
        )
        return {self.chosen: recording}

    def calibration(self) -> dict[str, Rollout]:
        if not (steps := self._calibrated_on):
            raise needs_real_inputs(has_env=False)
        samples = self._samples
        if self._scenario.whole_policy:
            decisions = as_decisions(steps, samples.observed, self._observation)
            return {self.chosen: Rollout([], [], "bundle", decisions)}
        if self._logged:
            return {self.chosen: samples.network_inputs(steps)}
        return {self.chosen: self._saved.rollout(slice(self._held_out))}

    @property
    def can_play(self) -> bool:
        return self._make_env is not None

    def envs(self, size: int) -> list[Any]:
        if not self._make_env:
            return [self._stand_in() for _ in range(size)]
        if size not in self._envs:
            self._envs[size] = [self._make_env(slot) for slot in range(size)]
        return self._envs[size]

    def close(self) -> None:
        for env in (env for envs in self._envs.values() for env in envs):
            getattr(env, "close", lambda: None)()


def _side_by_side(names: Sequence[str]) -> Any:
    return names[0] if len(names) == 1 else {name: name for name in names}
