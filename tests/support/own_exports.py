"""ONNX files as people export them, with torch.onnx and with RLlib's own exporter."""

import functools
import pickle
import shutil

import torch
from helpers import CORPUS, case_input, open_worker


@functools.cache
def lean_of(case):
    path, options = case_input(case)
    (recording,) = open_worker(path, "export", **options).source.record(5).values()
    return recording.policy.lean


class Wrapper(torch.nn.Module):
    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs):
        return self.function(self.network, *inputs)


def with_torch(case, file, function, inputs, outputs, change=None):
    """`function` takes the policy's network and the file's inputs. `inputs` has their examples."""
    network = lean_of.__wrapped__(case).network
    if change:
        with torch.no_grad():
            for weight in network.parameters():
                weight.copy_(change(weight))
    torch.onnx.export(
        Wrapper(network, function).eval(),
        tuple(inputs.values()),
        file,
        input_names=list(inputs),
        output_names=outputs,
        dynamo=False,
    )
    return file


def with_rllib(case, folder):
    """From the policy as rleval rebuilds it, since RLlib cannot restore an older LSTM."""
    path, options = case_input(case)
    (policy,) = open_worker(path, "export", **options).source.rebuilt.stack.policies.values()
    policy.policy.export_model(str(folder), onnx=17)
    return folder / "model.onnx"


def linear_controller(folder, weights):
    """A CartPole checkpoint that pushes right where weights . observation > 0."""
    shutil.copytree(CORPUS / "new_ppo_cartpole/checkpoint", folder)
    file = folder / "learner_group/learner/rl_module/default_policy/module_state.pkl"
    state = pickle.loads(file.read_bytes())
    for name in (name for name in state if ".mlp." in name):
        state[name][:] = 0
    state["encoder.actor_encoder.net.mlp.0.weight"][0] = weights
    state["encoder.actor_encoder.net.mlp.2.weight"][0, 0] = 1
    state["pi.net.mlp.0.weight"][:, 0] = [-1, 1]
    file.write_bytes(pickle.dumps(state))
    return folder
