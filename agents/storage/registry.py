"""Resolving the names in a file: state tags to classes, and function names to the caller's functions."""

import functools
import importlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..core.state import PACKAGE_NAME, STATEFUL_CLASSES, Stateful

type Functions = Mapping[str, Callable[..., Any]]


class UnresolvedNameError(ValueError):
    """An intact file names a class or function that this process does not have."""


def resolve_state_tag(tag: str) -> type[Stateful]:
    """Return the class registered under ``tag``, importing its module if the class is built in."""
    if tag not in STATEFUL_CLASSES and tag in find_builtin_tags():
        importlib.import_module(find_builtin_tags()[tag])
    if tag not in STATEFUL_CLASSES:
        raise UnresolvedNameError(
            f"no class is registered with @register_state({tag!r}): import its module before load(), "
            "or upgrade bandit-select if a later version saved the agent"
        )
    return STATEFUL_CLASSES[tag]


def resolve_function(name: str, functions: Functions) -> Callable[..., Any]:
    if name not in functions:
        raise UnresolvedNameError(f"the agent was saved with a function: pass functions={{{name!r}: ...}}")
    return functions[name]


@functools.cache
def find_builtin_tags() -> dict[str, str]:
    """Return the module of each built-in state tag.

    The source is searched because importing every module would load torch, scikit-learn and pandas.
    """
    package_directory = Path(__file__).parents[1]
    return {
        tag: ".".join([PACKAGE_NAME, *path.relative_to(package_directory).with_suffix("").parts])
        for path in package_directory.rglob("*.py")
        for tag in re.findall(r'^@register_state\("([^"]+)"', path.read_text("utf-8"), re.MULTILINE)
    }
