"""The ``bandit-select`` command."""

from .main import main

__all__ = ["main"]
