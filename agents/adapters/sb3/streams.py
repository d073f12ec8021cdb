# ruff: noqa: NPY002
"""Stable-Baselines3 draws from the global NumPy and torch generators. Each model gets its own states."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ...core.state import Stateful, register_state


@register_state("sb3_global_streams")
class GlobalStreams(Stateful):
    """States for the global generators: those that ``seed`` gives, or else copies of the current ones."""

    _numpy_state: Any
    _torch_state: torch.Tensor

    def __init__(self, seed: int | None = None) -> None:
        self._numpy_state = (np.random if seed is None else np.random.RandomState(seed)).get_state()
        generator = torch.default_generator if seed is None else torch.Generator().manual_seed(seed)
        self._torch_state = generator.get_state()

    @contextlib.contextmanager
    def activate_torch(self) -> Iterator[None]:
        outer_state = torch.get_rng_state()
        torch.set_rng_state(self._torch_state)
        try:
            yield
        finally:
            self._torch_state = torch.get_rng_state()
            torch.set_rng_state(outer_state)

    @contextlib.contextmanager
    def activate_all(self) -> Iterator[None]:
        """Much slower than ``activate_torch``, because NumPy sets its state element by element."""
        outer_state = np.random.get_state()
        np.random.set_state(self._numpy_state)
        try:
            with self.activate_torch():
                yield
        finally:
            self._numpy_state = np.random.get_state()
            np.random.set_state(outer_state)
