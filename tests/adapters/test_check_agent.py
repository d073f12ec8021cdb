import random
import threading

import gymnasium as gym
import numpy as np
import pytest
from support import FixedArm

import bandit_envs  # noqa: F401
from bandit_agents import ED2RB, OFUL, LinTS, Uniform, check_agent, pools


def create_bandit():
    return gym.make("LinearBandit-v0", n_actions=4, dim=3)


def create_agent_with(**methods):
    return type("CustomAgent", (FixedArm,), methods)(0)


def act_and_count(self, obs):
    self.updates += 1
    return self.updates % 4


def act_and_scale_in_place(self, obs):
    obs *= 2
    return 0


def act_and_store_observation(self, obs):
    self.last = obs.copy()
    return int(obs[:, 0].argmax())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "agent",
    [
        OFUL(),
        LinTS(),
        Uniform(),
        ED2RB([*pools.nested(3), FixedArm(0)]),
        FixedArm(1),
        create_agent_with(act=act_and_store_observation),
        create_agent_with(act=lambda self, obs: int(random.random() < 0.01)),
        create_agent_with(act=lambda self, obs: np.random.default_rng().integers(4)),
    ],
)
def test_valid_agent_passes_and_is_not_updated(agent):
    check_agent(agent, create_bandit(), steps=60)
    assert not np.any(getattr(agent, "plays", 0)) and not getattr(agent, "updates", 0)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (FixedArm, "is a class"),
        (create_agent_with(update=None), r"lacks update\(\)"),
        (create_agent_with(update=lambda self, reward: None), r"must take \(obs, action, reward\)"),
        (create_agent_with(act=lambda self: 0), r"CustomAgent.act\(\), on step 1, raised TypeError"),
        (
            create_agent_with(act=lambda self, obs: self.updates),
            "on step 5, proposed an illegal action: action 4",
        ),
        (create_agent_with(act=lambda self, obs: 1.0), "must be an integer"),
        (create_agent_with(act=lambda self, obs, mask=None: 0), "action 0 is masked"),
        (create_agent_with(act=act_and_scale_in_place), "changed its arguments in place"),
        (create_agent_with(act=act_and_count), r"act\(\) changes the agent"),
        (
            create_agent_with(update=lambda self, *step: 1 / 0),
            r"update\(\), on step 1, raised ZeroDivisionError",
        ),
        (
            create_agent_with(act=act_and_store_observation, observe=lambda self, *step: self.last),
            r"observe\(\).*AttributeError",
        ),
        (create_agent_with(regret_bound=lambda self: 1 / (1 + self.updates)), "fell from 1 to 0.5"),
        (create_agent_with(predict_reward=lambda self, obs, action: obs[action]), "not one finite number"),
        (create_agent_with(lower_bound=lambda self, obs, action: np.nan), "not one finite number"),
        (FixedArm(threading.Lock()), "cannot be copied"),
    ],
)
def test_error_names_the_contract_violation(agent, message):
    with pytest.raises(ValueError, match=message):
        check_agent(agent, create_bandit(), steps=10)


def test_randomized_agent_that_counts_in_act_causes_warning():
    agent = create_agent_with(act=act_and_count)
    agent.rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="adds to updates"):
        check_agent(agent, create_bandit(), steps=10)


def test_continuous_actions_are_checked_against_their_bounds():
    check_agent(FixedArm(np.array([1.5])), gym.make("Pendulum-v1"), steps=5)
    with pytest.raises(ValueError, match="is not in Box"):
        check_agent(FixedArm(np.array([2.5])), gym.make("Pendulum-v1"), steps=5)
