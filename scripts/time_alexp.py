"""Time ALEXP's act + update against the round number and the number of maps, in CPU time on one thread."""

import time

import gymnasium as gym
import numpy as np
from paper_claims import publish_table
from threadpoolctl import threadpool_limits

import bandit_envs  # noqa: F401
from bandit_agents import ALEXP, pools

LEGENDRE = {"id": "LegendreBandit-v0"}
SPARSE = {"id": "SparseLinearBandit-v0", "action_set": "fresh", "n_actions": 10}
WINDOW = 100
# Each problem, and the rounds at which its timing windows end.
PROBLEMS = {
    "Legendre, 55 maps, 2,000 fixed actions": (LEGENDRE, [100, 2000]),
    "Legendre, 1,140 maps": (LEGENDRE | {"degree": 19, "map_size": 3}, [100]),
    "50 groups of 3, 10 fresh actions": (SPARSE | {"n_groups": 50}, [100, 2000]),
    "500 groups": (SPARSE | {"n_groups": 500}, [100, 1000, 2000]),
    "5,000 groups": (SPARSE | {"n_groups": 5000}, [100, 600]),
}


def time_rounds(problem, round_count, is_textbook):
    """Return the milliseconds of each round."""
    env = gym.make(**problem, horizon=round_count, instance_seed=0).unwrapped
    scales = {"noise_std": env.noise_std, "regularization": 1, "theta_bound": 1} if is_textbook else {}
    agent = ALEXP(pools.feature_maps(env.maps, **scales), noise_std=scales.get("noise_std"), seed=0)
    obs, seconds = env.reset(seed=0)[0], np.zeros(round_count)
    for index in range(round_count):
        start = time.process_time()
        action = agent.act(obs)
        seconds[index] = time.process_time() - start
        next_obs, reward, *_ = env.step(action)
        start = time.process_time()
        agent.update(obs, action, reward)
        seconds[index] += time.process_time() - start
        obs = next_obs
    return 1000 * seconds


def main():
    rows = []
    for is_textbook in (False, True):
        time_rounds(LEGENDRE, 50, is_textbook)  # loads the compiled kernels
    for name, (problem, ends) in PROBLEMS.items():
        times = [time_rounds(problem, ends[-1], is_textbook) for is_textbook in (False, True)]
        for end in ends:
            window = f"{end - WINDOW + 1:,} to {end:,}"
            rows.append([name, window, *(f"{each[end - WINDOW : end].mean():.2f}" for each in times)])
    publish_table("time", rows, ["problem", "rounds", "defaults, ms", "textbook, ms"], page="alexp")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
