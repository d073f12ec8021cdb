"""Random streams, and the draws that turn scores or probabilities into an index."""

import numpy as np

from .arrays import Bools, Floats
from .jit import compile_kernel
from .state import Stateful, check_state, register_state
from .validation import check_count

# The mask that allows every action, for kernels, which cannot take None.
NO_MASK: Bools = np.empty(0, np.bool_)
# Scores this close, relative to their magnitude, differ only by rounding.
TIE_TOLERANCE = 1e-12
_BLOCK_SIZE = 128
# Separates an agent's stream from that of an environment with the same seed.
_AGENT_STREAM = 0xA6E27


def create_generator(seed: int | None, stream: int) -> np.random.Generator:
    """Generators with the same ``seed`` and different values of ``stream`` are independent."""
    entropy = None if seed is None else check_count("seed", seed, low=0, high=2**128)
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[stream]))


@register_state("random_stream")
class RandomStream(Stateful):
    """Uniform draws in blocks, and a generator for other distributions.

    Read ``draw``, and call ``advance`` only after the call has succeeded, so that a rejected call changes
    no state.
    """

    seeded: bool
    generator: np.random.Generator
    draw: float
    _block: list[float]

    def __init__(self, seed: int | None) -> None:
        self.seeded = seed is not None
        self.generator = create_generator(seed, _AGENT_STREAM)
        self._block = []
        self.draw = self.generator.random()

    def restore_state(self) -> None:
        # Kernels scale a draw to an array index.
        check_state(all(0 <= draw < 1 for draw in [self.draw, *self._block]), "a draw must be in [0, 1)")

    def advance(self) -> None:
        if not self._block:
            self._block = self.generator.random(_BLOCK_SIZE).tolist()
        self.draw = self._block.pop()

    def spawn_seed(self) -> int:
        return int(self.generator.integers(2**31))


@compile_kernel
def select_best_action(scores: Floats, mask: Bools, uniform_draw: float) -> int:
    """Return the allowed index with the highest score. ``uniform_draw`` breaks ties; NaN counts as a tie."""
    best_score = -np.inf
    for index in range(scores.size):
        if scores[index] > best_score and (mask.size == 0 or mask[index]):
            best_score = scores[index]
    threshold = best_score - TIE_TOLERANCE * abs(best_score)
    tied, tie_count = np.empty(scores.size, np.int64), 0
    for index in range(scores.size):
        if not scores[index] < threshold and (mask.size == 0 or mask[index]):
            tied[tie_count] = index
            tie_count += 1
    return int(tied[int(uniform_draw * tie_count)])


@compile_kernel
def sample_index(probabilities: Floats, uniform_draw: float) -> int:
    """Invert the cumulative distribution. Rounding never selects an index of probability 0."""
    selected = 0
    for index in range(probabilities.size):
        if probabilities[index] > 0:
            selected = index
            uniform_draw -= probabilities[index]
            if uniform_draw < 0:
                break
    return selected
