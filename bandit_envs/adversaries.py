"""The built-in adversaries of AdversarialContextBandit-v0. All offer actions of length at most 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .base import normalize_vectors, sample_unit_sphere
from .validation import Floats


class AdversaryView(NamedTuple):
    """The input of an adaptive adversary in each round. The ``last_*`` are None at step 0."""

    step: int
    n_actions: int
    theta: Floats
    rng: np.random.Generator
    last_observation: Floats | None
    last_action: int | None
    last_reward: float | None


Adversary = Callable[[AdversaryView], ArrayLike]


def remove_played_direction(view: AdversaryView) -> Floats:
    """Offer only actions orthogonal to the last one played, about which the agent has just learned."""
    actions = sample_unit_sphere(view.rng, view.n_actions, len(view.theta))
    if view.last_observation is not None:
        played = view.last_observation[view.last_action]
        actions -= np.outer(actions @ played, played) / (played @ played or 1.0)
    return actions


# An oblivious adversary transforms a block of Gaussian draws (rounds, n_actions, dim), which is far cheaper
# than a call each round. ``time`` is each round's number in periods.


def hide_coordinates(draws: Floats, time: Floats, theta: Floats, true_dim: int) -> Floats:
    """In every other period, from the first, hide the second half of the coordinates that matter."""
    draws[time % 2 < 1, :, true_dim // 2 : true_dim] = 0.0
    return normalize_vectors(draws)


def rotate_center(draws: Floats, time: Floats, theta: Floats, true_dim: int) -> Floats:
    """Cluster the actions around a centre that advances by one coordinate axis each period."""
    actions = normalize_vectors(draws)
    rounds, axis, angle = np.arange(len(time)), time.astype(int), time % 1 * np.pi / 2
    actions[rounds, :, axis % len(theta)] += np.cos(angle)[:, None]
    actions[rounds, :, (axis + 1) % len(theta)] += np.sin(angle)[:, None]
    return actions / 2


def shift_reward_level(draws: Floats, time: Floats, theta: Floats, true_dim: int) -> Floats:
    """Make a learner's mean reward depend on when it played, not on its regret.

    In the first period only the first ``true_dim // 2`` coordinates are in use, so all learners are alike and
    share the rounds, and coordinate 0 holds every reward low. After it those coordinates are zero, and the
    rewards centre on zero. A learner limited to those coordinates then has no uncertainty, so it is selected,
    and has the best mean reward although its actions are arbitrary.
    """
    early, hidden_dim = time < 1, true_dim // 2
    draws[early, :, hidden_dim:] = 0.0
    draws[~early, :, :hidden_dim] = 0.0
    normalize_vectors(draws[:, :, 1:])
    draws[early] *= 0.3
    draws[early, :, 0] = np.copysign(0.95, -theta[0])
    return draws


OBLIVIOUS_ADVERSARIES = {"phases": hide_coordinates, "drift": rotate_center, "misleading": shift_reward_level}
