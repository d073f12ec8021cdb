"""Predicates that test a loaded value against a type annotation."""

import functools
import numbers
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_protocol_members, is_protocol

import numpy as np

from .arrays import Bools, Floats, Ints

type TypeCheck = Callable[[Any], bool]

_ARRAY_DTYPES = {Floats: np.float64, Ints: np.int64, Bools: np.bool_}
# The concrete type comes first, because a check against an abstract class is slow.
_SCALAR_TYPES: dict[Any, Any] = {
    float: (float, numbers.Real),
    int: (int, numbers.Integral),
    bool: (bool, np.bool_),
}


@functools.cache
def build_type_check(annotation: Any) -> TypeCheck:
    """Return a predicate for values of the annotated type. Unresolved names match anything."""
    if annotation in _ARRAY_DTYPES:
        return lambda value: type(value) is np.ndarray and value.dtype == _ARRAY_DTYPES[annotation]
    if annotation is None:
        return lambda value: value is None
    if isinstance(annotation, TypeAliasType):  # resolved on use, because an alias may be recursive
        return lambda value: build_type_check(annotation.__value__)(value)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Union:
        return functools.reduce(_combine_alternatives, map(build_type_check, arguments))
    if origin is Literal:
        return lambda value: value in arguments
    if origin is Any or not isinstance(origin, type):
        return lambda value: True
    if is_protocol(origin):
        methods = [name for name in get_protocol_members(origin) if callable(getattr(origin, name, None))]
        return lambda value: all(hasattr(value, name) for name in methods)
    if arguments and issubclass(origin, Collection) and origin is not np.ndarray:
        return _build_collection_check(origin, arguments)
    accepted_types = _SCALAR_TYPES.get(origin, origin)
    return lambda value: isinstance(value, accepted_types)


def _combine_alternatives(first: TypeCheck, second: TypeCheck) -> TypeCheck:
    return lambda value: first(value) or second(value)


def _build_collection_check(origin: Any, arguments: tuple[Any, ...]) -> TypeCheck:
    checks = list(map(build_type_check, arguments))
    if issubclass(origin, Mapping):
        return lambda value: (
            isinstance(value, origin) and all(map(checks[0], value)) and all(map(checks[-1], value.values()))
        )
    if origin is tuple and arguments[-1] is not ...:
        return lambda value: (
            isinstance(value, tuple)
            and len(value) == len(checks)
            and all(map(operator.call, checks, value, strict=True))
        )
    return lambda value: isinstance(value, origin) and all(map(checks[0], value))
