"""Connectors and modules that each rely on one thing that RLlib's EnvRunners do."""

import zlib

import lab_envs  # noqa: F401
import numpy as np
import torch
import tree
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.spaces.space_utils import batch as stacked


class Shift(ConnectorV2):
    """Adds the sine of some number to each newest observation, which must be a flat array."""

    def __call__(self, *, batch, episodes, **told):
        self.look(episodes, told)
        for slot, whole in enumerate(episodes):
            for episode in self.single_agent_episode_iterator([whole]):
                shift = 2 * np.sin(self.number(slot, episode, told))
                seen = np.float32(episode.get_observations(-1) + shift)
                episode.set_observations(at_indices=-1, new_data=seen)
        return batch

    def look(self, episodes, told):
        pass


class Integrator(Shift):
    """It keeps a sum for each place in the batch, until it sees the episode end."""

    sums = None

    def number(self, slot, episode, told):
        self.sums = self.sums or {}
        total = self.sums.get(slot, 0) + 1
        self.sums[slot] = 0 if episode.is_done else total
        return total


class Counter(Shift):
    """It counts its calls, across episodes."""

    calls = 0

    def look(self, episodes, told):
        self.calls += 1

    def number(self, slot, episode, told):
        return self.calls


class WholeHistory(Shift):
    def number(self, slot, episode, told):
        clocks = [info.get("clock", 0) + len(info) for info in episode.get_infos()]
        return len(episode) + round(episode.get_return(), 3) + sum(clocks)


def _discrete_part(value):
    leaves = [np.asarray(leaf) for leaf in tree.flatten(value)]
    return sum(int(leaf.sum()) if leaf.dtype.kind in "biu" else leaf.size for leaf in leaves)


class Arguments(Shift):
    """It reads every argument."""

    def look(self, episodes, told):
        if told["metrics"] is not None:
            told["metrics"].log_value("episodes", len(episodes))
        names = sorted(told.keys() - {"metrics_prefix_key", "metrics_key_prefix"})
        self.sum = zlib.crc32(str(names).encode()) % 100 + told["explore"]
        self.sum += 3 * (told["metrics"] is None) + 5 * len(episodes)
        self.sum += round(sum(float(np.sum(leaf)) for leaf in tree.flatten(told["obs"])), 1) > 0
        for name in ("actions", "infos", "terminateds", "truncateds"):
            self.sum += _discrete_part(list(told.get(name, ())))
        self.sum += sum(tree.flatten(list(told.get("rewards", ()))))

    def number(self, slot, episode, told):
        return self.sum


class EarlierOutputs(Shift):
    """It reads what the module gave at the step before."""

    def number(self, slot, episode, told):
        if not len(episode):
            return 0
        return float(np.argmax(episode.get_extra_model_outputs("action_dist_inputs", -1)))


class ReadsShared(Shift):
    def number(self, slot, episode, told):
        return told["shared_data"].get("said", 0)


class WritesShared(ConnectorV2):
    """After the module. It also sees the episodes that have not begun."""

    def __call__(self, *, batch, episodes, shared_data, explore, metrics, **told):
        metrics.log_value("calls", 1)
        waiting = sum(not episode.is_reset for episode in episodes)
        shared_data["said"] = shared_data.get("said", 0) + 1 + 3 * waiting + explore
        return batch


SHIFTS = {each.__name__: each for each in Shift.__subclasses__()}


class Linear(TorchRLModule):
    """For flat observations and a Discrete action. Exploring goes by the step count."""

    def setup(self):
        self.layer = torch.nn.Linear(self.observation_space.shape[0], int(self.action_space.n))

    def _forward(self, batch, **_):
        return {"action_dist_inputs": self.layer(batch["obs"].float())}

    def _forward_exploration(self, batch, t=0, **_):
        return {"action_dist_inputs": self.layer(batch["obs"].float()).roll(t, -1)}


class Dropping(Linear):
    def _forward_exploration(self, batch, **_):
        return self._forward({"obs": torch.nn.functional.dropout(batch["obs"], 0.5)})


class TakesTurns(RLModule):
    """A scripted opponent with a state: it goes through its moves."""

    moves = 0

    def _forward(self, batch, **_):
        actions = []
        for _ in tree.flatten(batch["obs"])[0]:
            self.moves += 1
            actions.append(np.int64(self.moves % self.action_space.n))
        return {"actions": stacked(actions)}
