"""One linear learner from each peer library, behind act and update.

    pip install coba vowpalwabbit contextualbandits bayesianbandits mabwiser

`convert_observation` returns the library's own format. Benchmarks do not time it.
"""

import numpy as np


class NumpyLinUCB:
    """LinUCB as one would write it by hand: no input checks, no tie-breaking, and a plain inverse."""

    def __init__(self, n_actions, dim):
        self.inverse, self.theta = np.eye(dim), np.zeros(dim)

    def act(self, obs):
        self.solved = obs @ self.inverse
        self.variances = np.einsum("kd,kd->k", self.solved, obs)
        self.means = obs @ self.theta
        return (self.means + np.sqrt(self.variances)).argmax()

    def update(self, obs, action, reward):
        solved = self.solved[action]
        gain = solved / (1 + self.variances[action])
        self.theta += (reward - self.means[action]) * gain
        self.inverse -= gain[:, None] * solved


class ContextualBandits:
    """Its policies keep a model for each arm, so this uses the regressor that they are built on."""

    def __init__(self, n_actions, dim):
        from contextualbandits.linreg import LinearRegression

        self.regressor = LinearRegression()

    def act(self, obs):
        return self.regressor.predict_ucb(obs).argmax()

    def update(self, obs, action, reward):
        self.regressor.partial_fit(obs[action, None], np.array([reward]))


class BayesianBandits:
    """Thompson sampling that tunes its prior and noise level by empirical Bayes."""

    def __init__(self, n_actions, dim, seed=0):
        import bayesianbandits as peer

        self.agent = peer.LipschitzContextualAgent(
            arms=[peer.Arm(row) for row in range(n_actions)],
            policy=peer.ThompsonSampling(),
            arm_featurizer=peer.FunctionArmFeaturizer(lambda batch, rows: batch[:, rows].swapaxes(1, 2)),
            learner=peer.EmpiricalBayesNormalRegressor(alpha=1.0, beta=1.0),
            random_seed=seed,
        )

    def act(self, obs):
        return self.agent.pull(obs[None])[0]

    def update(self, obs, action, reward):
        self.agent.update(obs[None], np.array([reward]))


class Mabwiser:
    """It too keeps a model for each arm, so the actions go in as contexts of a single arm."""

    def __init__(self, n_actions, dim):
        from mabwiser.mab import MAB, LearningPolicy

        self.bandit = MAB(["only"], LearningPolicy.LinUCB())
        self.bandit.fit(["only"], [0.0], np.zeros((1, dim)))

    def act(self, obs):
        return int(np.argmax([scores["only"] for scores in self.bandit.predict_expectations(obs)]))

    def update(self, obs, action, reward):
        self.bandit.partial_fit(["only"], [reward], obs[action, None])


class Coba:
    def __init__(self, n_actions, dim):
        from coba import LinUCBLearner

        self.learner = LinUCBLearner()

    def convert_observation(self, obs):
        return [tuple(row) for row in obs.tolist()]

    def act(self, rows):
        row, self.probability = self.learner.predict(None, rows)[:2]
        return rows.index(row)

    def update(self, rows, action, reward):
        self.learner.learn(None, rows[action], reward, self.probability)


class VowpalWabbit:
    def __init__(self, n_actions, dim):
        from vowpalwabbit import Workspace

        self.workspace, self.rng = Workspace("--cb_explore_adf --quiet"), np.random.default_rng(0)

    def convert_observation(self, obs):
        return ["| " + " ".join(f"{j}:{value:.5f}" for j, value in enumerate(row)) for row in obs.tolist()]

    def act(self, lines):
        self.probabilities = self.workspace.predict(lines)
        totals = np.cumsum(self.probabilities)
        return int(totals.searchsorted(totals[-1] * self.rng.random()))

    def update(self, lines, action, reward):
        lines = lines.copy()
        lines[action] = f"0:{-reward}:{self.probabilities[action]} {lines[action]}"
        self.workspace.learn(lines)


LIBRARIES = [ContextualBandits, BayesianBandits, Mabwiser, Coba, VowpalWabbit]
