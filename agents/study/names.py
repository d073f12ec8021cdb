"""Resolves the names in a study file to Python objects, and suggests the closest name for a typo."""

import difflib
import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from ..core.signatures import get_signature

_package = importlib.import_module("...", __name__)
# Copies of the built-in ``leaderboard`` study of version 0.2.0 contain these names.
_MOVED_NAMES = {
    f"bandit_agents.learners.decoys:{old_name}": f"bandit_agents.study.fixtures:{new_name}"
    for old_name, new_name in {
        "BadActor": "RewardMinimizingOFUL",
        "Liar": "UnderstatedBoundOFUL",
        "Opaque": "BlackBoxWrapper",
        "opaque": "wrap_black_boxes",
    }.items()
}


class Parameters(NamedTuple):
    names: frozenset[str]
    accepts_other_keywords: bool


def create_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> ValueError:
    choices = sorted(choice for choice in set(valid_names) if not choice.startswith("_"))
    if closest := difflib.get_close_matches(name, choices, n=1):
        return ValueError(f"unknown {kind} {name!r}; did you mean {closest[0]!r}?")
    return ValueError(f"unknown {kind} {name!r}; the choices are: {', '.join(choices) or 'none'}")


def get_attribute(owner: Any, dotted_path: str, kind: str) -> Any:
    for name in dotted_path.split("."):
        if not hasattr(owner, name):
            raise create_unknown_name_error(kind, name, dir(owner))
        owner = getattr(owner, name)
    return owner


def resolve_name(name: str) -> Any:
    """Return the object called ``module:Name``, or a public name of this package or of its ``pools``."""
    if not isinstance(name, str):
        raise ValueError(f'expected a name such as "OFUL" or "my_module:MyAgent", got {name!r}')
    module, _, path = _MOVED_NAMES.get(name, name).rpartition(":")
    if module:
        return get_attribute(importlib.import_module(module), path, f"name in {module}")
    if path.partition(".")[0] in _package.__all__:
        return get_attribute(_package, path, "name")
    pools = _package.pools
    if not hasattr(pools, path):
        raise create_unknown_name_error("name", path, [*_package.__all__, *dir(pools)])
    return getattr(pools, path)


@functools.lru_cache(maxsize=256)
def get_parameters(constructor: Callable[..., Any]) -> Parameters:
    """Return the parameters of a class or function. ``**kwargs`` is assumed to go to the base class."""
    bases = constructor.__mro__[:-1] if isinstance(constructor, type) else ()
    names: set[str] = set()
    for function in [vars(base)["__init__"] for base in bases if "__init__" in vars(base)] or [constructor]:
        kinds = {name: p.kind for name, p in get_signature(function).parameters.items() if name != "self"}
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        names |= {name for name, kind in kinds.items() if kind not in variadic}
        if inspect.Parameter.VAR_KEYWORD not in kinds.values():
            return Parameters(frozenset(names), False)
    return Parameters(frozenset(names), True)


def check_settings(constructor: Callable[..., Any], given: Iterable[str], reserved: Collection[str]) -> None:
    parameters = get_parameters(constructor)
    for name in given:
        if name not in parameters.names and not parameters.accepts_other_keywords:
            raise create_unknown_name_error("setting", name, [*parameters.names, *reserved])
