"""Interfaces and utilities that every other package uses. Imports nothing else from ``bandit_agents``."""
