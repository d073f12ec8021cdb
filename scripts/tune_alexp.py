"""Tune ALEXP(published=True) on the Legendre problems by random search, with successive halving.

The ranges of the exploration and learning rates contain the authors'. Reported results use other seeds.
"""

import math

import gymnasium as gym
import numpy as np
from benchmark_pages import write_table
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import bandit_envs  # noqa: F401
from bandit_agents import ALEXP, pools

MAP_SIZES = {"easy": 2, "large": 3}  # "correlated" is held out
FIRST_SEED = 10_000
LOG_UNIFORM_RANGES = {"exploration": (1e-4, 0.3), "learning_rate": (1, 100), "penalty_scale": (1e-3, 1)}
# The number of candidates in each stage, and the total number of seeds on which they are compared.
STAGES = [(40, 4), (14, 16), (5, 50)]
AUTHORS_UCB = {
    "regularization": 0.01**2 / math.log(2),
    "theta_bound": math.sqrt(math.log(2)),
    "confidence_scale": 2,
    "noise_std": 0,
}


def sample_settings(rng):
    settings = {
        name: float(f"{math.exp(rng.uniform(*np.log(bounds))):.2g}")
        for name, bounds in LOG_UNIFORM_RANGES.items()
    }
    return settings | {"refit": bool(rng.integers(2))}


def measure_regret(settings, map_size, seed):
    env = gym.make("LegendreBandit-v0", map_size=map_size, instance_seed=seed).unwrapped
    pool = pools.feature_maps(env.maps, **AUTHORS_UCB)
    agent = ALEXP(pool, noise_std=env.noise_std, published=True, seed=seed, **settings)
    obs, regret = env.reset(seed=seed)[0], 0.0
    for _ in range(env.horizon):
        action = agent.act(obs)
        next_obs, reward, _, _, info = env.step(action)
        agent.update(obs, action, reward)
        obs, regret = next_obs, regret + info["regret"]
    return regret


def main():
    rng = np.random.default_rng(0)
    candidates = [(sample_settings(rng), []) for _ in range(STAGES[0][0])]
    for candidate_count, seed_count in STAGES:
        candidates = candidates[:candidate_count]
        for settings, regrets in candidates:
            for seed in range(FIRST_SEED + len(regrets), FIRST_SEED + seed_count):
                regrets.append([measure_regret(settings, size, seed) for size in MAP_SIZES.values()])
            print(settings, seed_count, np.mean(regrets, axis=0).round(1), flush=True)
        candidates.sort(key=lambda candidate: np.mean(candidate[1]))
    rows = [[*settings.values(), *np.mean(regrets, axis=0).round(1)] for settings, regrets in candidates]
    headers = [*(f"`{name}`" for name in candidates[0][0]), *MAP_SIZES]
    write_table("reproductions", "alexp-tuning", tabulate(rows, headers, "github"))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
