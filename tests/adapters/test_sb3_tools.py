"""Stable-Baselines3's own tools on the environments and the agents."""

import gymnasium as gym
import numpy as np
import pytest
from support import FixedArm, play_env

from bandit_agents import ED2RB, OFUL, Uniform, pools
from bandit_agents.adapters import SelectionEnv
from bandit_envs import ENV_IDS

sb3 = pytest.importorskip("stable_baselines3")

from stable_baselines3.common.env_checker import check_env  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.evaluation import evaluate_policy  # noqa: E402
from stable_baselines3.common.vec_env import SubprocVecEnv  # noqa: E402

CASES = [(env_id, {}) for env_id in ENV_IDS] + [("LinearBandit-v0", {"action_set": "ball"})]


def train_and_evaluate(envs):
    model = sb3.PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1, seed=0, device="cpu")
    before = model.policy.parameters_to_vector()
    after = model.learn(64).policy.parameters_to_vector()
    assert np.isfinite(after).all() and not np.array_equal(before, after)
    returns, _ = evaluate_policy(model, envs, n_eval_episodes=2, return_episode_rewards=True)
    envs.close()
    return returns


@pytest.mark.parametrize(("env_id", "settings"), CASES)
def test_training_is_equal_in_process_and_in_workers(env_id, settings):
    arguments = {"n_envs": 2, "seed": 0, "env_kwargs": {"horizon": 10, **settings}}
    expected = train_and_evaluate(make_vec_env(env_id, **arguments))
    # Forked, as a fresh worker takes seconds to import torch. The next test starts fresh ones.
    workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    assert train_and_evaluate(make_vec_env(env_id, **arguments, **workers)) == expected


def test_spawned_worker_resolves_module_prefixed_id():
    envs = make_vec_env(
        "bandit_envs:LinearMDP-v0", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "spawn"}
    )
    assert len(train_and_evaluate(envs)) == 2


@pytest.mark.parametrize("n_envs", [1, 3])
def test_evaluate_policy_takes_learners_and_selectors(n_envs):
    settings = {"dim": 8, "horizon": 100}
    envs = make_vec_env("NestedLinearBandit-v0", n_envs, seed=1, env_kwargs=settings)
    uniform, _ = evaluate_policy(Uniform(seed=0), envs, n_eval_episodes=3, deterministic=False)
    for agent in [OFUL(noise_std=0.3, seed=0), ED2RB(pools.nested(8, noise_std=0.3), seed=0)]:
        play_env(agent, gym.make("NestedLinearBandit-v0", **settings), 500)
        assert evaluate_policy(agent, envs, n_eval_episodes=3)[0] > uniform + 35


def test_ppo_learns_to_be_the_selector():
    arms = gym.make("MultiArmedBandit-v0", means=[0.0, 1.0, 0.2], noise_std=0.1, horizon=20)
    env = SelectionEnv(arms, [FixedArm(0), FixedArm(2), FixedArm(1)], show_observation=False)
    check_env(env)
    model = sb3.PPO("MlpPolicy", env, 3e-3, n_steps=64, gamma=0, seed=0, device="cpu").learn(512)
    assert evaluate_policy(model, model.get_env(), n_eval_episodes=2)[0] > 18
