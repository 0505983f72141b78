"""A bundle in a worker. It needs Gymnasium only to play an env, and torch only for its backends."""

from rleval.envs.description import EnvDescription
from rleval.inputs.array_names import leaves, nested_names, side_by_side_names
from rleval.inputs.inputs import Inputs
from rleval.inputs.logged_env import check_range
from rleval.messages.notes import Note
from rleval.policy.recording import Recording, Rollout
from rleval.sources.bundle import format as bundle
from rleval.sources.bundle.models import BundleNetwork, BundlePolicy
from rleval.sources.bundle.samples import BundleSamples, as_decisions
from rleval.sources.env_errors import opening_an_env
from rleval.sources.job import Loading, Subject
from rleval.sources.source import Shipped, Source


class BundleSource(Source):
    def __init__(self, saved: bundle.Bundle, loading: Loading, must_calibrate: bool) -> None:
        job = loading.job
        self._saved = saved
        self._trust = job.trust
        self._network_alone = loading.runtime.subject is Subject.NETWORK
        self.samples = samples = BundleSamples(saved)
        # Until an env shows how the arrays nest, they stand side by side.
        self._observation = side_by_side_names([port.name for port in samples.observed])
        self._action = side_by_side_names(samples.actions)
        if saved.action_space:
            self._action = nested_names(saved.action_space, "action")

        # int8 is calibrated on the first third of the steps, and checked on the rest.
        self._logged = job.logged
        self._calibrated_on = None
        self._samples_used_up = 0
        has_random_samples = saved.manifest["samples"] == "synthetic"
        if must_calibrate and job.logged:
            self._calibrated_on, self._logged = job.logged.split()
        elif must_calibrate and not has_random_samples:
            self._calibrated_on = samples.steps.split()[0]
            self._samples_used_up = len(self._calibrated_on.first)

        steps = self._logged or samples.steps
        kind = "observations" if job.logged else "bundle"
        super().__init__(Inputs.from_steps(kind, steps, samples.observed, self._observation))
        if job.logged and saved.observation_space:
            self.notes += check_range(job.logged, leaves(saved.observation_space, "obs"))
        never_plays = loading.runtime.subject in (Subject.NETWORK, Subject.SERVED_POLICY)
        if never_plays and (env := saved.manifest["env"]):
            self.inputs.env = EnvDescription(env, saved.manifest["env_settings"])
        elif not (never_plays or job.no_env):
            self.inputs = self._open_env(loading)
        if has_random_samples and not (job.logged or self.inputs.is_real_env):
            note = "The bundle's samples are random ones; --observations takes logged ones."
            self.notes.append(Note("synthetic-inputs", note))
        if saved.precision == "fp16" and not loading.runtime.target.on_gpu:
            note = "A CPU converts most fp16 layers back to fp32, so this says nothing about a GPU."
            self.notes.append(Note("fp16-on-cpu", note))

    def _open_env(self, loading: Loading) -> Inputs:
        saved = self._saved
        samples = self.samples
        with opening_an_env(loading.job):
            from rleval.inputs.real_envs import RealEnvs
            from rleval.sources.bundle import env as bundle_env

            choice = bundle_env.BundleEnvChoice(saved, samples.observed, loading)
            factory = choice.factory()
            env = factory.make(0)
        envs = RealEnvs(factory, env)
        described = envs.about
        self.notes += choice.notes + described.notes
        observations, actions = bundle_env.checked_spaces(env, described.name, saved, samples)
        self._observation = nested_names(observations, "obs")
        self._action = nested_names(actions, "action")
        if not loading.job.fast_env:
            self.notes += bundle_env.wrapper_notes(saved, described)
        return envs

    def record(self, steps: int) -> dict[str, Recording]:
        saved = self._saved
        samples = self.samples
        timed_on = None
        if self._network_alone:
            rollout = samples.of_network(slice(self._samples_used_up, None))
            timed_on = samples.network_inputs(self._logged) if self._logged else None
        else:
            rollout = samples.of_policy(self._observation, checked_from=self._samples_used_up)
        recording = Recording(
            rollout,
            BundleNetwork(saved, self._trust),
            BundlePolicy(saved, samples, self._observation, self._action),
            saved.segments,
            saved.manifest["env_step_us"],
            timed_on,
        )
        return {self.chosen: recording}

    def calibration(self) -> dict[str, Rollout]:
        steps = self._calibrated_on
        samples = self.samples
        if steps is None:
            return super().calibration()
        if not self._network_alone:
            decisions = as_decisions(steps, samples.observed, self._observation)
            return {self.chosen: Rollout([], [], "bundle", decisions)}
        if self._logged:
            return {self.chosen: samples.network_inputs(steps)}
        return {self.chosen: samples.of_network(slice(self._samples_used_up))}

    def shipped(self, recording: Recording) -> Shipped:
        return Shipped(self._saved.read(bundle.POLICY))
