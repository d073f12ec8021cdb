"""The problems on which saved agents are recorded and continued. Recorded actions depend on every line."""

from dataclasses import dataclass

import numpy as np

from bandit_agents import LiveAgent

REWARD_DELAY = 3


@dataclass
class Scenario:
    """``kind`` is "rows", "context", "ball" or "mdp". Episodes have three steps."""

    kind: str = "rows"
    dim: int = 4
    n_actions: int = 5
    fixed_actions: bool = False

    def get_observation(self, step):
        rng = np.random.default_rng(0 if self.fixed_actions else step)
        obs = rng.uniform(-1, 1, (self.n_actions, self.dim))
        if self.kind == "mdp":
            obs = np.random.default_rng(step % 7).uniform(-1, 1, obs.shape)
            obs[:, -1] = 3 - step % 3
        return obs[0] if self.kind in ("context", "ball") else obs

    def get_transition(self, step, action):
        obs = self.get_observation(step)
        row = action if self.kind == "ball" else np.roll(obs, action) if obs.ndim == 1 else obs[action]
        noise = np.random.default_rng([1, step]).uniform(-0.3, 0.3)
        reward = float(row @ np.linspace(0.5, -0.2, self.dim) + noise)
        return obs, action, reward, self.get_observation(step + 1), step % 3 == 2, False

    def play_steps(self, agent, steps):
        """Return the actions of ``agent``. A LiveAgent gets each reward REWARD_DELAY steps late."""
        actions = []
        for step in steps:
            if isinstance(agent, LiveAgent):
                action = agent.decide(self.get_observation(step)).action
                for decision in agent.pending[:-REWARD_DELAY]:
                    reward = self.get_transition(step - REWARD_DELAY, decision.action)[2]
                    assert agent.resolve(decision, reward) == "accepted"
            else:
                action = agent.act(self.get_observation(step))
                transition = self.get_transition(step, action)
                agent.update(*transition if hasattr(agent, "predict") else transition[:3])
            actions.append(np.round(action, 6).tolist())
        return actions


def summarize_agent(agent, scenario):
    """Return what ``agent`` has learned, as far as its public interface shows it."""
    summary = {
        name: np.asarray(getattr(agent, name)).tolist()
        for name in ("rounds", "plays", "explorations", "active", "expired", "probabilities")
        if hasattr(agent, name)
    }
    if hasattr(agent, "predict_reward") and np.sum(agent.plays) and scenario.kind != "ball":
        summary["prediction"] = agent.predict_reward(scenario.get_observation(0), 1)
    if isinstance(agent, LiveAgent):
        summary["pending"] = [list(decision)[:4] for decision in agent.pending]
    children = [agent.agent] if hasattr(agent, "agent") else getattr(agent, "learners", [])
    return summary | {"children": [summarize_agent(child, scenario) for child in children]}
