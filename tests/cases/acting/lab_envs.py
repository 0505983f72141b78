"""Envs whose observations never depend on the action, so any two players compare.

Only with "seeded" in their config do they depend on the seed.
"""

from collections import OrderedDict

import gymnasium as gym
import numpy as np
from gymnasium import spaces as S
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.spaces.repeated import Repeated
from ray.tune.registry import register_env

N = 30
LOG = []  # the actions of every episode that was started
LAYOUT = {"envs": 1}  # how many envs RLlib plays at once
V = S.Box(-3.0, 3.0, (5,), np.float32)
OBS = {
    "vec": V,
    "big": S.Box(70000.0, 70100.0, (5,), np.float32),
    "offset": S.Box(1000.0, 1002.0, (5,), np.float32),
    "f64": S.Box(-3.0, 3.0, (5,), np.float64),
    "i32": S.Box(0, 50, (5,), np.int32),
    "ram": S.Box(0, 255, (128,), np.uint8),
    "mb": S.MultiBinary(6),
    "md": S.MultiDiscrete([3, 4]),
    "mdstart": S.MultiDiscrete([3, 4], start=[1, 1]),
    "disc": S.Discrete(5),
    "dstart": S.Discrete(5, start=2),
    "mat": S.Box(-1.0, 1.0, (3, 4), np.float32),
    "unsorted": S.Dict(OrderedDict(z=V, a=S.Discrete(3))),
    "twins": S.Dict(OrderedDict(z=V, m=S.Dict(OrderedDict(y=S.Discrete(3), x=S.Discrete(3))), a=V)),
    "pair": S.Tuple((V, S.Discrete(3))),
    "withmb": S.Dict({"a": S.MultiBinary(3), "b": V}),
    "rep": S.Dict({"r": Repeated(S.Box(-1.0, 1.0, (2,), np.float32), 3), "v": V}),
    "img": S.Box(0, 255, (42, 42, 3), np.uint8),
    "imgdict": S.Dict({"i": S.Box(-1.0, 1.0, (42, 42, 1), np.float32), "v": V, "d": S.Discrete(3)}),
    "rgb": S.Box(0, 255, (210, 160, 3), np.uint8),
    "frame": S.Box(-1.0, 1.0, (42, 42, 1), np.float32),
}
B = S.Box(-1.5, 2.0, (2,), np.float32)
ACT = {
    "disc": S.Discrete(4),
    "dstart": S.Discrete(4, start=-1),
    "box": B,
    "box64": S.Box(-0.3, 0.1, (2,), np.float64),
    "unb": S.Box(-np.inf, np.inf, (2,), np.float32),
    "half": S.Box(0.0, np.inf, (2,), np.float32),
    "ibox": S.Box(2, 5, (2,), np.int32),
    "md": S.MultiDiscrete([3, 4]),
    "scalar": S.Box(-1.0, 1.0, (), np.float32),
    "tup": S.Tuple((S.Discrete(3), B)),
    "unsorted": S.Dict(OrderedDict(z=B, a=S.Discrete(3))),
}


def draw(s, r):
    if isinstance(s, S.Dict):
        return (
            {k: draw(s[k], r) for k in s.keys()}
            if list(s.keys()) == sorted(s.keys())
            else OrderedDict((k, draw(s[k], r)) for k in s.keys())
        )
    if isinstance(s, S.Tuple):
        return tuple(draw(child, r) for child in s)
    if isinstance(s, Repeated):
        return [draw(s.child_space, r) for _ in range(r.integers(1, s.max_len + 1))]
    if isinstance(s, S.Box):
        v = r.uniform(s.low, s.high)
        return (
            v * (r.random(s.shape) < 0.03) if len(s.shape) == 3 and s.dtype == np.uint8 else v
        ).astype(s.dtype)
    if isinstance(s, S.MultiBinary):
        return r.integers(2, size=s.shape).astype(np.int8)
    return r.integers(s.n if isinstance(s, S.Discrete) else s.nvec) + s.start


def styled(value, style, kept):
    """An observation as simulators give them. `kept` has the arrays that are used again."""
    if isinstance(value, dict):
        items = [(k, styled(v, style, kept.setdefault(k, {}))) for k, v in value.items()]
        if style == "reversed":
            return OrderedDict(reversed(items))
        return dict(reversed(items)) if style == "plain dict" else type(value)(items)
    if isinstance(value, tuple):
        return tuple(styled(v, style, kept.setdefault(i, {})) for i, v in enumerate(value))
    if style == "lists" and isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if style == "float64" and getattr(value, "dtype", None) == np.float32:
        return value.astype(np.float64) * (1 - 1e-9)
    if style == "reused" and isinstance(value, np.ndarray):
        kept.setdefault(None, value)[...] = value
        return kept[None]
    return value


class Seeded:
    """RLlib seeds only an env's first episode. This counts on, as rleval's seeds do."""

    def start(self, seed):
        c = self.c
        self.number = seed if seed is not None else getattr(self, "number", 0) + LAYOUT["envs"]
        own = self.number if c.get("seeded") else 0
        self.r, self.given = np.random.default_rng(c.get("level", 0) + own), Actions()
        self.given.seed = self.number
        self.length = c.get("length", N) + own % 3
        self.kept, self.info = getattr(self, "kept", {}), getattr(self, "info", {})
        LOG.append(self.given)

    def look(self, space, agent=None):
        return styled(draw(space, self.r), self.c.get("style"), self.kept.setdefault(agent, {}))

    def tell(self):
        """One dict for all steps, as in many envs."""
        self.info.update(clock=len(self.given), _hidden=1)
        return self.info


class Actions(list):
    seed = None


class Lab(Seeded, gym.Env):
    def __init__(self, config=None):
        c = self.c = dict(config or {})
        self.observation_space, self.action_space = (
            OBS[c.get("obs", "vec")],
            ACT[c.get("act", "disc")],
        )

    def reset(self, *, seed=None, options=None):
        self.start(seed)
        return self.look(self.observation_space), self.tell()

    def step(self, a):
        if self.c.get("strict"):
            assert self.action_space.contains(a), f"{a!r} is not in {self.action_space}"
        self.given.append(a)
        return (
            self.look(self.observation_space),
            float(self.r.uniform(-6, 6)),
            bool(len(self.given) >= self.length and self.number % 2 and self.c.get("seeded")),
            len(self.given) >= self.length,
            self.tell(),
        )


class Multi(Seeded, MultiAgentEnv):
    """mode: turns (both are paid at every step), late (b joins at step 5, a leaves at 20), together."""

    def __init__(self, config=None):
        super().__init__()
        c = self.c = dict(config or {})
        self.mode = c.get("mode", "together")
        o, a = OBS[c.get("obs", "vec")], ACT[c.get("act", "disc")]
        if c.get("undeclared"):
            self.observation_space, self.action_space = o, a
        else:
            self.possible_agents, self.agents = ["a", "b"], ["a", "b"]
            self.observation_spaces, self.action_spaces = (
                dict.fromkeys("ab", o),
                dict.fromkeys("ab", a),
            )
        self.o = o

    def who(self):
        t = len(self.given)
        if self.mode == "turns":
            return ["ab"[t % 2]]
        if self.mode == "late":
            return ["a"] * (t <= 20) + ["b"] * (t >= 5)
        return ["a", "b"]

    def reset(self, *, seed=None, options=None):
        self.start(seed)
        return {k: self.look(self.o, k) for k in self.who()}, {}

    def step(self, a):
        self.given.append(dict(a))
        t = len(self.given)
        who = ["a", "b"] if t >= self.length and self.mode == "turns" else self.who()
        paid = ["a", "b"] if self.mode == "turns" else who
        term = {"__all__": t >= self.length}
        if self.mode == "late" and t == 20:
            term["a"] = True
        return (
            {k: self.look(self.o, k) for k in who},
            {k: float(self.r.uniform(-6, 6)) for k in paid},
            term,
            {"__all__": False},
            {},
        )


class _Scale(ConnectorV2):
    def __call__(self, *, rl_module, batch, episodes, **kw):
        return batch


def by_name(agent, *a, **k):
    return "p" + agent


def shared(agent, *a, **k):
    return "pa"


register_env("lab", Lab)
register_env("multi", Multi)
