"""The extension point for selection algorithms."""

from typing import Any, ClassVar

import numpy as np

from ..core.arrays import Bools
from ..core.handle import LearnerHandle
from ..core.records import Proposal, Transition
from ..core.state import Stateful
from .pool import LearnerPool


class SelectionPolicy(Stateful):
    """Decides which learner of a :class:`Selector` plays each round.

    A policy overrides ``select_learner`` and ``record_reward``, and ``set_learner_count`` if it keeps a
    value for each learner. The other methods are optional. The ``select_*`` methods must change no state,
    and must take their randomness from ``uniform_draw``, which is uniform in [0, 1).
    """

    pool: LearnerPool
    # A deterministic policy repeats its choice until a reward arrives, so the selector throttles it.
    is_randomized: ClassVar[bool] = False

    def attach_pool(self, pool: LearnerPool) -> None:
        """Called once, by the selector's constructor."""
        self.pool = pool
        self.set_learner_count(len(pool))

    def set_learner_count(self, learner_count: int) -> None:
        """Extend the per-learner state. Called at construction, and after each ``add_learner``."""

    def select_learner(self, eligible: Bools, uniform_draw: float) -> tuple[int, float]:
        """Return an index where ``eligible`` is True, and the probability with which it was selected."""
        raise NotImplementedError(f"{type(self).__name__} must define select_learner() or select_proposal()")

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        """Score a finished round. The pool's ``round_count`` and ``play_counts`` already include it."""

    def select_proposal(self, obs: Any, mask: Any, eligible: Bools, uniform_draw: float) -> Proposal:
        """Start a round. Override this instead of ``select_learner`` to use ``obs`` or learners' actions."""
        index, probability = self.select_learner(eligible, uniform_draw)
        return Proposal(self.pool.request_action(index, obs, mask), index, probability)

    def select_substitute(
        self, throttled: Proposal, obs: Any, mask: Any, eligible: Bools, uniform_draw: float
    ) -> Proposal:
        """Replace a proposal whose learner has too many pending rewards."""
        return self.select_proposal(obs, mask, eligible, uniform_draw)

    def select_continuation(self, first: Proposal, obs: Any, mask: Any) -> Proposal:
        """Return the next step of the episode that began with ``first``."""
        assert first.learner_index is not None
        action = self.pool.request_action(first.learner_index, obs, mask)
        return Proposal(action, first.learner_index, first.selection_probability, first.policy_data)

    def record_transition(self, proposal: Proposal | None, transition: Transition) -> None:
        """Update the learners. ``proposal`` is None for a transition from ``observe``."""
        if proposal is None:
            self.pool.update_learners(None, transition, True)
        else:
            self.pool.update_learners(proposal.learner_index, transition, self.pool.share_data)

    def register_pending(self, proposal: Proposal) -> None:
        """Called when further decisions may precede the reward of ``proposal``."""

    def check_proposal(self, proposal: Proposal) -> None:
        """Raise ValueError if a loaded proposal has ``policy_data`` that this policy cannot have written."""

    def check_new_learner(self, handle: LearnerHandle) -> None:
        """Raise ValueError if the algorithm cannot admit this learner. Called before any state changes."""

    def remove_learner(self, index: int) -> None:
        """Called after learner ``index`` is retired."""

    def get_active(self) -> Bools:
        """Return which learners may be selected now."""
        return self.pool.eligible

    def get_status(self) -> dict[str, list[Any]]:
        """Return further columns for ``Selector.status()``."""
        return {}

    def get_best_index(self) -> int:
        """Return the learner for ``predict``.

        Among the active learners with at least half the highest play count, it has the best
        ``mean_reward`` in ``get_status()``, or else the most plays.
        """
        plays = np.where(self.get_active(), self.pool.play_counts, -1)
        scores = np.nan_to_num(self.get_status().get("mean_reward", plays))
        return int(np.where(2 * plays >= plays.max(), scores, -np.inf).argmax())
