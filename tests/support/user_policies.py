"""The custom selector of version 0.2.0's docs, after the upgrade step. Pickled fixtures name this class."""

import numpy as np

from bandit_agents import SelectionPolicy


class LatestBest(SelectionPolicy):
    def set_learner_count(self, learner_count):
        self.latest = np.full(learner_count, np.inf)

    def select_learner(self, eligible, uniform_draw):
        return int(np.where(eligible, self.latest, -np.inf).argmax()), 1.0

    def record_reward(self, proposal, reward):
        self.latest[proposal.learner_index] = reward
