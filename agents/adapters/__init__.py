"""Other libraries' agents as sub-agents, and this package's agents in other libraries' tools."""

lazy from .sb3.agent import SB3Agent
lazy from .sb3.pools import learning_rates
lazy from .sb3.selector import SB3Selector
lazy from .selection_env import SelectionEnv
lazy from .sklearn import SklearnAgent

__all__ = ["SB3Agent", "SB3Selector", "SelectionEnv", "SklearnAgent", "learning_rates"]
