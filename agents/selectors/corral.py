"""Corral (Agarwal, Luo, Neyshabur and Schapire, COLT 2017)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..core.arrays import Bools, Floats
from ..core.records import Proposal, Transition
from ..core.state import check_indices, check_shape, check_state, register_state
from ..core.validation import check_count, check_number
from . import kernels
from .base_policies import SamplingPolicy, SamplingSelector
from .membership import Candidates
from .rewards import LossScale


@register_state("log_barrier_policy")
class LogBarrierPolicy(SamplingPolicy):
    """Log-barrier mirror descent with increasing learning rates."""

    _horizon: float  # the number of descent steps
    _loss_scale: LossScale
    _rates: Floats
    _thresholds: Floats

    def __init__(self, horizon: int, rate: float, reward_range: Sequence[float] | None) -> None:
        self._horizon = float(max(horizon, 2))
        self._loss_scale = LossScale(reward_range)
        self._rates = np.array([check_number("rate", rate, 1e-9, 1e9) / math.sqrt(self._horizon)])

    def restore_state(self) -> None:
        super().restore_state()
        check_shape("rates", self._rates, len(self.pool))
        check_shape("thresholds", self._thresholds, len(self.pool))

    def set_learner_count(self, learner_count: int) -> None:
        self.probabilities = np.full(learner_count, 1 / learner_count)
        self._rates = self._rates.repeat(learner_count)
        self._thresholds = np.full(learner_count, 2.0 * learner_count)

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        assert proposal.learner_index is not None
        self._apply_descent_step(proposal.learner_index, proposal.selection_probability, reward)

    def remove_learner(self, index: int) -> None:
        self.probabilities[index] = 0.0
        self.probabilities /= self.probabilities.sum()

    def get_status(self) -> dict[str, list[Any]]:
        return super().get_status() | {"rate": self._rates.tolist()}

    def _apply_descent_step(self, index: int, probability: float, reward: float) -> None:
        loss = self._loss_scale.convert_reward(reward) / probability
        kernels.apply_corral_step(
            self.probabilities, self._rates, self._thresholds, index, loss, self._horizon
        )


@register_state("importance_weighted_policy")
class ImportanceWeightedPolicy(LogBarrierPolicy):
    """Updates every learner on its own action. ``policy_data`` maps the unselected learners to theirs."""

    def select_proposal(self, obs: Any, mask: Any, eligible: Bools, uniform_draw: float) -> Proposal:
        index, probability = self.select_learner(eligible, uniform_draw)
        indices = np.flatnonzero(eligible)
        actions = self.pool.request_actions(indices, obs, mask, uniform_draw)
        other_actions = dict(zip(indices.tolist(), actions, strict=True))
        return Proposal(other_actions.pop(index), index, probability, other_actions)

    def check_proposal(self, proposal: Proposal) -> None:
        super().check_proposal(proposal)
        check_state(isinstance(proposal.policy_data, dict), "policy_data must map learners to actions")
        check_indices("policy_data", list(proposal.policy_data), len(self.pool))

    def record_transition(self, proposal: Proposal | None, transition: Transition) -> None:
        if proposal is None:
            super().record_transition(None, transition)
            return
        pool, (obs, action, reward, *outcome) = self.pool, transition
        weighted = Transition(obs, action, reward / proposal.selection_probability, *outcome)
        pool.update_learners(proposal.learner_index, weighted, False)
        for index, other_action in proposal.policy_data.items():
            if pool.eligible[index]:
                pool.update_unselected(index, Transition(obs, other_action, 0.0, *outcome))


@register_state("corral")
class Corral(SamplingSelector):
    """Samples a sub-agent each round, from a distribution that keeps every probability positive.

    Args:
        horizon: the planned number of rounds (T). Play can continue beyond it.
        rate: the initial learning rate (eta), times sqrt(horizon).
        reward_range: (low, high), for the published losses; by default rewards are centred and scaled.
        importance_weighted: update as the paper does: the selected sub-agent gets its reward divided by its
            probability, and the others get 0 for their own proposals. By default it gets the plain reward.

    Other arguments are those of every :class:`Selector`, but data is not shared by default.
    """

    horizon: int

    def __init__(
        self,
        learners: Candidates,
        *,
        horizon: int,
        rate: float = 30.0,
        reward_range: Sequence[float] | None = None,
        importance_weighted: bool = False,
        share_data: bool = False,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        self.horizon = check_count("horizon", horizon)
        policy_class = ImportanceWeightedPolicy if importance_weighted else LogBarrierPolicy
        policy = policy_class(self.horizon, rate, reward_range)
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )
        if importance_weighted and (share_data or self.episodic):
            raise ValueError("importance_weighted cannot be combined with share_data or episodic")
