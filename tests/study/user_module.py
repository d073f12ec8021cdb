"""A user's module, with results that can be computed by hand. Tests copy it beside their studies."""

import contextlib
import ctypes
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import threadpoolctl


class LinearRewardEnv(gym.Env):
    """Action a has reward a, so its regret is 3 - a."""

    def __init__(self, horizon=1000, instance_seed=0, episode=None, reports_regret=True, scale=1.0):
        self.action_space, self.observation_space = gym.spaces.Discrete(4), gym.spaces.Discrete(1)
        self.length, self.reports_regret, self.scale = episode or horizon, reports_regret, scale
        self.instance_seed, self.best = instance_seed, 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        assert self.steps < self.length, "stepped past the end of an episode"
        self.steps += 1
        info = {"regret": self.scale * (3 - action)} if self.reports_regret else {}
        return 0, self.scale * action, self.steps == self.length, False, info


class InPlaceEnv(LinearRewardEnv):
    """Writes the step number into one observation array."""

    def reset(self, **options):
        self.obs = np.zeros(1)
        return self.obs, super().reset(**options)[1]

    def step(self, action):
        self.obs += 1
        return self.obs, *super().step(action)[1:]


class Fixed:
    def __init__(self, action=0):
        self.action = action

    def act(self, obs):
        return self.action

    def update(self, obs, action, reward):
        pass


class ObservationChecker(Fixed):
    def update(self, obs, action, reward, next_obs):
        assert next_obs == obs + 1


class GlobalRandomAgent(Fixed):
    def act(self, obs):
        return random.randrange(2) + np.random.randint(3)  # noqa: NPY002


class FromFile(Fixed):
    def __init__(self, path):
        self.action = int(Path(path).read_text())


class Wrapper(Fixed):
    def __init__(self, inner, transform):
        self.action = transform(inner.action)


class ArgumentChecker(Fixed):
    def __init__(self, seed, horizon, action_space, env):
        assert isinstance(seed, int) and action_space == env.action_space
        self.action, self.env = horizon % 4, env

    def act(self, obs):
        assert not hasattr(self.env, "steps"), "got the run's own environment"
        return self.action


class FailingAgent(Fixed):
    """Fails on one seed: always, or only until it has created the directory `marker`."""

    def __init__(self, env, failure, failing_seed=1, marker=None, in_constructor=False):
        self.action, self.marker = 2, marker
        self.failure = failure if env.instance_seed == failing_seed else None
        if in_constructor:
            self.act(None)

    def act(self, obs):
        if self.failure and not (self.marker and os.path.isdir(self.marker)):
            if self.marker:
                os.mkdir(self.marker)
            FAILURES[self.failure]()
        return self.action


def raise_error():
    raise RuntimeError("<b>invalid state</b>")


def wait_for_child():
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    Path("child_id").write_text(str(child.pid))
    child.wait()


FAILURES = {
    "raise": raise_error,
    "exit": lambda: os._exit(3),
    "abort": os.abort,
    "sleep": lambda: time.sleep(600),
    "hold_gil": lambda: ctypes.PyDLL(None).sleep(600),
    "wait_for_child": wait_for_child,
    "leave_thread": lambda: threading.Thread(target=time.sleep, args=(600,)).start(),
}


class ProcessKiller(Fixed):
    """Kills the process `process_id` when it first acts, as a preemption of a cluster node does."""

    def __init__(self, process_id, marker):
        self.action, self.process_id, self.marker = 3, process_id, marker

    def act(self, obs):
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.marker)
            os.kill(self.process_id, signal.SIGKILL)
        return self.action


class SlowCompiler(Fixed):
    """Spends `seconds` under numba's compiler lock, as the first run after an install does."""

    def __init__(self, seconds):
        from numba.core.compiler_lock import global_compiler_lock

        with global_compiler_lock, global_compiler_lock:
            time.sleep(seconds)
        self.action = 3


class ExploringAgent(Fixed):
    """Plays action 0 while it trains, and predicts action 3."""

    def predict(self, obs, state=None, episode_start=None, deterministic=False):
        return np.array(3 if deterministic else 1), state


class RoundRobin:
    def __init__(self, learners, first_only=False):
        self.learners, self.first_only = learners, first_only
        self.plays = np.zeros(len(learners), int)
        self.active = np.arange(len(learners)) < (1 if first_only else len(learners))
        self.probabilities = self.active / self.active.sum()
        self.names = [f"always {getattr(learner, 'action', '?')}" for learner in learners]

    def act(self, obs):
        self.index = 0 if self.first_only else self.plays.argmin()
        return self.learners[self.index].act(obs)

    def update(self, obs, action, reward):
        self.plays[self.index] += 1
        self.learners[self.index].update(obs, action, reward)


def create_fixed_pool(n):
    return [Fixed(index % 4) for index in range(n)]


def increment_action(action):
    return action + 1


def count_blas_threads():
    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())


class ThreadCounter(Fixed):
    def act(self, obs):
        return count_blas_threads()
