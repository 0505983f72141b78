"""Teach a network Pong by imitating a scripted player that reads the emulator's RAM (DAgger)."""

import copy
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch

BALL_X, PADDLE_Y, BALL_Y = 49, 51, 54  # RAM addresses
STAY, UP, DOWN = 0, 2, 3
TOP, BOTTOM, PADDLE_X = 44, 207, 188
# Found by random search, for games that are won with short rallies.
LEAD, BRAKE, AIM, SLACK, REST_Y = 3, 0.5, 2, 6.5, 130
MEMORY = 60_000
ROUND_STEPS, ROUND_UPDATES, BATCH = 5_000, 500, 64

Logits = Callable[[torch.Tensor], torch.Tensor]


class Teacher:
    """Steers the paddle towards where the ball is heading, allowing for the paddle's momentum."""

    def __init__(self):
        self.last = (0, 0, 0)

    def act(self, env: gym.Env) -> int:
        ram = env.unwrapped.ale.getRAM()
        now = x, y, paddle = int(ram[BALL_X]), int(ram[BALL_Y]), int(ram[PADDLE_Y])
        (last_x, last_y, last_paddle), self.last = self.last, now
        target = REST_Y
        if y and last_y and x > max(last_x, 60):
            ahead = y + (y - last_y) * min(LEAD, max(PADDLE_X - x, 0) / (x - last_x))
            target = min(max(ahead, 2 * TOP - ahead), 2 * BOTTOM - ahead) - AIM
        gap = target - paddle - BRAKE * (paddle - last_paddle)
        return STAY if abs(gap) <= SLACK else DOWN if gap > 0 else UP


class Player:
    """One endless run of games, seen as the policy sees it."""

    def __init__(self, env: gym.Env, seed: int):
        self.env, self.seed, self.teacher = env, seed, Teacher()
        self.returns: list[float] = []
        self._new_game()

    def _new_game(self) -> None:
        frame, _ = self.env.reset(seed=self.seed + len(self.returns))
        self.score = 0.0
        self.view = np.zeros((*frame.shape[:2], 4), frame.dtype)
        self._see(frame)

    def _see(self, frame: np.ndarray) -> None:
        self.view = np.concatenate([self.view, frame], axis=2)[..., -4:]

    def choose(self, logits: Logits) -> int:
        with torch.no_grad():
            return int(logits(torch.from_numpy(self.view[None]).float()).argmax())

    def step(self, action: int) -> None:
        frame, reward, terminated, truncated, _ = self.env.step(action)
        self.score += float(reward)
        self._see(frame)
        if terminated or truncated:
            self.returns.append(self.score)
            self._new_game()


def return_per_1000_steps(env: gym.Env, logits: Logits, games: int = 4) -> float:
    """Rewards winning quickly, since `rleval latency` plays a whole game."""
    player, steps = Player(env, seed=500_000), 0
    while len(player.returns) < games and steps < 3_000 * games:
        player.step(player.choose(logits))
        steps += 1
    return 1000 * (sum(player.returns) + player.score) / steps


def imitate(
    make_env: Callable[[], gym.Env], network: torch.nn.Module, logits: Logits, minutes: float
) -> None:
    """Train `network` in place, and keep the weights that played best."""
    rng = np.random.default_rng(0)
    player, judge = Player(make_env(), seed=100_000), make_env()
    views = np.zeros((MEMORY, *player.view.shape), np.float16)
    labels = np.zeros(MEMORY, np.int64)
    optimizer = torch.optim.Adam(network.parameters())
    start, seen, best = time.monotonic(), 0, (-np.inf, network.state_dict())
    while (done := (time.monotonic() - start) / (60 * minutes)) < 1:
        for _ in range(ROUND_STEPS):
            label = player.teacher.act(player.env)
            views[seen % MEMORY], labels[seen % MEMORY] = player.view, label
            seen += 1
            action = label if rng.random() > 4 * done else player.choose(logits)
            player.step(
                int(rng.choice([STAY, UP, DOWN])) if rng.random() < 0.03 * (1 - done) else action
            )
        optimizer.param_groups[0]["lr"] = 6e-4 * (1.02 - done)
        for _ in range(ROUND_UPDATES):
            rows = rng.integers(min(seen, MEMORY), size=BATCH)
            predicted = logits(torch.from_numpy(views[rows]).float())
            loss = torch.nn.functional.cross_entropy(predicted, torch.from_numpy(labels[rows]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        score = return_per_1000_steps(judge, logits) if done > 0.8 else -np.inf
        if score >= best[0]:
            best = score, copy.deepcopy(network.state_dict())
        print(f"{seen} steps, loss {loss.item():.2f}, games {player.returns[-2:]}, greedy {score}")
    network.load_state_dict(best[1])
