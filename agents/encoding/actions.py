"""ActionCatalog: a bounded mapping between action names and indices."""

from collections.abc import Sequence

from ..core.state import Derived, Stateful, check_shape, check_state, register_state
from .parsing import ActionName


@register_state("action_catalog")
class ActionCatalog(Stateful):
    """Gives each name an index below ``capacity``, in order of first appearance.

    With ``reuses_indices``, a new name in a full catalog takes the index of the least recently offered name.
    """

    capacity: int
    reuses_indices: bool
    names: list[ActionName]
    _last_offered: list[int]
    _request_count: int
    _indices: Derived[dict[ActionName, int]]

    def __init__(self, capacity: int, *, reuses_indices: bool) -> None:
        self.capacity, self.reuses_indices = capacity, reuses_indices
        self.names, self._last_offered, self._request_count = [], [], 0
        self._indices = {}

    def restore_state(self) -> None:
        self._indices = {name: index for index, name in enumerate(self.names)}
        check_state(len(self._indices) == len(self.names) <= self.capacity, "invalid action names")
        check_shape("last_offered", self._last_offered, len(self.names))

    def get_indices(self, names: Sequence[ActionName]) -> list[int | None]:
        """Return the index of each name, or None for a name that has none."""
        return list(map(self._indices.get, names))

    def list_new_names(self, names: Sequence[ActionName]) -> list[ActionName]:
        return [name for name in names if name not in self._indices]

    def check_capacity(self, names: Sequence[ActionName]) -> None:
        new_names = self.list_new_names(names)
        if not self.reuses_indices and len(self.names) + len(new_names) > self.capacity:
            raise ValueError(
                f"action {new_names[-1]!r} exceeds the agent's n_actions={self.capacity}: raise n_actions, "
                "or build the agent without it so that actions can come and go"
            )

    def record_names(self, names: Sequence[ActionName]) -> int | None:
        """Record the names of one request.

        Returns the fewest requests since a replaced name was last offered, or None if none was replaced.
        """
        self.check_capacity(names)
        self._request_count += 1
        new_names = []
        for name in names:
            if (index := self._indices.get(name)) is not None:
                self._last_offered[index] = self._request_count
            elif len(self.names) < self.capacity:
                self._indices[name] = len(self.names)
                self.names.append(name)
                self._last_offered.append(self._request_count)
            else:
                new_names.append(name)
        return self._replace_names(new_names) if new_names else None

    def _replace_names(self, new_names: list[ActionName]) -> int:
        idle_count = 0
        oldest_first = sorted(range(self.capacity), key=self._last_offered.__getitem__)
        for name, index in zip(new_names, oldest_first, strict=False):
            idle_count = self._request_count - self._last_offered[index]
            if not idle_count:
                break
            del self._indices[self.names[index]]
            self.names[index], self._indices[name] = name, index
            self._last_offered[index] = self._request_count
        return idle_count
