"""CartPole-shaped env that misbehaves as env_config {"mode": ..., "at": step} says. With
{"once": FILE}, only the first env to create that file does."""

import faulthandler
import os
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np


class Odd(gym.Env):
    def __init__(self, config=None):
        self.c = c = dict(config or {})
        self.mode = m = c.get("mode")
        self.age = 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self.buffer = np.zeros(4, np.float32)
        if m == "ctor_hang":
            time.sleep(3600)
        if m == "ctor_slow":
            time.sleep(6)
        if m == "ctor_exit":
            sys.exit(3)
        if m == "ctor_input":
            input("Press enter to start the simulator")
        if c.get("spawn") == "plain":
            self.sim = subprocess.Popen(["sleep", "201"])
        if c.get("spawn") == "session":
            self.sim = subprocess.Popen(["sleep", "202"], start_new_session=True)
        if c.get("spawn") == "daemon":
            os.system("setsid sleep 203 >/dev/null 2>&1 &")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.s = 0, seed or 0
        if self.mode == "reset_hang" and self.age >= self.c.get("at", 0):
            time.sleep(3600)
        if self.mode == "reset_slow":
            time.sleep(0.5)
        return self.obs(), {}

    def obs(self):
        o, m = self.np_random.uniform(-1, 1, 4).astype(np.float32), self.mode
        if self.age < self.c.get("at", 0):
            return o
        if m == "reuse":
            self.buffer[:] = o
            return self.buffer
        if m == "f64":
            return o.astype(np.float64)
        if m == "int":
            return (o * 3).astype(np.int64)
        if m == "list":
            return o.tolist()
        if m == "short":
            return o[:1]
        if m == "long":
            return np.concatenate([o, o])
        if m == "row":
            return o[None]
        if m == "none":
            return None
        if m in ("inf", "nan"):
            o[:] = float(m)
        return o

    def is_first(self):
        try:
            open(self.c.get("once", os.devnull), "x" if "once" in self.c else "w").close()
        except FileExistsError:
            return False
        return True

    def step(self, action):
        self.age += 1
        self.t += 1
        m = self.mode
        if self.c.get("step_ms"):
            time.sleep(self.c["step_ms"] / 1e3)
        if self.age == self.c.get("mark_at", -1):
            open(self.c["mark"], "w").write(str(os.getpid()))
        if self.age == self.c.get("at", 20) and self.is_first():
            if m == "hang":
                time.sleep(3600)
            if m == "kill":
                os.kill(os.getpid(), 9)
            if m == "exit":
                sys.exit(0)
            if m == "os_exit":
                os._exit(0)
            if m == "input":
                input("continue?")
            if m == "segv":
                os.kill(os.getpid(), 11)
            if m == "bad_address":
                faulthandler._read_null()
            if m == "raise":
                raise RuntimeError("lost \x1b[31m<b>connection</b>")
            if m == "kbd":
                raise KeyboardInterrupt
        if m == "chatty":
            print("x" * 1000)
        reward = float(self.s >= 10000) if m == "by_seed" else float(action)
        done = self.t >= self.c.get("length", 50)
        if m == "four":
            return self.obs(), reward, done, {}
        return self.obs(), reward, done, False, {}

    def close(self):
        if self.c.get("closed"):
            open(self.c["closed"], "w").close()
        if self.mode == "close_hang":
            time.sleep(3600)


# By this name it needs no Ray. A class that takes a config gets RLlib's EnvContext.
gym.register("ToyOdd-v0", lambda **config: Odd(config))
