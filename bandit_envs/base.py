"""What every environment shares: the common settings, the hidden instance and the random streams."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from .validation import Floats, check_choice, check_integer, check_non_negative

AUTO: Any = None  # default of a setting that is derived from the others

_INSTANCE_STREAM = 0x1257A2CE  # keeps instance_seed=s apart from reset(seed=s) and from an agent's seed s
_BLOCK_STEPS = 512
_BLOCK_VALUES = 2**17  # 1 MB for one copy
_BATCH_VALUES = 2**22  # 32 MB for all the copies of a vector environment
_STUDENT_DEGREES_OF_FREEDOM = 3  # the heaviest tails with a whole number of degrees and a finite variance


def sample_unit_sphere(rng: np.random.Generator, *shape: int) -> Floats:
    """Vectors along the last axis, uniform on the unit sphere."""
    return normalize_vectors(rng.standard_normal(shape))


def normalize_vectors(vectors: Floats) -> Floats:
    """Scale the vectors along the last axis to length 1, in place."""
    vectors /= np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return vectors


@dataclass(kw_only=True, eq=False, repr=False)
class SimulatedEnv(gym.Env[Floats, Any], ABC):
    """A hidden instance, and random draws that do not depend on the actions.

    The dataclass fields are the settings. A reset and a step each consume one draw. Draws are made in blocks,
    with contexts and noise from separate streams, so that the length of a block has no effect on them.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    horizon: int = 1000
    noise_std: float = 0.3
    noise: str = "gaussian"
    instance_seed: int = 0
    new_instance_on_reset: bool = False
    render_mode: str | None = None

    def __post_init__(self) -> None:
        self._configure()
        self.horizon = check_integer("horizon", self.horizon)
        self.noise_std = check_non_negative("noise_std", self.noise_std)
        check_choice("noise", self.noise, ["gaussian", "student_t"])
        check_choice("new_instance_on_reset", self.new_instance_on_reset, [False, True])
        check_choice("render_mode", self.render_mode, [None, "rgb_array"])
        self._set_instance(check_integer("instance_seed", self.instance_seed, low=0))
        self._is_started = False

    @abstractmethod
    def _configure(self) -> None:
        """Check the subclass's settings and set the spaces."""

    @abstractmethod
    def _draw_instance(self, rng: np.random.Generator) -> None:
        """Draw the hidden problem. Rebind attributes, never write into them: vector copies share arrays."""

    @abstractmethod
    def _draw_block(self, n: int) -> tuple[Floats, ...]:
        """The next ``n`` draws, along the first axis. An array of length 1 applies to all of them."""

    def _get_observation_size(self) -> int:
        return math.prod(self.observation_space.shape or ())

    def _count_values_per_copy(self) -> int:
        """The number of values that a copy in a vector environment does not share."""
        return self._get_observation_size()

    def _count_values_per_draw(self) -> int:
        return 2

    def _get_block_length(self, copies: int = 1) -> int:
        length = min(
            _BLOCK_STEPS, min(_BLOCK_VALUES, _BATCH_VALUES // copies) // self._count_values_per_draw()
        )
        if self.new_instance_on_reset:  # the next reset discards the remainder
            length = min(length, self.horizon + 1)
        return max(1, length)

    def _draw_noise(self, n: int) -> Floats:
        if self.noise == "gaussian":
            return self.noise_std * self._noise_rng.standard_normal(n)
        scale: float = self.noise_std * (1 - 2 / _STUDENT_DEGREES_OF_FREEDOM) ** 0.5
        return scale * self._noise_rng.standard_t(_STUDENT_DEGREES_OF_FREEDOM, n)

    def _set_instance(self, seed: int) -> None:
        self.instance_seed = seed
        self._draw_instance(np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_INSTANCE_STREAM])))

    def _needs_restart(self, seed: int | None) -> bool:
        """Whether a reset starts new streams. Otherwise they continue, which keeps short episodes cheap."""
        return seed is not None or self.new_instance_on_reset or not self._is_started

    def _restart_streams(self, seed: int | None) -> None:
        super().reset(seed=None if seed is None else check_integer("seed", seed, low=0))
        instance, contexts, noise = self.np_random.integers(2**63, size=3).tolist()
        if self.new_instance_on_reset:
            self._set_instance(instance)
        # SFC64 is NumPy's fastest generator, and fresh action sets spend most of their time in it.
        self._context_rng = np.random.Generator(np.random.SFC64(contexts))
        self._noise_rng = np.random.Generator(np.random.SFC64(noise))
        self._is_started = True
