"""Wrote states.tar.xz: agents in unusual states, pickles and a decision log. Runs only on version 0.2.0.

Usage: PYTHONPATH=tests python tests/storage/formats/2/record_states.py
"""

import contextlib
import dataclasses
import json
import sys
import tarfile
import tempfile
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
from sklearn.linear_model import Ridge, SGDRegressor
from stable_baselines3 import DQN, PPO
from support import FixedArm
from support import user_agents as user
from support.scenarios import Scenario, summarize_agent

import bandit_agents as agents
from bandit_agents import LSVIUCB, OFUL, UCB, AutoSelect, LinTS, LiveAgent, pools, presets
from bandit_agents.adapters import SB3Agent, SklearnAgent
from bandit_agents.learners import decoys
from bandit_agents.selectors.base import Choice, Selector

ARCHIVE_PATH = Path(__file__).resolve().with_name("states.tar.xz")
MAPS = [[0, 1], [2, 3]]
SELECTOR_SETTINGS = {
    "ALEXP": {}, "AdversarialBalancing": {}, "AutoSelect": {}, "Corral": {"horizon": 100}, "D3RB": {},
    "DynamicBalancing": {}, "ED2RB": {}, "EXP3Selector": {}, "EvenSplit": {}, "GreedySelector": {},
    "StochasticCorral": {"horizon": 100, "max_snapshots": 2}, "UCBSelector": {},
}  # fmt: skip
records = {}


class LatestBest(Selector):
    __module__ = "support.user_policies"

    def __init__(self, learners, **settings):
        super().__init__(learners, **settings)
        self.latest = np.full(len(self.learners), np.inf)

    def _decide(self, obs, mask):
        index = int(np.where(self._available, self.latest, -np.inf).argmax())
        return Choice(index, self._team.act(index, obs, mask))

    def _credit(self, choice, reward):
        self.latest[choice.learner] = reward


sys.modules[LatestBest.__module__] = types.SimpleNamespace(LatestBest=LatestBest)


def create_pool():
    return [OFUL(dim=1), OFUL(dim=2), OFUL()]


def create_sb3_agent(algorithm, **settings):
    model = algorithm(
        "MlpPolicy", gym.make("CartPole-v1"), policy_kwargs={"net_arch": []}, seed=0, **settings
    )
    return SB3Agent(model)


def record_agent(name, agent, step_count=20, *, retire=None, pending_act=False, **scenario_settings):
    scenario, action = Scenario(**scenario_settings), None
    if hasattr(agent, "seed_if_unseeded"):
        agent.seed_if_unseeded(0)
    scenario.play_steps(agent, range(step_count))
    if retire is not None:
        getattr(agent, "agent", agent).retire(retire)
    if pending_act:
        action = agent.act(scenario.get_observation(step_count))
    if name == "live_log":
        agent.close()
        agent._log._path = Path("decisions.csv")  # relative, so that a test can move the log
        log_text = Path("decisions.csv").read_bytes()
    agents.save(agent, f"{name}.bin", functions=user.FUNCTIONS, allow_pickle=name.startswith("pickle"))
    summary = summarize_agent(agent, scenario)
    if pending_act:
        agent.update(*scenario.get_transition(step_count, action))
    start = step_count + pending_act
    records[name] = {
        "scenario": dataclasses.asdict(scenario),
        "step_count": step_count,
        "pending_action": np.asarray(action).tolist(),
        "summary": summary,
        "actions": scenario.play_steps(agent, range(start, start + 30)),
    }
    if name == "live_log":
        agent.close()
        Path("decisions.csv").write_bytes(log_text)


def record_selectors():
    for name, settings in SELECTOR_SETTINGS.items():
        cls = getattr(agents, name)
        record_agent(f"unused_{name}", cls(create_pool(), **settings), 0)
        record_agent(f"retired_{name}", cls(create_pool(), **settings), retire=1)
        record_agent(f"pending_{name}", cls(create_pool(), **settings), 21, pending_act=True)
        if name != "StochasticCorral":
            record_agent(f"live_{name}", LiveAgent(cls(create_pool(), **settings), seed=0))
        if name not in ("ALEXP", "AdversarialBalancing"):
            episodic = cls([LSVIUCB(dim=2), LSVIUCB()], episodic=True, **settings)
            record_agent(f"episode_{name}", episodic, 19, pending_act=True, kind="mdp")
    record_agent("replay_pending", agents.StochasticCorral(create_pool(), horizon=100), pending_act=True)
    record_agent("per_arm", AutoSelect(pools.nested(4, n_actions=5)), kind="context")
    per_arm_pool = pools.feature_maps(MAPS, n_actions=5)
    record_agent("per_arm_ALEXP", agents.ALEXP(per_arm_pool, n_actions=5), kind="context")
    record_agent("published_ALEXP", agents.ALEXP(create_pool(), published=True))
    record_agent("wide", agents.ED2RB(pools.nested(40)), 60, dim=40, fixed_actions=True)
    record_agent("wide_AutoSelect", AutoSelect(pools.nested(24)), 60, dim=24, n_actions=70)
    record_agent("long_AutoSelect", AutoSelect([*create_pool(), UCB(), LinTS()]), 990)
    record_agent("fallback_AutoSelect", AutoSelect([*create_pool(), UCB()]), 499, pending_act=True)
    record_agent("unshared", AutoSelect(create_pool(), share_data=False))
    record_agent("nested", agents.ED2RB([agents.D3RB(create_pool()), LinTS()]), 2, pending_act=True)
    weighted = agents.Corral([OFUL(), LinTS()], horizon=100, reward_range=(-2, 2), importance_weighted=True)
    record_agent("importance_weighted", weighted, pending_act=True)
    function_pool = [OFUL(features=user.square_features), OFUL()]
    bounds = [user.compute_regret_bound, presets.PowerBound(1.0, 0.5)]
    record_agent("functions", agents.DynamicBalancing(function_pool, bounds=bounds, noise_std=0.3))
    record_agent("functions_ALEXP", agents.ALEXP([OFUL(features=user.square_features), OFUL()]))
    named = AutoSelect(create_pool())
    named.description, named.learners[0].name = {"team": "search"}, "baseline"
    record_agent("extra_attributes", named)


def record_learners():
    for name in ["OFUL", "LinTS", "Greedy", "SelfTestingOFUL", "UCB", "Uniform"]:
        record_agent(f"unused_{name}", getattr(agents, name)(), 0)
        record_agent(f"pending_{name}", getattr(agents, name)(), pending_act=True)
    for name, kind in {"BallOFUL": "ball", "BallLinTS": "ball", "LSVIUCB": "mdp"}.items():
        record_agent(f"unused_{name}", getattr(agents, name)(), 0, kind=kind)
        record_agent(f"pending_{name}", getattr(agents, name)(), pending_act=True, kind=kind)
    for name in ["ExploreThenCommit", "ExploreThenSelect"]:
        record_agent(f"unused_{name}", getattr(agents, name)(MAPS), 0)
        record_agent(f"exploring_{name}", getattr(agents, name)(MAPS, explore_rounds=30))
    record_agent("arms_UCB", UCB(arms=[1, 3]))


def record_live_agents():
    nested = agents.ED2RB([agents.EXP3Selector(create_pool()), AutoSelect(create_pool()), UCB()])
    record_agent("live_log", LiveAgent(nested, exploration=0.2, log="decisions.csv", seed=0))
    record_agent("live_learner", LiveAgent(OFUL(), max_pending=2, seed=0))
    record_agent("live_retired", LiveAgent(agents.EvenSplit(create_pool()), seed=0), retire=1)
    record_agent("live_pending_act", LiveAgent(AutoSelect(create_pool()), seed=0), pending_act=True)


def record_pickles():
    record_agent("pickle_sklearn", SklearnAgent(Ridge()))
    sklearn_pool = [SklearnAgent(SGDRegressor(), n_actions=5, warmup=2), OFUL(n_actions=5)]
    record_agent("pickle_sklearn_pool", AutoSelect(sklearn_pool), 40, kind="context")
    sb3_pool = [
        create_sb3_agent(PPO, n_steps=8, batch_size=8, n_epochs=1),
        create_sb3_agent(DQN, buffer_size=32, learning_starts=4, batch_size=4),
    ]
    record_agent("pickle_sb3", agents.EvenSplit(sb3_pool), pending_act=True, kind="context", n_actions=2)
    record_agent("pickle_learner_subclass", agents.ED2RB([user.ClippedOFUL(0.3), *create_pool()]))
    record_agent("pickle_learner_getstate", user.LockedOFUL())
    record_agent("pickle_selector_subclass", user.RecordingED2RB(create_pool()), pending_act=True)
    record_agent("pickle_private_hooks", LatestBest(create_pool()), pending_act=True)
    record_agent("pickle_private_hooks_live", LiveAgent(LatestBest(create_pool()), seed=0))
    record_agent("pickle_wrapper", user.ScalingWrapper(AutoSelect(create_pool(), seed=0), 2.0))
    wrapper = user.ScalingWrapper(agents.EXP3Selector(create_pool(), seed=1), 2.0)
    record_agent("pickle_wrapper_live", LiveAgent(agents.EvenSplit([wrapper, OFUL()]), seed=0))
    record_agent("pickle_decoys", agents.ED2RB([decoys.Opaque(OFUL()), decoys.BadActor(), decoys.Liar()]))
    cyclic = agents.ED2RB([OFUL(features=user.square_features), FixedArm(1)])
    cyclic.learners[1].selector = cyclic
    record_agent("pickle_cycle", cyclic)


def main():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        record_selectors()
        record_learners()
        record_live_agents()
        record_pickles()
        Path("records.json").write_text(json.dumps(records))
        with tarfile.open(ARCHIVE_PATH, "w:xz") as archive:
            for path in [*sorted(Path().glob("*.bin")), "records.json", "decisions.csv"]:
                archive.add(path)


if __name__ == "__main__":
    main()
