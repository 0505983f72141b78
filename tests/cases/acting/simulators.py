"""Envs that behave as real simulators do, and the code of the checkpoints beside this file."""

import time

import gymnasium as gym
import numpy as np
from filelock import FileLock
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune import register_env

WORLD = {"t": 0, "pay": 1}


def waves(t):
    return np.float32([np.sin(t), np.cos(2 * t)])


class Crossing(gym.Env):
    """Its state is its own. Each subclass shares some of it."""

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)
    t = 0

    def __init__(self, config):
        self.config = config

    def look(self):
        return waves(self.t)

    def pay(self, action):
        return float(action)

    def reset(self, *, seed=None, options=None):
        self.t, self.number = 0, seed
        return self.look(), {}

    def step(self, action):
        self.t += 1
        ended = self.t >= self.config.get("length", 1000)
        return self.look(), self.pay(action), ended, False, self.tell() if ended else {}

    def tell(self):
        return {}


class OncePerProcess(Crossing):
    """As libsumo."""

    t = property(lambda _: WORLD["t"], lambda _, t: WORLD.update(t=t))


class QuietAtFirst(OncePerProcess):
    def look(self):
        return waves(max(self.t - 40, 0))


class OncePerMachine(Crossing):
    """A server that lets several clients into one world."""

    def __init__(self, config):
        super().__init__(config)
        self.world = np.memmap(config["file"], np.int64, "r+", shape=1)

    t = property(lambda self: int(self.world[0]), lambda self, t: self.world.fill(t))


class SettingsPerProcess(Crossing):
    def __init__(self, config):
        super().__init__(config)
        WORLD["pay"] = config.get("pay", 1)

    def pay(self, action):
        return float(action) * WORLD["pay"]


class Rig(Crossing):
    """One client at a time, as on a fixed port. `when` says where a second one notices."""

    def __init__(self, config):
        super().__init__(config)
        self.lock = FileLock(config["file"], timeout=-1 if config.get("when") == "never" else 0)
        if config.get("when") != "reset":
            self.lock.acquire()

    def reset(self, **kwargs):
        self.lock.acquire()
        return super().reset(**kwargs)

    def close(self):
        self.lock.release(force=True)


class GlobalNoise(Crossing):
    def look(self):
        return np.random.uniform(-1, 1, 2).astype(np.float32)


class Unseeded(Crossing):
    def look(self):
        return np.random.default_rng().uniform(-1, 1, 2).astype(np.float32)


class Broken(Crossing):
    def pay(self, action):
        return 1 / (3 - self.t)


class BrokenLate(Crossing):
    def pay(self, action):
        return 1 + 0 / (30 - self.number)


class Reaching(Crossing):
    """It succeeds with every fourth seed."""

    def tell(self):
        success = np.bool_(self.number % 4 == 0)
        told = {"is_success": success, "stats": {"distance": self.number / 2}, "name": "arm"}
        return told | {"never": False} | ({"flag": True} if success else {})


class Reusing(gym.Env):
    """It returns one array, and overwrites it at each step."""

    observation_space = gym.spaces.Box(-1, 1, (2, 2, 1), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, config=None):
        self.buffer = np.zeros((2, 2, 1), np.float32)

    def look(self):
        self.buffer.flat = np.sin(1.3 * self.t * np.arange(1, 5))
        return self.buffer

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.look(), {}

    def step(self, action):
        self.t += 1
        return self.look(), float(action) * self.t, self.t == 30, False, {}


class Duel(MultiAgentEnv):
    """The foe scores only if the config says so."""

    def __init__(self, config):
        super().__init__()
        self.foe_scores = config.get("foe_scores", False)
        self.agents = self.possible_agents = ["hero", "foe"]
        self.observation_spaces = dict.fromkeys(self.agents, Crossing.observation_space)
        self.action_spaces = dict.fromkeys(self.agents, Crossing.action_space)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return dict.fromkeys(self.agents, waves(0)), {}

    def step(self, actions):
        self.t += 1
        paid = {"hero": float(actions["hero"]) * self.t, "foe": actions["foe"] * self.foe_scores}
        infos = {"hero": {"won": True}, "foe": {"won": False}}
        seen = dict.fromkeys(self.agents, waves(self.t))
        return seen, paid, {"__all__": self.t == 20}, {"__all__": False}, infos


class HalfObservations(ConnectorV2):
    def recompute_output_observation_space(self, space, _):
        return gym.spaces.Box(-np.inf, np.inf, space.shape, np.float16)

    def __call__(self, *, episodes, batch, **kwargs):
        for episode in self.single_agent_episode_iterator(episodes):
            half = episode.get_observations(-1).astype(np.float16)
            episode.set_observations(new_data=half, at_indices=-1)
        return batch


class SlowPoles(CartPoleVectorEnv):
    """A step of the whole batch takes 2 ms, as on a GPU."""

    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


def poles(config):
    mode = {"autoreset_mode": config.get("autoreset", "NextStep")}
    size = config.get("always", config.get("num_envs", 1))
    return gym.make_vec("CartPole-v1", size, "sync", vector_kwargs=mode)


register_env("crossing", OncePerProcess)
register_env("shared", Reusing)
register_env("duel", Duel)
register_env("many-poles", poles)
if "ToyPolesInBatches-v0" not in gym.registry:
    gym.register("ToyPolesInBatches-v0", vector_entry_point=SlowPoles)


class DuelInTurns(Duel):
    """Only the agent whose turn comes gets an observation and an info. Whoever moves last wins."""

    def reset(self, *, seed=None, options=None):
        self.t, self.length = 0, 30 + seed % 2
        return {"hero": waves(0)}, {}

    def step(self, actions):
        self.t += 1
        (mover,), is_over = actions, self.t == self.length
        waiting = "foe" if mover == "hero" else "hero"
        infos = {mover: {"won": True}} if is_over else {waiting: {"won": False}}
        return {waiting: waves(self.t)}, {mover: 1.0}, {"__all__": is_over}, {}, infos


class SharedScore(Crossing):
    """Only its info shows that all envs of a process share a counter."""

    steps_of_all = 0

    def reset(self, *, seed=None, options=None):
        SharedScore.steps_of_all = self.own_steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        SharedScore.steps_of_all += 1
        self.own_steps += 1
        return *super().step(action)[:4], {"success": self.own_steps == SharedScore.steps_of_all}
