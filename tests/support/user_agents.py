"""Classes that a user might write. Pickled fixtures name this module and these classes."""

import threading

from bandit_agents import ED2RB, OFUL


def square_features(obs):
    return obs**2


def compute_regret_bound(play_count):
    return play_count**0.5


FUNCTIONS = {"squares": square_features, "bound": compute_regret_bound}


class ClippedOFUL(OFUL):
    def __init__(self, max_reward, **settings):
        super().__init__(**settings)
        self.max_reward, self._clipped_count = max_reward, 0

    def update(self, obs, action, reward, *step):
        self._clipped_count += reward > self.max_reward
        super().update(obs, action, min(reward, self.max_reward), *step)


class LockedOFUL(OFUL):
    """Omits its lock from pickles."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.lock = threading.Lock()

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


class RecordingED2RB(ED2RB):
    def __init__(self, learners, **settings):
        super().__init__(learners, **settings)
        self.rewards = []

    def update(self, obs, action, reward, *step):
        super().update(obs, action, reward, *step)
        self.rewards.append(reward)


class ScalingWrapper:
    def __init__(self, agent, reward_scale):
        self.agent, self.reward_scale = agent, reward_scale

    def act(self, obs):
        return self.agent.act(obs)

    def update(self, obs, action, reward):
        self.agent.update(obs, action, self.reward_scale * reward)
