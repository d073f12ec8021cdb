# ruff: noqa: NPY002
import copy
import pickle
import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TransformAction, TransformObservation

from bandit_agents import (
    ED2RB,
    AutoSelect,
    EvenSplit,
    SubAgentError,
    adapters,
    check_agent,
    load,
    run_agent,
    save,
)

sb3 = pytest.importorskip("stable_baselines3")
torch = pytest.importorskip("torch")
noise = pytest.importorskip("stable_baselines3.common.noise")

STEPS = 96
SMALL = {"gamma": 0.9, "device": "cpu", "policy_kwargs": {"net_arch": [8]}}
PPO = {"n_steps": 32, "batch_size": 16, "n_epochs": 2}
REPLAY = {"learning_starts": 40, "batch_size": 8, "buffer_size": 64}
DQN = REPLAY | {"target_update_interval": 7, "exploration_fraction": 0.8}


def create_cartpole():
    return gym.make("CartPole-v1", max_episode_steps=16)  # some episodes terminate, and some are truncated


def create_pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=12)


def create_frozen_lake():
    return gym.make("FrozenLake-v1", max_episode_steps=6)


def create_dict_cartpole():
    return gym.wrappers.TimeAwareObservation(create_cartpole(), flatten=False)


def create_image_cartpole():
    space = gym.spaces.Box(0, 255, (5, 4, 3), np.uint8)
    render_image = lambda obs: np.resize(np.abs(obs * 200), space.shape).clip(0, 255).astype(np.uint8)  # noqa: E731
    return TransformObservation(create_cartpole(), render_image, space)


def create_model(algorithm="PPO", create_env=create_cartpole, settings=PPO, seed=0):
    env = create_env()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    return getattr(sb3, algorithm)(policy, env, seed=seed, **copy.deepcopy(SMALL | settings))


def get_weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().clone()


def train_agent(agent, env, step_count=STEPS, on_step=lambda obs: None):
    def check_step(transition, info):
        assert transition.action in env.action_space
        on_step(transition.obs)

    run_agent(agent, env, step_count, seed=0, callback=check_step)


def get_global_states():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


@pytest.mark.parametrize(
    ("algorithm", "create_env", "settings"),
    [
        ("PPO", create_cartpole, PPO),
        ("PPO", create_pendulum, PPO),
        ("PPO", create_frozen_lake, PPO),
        ("PPO", create_dict_cartpole, PPO),
        ("PPO", create_image_cartpole, PPO),
        ("PPO", create_pendulum, PPO | {"use_sde": True, "sde_sample_freq": 5}),
        ("PPO", create_cartpole, PPO | {"learning_rate": lambda remaining: 0.01 * remaining}),
        ("A2C", create_cartpole, {"n_steps": 8}),
        ("A2C", create_pendulum, {"n_steps": 8}),
        ("DQN", create_cartpole, DQN),
        ("DQN", create_dict_cartpole, DQN),
        ("SAC", create_pendulum, REPLAY),
        (
            "SAC",
            create_pendulum,
            REPLAY | {"use_sde": True, "train_freq": (2, "episode"), "gradient_steps": -1},
        ),
        (
            "TD3",
            create_pendulum,
            REPLAY | {"action_noise": noise.OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))},
        ),
    ],
)
def test_single_model_matches_the_weights_of_learn(algorithm, create_env, settings):
    expected = get_weights(create_model(algorithm, create_env, settings).learn(STEPS))
    agent = adapters.SB3Agent(create_model(algorithm, create_env, settings), STEPS)
    assert not torch.equal(get_weights(agent.model), expected)
    train_agent(agent, create_env())
    assert torch.equal(get_weights(agent.model), expected)


@pytest.mark.parametrize(("algorithm", "settings"), [("PPO", PPO), ("DQN", DQN)])
def test_training_is_independent_of_other_uses_of_global_generators(algorithm, settings):
    expected = get_weights(create_model(algorithm, create_cartpole, settings).learn(STEPS))
    agent = adapters.SB3Agent(create_model(algorithm, create_cartpole, settings), STEPS)
    other_agent = adapters.SB3Agent(create_model(algorithm, create_cartpole, settings, seed=1))

    def use_global_generators(obs):
        np.random.random(), torch.rand(1)
        other_agent.update(obs, other_agent.act(obs), 1.0)
        agent.predict(obs)

    train_agent(agent, create_cartpole(), on_step=use_global_generators)
    assert torch.equal(get_weights(agent.model), expected)


@pytest.mark.parametrize(("algorithm", "settings"), [("PPO", PPO), ("DQN", DQN)])
def test_pool_preserves_global_generator_states(algorithm, settings):
    env = create_cartpole()
    np.random.standard_normal()  # This leaves a second draw in NumPy's cache.
    env.action_space.seed(3)
    before = get_global_states(), pickle.dumps(env.action_space)
    pool = adapters.learning_rates(env, [1e-3, 1e-2], algorithm=algorithm, **SMALL, **settings)
    selector = EvenSplit(pool, episodic=True)
    train_agent(selector, env, 120, on_step=selector.predict)
    assert min(agent.model.num_timesteps for agent in pool) > 44
    assert (get_global_states(), pickle.dumps(env.action_space)) == before


def test_seeded_pool_is_reproducible_with_distinct_models():
    def train_pool(seed):
        pool = adapters.learning_rates("CartPole-v1", [1e-3, 1e-3], seed=seed, **SMALL, **PPO)
        assert not torch.equal(get_weights(pool[0].model), get_weights(pool[1].model))
        train_agent(ED2RB(pool, episodic=True, seed=0), create_cartpole())
        return torch.cat([get_weights(agent.model) for agent in pool])

    assert torch.equal(train_pool(0), train_pool(0))
    assert not torch.equal(train_pool(0), train_pool(1))


def test_unplayed_proposals_are_not_stored():
    agent = adapters.SB3Agent(create_model())
    first, second = np.float32([[0.1, 0, 0, 0], [0, 1, 0, 0]])
    action = agent.act(first)
    agent.act(second)
    agent.update(first, action, 1.0)
    buffer = agent.model.rollout_buffer
    value, log_probability, _ = agent.model.policy.evaluate_actions(
        torch.tensor(first[None]), torch.tensor([action])
    )
    assert buffer.pos == agent.model.num_timesteps == 1
    assert np.array_equal(buffer.observations[0, 0], first)
    assert (buffer.values[0, 0], buffer.log_probs[0, 0]) == (value.item(), log_probability.item())


def test_interrupted_episode_is_bootstrapped():
    agent = adapters.SB3Agent(create_model())
    a, b, c, d = np.eye(4, dtype=np.float32)
    for obs, next_obs in [(a, b), (b, c), (d, a)]:
        agent.update(obs, agent.act(obs), 1.0, next_obs)
    buffer = agent.model.rollout_buffer
    future = 0.9 * agent.model.policy.predict_values(torch.tensor(c[None])).item()
    assert buffer.episode_starts[:3, 0].tolist() == [1, 0, 1]
    assert buffer.rewards[:3, 0] == pytest.approx([1, 1 + future, 1])


def test_copy_and_pickle_resume_exactly():
    (agent,) = adapters.learning_rates(create_cartpole(), [1e-2], **SMALL, **PPO)
    train_agent(agent, create_cartpole(), 32)
    copies = [agent, copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    for agent_copy in copies:
        train_agent(agent_copy, create_cartpole(), 40)
    assert all(torch.equal(get_weights(agent_copy.model), get_weights(agent.model)) for agent_copy in copies)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((np.zeros(4), 0, np.nan), "reward"),
        ((np.zeros(4), 0, 1e50), "32-bit"),
        ((np.zeros(4), 2, 1.0), "out of range"),
        ((np.zeros(3), 0, 1.0), "shape"),
        ((np.zeros((2, 4)), 0, 1.0), "shape"),
        ((np.zeros(4), 0, 1.0, np.full(4, np.nan)), "finite"),
    ],
)
def test_invalid_transition_is_rejected_and_not_stored(step, message):
    agent = adapters.SB3Agent(create_model())
    with pytest.raises(ValueError, match=message):
        agent.update(*step)
    assert agent.model.num_timesteps == agent.model.rollout_buffer.pos == 0


def test_unsupported_models_are_rejected():
    one, two = (sb3.common.env_util.make_vec_env("CartPole-v1", n) for n in (1, 2))
    for model, message in [
        (sb3.PPO, "Stable-Baselines3 model"),
        (sb3.A2C("MlpPolicy", two), "2 environments"),
        (sb3.A2C("MlpPolicy", sb3.common.vec_env.VecNormalize(one)), "VecNormalize"),
        (create_model(settings={"clip_range": lambda remaining: 0.2 * remaining}), "total_timesteps"),
        (create_model(settings={"learning_rate": lambda left: left * (1 - left)}), "total_timesteps"),
        (
            sb3.A2C("MlpPolicy", TransformAction(create_cartpole(), int, Discrete(2, start=1))),
            "action.*start=1",
        ),
        (
            sb3.A2C("MlpPolicy", TransformObservation(create_frozen_lake(), int, Discrete(16, start=-1))),
            "observation.*start=-1",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            adapters.SB3Agent(model)
    for settings in [{"rates": []}, {"rates": [-1]}, {"algorithm": "ppo"}, {"learning_rate": 1}]:
        with pytest.raises(ValueError, match=r"rate|algorithm"):
            adapters.learning_rates("CartPole-v1", **settings)


def test_selector_error_names_the_failing_model():
    selector = ED2RB([adapters.SB3Agent(create_model())])
    with pytest.raises(SubAgentError, match=r"PPO\(learning_rate=0.0003\)"):
        selector.act(np.zeros(7))


@pytest.mark.filterwarnings("error")
def test_wrapped_models_pass_check_agent():
    check_agent(adapters.SB3Agent(create_model("PPO", create_pendulum)), create_pendulum(), steps=40)
    check_agent(adapters.SB3Agent(create_model("DQN", create_cartpole, DQN)), create_cartpole(), steps=50)


def test_torch_is_imported_lazily_and_missing_extra_is_named():
    code = """
import sys
from bandit_agents import adapters, check_agent
adapters.SelectionEnv
assert not {"torch", "sklearn"} & set(sys.modules)
sys.modules["stable_baselines3"] = None
adapters.SB3Agent
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "pip install 'bandit-select[sb3]'" in result.stderr


@pytest.mark.parametrize(("algorithm", "settings"), [("PPO", PPO), ("DQN", DQN)])
def test_schedule_of_pretrained_model_spans_the_further_steps(algorithm, settings):
    model = create_model(algorithm, settings=settings | {"learning_rate": lambda remaining: remaining / 100})
    agent = adapters.SB3Agent(model.learn(64), total_timesteps=64)
    train_agent(agent, create_cartpole(), 32)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx((1 - 96 / 128) / 100)
    with pytest.warns(UserWarning, match="learning rate stays 0"):
        train_agent(agent, create_cartpole(), 33)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("PPO", PPO), ("PPO", PPO | {"use_sde": True}), ("SAC", REPLAY), ("SAC", REPLAY | {"use_sde": True})],
)
def test_trained_model_can_be_copied(algorithm, settings):
    agent = adapters.SB3Agent(create_model(algorithm, create_pendulum, settings).learn(44))
    for _ in range(2):
        agent_copy = copy.deepcopy(agent)
        for each in (agent, agent_copy):
            train_agent(each, create_pendulum(), 33 if algorithm == "PPO" else 3)
        assert torch.equal(get_weights(agent.model), get_weights(agent_copy.model))


@pytest.mark.parametrize(("algorithm", "settings"), [("PPO", PPO), ("DQN", DQN)])
def test_tensorboard_log_matches_that_of_learn_and_agent_still_saves(algorithm, settings, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = settings | {"tensorboard_log": str(tmp_path)}
    create_model(algorithm, settings=settings).learn(160)
    agent = adapters.SB3Agent(create_model(algorithm, settings=settings), 160)
    train_agent(agent, create_cartpole(), 160)
    expected, actual = (EventAccumulator(str(tmp_path / f"{algorithm}_{run}")).Reload() for run in (1, 2))
    assert actual.Tags()["scalars"] == expected.Tags()["scalars"]
    for tag in ("rollout/ep_rew_mean", "train/loss"):
        points = [[(event.step, event.value) for event in log.Scalars(tag)] for log in (expected, actual)]
        assert points[0] == points[1]
    save(agent, tmp_path / "agent.bin", allow_pickle=True)
    loaded = load(tmp_path / "agent.bin", allow_pickle=True)
    for each in (agent, loaded):
        train_agent(each, create_cartpole(), 32)
    assert torch.equal(get_weights(agent.model), get_weights(loaded.model))


def test_interrupted_episode_ends_n_step_returns():
    agent = adapters.SB3Agent(create_model("DQN", settings=DQN | {"n_steps": 3}))
    a, b, c, d = np.eye(4, dtype=np.float32)
    for obs, next_obs in [(a, b), (b, c), (d, a)]:
        agent.update(obs, agent.act(obs), 1.0, next_obs)
    buffer = agent.model.replay_buffer
    assert buffer.dones[:3, 0].tolist() == buffer.timeouts[:3, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("selector_class", [AutoSelect, ED2RB])
def test_selector_keeps_one_model_for_each_episode_by_default(selector_class):
    selector = selector_class(
        adapters.learning_rates(create_cartpole(), [1e-6, 1e-3], **SMALL, **PPO), seed=0
    )
    episodes = [set()]

    def record_learner(transition, info):
        episodes[-1].add(selector.last_learner)
        if transition.terminated or transition.truncated:
            episodes.append(set())

    run_agent(selector, create_cartpole(), 100, seed=0, callback=record_learner)
    assert {frozenset(indices) for indices in episodes[:-1]} == {frozenset([0]), frozenset([1])}
    assert selector.rounds == len(episodes) - 1


@pytest.mark.parametrize(("gamma", "extra_arguments"), [(0.0, [np.zeros(4), False, False]), (0.9, [])])
def test_bandit_use_has_rounds_of_one_step(gamma, extra_arguments):
    pool = adapters.learning_rates(create_cartpole(), [1e-6, 1e-3], **SMALL | {"gamma": gamma}, **PPO)
    selector = ED2RB(pool, seed=0)
    for _ in range(10):
        selector.update(np.zeros(4), selector.act(np.zeros(4)), 1.0, *extra_arguments)
    assert selector.rounds == 10
