"""Keeping several decisions pending at once, for delayed rewards and vector environments."""

from abc import ABC, abstractmethod
from typing import Any

from .records import Proposal, Transition


class ProposingAgent(ABC):
    """An agent whose state between ``act`` and ``update`` can be detached as a :class:`Proposal`.

    ``propose_action`` and ``apply_reward`` go through ``act`` and ``update``, so that users' overrides
    and wrappers of those two methods take effect.
    """

    def propose_action(self, obs: Any, mask: Any = None) -> Proposal:
        """Return a decision that ``apply_reward`` accepts at any later time."""
        self.take_pending()
        try:
            action = self.act(obs) if mask is None else self.act(obs, mask=mask)
        finally:
            proposal = self.take_pending()
        assert proposal is not None
        proposal.action = action
        return proposal

    def apply_reward(self, proposal: Proposal, transition: Transition) -> None:
        """Learn from the outcome of ``proposal``."""
        self.restore_pending(proposal)
        try:
            self.update(*transition)
        finally:
            self.take_pending()

    @property
    @abstractmethod
    def learners(self) -> tuple[Any, ...]:
        """The agents to which it delegates."""

    @abstractmethod
    def act(self, obs: Any, mask: Any = None) -> Any: ...

    @abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> None: ...

    @abstractmethod
    def take_pending(self) -> Proposal | None:
        """Detach and return the proposal of the last ``act``, with those of nested selectors."""

    @abstractmethod
    def restore_pending(self, proposal: Proposal) -> None:
        """Make ``proposal`` the one that the next ``update`` refers to."""

    @abstractmethod
    def register_pending(self, proposal: Proposal) -> None:
        """Record that ``proposal`` was played, and that further decisions may precede its reward."""

    @abstractmethod
    def can_apply_reward(self, proposal: Proposal) -> bool:
        """Return False if a learner that played ``proposal`` has since been retired."""

    @abstractmethod
    def check_proposal(self, proposal: Proposal) -> None:
        """Raise ValueError if a loaded proposal does not fit this agent."""
