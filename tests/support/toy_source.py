"""A whole source: a linear policy, saved as a JSON matrix in a file that ends in .linear."""

import json

import numpy as np
import onnx

from rleval.backends.backend import Model
from rleval.backends.engine import Port
from rleval.inputs.inputs import Inputs
from rleval.inputs.logged import Logged
from rleval.policy.acting import ActingGraph, ExportedPolicy
from rleval.policy.recording import Recording, Rollout
from rleval.sources.saved import Saved
from rleval.sources.source import Source

STEPS = 16


class LinearFile(Saved):
    def __init__(self, path):
        self.path = path
        self.weights = np.array(json.loads(path.read_text()), np.float32)

    @classmethod
    def claims(cls, path, subject):
        return path.suffix == ".linear"

    @classmethod
    def open(cls, path):
        return cls(path)

    def facts(self):
        return {"saved_as": "linear"}

    def load(self, loading):
        return LinearSource(LinearNetwork(self.weights), loading.job.work.seed)


class LinearNetwork(Model):
    def __init__(self, weights):
        self.weights = weights
        self.ports = [Port("obs", weights.shape[:1])]
        self.output_names = self.wanted = ["action"]

    def as_onnx(self, batch):
        rows, columns = self.weights.shape
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["": 17]> linear (float[N, {rows}] obs) => '
            f"(float[N, {columns}] action) {{action = MatMul(obs, weights)}}"
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(self.weights, "weights"))
        return model.SerializeToString()


class LinearSource(Source):
    def __init__(self, network, seed):
        self.network = network
        shape = (STEPS, *network.ports[0].shape)
        self.observations = np.random.default_rng(seed).random(shape, np.float32)
        steps = Logged("random", {"obs": self.observations}, np.zeros(STEPS, bool), np.zeros(STEPS))
        super().__init__(Inputs.from_steps("synthetic", steps, network.ports, "obs"))

    def record(self, steps):
        policy = ExportedPolicy(ActingGraph(self.network, observed={"obs": ()}, action="action"))
        rollout = Rollout([self.observations], [], self.inputs.kind)
        return {self.chosen: Recording(rollout, self.network, policy)}
