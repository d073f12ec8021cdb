"""ALEXP (Kassraie, Emmenegger, Krause and Pacchiano, "Anytime Model Selection in Linear Bandits", 2023)."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from ..core.arrays import Bools, Floats, Ints
from ..core.handle import LearnerHandle
from ..core.records import Proposal, Transition
from ..core.sampling import sample_index
from ..core.state import check_indices, check_shape, check_state, matches_annotation, register_state
from ..core.statistics import compute_softmax
from ..core.validation import check_action, check_count, check_mask, check_number
from ..models.linear.adaptive_sparse_model import AdaptiveSparseModel
from ..models.linear.features import FeatureMap
from ..models.linear.maps import MapError, MapSet
from ..models.linear.sparse_model import DEFAULT_PENALTY_SCALE, PUBLISHED_PENALTY_SCALE, SparseModel
from .base import Selector
from .membership import Candidates
from .policy import SelectionPolicy
from .pool import LearnerPool

# Standard errors added to an estimate. With none, a run can keep a poor action for lack of other data.
_STD_ERROR_COEFFICIENT = 1.25
# The current round's weight in a score. With none, the leader is also selected when it explores needlessly.
_CURRENT_ROUND_WEIGHT = 0.5
# The largest range of one round's estimates, in reward scales, so that no extrapolation dominates the sums.
_MAX_RELATIVE_RANGE = 100.0
_LEARNING_RATE = 6.0
_PUBLISHED_LEARNING_RATE = 20.0


@register_state("alexp_policy")
class ALEXPPolicy(SelectionPolicy):
    """See :class:`ALEXP`.

    ``policy_data`` is each learner's value, the spread (the standard deviation of the actions' estimates)
    and, unless it is 0, the model's revision.
    """

    is_randomized = True
    model: SparseModel
    _published: bool
    _learning_rate: float
    _exploration: float
    _totals: Floats  # each learner's sum of values
    _latest: Floats  # each learner's value in the last scored round
    _total_spread: float
    _unscored_count: int = 0  # rounds that the sums omit, because the model has been revised since

    def __init__(self, published: bool, learning_rate: float, exploration: float) -> None:
        self._published = bool(published)
        self._learning_rate = check_number("learning_rate", learning_rate)
        self._exploration = check_number("exploration", exploration)
        self._total_spread = 0.0

    def restore_state(self) -> None:
        check_shape("totals", self._totals, len(self.pool))
        check_shape("latest", self._latest, len(self.pool))
        check_shape("model.selected", self.model.selected, len(self.pool))
        check_indices("unscored_count", self._unscored_count, self.pool.round_count + 1)

    def check_proposal(self, proposal: Proposal) -> None:
        data = proposal.policy_data
        is_valid = matches_annotation(data, tuple[Floats, float] | tuple[Floats, float, int])
        check_state(is_valid, "policy_data must hold the values, their spread and optionally a revision")
        check_shape("policy_data values", data[0], len(self.pool))

    def set_learner_count(self, learner_count: int) -> None:
        self._totals, self._latest = np.zeros(learner_count), np.zeros(learner_count)

    def check_new_learner(self, handle: LearnerHandle) -> None:
        raise ValueError("ALEXP cannot add a sub-agent: its Lasso and its weights assume a fixed set of maps")

    def remove_learner(self, index: int) -> None:
        self.model.maps.is_active = self.pool.eligible.copy()

    def compute_probabilities(self) -> Floats:
        scored_count = self.pool.round_count - self._unscored_count
        return self._compute_weights(self._totals, self._latest, self._total_spread, scored_count)

    def select_proposal(self, obs: Any, mask: Any, eligible: Bools, uniform_draw: float) -> Proposal:
        pool, model, matrix = self.pool, self.model, self.compute_matrix(obs)
        allowed = np.arange(len(matrix)) if mask is None else np.flatnonzero(check_mask(mask, len(matrix)))
        indices, round_number = np.flatnonzero(eligible), pool.round_count + 1
        second_draw = uniform_draw * 2**26 % 1  # lower-order digits, nearly independent of the selection
        actions = pool.request_actions(indices, obs, mask, second_draw)
        if pool.sole_group is None:
            self._check_actions(indices.tolist(), actions, len(matrix))
        values = np.zeros(len(pool))
        values[indices], spread = self._compute_values(matrix, actions, allowed)
        data = (values, spread, model.revision) if model.revision else (values, spread)
        epsilon = min(self._exploration / round_number**0.25, 1.0) if model.observation_count else 1.0
        if uniform_draw < epsilon:
            return Proposal(int(allowed[int(second_draw * len(allowed))]), None, epsilon, data)
        weights = self._compute_weights(
            self._totals + values, values, self._total_spread + spread, round_number - self._unscored_count
        )[indices]
        position = sample_index(weights, (uniform_draw - epsilon) / (1 - epsilon))
        return Proposal(
            actions[position], int(indices[position]), (1 - epsilon) * weights.item(position), data
        )

    def record_transition(self, proposal: Proposal | None, transition: Transition) -> None:
        model, matrix = self.model, self.compute_matrix(transition.obs)
        action, revision = check_action(transition.action, len(matrix)), model.revision
        model.check_capacity()
        super().record_transition(proposal, transition)
        model.add_observation(transition.obs, matrix, action, transition.reward)
        if model.revision != revision:
            self._totals[:], self._total_spread, self._unscored_count = 0.0, 0.0, self.pool.round_count

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        values, spread, *revision = proposal.policy_data
        if (revision or [0]) != [self.model.revision]:
            self._unscored_count += 1
            return
        self._latest = values
        self._totals += values
        self._total_spread += spread

    def get_status(self) -> dict[str, list[Any]]:
        return {
            "probability": self.compute_probabilities().tolist(),
            "mean_value": (self._totals / max(self.pool.round_count - self._unscored_count, 1)).tolist(),
            "selected": self.model.selected.tolist(),
        }

    def get_best_index(self) -> int:
        return int(np.where(self.pool.eligible, self._totals, -np.inf).argmax())

    def compute_matrix(self, obs: Any) -> Floats:
        try:
            return self.model.maps.compute_matrix(obs)
        except MapError as error:
            is_vector = getattr(obs, "ndim", 0) == 1 and not self.model.maps.n_actions
            hint = " (if it is one context vector, ALEXP needs n_actions=)" if is_vector else ""
            operation = f"reading the observation{hint}"
            raise self.pool.create_learner_error(error.index, operation, error) from error

    def _compute_values(self, matrix: Floats, actions: list[Any], allowed: Ints) -> tuple[Floats, float]:
        """Return the value of each of ``actions``, and the spread over the ``allowed`` actions."""
        model = self.model
        means = model.predict_rewards(matrix)
        if self._published:  # its scores begin with the second reward, and use no spread
            return means[actions] if model.observation_count > 1 else np.zeros(len(actions)), 0.0
        mean_range, max_range = np.ptp(means[allowed]), _MAX_RELATIVE_RANGE * model.prior_scale
        if mean_range > max_range > 0:
            means = means / mean_range * max_range
        distinct, inverse = np.unique(actions, return_inverse=True)
        bounds = means[distinct] + _STD_ERROR_COEFFICIENT * model.compute_std_errors(matrix, distinct)
        return bounds[inverse], float(means[allowed].std())

    def _compute_weights(self, totals: Floats, latest: Floats, total_spread: float, count: int) -> Floats:
        """Return a round's distribution, from sums over ``count`` rounds of which it is the latest."""
        if self._published:  # the paper sets these weights at the end of the previous round, at its rate
            scores, unit = totals, math.sqrt(max(count - 1, 1))
        else:
            scores = (1 - _CURRENT_ROUND_WEIGHT) * totals + _CURRENT_ROUND_WEIGHT * count * latest
            unit = total_spread / math.sqrt(max(count, 1)) if total_spread else np.inf
        scores, weights = scores[self.pool.eligible], np.zeros(len(totals))
        weights[self.pool.eligible] = compute_softmax(self._learning_rate * ((scores - scores.max()) / unit))
        return weights

    def _check_actions(self, indices: list[int], actions: list[Any], n_actions: int) -> None:
        for index, action in zip(indices, actions, strict=True):
            try:
                check_action(action, n_actions)
            except ValueError as error:
                raise self.pool.create_learner_error(index, "act", error) from error


@register_state("alexp")
class ALEXP(Selector):
    """Exponential weights over sub-agents, each scored every round by a group Lasso's value for its proposal.

    A sub-agent is scored without being played, so regret grows with the logarithm of their number. Rewards
    must be about linear in a few of the maps, and actions are numbered. It needs no horizon.

    Args:
        maps: each sub-agent's column indices, or function from the observation to a row of features for each
            action. Linear learners bring their own.
        noise_std: the noise level of rewards (sigma); estimated if not given. If it is given and all
            sub-agents are textbook learners, the Lasso is the textbook one too: see docs/algorithms/alexp.md.
        refit: score by a ridge regression on the maps that the Lasso selects, not by the Lasso itself.
        published: follow the paper's algorithm, with the penalty of its authors' code. It needs rewards and
            features of magnitude 1. By default, scores are optimistic, favour this round, and have no units.
        learning_rate: the weights are exp(learning_rate x sqrt(t) x mean score). It sets the paper's eta.
            By default 6, or 20 if ``published``.
        exploration: round t plays a uniform action with probability ``exploration / t**0.25`` (gamma).
        penalty_scale: multiplies the Lasso's penalty (lambda). By default 0.5, or 0.009 if ``published``.
        max_rows: bounds the memory. With more distinct features than this, the Lasso keeps only this many
            distinct played rows, the most recent. By default it keeps all data.
        n_actions: if given, an observation is one context vector. Linear learners bring their own.
        episodic: must be False.

    Other arguments are those of every :class:`Selector`.
    """

    policy: ALEXPPolicy

    def __init__(
        self,
        learners: Candidates,
        *,
        maps: Iterable[FeatureMap] | None = None,
        noise_std: float | None = None,
        refit: bool = False,
        published: bool = False,
        learning_rate: float | None = None,
        exploration: float = 0.01,
        penalty_scale: float | None = None,
        max_rows: int | None = None,
        n_actions: int | None = None,
        share_data: bool = True,
        episodic: bool = False,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        if episodic:
            raise ValueError(
                "ALEXP cannot be episodic: it values single actions, not whole episodes. "
                "Use AutoSelect or another selector"
            )
        if learning_rate is None:
            learning_rate = _PUBLISHED_LEARNING_RATE if published else _LEARNING_RATE
        if penalty_scale is None:
            penalty_scale = PUBLISHED_PENALTY_SCALE if published else DEFAULT_PENALTY_SCALE
        policy = ALEXPPolicy(published, learning_rate, exploration)
        super().__init__(
            learners, policy, share_data=share_data, episodic=False, action_space=action_space, seed=seed
        )
        map_set = _create_map_set(self.pool, maps, n_actions)
        is_explicit = noise_std is not None and all(
            getattr(each, "is_textbook", False) for each in self.learners
        )
        model_class = SparseModel if published or is_explicit else AdaptiveSparseModel
        policy.model = model_class(map_set, noise_std, penalty_scale, refit, max_rows, published)

    def restore_state(self) -> None:
        super().restore_state()
        check_state(not self.episodic, "ALEXP cannot be episodic")

    @property
    def probabilities(self) -> Floats:
        """The weights of the sub-agents (q) in the last finished round. They add up to 1."""
        return self.policy.compute_probabilities()

    @property
    def noise_std(self) -> float:
        """The given noise level, or the current estimate."""
        return self.policy.model.noise_std

    def predict_reward(self, obs: Any, action: Any) -> float:
        matrix = self.policy.compute_matrix(obs)
        return float(self.policy.model.predict_rewards(matrix)[check_action(action, len(matrix))])


def _create_map_set(pool: LearnerPool, maps: Iterable[FeatureMap] | None, n_actions: int | None) -> MapSet:
    learners = pool.learners
    if n_actions is not None:
        check_count("n_actions", n_actions)
    counts = {n_actions, *(getattr(each, "n_actions", None) for each in filter(_is_linear, learners))}
    counts.discard(None)
    if len(counts) > 1:
        raise ValueError(f"ALEXP and its linear learners must have the same n_actions, got {counts}")
    n_actions = counts.pop() if counts else None
    if maps is not None:
        map_set = MapSet(maps, n_actions=n_actions)
        if len(map_set) != len(learners):
            raise ValueError(f"maps holds {len(map_set)} maps, but there are {len(learners)} sub-agents")
        return map_set
    for index, learner in enumerate(learners):
        if not _is_linear(learner):
            raise ValueError(
                f"ALEXP needs the feature map of sub-agent {index} ({pool.get_name(index)}): "
                "pass maps=, with column indices or a function for each sub-agent"
            )
    return MapSet([each.features for each in learners], [each.dim for each in learners], n_actions)


def _is_linear(learner: Any) -> bool:
    return hasattr(learner, "features") and hasattr(learner, "dim")
