"""Saving and loading agents."""
