"""Format 3 with pickle, for agents that hold objects without a declared state.

The pickle contains no module path or private name of this package. Persistent ids stand for its classes and
for the two functions below, and ``Stateful`` objects, users' subclasses included, store their declared state.
"""

import importlib
import io
import pickle
import types
from typing import Any

from ..core.state import EXTRA_ATTRIBUTES, PACKAGE_NAME, State, Stateful, get_declared_fields, is_builtin
from .codec import is_registered_class
from .registry import Functions, resolve_function, resolve_state_tag


def encode_pickle(value: Any, functions: Functions) -> bytes:
    buffer = io.BytesIO()
    try:
        _StatePickler(buffer, functions).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ValueError(f"cannot pickle the agent (name a lambda in functions={{...}}): {error}") from error
    return buffer.getvalue()


def decode_pickle(data: bytes, functions: Functions) -> Any:
    return _StateUnpickler(io.BytesIO(data), functions).load()


def has_custom_method(cls: type, name: str) -> bool:
    """Return whether a user's class overrides the pickle method ``name``."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), object)
    return owner is not object and not is_builtin(owner)


def _create_instance(cls: type[Stateful]) -> Stateful:
    return object.__new__(cls)


def _restore_instance(instance: Any, versioned_state: tuple[State, int]) -> None:
    instance.set_state(*versioned_state)
    if has_custom_method(type(instance), "__setstate__"):
        instance.__setstate__(dict(vars(instance)))


_HOOKS = {"create_instance": _create_instance, "restore_instance": _restore_instance}


class _StatePickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, functions: Functions) -> None:
        super().__init__(file)
        self._persistent_ids = {id(hook): ("hook", name) for name, hook in _HOOKS.items()}
        self._persistent_ids |= {id(function): ("function", name) for name, function in functions.items()}

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        if id(value) in self._persistent_ids or not isinstance(value, type | types.FunctionType):
            return self._persistent_ids.get(id(value))
        if isinstance(value, type) and is_registered_class(value):
            return "class", vars(value)["state_tag"]
        name, package = value.__name__, importlib.import_module(PACKAGE_NAME)
        return ("public_name", name) if is_builtin(value) and getattr(package, name, None) is value else None

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if not issubclass(cls, Stateful) or any(
            has_custom_method(cls, name) for name in ("__reduce__", "__reduce_ex__")
        ):
            return NotImplemented
        state = value.get_state()
        if has_custom_method(cls, "__getstate__"):  # it may omit attributes that cannot be pickled
            if not isinstance(attributes := value.__getstate__(), dict):
                return NotImplemented
            declared = get_declared_fields(cls)
            state[EXTRA_ATTRIBUTES] = {key: item for key, item in attributes.items() if key not in declared}
        # The instance exists before its state is read, so users' objects can refer back to it.
        return _create_instance, (cls,), (state, cls.state_version), None, None, _restore_instance


class _StateUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, functions: Functions) -> None:
        super().__init__(file)
        self._functions = functions

    def persistent_load(self, persistent_id: tuple[str, str]) -> Any:
        match persistent_id:
            case "hook", name:
                return _HOOKS[name]
            case "class", tag:
                return resolve_state_tag(tag)
            case "public_name", name:
                return getattr(importlib.import_module(PACKAGE_NAME), name)
        return resolve_function(persistent_id[1], self._functions)
