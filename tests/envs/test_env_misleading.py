import pytest

from bandit_agents import OFUL, DynamicBalancing, pools
from bandit_envs import AdversarialContextBandit

TEXTBOOK = {"noise_std": 0.1, "theta_bound": 1, "regularization": 1}


def compute_regret(env, agent):
    obs, _ = env.reset(seed=0)
    total = 0.0
    for _ in range(env.horizon):
        action = agent.act(obs)
        next_obs, reward, _, _, info = env.step(action)
        agent.update(obs, action, reward)
        obs, total = next_obs, total + info["regret"]
    return total


@pytest.mark.parametrize("instance_seed", [10, 11, 12])
def test_dynamic_balancing_keeps_only_misspecified_learner(instance_seed):
    env = AdversarialContextBandit(adversary="misleading", horizon=10_000, instance_seed=instance_seed)
    selector = DynamicBalancing(pools.nested(16, **TEXTBOOK), noise_std=0.1, seed=0)
    assert compute_regret(env, selector) > 20 * compute_regret(env, OFUL(dim=4, **TEXTBOOK, seed=0))
    assert selector.active.tolist() == [True, False, False, False]
