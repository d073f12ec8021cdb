"""Turning the ``learners`` argument of a selector into validated agents and names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..core.handle import is_agent
from ..core.proposing import ProposingAgent
from ..core.protocols import Agent
from ..core.requests import FunctionPolicy
from ..core.validation import check_list

type Candidate = Agent | Callable[[Any], Any]
type Candidates = Iterable[Candidate] | Mapping[str, Candidate]


def read_candidates(candidates: Candidates) -> tuple[list[Any], list[str | None]]:
    """Return the agents, and the explicit name of each: its key in a dict, or else None."""
    if not isinstance(candidates, Iterable):
        raise ValueError(f"learners must be a list or dict of sub-agents, got {candidates!r}")
    keys = check_list("the pool", candidates)
    if not keys:
        raise ValueError("the pool is empty: learners must hold at least one sub-agent")
    values = list(candidates.values()) if isinstance(candidates, Mapping) else keys
    names: list[str | None] = [None] * len(keys)
    if isinstance(candidates, Mapping):
        names = [check_name(key) for key in keys]
    return [convert_candidate(index, value) for index, value in enumerate(values)], names


def convert_candidate(index: int, candidate: Any) -> Any:
    """Return ``candidate`` if it is an agent, or a frozen policy if it is a plain function."""
    if isinstance(candidate, type | Sequence):
        raise ValueError(f"sub-agent {index} is a class or a list, not an agent: got {candidate!r}")
    if is_agent(candidate):
        return candidate
    if callable(candidate) and not hasattr(candidate, "act"):
        return FunctionPolicy(candidate)
    missing = "update" if callable(getattr(candidate, "act", None)) else "act"
    raise ValueError(
        f"a selector needs {missing}(), which sub-agent {index} ({type(candidate).__name__}) lacks: "
        "pass a function of the observation, or an object with act(obs) and update(obs, action, reward)"
    )


def check_name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError(f"a sub-agent's name must be a non-empty string, got {name!r}")
    return name


def check_distinct_observers(learners: Iterable[Any]) -> None:
    identities = [id(learner) for learner in _walk_observers(learners)]
    if len(set(identities)) < len(identities):
        raise ValueError("the pool lists one sub-agent twice, so it would learn each transition twice")


def _walk_observers(learners: Iterable[Any]) -> Iterator[Any]:
    """Yield every agent that a shared transition reaches, including those in nested selectors."""
    for learner in learners:
        if hasattr(learner, "observe"):
            yield learner
            yield from _walk_observers(learner.learners if isinstance(learner, ProposingAgent) else ())
