"""Long runs that compare an agent's ridge models with a direct solve."""

import io
import math
import pickle

import gymnasium as gym
import numpy as np

import bandit_envs  # noqa: F401
from bandit_agents import LSVIUCB, Corral

DIM, N_ACTIONS = 6, 8


def collect_floats(agent):
    """Return every float that a pickle of ``agent`` would hold."""
    arrays = []

    class FloatCollector(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, float | np.ndarray) and np.asarray(value).dtype.kind == "f":
                arrays.append(np.ravel(value))

    FloatCollector(io.BytesIO()).dump(agent)
    return np.concatenate(arrays)


class DirectSolver:
    """The normal equations of a ridge regression, summed in extended precision."""

    def __init__(self, dim):
        self._gram = np.zeros((dim + 2, dim + 2), np.longdouble)

    def add_rows(self, rows):
        """Each row holds the features, then the reward."""
        block = np.array(rows).reshape(-1, len(self._gram) - 1)
        block = np.column_stack([block, np.ones(len(block))])
        self._gram += block.T @ block

    def compute_error(self, owner):
        """Return the relative error of the coefficients of a learner or a stage, under its current prior.

        It is NaN once a drift alarm or an outlier has made it discard rewards, as the sums then differ.
        """
        state = owner.get_state()
        model = state["ridge"].get_posterior(state.get("subset_index", 0))
        if state["ridge"].weight != self._gram[-1, -1]:
            return math.nan
        dim = len(model.columns)
        conversion = np.zeros((dim + 1, len(self._gram)))
        conversion[range(dim), model.columns], conversion[:dim, -1] = model.transform.T
        conversion[dim, -2:] = 1, -model.reward_offset
        gram = (conversion @ self._gram @ conversion.T).astype(np.float64)
        expected = np.linalg.solve(gram[:dim, :dim] + model.penalty * np.eye(dim), gram[:dim, dim])
        return float(np.linalg.norm(model.z[0] @ model.factor[0] - expected) / np.linalg.norm(expected))


def play_chunks(agent, kind, chunk_size):
    """Every ``chunk_size`` rounds, yield the largest error of a ridge model, or NaN if there is none."""
    if isinstance(agent, LSVIUCB):
        return _play_mdp(agent, chunk_size)
    return _play_bandit(agent, kind == "ball", chunk_size)


def _play_bandit(agent, is_ball, chunk_size):
    rng = np.random.default_rng(0)
    theta = np.array([0.6, -0.5, 0.4, 0.3, 0.0, 0.0])
    learners = getattr(agent, "learners", [agent])
    own_rounds_only = isinstance(agent, Corral)  # it shares no data by default
    solvers = [DirectSolver(DIM) for _ in learners]
    while True:
        rows, learner_indices = np.empty((chunk_size, DIM + 1)), np.empty(chunk_size)
        shape = (chunk_size, DIM) if is_ball else (chunk_size, N_ACTIONS, DIM)
        observations, noises = rng.standard_normal(shape) / DIM**0.5, rng.normal(0, 0.3, chunk_size).tolist()
        for step, (obs, noise) in enumerate(zip(observations, noises, strict=True)):
            action = agent.act(obs)
            rows[step, :DIM] = features = action if is_ball else obs[action]
            rows[step, DIM] = reward = float(features @ theta) + noise
            agent.update(obs, action, reward)
            learner_indices[step] = agent.last_learner if own_rounds_only else 0
        errors = []
        for index, (solver, learner) in enumerate(zip(solvers, learners, strict=True)):
            if hasattr(learner, "theta"):
                solver.add_rows(rows[learner_indices == index] if own_rounds_only else rows)
                errors.append(solver.compute_error(learner))
        yield np.fmax.reduce(errors, initial=math.nan)


def _play_mdp(agent, chunk_size):
    """LSVIUCB has a reward model for each number of remaining steps."""
    env = gym.make("LinearMDP-v0", dim=DIM)
    obs, _ = env.reset(seed=0)
    solvers = {remaining: DirectSolver(DIM) for remaining in range(1, int(obs[0, -1]) + 1)}
    while True:
        rows = {remaining: [] for remaining in solvers}
        for _ in range(chunk_size):
            action = agent.act(obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            agent.update(obs, action, reward, next_obs, terminated, truncated)
            rows[int(obs[0, -1])].append([*obs[action, :DIM].tolist(), reward])
            obs = env.reset()[0] if terminated or truncated else next_obs
        errors = []
        for remaining, solver in solvers.items():
            solver.add_rows(rows[remaining])
            errors.append(solver.compute_error(agent.get_state()["stages"][remaining - 1]))
        yield np.fmax.reduce(errors)
