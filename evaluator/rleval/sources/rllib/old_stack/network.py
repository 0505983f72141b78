"""Old API stack: a policy's acting network as a function of tensors, without its value head."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import tree
from ray.rllib.algorithms.dqn.dqn_torch_policy import compute_q_values
from ray.rllib.policy.sample_batch import SampleBatch

from rleval.checkpoint.spaces import Space
from rleval.policy.decoder import side_by_side
from rleval.sources.rllib.lean_parts import Scaling, make_decoder

PREVIOUS = ("prev_actions", "prev_rewards")


class PolicyNetwork(torch.nn.Module):
    """Takes the observation, memory, previous action and reward. Gives outputs, then memory."""

    def __init__(
        self,
        policy: Any,
        family: str,
        custom: bool,
        batch: dict[str, Any],
        space: Space,
        scaling: Scaling,
    ) -> None:
        super().__init__()
        self.model = policy.model.eval()
        self.family = family
        self.custom = custom
        self.dist_class = policy.dist_class
        self.q_settings = SimpleNamespace(
            config={key: policy.config.get(key) for key in ("num_atoms", "dueling")}
        )
        self.template = tree.map_structure(lambda _: 0, batch["obs"])
        self.nested = tree.is_nested(self.template)
        self.observed = len(tree.flatten(self.template))
        self.memories = sum(key.startswith("state_in_") for key in batch)
        self.previous = [key for key in PREVIOUS if key in batch]

        with torch.no_grad():
            logits = self._infer(self.inputs_of(batch))[0]
            distribution = self.dist_class(logits, self.model)
        decoder = make_decoder(space, scaling, distribution, logits.shape[-1], tanh="always")
        self.direct = decoder.parts[0].kind == "direct"
        self.decoders = [decoder]  # in a list, to keep it out of this module's own weights

    def inputs_of(self, batch: dict[str, Any]) -> list[torch.Tensor]:
        memory = [batch[f"state_in_{i}"] for i in range(self.memories)]
        return [*tree.flatten(batch["obs"]), *memory, *(batch[key] for key in self.previous)]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        logits, *memory = self._infer(inputs)
        if self.direct:
            actions = self.dist_class(logits, self.model).deterministic_sample()
            logits = side_by_side(tree.flatten(actions))
        return [logits, *memory]

    def _infer(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        observed = inputs[: self.observed]
        rest = inputs[self.observed :]
        memory = list(rest[: self.memories])
        batch: Any = dict(zip(self.previous, rest[self.memories :], strict=True))
        batch["obs"] = tree.unflatten_as(self.template, observed) if self.nested else observed[0]
        if self.custom:  # the user's model may use SampleBatch's attributes
            batch = SampleBatch(batch | {"is_training": False})
        if self.family == "DQN":
            return [compute_q_values(self.q_settings, self.model, batch)[0]]
        if self.family == "SAC":
            return [self.model.get_action_model_outputs(self.model(batch, [], None)[0])[0]]
        lengths = torch.ones_like(memory[0].flatten(1)[:, 0], dtype=torch.long) if memory else None
        logits, memory = self.model(batch, memory, lengths)
        return [logits, *memory]
