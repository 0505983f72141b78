"""A bundle as a Source. It needs no Ray or gymnasium, and torch only for the torch backends."""

from typing import TYPE_CHECKING

from evaluator.backends.backend import Model
from evaluator.backends.engine import Target
from evaluator.policy.agreement import Rollout
from evaluator.policy.recording import Recording
from evaluator.sources import bundle
from evaluator.sources.source import Source, needs_real_inputs
from evaluator.sources.spec import Setup

if TYPE_CHECKING:
    from evaluator.backends.graph import Graph


class BundleNetwork(Model):
    def __init__(self, saved: bundle.Bundle) -> None:
        self._saved, self.ports = saved, saved.ports
        self.output_names = self.wanted = saved.output_names

    def as_onnx(self, batch: int | None) -> bytes:
        return self._saved.read(bundle.NETWORK_ONNX)

    def as_torch(self, target: Target) -> "Graph":
        from evaluator.backends.graph import NetworkGraph
        from evaluator.sources.bundle_program import load_program

        program = load_program(self._saved.read(bundle.NETWORK_TORCH), target)
        return NetworkGraph(program, self._saved.ports, len(self.output_names) - 1)


class BundleSource(Source):
    def __init__(self, saved: bundle.Bundle, setup: Setup) -> None:
        super().__init__()
        self._saved, self.env_name, self.env_settings = saved, saved.env, saved.env_settings
        # int8 is calibrated on the first third of the samples, and checked on the rest.
        calibrated = setup.target.precision == "int8"
        self._held_out = len(saved.rollout().inputs[0]) // 3 if calibrated else 0

    def record(self, steps: int) -> dict[str, Recording]:
        saved = self._saved
        rollout, network = saved.rollout(slice(self._held_out, None)), BundleNetwork(saved)
        recording = Recording(rollout, network, saved.segments, env_step_us=saved.env_step_us)
        return {self.chosen: recording}

    def calibration(self) -> dict[str, Rollout]:
        rollout = self._saved.rollout(slice(self._held_out))
        if rollout.source == "synthetic":
            raise needs_real_inputs()
        return {self.chosen: rollout}
