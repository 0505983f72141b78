"""Balance CartPole for one episode with the exported bundle. It needs neither Ray nor torch."""

import gymnasium as gym

import rleval

policy = rleval.load_policy("bundle")
env = gym.make("CartPole-v1")

observation, _ = env.reset(seed=0)
policy.reset()  # at the start of each episode
reward, total, has_ended = 0.0, 0.0, False
while not has_ended:
    action = policy.act(observation, reward)
    observation, reward, terminated, truncated, _ = env.step(action)
    total += reward
    has_ended = terminated or truncated
print(total)
