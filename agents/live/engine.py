"""DecisionEngine: the learned state of a LiveAgent, and the three steps that use it."""

import copy
import logging
import warnings
from typing import Any, Self

import numpy as np

from ..core.agent import BaseAgent
from ..core.handle import LearnerHandle, walk_agents
from ..core.protocols import SubAgentError
from ..core.records import Proposal, Transition
from ..core.requests import Request, bind_request
from ..core.state import Derived, Stateful, check_state, register_state
from ..core.validation import check_action
from ..decisions.records import DecisionRecord
from ..decisions.store import DecisionStore, EventKind
from ..encoding.agent import (
    RequestAgent,
    check_named_rows,
    configure_encoder,
)
from ..encoding.parsing import ParsedRequest, has_raw_values, parse_request
from ..encoding.requests import RequestEncoder
from ..learners.linear import MAX_ACTIONS
from ..learners.uniform import Uniform
from ..selectors.base import Selector
from .allowed_actions import AllowedActionFinder
from .csv_log import DecisionLog
from .exploration import UniformExplorer
from .monitor import RewardMonitor
from .pending import copy_value
from .reward_queue import Outcome, RewardQueue

# next_obs, terminated, truncated
type StepEnd = tuple[Any, bool, bool]
# Where decisions are logged.
type Sink = DecisionLog | DecisionStore | None
NO_STEP_END: StepEnd = (None, False, False)

_logger = logging.getLogger(__name__)


class LearningError(Exception):
    """Wraps an agent's exception, with whether some learner had already learned the reward."""

    def __init__(self, error: Exception, is_partly_learned: bool) -> None:
        super().__init__(error)
        self.error, self.is_partly_learned = error, is_partly_learned


@register_state("decision_engine")
class DecisionEngine(Stateful):
    """``create_record`` changes only random streams. ``register_record`` and ``apply_reward`` learn, so the
    engines of several processes stay equal if they get the same calls of those two in the same order.
    """

    agent: Any
    encoder: RequestEncoder
    monitor: RewardMonitor
    n_actions: int | None
    is_placeholder: bool
    _always_encodes: bool
    _queue: RewardQueue
    _handle: Derived[LearnerHandle]
    _selectors: Derived[list[Selector]]
    _action_finder: Derived[AllowedActionFinder]
    _passes_raw_values: Derived[bool]

    def __init__(self, agent: Any, n_actions: int | None, is_placeholder: bool = False) -> None:
        self.is_placeholder = is_placeholder
        self._always_encodes = isinstance(agent, RequestAgent)
        self.agent, self.encoder = (
            (agent.agent, agent.encoder) if self._always_encodes else (agent, RequestEncoder())
        )
        self.monitor, self.n_actions, self._queue = RewardMonitor(), n_actions, RewardQueue()
        self.restore_state()
        check_live_agent(self.agent)
        configure_encoder(self.encoder, self.agent, n_actions)

    @classmethod
    def create_placeholder(cls) -> Self:
        """Return an engine whose state a store's checkpoint will replace."""
        return cls(Uniform(), None, is_placeholder=True)

    def restore_state(self) -> None:
        check_state(self.n_actions is None or 0 < self.n_actions <= MAX_ACTIONS, "n_actions is out of range")
        self._handle = LearnerHandle(self.agent)
        self._selectors = [member for member in self._list_members() if isinstance(member, Selector)]
        self._action_finder = AllowedActionFinder(self.agent, self.n_actions)
        self._passes_raw_values = False
        for record in self._queue.held_records:
            self.check_record(record)

    def replace_state(self, other: DecisionEngine) -> None:
        """Take over the state of ``other``. The caller's agent object stays in use where it can."""
        agent = self.agent
        vars(self).update(vars(other))
        cls = type(agent)
        if cls is type(other.agent) and not any(vars(base).get("__slots__") for base in cls.__mro__):
            agent.__dict__ = other.agent.__dict__  # shared, so that references to either object stay valid
            self.agent = agent
        self.restore_state()

    def reseed_agents(self) -> None:
        for member in self._list_members():
            if isinstance(member, BaseAgent):
                member.reseed()

    def add_learner(self, learner: Any, name: str | None, cost: float | None = None) -> int:
        check_live_agent(learner, "the new learner")
        options = {} if cost is None else {"cost": cost}
        index = int(self.agent.add_learner(learner, name=name, **options))
        self.restore_state()
        return index

    def count_learners(self) -> int:
        return sum([len(selector.pool) for selector in self._selectors])

    def parse_observation(self, obs: Any, mask: Any, actions: Any) -> Any:
        """Return a ParsedRequest if the observation needs encoding, or else a private copy of it."""
        if actions is not None and mask is not None:
            raise ValueError("mask cannot be combined with actions: list only the allowed actions")
        is_initialized = self.encoder.context.is_initialized
        if not (actions is not None or is_initialized or self._always_encodes or self._needs_encoding(obs)):
            return copy_value(obs)
        request = parse_request(obs, actions)
        self.encoder.check_request(request)
        if not is_initialized:
            check_named_rows(self.encoder, self.agent, request)
            trial_encoder = copy.deepcopy(self.encoder)
            trial_encoder.record_request(request)
            if error := self._find_observation_error(trial_encoder.encode_request(request).obs):
                raise ValueError(
                    f"the agent rejects the encoded request, perhaps as it has learned from arrays: {error}"
                ) from error
        return request

    def needs_request_event(self, obs: Any) -> bool:
        """Return whether the encoder must record the parsed observation before ``create_record``."""
        return type(obs) is ParsedRequest and not self.encoder.can_encode(obs)

    def create_record(
        self, obs: Any, mask: Any, request: Request, explorer: UniformExplorer, sink: Sink
    ) -> DecisionRecord:
        """Choose an action for the result of ``parse_observation``."""
        if type(obs) is not ParsedRequest:
            record = self._choose_action(obs, mask, explorer, sink)
            if type(obs) is not np.ndarray and not self._passes_raw_values:
                self._passes_raw_values = has_raw_values(obs)
            return record
        self.encoder.check_request(obs)  # another process may have filled the catalog since
        encoded_obs, encoded_mask, names = self.encoder.encode_request(obs)
        with bind_request(request, names):
            record = self._choose_action(encoded_obs, encoded_mask if mask is None else mask, explorer, sink)
        record.obs = obs
        if names:
            record.action_name = names[check_action(record.action, len(names))]
        return record

    def check_record(self, record: DecisionRecord) -> None:
        """Raise ValueError if a loaded record does not fit the agent."""
        if record.proposal is not None:
            self._handle.check_proposal(record.proposal)

    def register_record(self, record: DecisionRecord, is_deferred: bool = True) -> None:
        """Note that the decision was made, and that other decisions may precede its reward."""
        self.monitor.record_decision()
        if record.deadline is not None:
            self._queue.record_decision()
        if type(record.obs) is ParsedRequest:
            self.encoder.record_request(record.obs)
        if is_deferred and record.proposal is not None:
            self._handle.register_pending(record.proposal)

    def apply_reward(self, outcome: Outcome, kind: EventKind) -> None:
        """Learn ``outcome`` now, or when the reward queue releases it. Raises LearningError."""
        if kind == "late_reward":
            self._learn_outcome(outcome, None)
            return
        has_deadline = outcome.record.deadline is not None
        for due in self._queue.push_outcome(outcome, kind == "default_reward") if has_deadline else [outcome]:
            try:
                self._learn_outcome(due, due.record.proposal)
            except LearningError:
                if due is outcome:
                    raise
                _logger.exception("the agent failed to learn a reward that was held back")
        self.monitor.record_reward(outcome.reward)

    def _learn_outcome(self, outcome: Outcome, proposal: Proposal | None) -> None:
        """Credit the learner that made ``proposal``, or else let the agent observe."""
        record, round_count = outcome.record, self._count_rounds()
        action = record.action if outcome.clipped_action is None else outcome.clipped_action
        try:
            if proposal is not None and not self._handle.can_apply_reward(proposal):
                proposal = None
            if type(record.obs) is ParsedRequest:
                obs, _, names = self.encoder.encode_request(record.obs)
                with bind_request(record.obs.to_request, names):
                    self._update_agent(
                        proposal, Transition(obs, action, outcome.reward, None, *outcome.step_end[1:])
                    )
            else:
                self._update_agent(
                    proposal, Transition(record.obs, action, outcome.reward, *outcome.step_end)
                )
        except Exception as error:
            # If an observing learner failed, the others have learned, and must not learn the reward again.
            has_observers = proposal is None and isinstance(error, SubAgentError)
            raise LearningError(error, has_observers or self._count_rounds() > round_count) from error

    def _choose_action(self, obs: Any, mask: Any, explorer: UniformExplorer, sink: Sink) -> DecisionRecord:
        epsilon = explorer.get_epsilon(is_logged=sink is not None)
        is_uniform = type(self.agent) is Uniform and self.agent.action_space is None
        needs_count = bool(explorer.epsilon or is_uniform or isinstance(sink, DecisionLog))
        allowed = (
            self._action_finder.find_allowed(obs, mask, needs_count)
            if needs_count or sink is not None
            else None
        )
        if isinstance(sink, DecisionLog) and allowed is not None:
            sink.stage_observation(obs, len(allowed))
        proposal = self._handle.propose_action(obs, mask)
        action = proposal.action
        proposal.action = action = int(action) if isinstance(action, np.integer) else copy_value(action)
        learner_index = None if proposal.learner_index is None else int(proposal.learner_index)
        record = DecisionRecord(obs, action, learner_index, 1.0, proposal, allowed=allowed)
        if allowed is not None and (needs_count or type(action) is int):
            record.action = check_action(action, len(allowed))
            if not allowed[record.action]:
                raise ValueError(f"the agent proposed action {action}, which is masked")
            explorer.apply_exploration(record, allowed, epsilon)
            if is_uniform:
                record.probability = 1 / int(np.count_nonzero(allowed))
        elif epsilon and type(action) is int:
            warnings.warn(
                "the number of actions is unknown, so the LiveAgent cannot explore and replay cannot "
                "evaluate its store: pass n_actions=, or exploration=0",
                RuntimeWarning,
                stacklevel=2,
            )
        return record

    def _update_agent(self, proposal: Proposal | None, transition: Transition) -> None:
        if proposal is None:
            self._handle.observe(*transition)
        else:
            self._handle.apply_reward(proposal, transition)

    def _count_rounds(self) -> int:
        return sum([selector.pool.round_count for selector in self._selectors])

    def _list_members(self) -> list[Any]:
        return [member for _, member in walk_agents(self.agent, "the agent")]

    def _needs_encoding(self, obs: Any) -> bool:
        """A dict goes to the agent unchanged if no learner rejects it, as with a Gymnasium Dict space."""
        if self._passes_raw_values or not has_raw_values(obs):
            return False
        # A learner that takes raw units would accept a row of numbers now, and reject a missing value later.
        return self.encoder.interactions is False or self._find_observation_error(obs) is not None

    def _find_observation_error(self, obs: Any) -> Exception | None:
        checkers = [member for member in self._list_members() if hasattr(member, "check_observation")]
        if all(isinstance(checker, BaseAgent) for checker in checkers):
            checkers = copy.deepcopy(checkers)  # a built-in learner keeps the first width that it checks
        try:
            for checker in checkers:
                checker.check_observation(obs)
        except (ValueError, TypeError, LookupError) as error:
            return error
        return None


def check_live_agent(agent: Any, label: str = "the agent") -> None:
    for member_label, member in walk_agents(agent, label):
        name = f"{member_label} ({type(member).__name__})"
        if getattr(member, "needs_prompt_rewards", False):
            raise ValueError(f"{name} needs each reward before its next action, so it cannot run live")
        if getattr(member, "episodic", False):
            raise ValueError(f"{name} has episodic=True, and needs its steps in order, so it cannot run live")
