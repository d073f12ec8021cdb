"""Reproduce the result tables of pacchiano/modelselection, the code behind D3RB and ED2RB.

    python scripts/reproduce_data_driven.py                     # every cell at 1,000 rounds
    python scripts/reproduce_data_driven.py --horizon 20000     # every cell at 20,000 rounds

The tables depend on three quirks of that code, which are copied here and marked "Quirk". Its balancing, EXP3
and greedy rules differ from the library's, so they are selection policies here. Exits with 1 if a cell is
more than three combined standard errors away, with no measured cause.
"""

import argparse
import math
import sys
from functools import partial

import gymnasium as gym
import numpy as np
from paper_claims import publish_table
from threadpoolctl import threadpool_limits

import bandit_envs  # noqa: F401
from bandit_agents import UCB, BallLinTS, Corral, LinTS, SelectionPolicy, Selector, UCBSelector, run_agent

SELECTORS = ["D3RB", "ED2RB", "Corral", "UCB", "Greedy", "EXP3"]
# Final regret over 100 runs: the mean and two standard errors. A row for each experiment.
PUBLISHED = {
    1000: [
        [(270, 19), (280, 16), (327, 13), (295, 14), (271, 52), (204, 22)],
        [(364, 23), (386, 22), (355, 22), (340, 19), (346, 32), (327, 26)],
        [(1009, 120), (1017, 116), (1396, 42), (3031, 41), (2185, 308), (1879, 213)],
        [(686, 214), (394, 97), (875, 31), (1517, 149), (1246, 352), (1022, 220)],
        [(1674, 229), (1775, 236), (1767, 34), (3996, 38), (3223, 323), (2240, 245)],
        [(370, 3), (372, 3), (367, 3), (372, 3), (337, 13), (362, 5)],
    ],
    20000: [
        [(462, 179), (339, 31), (2556, 176), (759, 225), (5704, 1137), (4066, 579)],
        [(1726, 269), (1850, 262), (2849, 163), (957, 109), (3296, 614), (3022, 377)],
        [(7521, 3005), (5296, 2193), (8233, 171), (36168, 828), (29652, 6266), (22465, 2396)],
        [(1795, 899), (891, 436), (3718, 83), (8771, 1155), (3602, 1367), (7251, 1022)],
        [(13254, 4162), (6128, 1112), (9703, 51), (51540, 274), (42483, 6657), (32091, 3522)],
        [(2449, 101), (2381, 103), (3044, 52), (5714, 53), (4398, 523), (3807, 276)],
    ],
}


class ReferenceAveragingPolicy(SelectionPolicy):
    def set_learner_count(self, learner_count):
        self.means = np.zeros(learner_count)

    def record_reward(self, proposal, reward):
        index = proposal.learner_index
        self.means[index] += (reward - self.means[index]) / self.pool.play_counts[index]


class ReferenceBalancingPolicy(ReferenceAveragingPolicy):
    """D3RB, or ED2RB if ``is_empirical``, with d_min = 1."""

    def __init__(self, is_empirical):
        self.is_empirical = is_empirical

    def set_learner_count(self, learner_count):
        super().set_learner_count(learner_count)
        self.potentials, self.coefficients = np.ones(learner_count), [1] * learner_count
        self.lower_bounds = [0.0] * learner_count

    def select_learner(self, eligible, uniform_draw):
        return int(self.potentials.argmin()), 1.0

    def record_reward(self, proposal, reward):
        super().record_reward(proposal, reward)
        index = proposal.learner_index
        play_count, potential = self.pool.play_counts[index], self.potentials.item(index)
        root = math.sqrt(play_count)
        # Quirk 1: a reward sum and its band are divided by sqrt(plays), not by plays.
        center, band = self.means.item(index) * root, math.sqrt(math.log((play_count + 1) / 0.01))
        self.lower_bounds[index] = center - band
        regret = play_count * (max(self.lower_bounds) - center - band)
        if self.is_empirical:
            self.potentials[index] = max(potential, root, min(regret, 2 * potential))
            return
        if regret > self.coefficients[index] * root:
            self.coefficients[index] = min(2 * self.coefficients[index], 10_000)
        self.potentials[index] = self.coefficients[index] * root


class ReferenceGreedyPolicy(ReferenceAveragingPolicy):
    """Two uniform plays; then an untried learner has mean 0, and means are capped at 1."""

    def select_learner(self, eligible, uniform_draw):
        means = np.minimum(self.means, 1.0) * (self.pool.round_count >= 2)
        leaders = np.flatnonzero(means == means.max())
        return int(leaders[int(uniform_draw * len(leaders))]), 1 / len(leaders)


class ReferenceEXP3Policy(SelectionPolicy):
    """On gains, at a fixed rate, with exponents capped at 100, and mixed with uniform play."""

    is_randomized = True

    def __init__(self, horizon):
        self.horizon = horizon

    def set_learner_count(self, learner_count):
        self.gains = np.zeros(learner_count)

    def select_learner(self, eligible, uniform_draw):
        count, uniform_weight = len(self.gains), 0.1 / math.sqrt(self.horizon)
        exponents = np.minimum(math.sqrt(math.log(count) / (count * self.horizon)) * self.gains, 100)
        weights = np.exp(exponents - exponents.max())
        probabilities = (1 - uniform_weight) / weights.sum() * weights + uniform_weight / count
        index = int(probabilities.cumsum()[:-1].searchsorted(uniform_draw, side="right"))
        return index, probabilities.item(index)

    def record_reward(self, proposal, reward):
        self.gains[proposal.learner_index] += reward / proposal.selection_probability


def create_selector(name, learners, horizon, seed):
    return {
        "D3RB": partial(Selector, policy=ReferenceBalancingPolicy(is_empirical=False)),
        "ED2RB": partial(Selector, policy=ReferenceBalancingPolicy(is_empirical=True)),
        "Corral": partial(Corral, horizon=horizon, rate=1, reward_range=(0, 1)),
        "CorralLow": partial(Corral, horizon=horizon, rate=0.1, reward_range=(0, 1)),
        "UCB": partial(UCBSelector, confidence_scale=2, reward_range=(0, 1)),
        "Greedy": partial(Selector, policy=ReferenceGreedyPolicy()),
        "EXP3": partial(Selector, policy=ReferenceEXP3Policy(horizon)),
    }[name](learners, share_data=False, seed=seed)


def create_experiment(number, horizon):
    """Return the environment, the learners, and the mean of the noise."""
    if number <= 2:
        env = gym.make("MultiArmedBandit-v0", means=[0.5, 1, 0.2, 0.1, 0.6], horizon=horizon)
        return (
            env,
            [UCB(confidence_scale=scale, noise_std=1) for scale in ([0] * 10, [0, 4, 6, 20])[number - 1]],
            0.0,
        )
    learner_class, action_set = (BallLinTS, "ball") if number % 2 else (LinTS, "fresh")
    learner = partial(learner_class, noise_std=1, regularization=1)
    if number <= 4:
        theta = np.arange(10.0)
        learners = [learner(confidence_scale=scale) for scale in (0, 0.16, 2.5, 5, 25)]
    else:
        theta = np.pad(np.arange(5.0), (0, 10))
        # Quirk 2: each learner's confidence scale is its dimension.
        learners = [learner(dim, confidence_scale=dim) for dim in (2, 5, 10, 15)]
    if number in (3, 6):
        theta *= (5 if number == 3 else 1) / np.linalg.norm(theta)
    env = gym.make(
        "LinearBandit-v0", theta=theta, action_set=action_set, n_actions=10, noise_std=1, horizon=horizon
    )
    return env, learners, 1.0  # Quirk 3: the linear experiments' noise has mean 1.


def measure_regret(number, name, horizon, seed):
    env, learners, noise_mean = create_experiment(number, horizon)
    env = gym.wrappers.TransformReward(env.unwrapped, lambda reward: reward + noise_mean)
    return run_agent(create_selector(name, learners, horizon, seed), env, horizon, seed=seed).regrets.sum()


def compare_cell(number, name, horizon, run_count, expected):
    """Return whether the cell agrees with ``expected``, and its text."""
    regrets = [measure_regret(number, name, horizon, seed) for seed in range(run_count)]
    mean, error = np.mean(regrets), 2 * np.std(regrets, ddof=1) / math.sqrt(run_count)
    agrees = abs(mean - expected[0]) <= 1.5 * math.hypot(error, expected[1])
    text = f"{mean:.0f}±{error:.0f} ({expected[0]}±{expected[1]})"
    return agrees, text if agrees else f"**{text}**"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--horizon", type=int, choices=PUBLISHED, default=1000)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--selectors", nargs="+", choices=SELECTORS, default=SELECTORS)
    options = parser.parse_args()
    rows, deviations, exit_code = [], [], 0
    for number, published in enumerate(PUBLISHED[options.horizon], 1):
        rows.append([number])
        for name in options.selectors:
            arguments = options.horizon, options.runs, published[SELECTORS.index(name)]
            agrees, text = compare_cell(number, name, *arguments)
            rows[-1].append(text)
            if not agrees:
                is_explained, text = (
                    compare_cell(number, "CorralLow", *arguments) if name == "Corral" else (False, "")
                )
                cause = (
                    f"At rate 0.1, that code's `CorralLow`, the cell agrees: {text}"
                    if is_explained
                    else "unknown"
                )
                deviations.append([f"{name} in experiment {number}", cause])
                exit_code |= not is_explained
    publish_table(f"data-driven-{options.horizon}", rows, ["experiment", *options.selectors])
    if options.horizon == 1000:
        publish_table("data-driven-deviations", deviations, ["cell that disagrees", "measured cause"])
    return exit_code


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
