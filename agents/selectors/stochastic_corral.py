"""Corral over smoothed learners, after Pacchiano et al., "Model Selection in Contextual Stochastic Bandit
Problems" (NeurIPS 2020). The bounded reservoir of snapshots is our own."""

import copy
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from ..core.arrays import Bools
from ..core.records import Proposal, Transition
from ..core.state import check_indices, check_shape, check_state, register_state
from ..core.validation import check_count
from .base_policies import SamplingSelector
from .bounds import Bound, check_bounds, read_bound
from .corral import LogBarrierPolicy
from .membership import Candidates


@register_state("stochastic_corral_policy")
class StochasticCorralPolicy(LogBarrierPolicy):
    """Alternates learning and replay rounds. ``policy_data`` is the snapshot to store or replay."""

    bound_functions: list[Bound | None] | None
    replay_index: int | None  # the learner whose snapshot plays next; None before a learning round
    slot_draw: float
    _max_snapshots: int
    _snapshots: list[list[Any]]
    _update_counts: list[int]

    def __init__(
        self, horizon: int, rate: float, reward_range: Sequence[float] | None, max_snapshots: int
    ) -> None:
        super().__init__(horizon // 2, rate, reward_range)
        self._max_snapshots = check_count("max_snapshots", max_snapshots)
        self.bound_functions, self.replay_index, self.slot_draw = None, None, 0.0

    def restore_state(self) -> None:
        super().restore_state()
        check_shape("snapshots", self._snapshots, len(self.pool))
        check_shape("update_counts", self._update_counts, len(self.pool))
        check_indices("replay_index", self.replay_index, len(self.pool))
        check_state(self._max_snapshots > 0 and 0 <= self.slot_draw < 1, "the reservoir settings are invalid")
        for snapshots, update_count in zip(self._snapshots, self._update_counts, strict=True):
            check_shape("snapshots", snapshots, min(update_count, self._max_snapshots))
            check_state(all(hasattr(snapshot, "act") for snapshot in snapshots), "a snapshot lacks act()")
        check_state(self.replay_index is None or self._snapshots[self.replay_index], "no snapshot to replay")
        if self.bound_functions is not None:
            check_shape("bound_functions", self.bound_functions, len(self.pool))

    def set_learner_count(self, learner_count: int) -> None:
        super().set_learner_count(learner_count)
        self._snapshots = [[] for _ in range(learner_count)]
        self._update_counts = [0] * learner_count
        self.pool.snapshot_count = self._max_snapshots

    def select_proposal(self, obs: Any, mask: Any, eligible: Bools, uniform_draw: float) -> Proposal:
        if self.replay_index is not None:
            snapshots = self._snapshots[self.replay_index]
            return self._replay_snapshot(
                self.replay_index, snapshots[int(uniform_draw * len(snapshots))], obs, mask
            )
        index, probability = self.select_learner(eligible, uniform_draw)
        action = self.pool.request_action(index, obs, mask)
        snapshot = self._create_snapshot(index) if self._get_slot(index) < self._max_snapshots else None
        return Proposal(action, index, probability, snapshot)

    def select_continuation(self, first: Proposal, obs: Any, mask: Any) -> Proposal:
        if self.replay_index is None:
            return super().select_continuation(first, obs, mask)
        return self._replay_snapshot(self.replay_index, first.policy_data, obs, mask)

    def record_transition(self, proposal: Proposal | None, transition: Transition) -> None:
        if proposal is None:
            self.pool.update_learners(None, transition, True)
        elif self.replay_index is None:
            self.pool.update_learners(proposal.learner_index, transition, self.pool.share_data)
        elif self.pool.share_data:  # a past policy chose the action, so it is no learner's own play
            self.pool.update_learners(None, transition, True)
        else:
            self.pool.check_transition(transition)

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        index = proposal.learner_index
        assert index is not None
        if self.replay_index is None:
            if proposal.policy_data is not None:
                slot = self._get_slot(index)
                self._snapshots[index][slot : slot + 1] = [proposal.policy_data]
            self._update_counts[index] += 1
            self.replay_index = index
            return
        self.replay_index = None
        if self.bound_functions is not None:
            update_count = self._update_counts[index]
            reward -= read_bound(self.bound_functions[index], self.pool, index, update_count) / update_count
        self._apply_descent_step(index, self.probabilities.item(index), reward)

    def remove_learner(self, index: int) -> None:
        super().remove_learner(index)
        if self.replay_index == index:
            self.replay_index = None

    def get_status(self) -> dict[str, list[Any]]:
        return super().get_status() | {"snapshots": [len(snapshots) for snapshots in self._snapshots]}

    def _get_slot(self, index: int) -> int:
        """Reservoir sampling: the slot of the current policy. Beyond the last slot it is not stored."""
        count = self._update_counts[index]
        return count if count < self._max_snapshots else int(self.slot_draw * (count + 1))

    def _create_snapshot(self, index: int) -> Any:
        handle = self.pool.handles[index]
        try:
            return (
                copy.deepcopy(handle.learner) if handle.snapshotter is None else handle.snapshotter.snapshot()
            )
        except Exception as error:
            raise self.pool.create_learner_error(index, "being copied (see snapshot())", error) from error

    def _replay_snapshot(self, index: int, snapshot: Any, obs: Any, mask: Any) -> Proposal:
        self.pool.check_observation(obs)
        try:
            action = snapshot.act(obs) if mask is None else snapshot.act(obs, mask=mask)
            self.pool.validator.check_action(obs, action, mask)
        except Exception as error:
            raise self.pool.create_learner_error(index, "act", error) from error
        return Proposal(action, index, 1.0, snapshot)


@register_state("stochastic_corral")
class StochasticCorral(SamplingSelector):
    """Spends two rounds on each draw: the sub-agent plays and learns, then one of its past policies plays.

    Only the second reward is scored. With ``share_data``, sub-agents that can ``observe`` learn from both
    rounds. A past policy is the sub-agent's ``snapshot()``, or else a deep copy.

    Args:
        horizon, rate, reward_range: as in :class:`Corral`, whose horizon here is half as long.
        bounds: if given, a scored reward is lowered by the sub-agent's candidate bound per play.
        max_snapshots: the number of past policies kept for each sub-agent. They are a uniform sample, so
            each past policy is equally likely to be replayed.

    Other arguments are those of every :class:`Selector`.
    """

    needs_prompt_rewards = True
    policy: StochasticCorralPolicy
    horizon: int

    def __init__(
        self,
        learners: Candidates,
        *,
        horizon: int,
        rate: float = 30.0,
        reward_range: Sequence[float] | None = None,
        bounds: Sequence[Bound | None] | None = None,
        max_snapshots: int = 64,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        self.horizon = check_count("horizon", horizon)
        policy = StochasticCorralPolicy(self.horizon, rate, reward_range, max_snapshots)
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )
        if bounds is not None:
            policy.bound_functions = check_bounds(bounds, self.pool, "StochasticCorral")

    def _finish_round(self, proposal: Proposal, reward: float) -> None:
        super()._finish_round(proposal, reward)
        if self.policy.replay_index is not None:  # the reservoir needs a draw independent of the selection
            self.policy.slot_draw = self._random.draw
            self._random.advance()
