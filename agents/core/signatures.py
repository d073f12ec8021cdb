"""Inspecting users' callables."""

import annotationlib
import functools
import inspect
from collections.abc import Callable
from typing import Any


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with unevaluated annotations, which may name ``TYPE_CHECKING`` imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.STRING)


def accepts_arguments(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    try:
        get_signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def count_transition_arguments(method: Callable[..., Any]) -> int:
    """Return how many of (obs, action, reward, next_obs, terminated, truncated) ``method`` takes."""
    is_bound = inspect.ismethod(method) and inspect.isfunction(method.__func__)
    count = _count_method_arguments(method.__func__) if is_bound else _count_arguments(method)  # type: ignore[attr-defined]
    if count is None:
        name = getattr(method, "__qualname__", repr(method))
        raise ValueError(f"{name} must take (obs, action, reward), then at most three more arguments")
    return count


def adapt_transition_method(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return an ``update`` or ``observe`` method as a callable that takes all six transition values."""
    count = count_transition_arguments(method)
    return method if count == 6 else lambda *transition: method(*transition[:count])


def describe_error(error: Exception) -> str:
    """Return the message of an exception from users' code, with its type unless it is a ValueError."""
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"


def _count_arguments(function: Callable[..., Any]) -> int | None:
    return next((count for count in (6, 5, 4, 3) if accepts_arguments(function, *[None] * count)), None)


@functools.lru_cache(maxsize=256)  # a large pool holds many instances of few classes
def _count_method_arguments(function: Callable[..., Any]) -> int | None:
    return _count_arguments(functools.partial(function, None))
