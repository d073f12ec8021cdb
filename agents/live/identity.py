"""Identifying an agent across processes: its description, and the code that its checkpoints refer to."""

import dataclasses
import itertools
import json
import types
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.handle import is_agent, walk_agents
from ..core.requests import FunctionPolicy
from ..core.signatures import get_signature
from ..core.state import Stateful
from ..selectors.base import Selector

_SCALAR_TYPES = (bool, int, float, str)
_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType, np.ufunc)


def describe_agent(agent: Any) -> str:
    """Return JSON with the class and the scalar settings of ``agent`` and of each agent nested in it."""
    members = walk_agents(agent, "the agent")
    return json.dumps([[label, type(member).__name__, _get_settings(member)] for label, member in members])


def find_difference(stored_description: str, description: str) -> str | None:
    """Return the first difference. A setting that only one description has may be learned, and is skipped."""
    for stored, given in itertools.zip_longest(json.loads(stored_description), json.loads(description)):
        if stored is None or given is None or stored[0] != given[0]:
            owner, (label, class_name, _) = ("store", stored) if stored else ("given agent", given)
            return f"only the {owner} has {label} ({class_name})"
        (label, stored_class, stored_settings), (_, given_class, settings) = stored, given
        if stored_class != given_class:
            return f"{label} is {stored_class} in the store, but {given_class} here"
        for name, value in settings.items():
            if stored_settings.get(name, value) != value:
                return f"{label} has {name}={stored_settings[name]!r} in the store, but {value!r} here"
    return None


def find_functions(agent: Any) -> dict[str, Callable[..., Any]]:
    """Name the functions and agent classes that ``agent`` holds, in the same way in every process.

    A checkpoint stores only these names, so lambdas and local classes work.
    """
    functions, name_counts = {}, Counter[str]()
    for function in {id(function): function for function in _walk_functions(agent, {})}.values():
        name = getattr(function, "__name__", type(function).__name__)
        name_counts[name] += 1
        functions[f"{name}#{name_counts[name]}"] = function
    return functions


def _walk_functions(value: Any, visited: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, (*_SCALAR_TYPES, np.ndarray)) or id(value) in visited:
        return
    visited[id(value)] = value  # keeps the id of a temporary object from being reused
    if isinstance(value, _FUNCTION_TYPES):
        yield value
    elif isinstance(value, FunctionPolicy):
        yield value.function
    else:
        if is_agent(value) and not type(value).__module__.startswith("bandit_agents."):
            yield type(value)
        for part in _list_parts(value):
            yield from _walk_functions(part, visited)


def _list_parts(value: Any) -> list[Any]:
    if isinstance(value, Stateful):
        return list(value.get_state().values())
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    return list(getattr(value, "__dict__", {}).values()) if is_agent(value) else []


def _get_settings(agent: Any) -> dict[str, Any]:
    """Collect constructor arguments from the attributes, and from the frozen dataclasses near them."""
    try:
        names = [name for name in get_signature(type(agent)).parameters if name != "seed"]
    except ValueError:  # a class with no signature
        names = []
    values = {name: getattr(agent, name, None) for name in names}
    if isinstance(agent, Selector):
        return _keep_scalars(values)
    if isinstance(agent, FunctionPolicy):
        return {"function": repr(agent)}
    parts = _list_parts(agent) if isinstance(agent, Stateful) else []
    parts += [inner for part in parts if isinstance(part, Stateful) for inner in _list_parts(part)]
    for part in parts:
        if isinstance(part, Stateful) and dataclasses.is_dataclass(part) and part.__dataclass_params__.frozen:
            values = _keep_scalars(part.get_state()) | _keep_scalars(values)
    return _keep_scalars(values)


def _keep_scalars(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if type(value) in _SCALAR_TYPES and value == value}
