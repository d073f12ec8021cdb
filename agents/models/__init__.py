"""Reward models. They have no knowledge of agents."""
