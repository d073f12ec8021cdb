"""Reads the bodies of formats 1 and 2. Frozen, like the conversions in :mod:`.legacy`.

Objects are created empty as they are read, so that containers and users' objects can refer to them. Their
states are converted and set once the whole graph is known.
"""

import importlib
import io
import json
import math
import pickle
from typing import Any, ClassVar

import numpy as np

from ..core.state import PACKAGE_NAME, Stateful
from .codec import GraphDecoder, check_dtype
from .legacy import CONVERSIONS, MOVED_CLASSES, LegacyGraph
from .pickling import has_custom_method
from .registry import Functions, resolve_function, resolve_state_tag
from .serialization import PICKLE_PREFIX, check_pickle_allowed, convert_decoding_errors


def read_legacy_body(body: bytes, version: int, functions: Functions, allow_pickle: bool, name: str) -> Any:
    is_pickle, graph = check_pickle_allowed(body, allow_pickle, name), LegacyGraph()
    with convert_decoding_errors(name):
        if is_pickle:
            agent = _LegacyUnpickler(body.removeprefix(PICKLE_PREFIX), graph, functions).load()
        else:
            text, _, array_bytes = body.partition(b"\n")
            agent = _LegacyDecoder(array_bytes, version, graph, functions).decode_node(json.loads(text))
        graph.restore_objects()
    return agent


class _LegacyDecoder(GraphDecoder):
    """The nodes are those of format 3, except for objects and arrays."""

    def __init__(self, array_bytes: bytes, version: int, graph: LegacyGraph, functions: Functions) -> None:
        super().__init__(functions, {})
        self._array_bytes, self._version, self._graph = array_bytes, version, graph

    def build_value(self, tag: str, arguments: list[Any]) -> Any:
        node: list[Any] = [tag, *arguments]
        match node:
            case "object", class_name, nodes:
                attributes = {key: self.decode_node(node) for key, node in nodes.items()}
                return self._graph.create_object(self._version, class_name, attributes)
            case "floats", count, offset:
                return np.frombuffer(self._array_bytes, "<f8", count, offset).tolist()
            case "array" | "scalar", dtype, shape, order, offset:
                flat = np.frombuffer(self._array_bytes, dtype, math.prod(shape), offset)
                array = check_dtype(flat.reshape(shape, order=order).copy(order))
                return array if tag == "array" else array[()]
        return super().build_value(tag, arguments)


class _LegacyUnpickler(pickle._Unpickler):
    """Only the pure Python unpickler lets a subclass intercept the creation of users' subclasses."""

    stack: list[Any]

    def __init__(self, data: bytes, graph: LegacyGraph, functions: Functions) -> None:
        super().__init__(io.BytesIO(data))
        self._graph, self._functions = graph, functions

    def persistent_load(self, name: str) -> Any:
        return resolve_function(name, self._functions)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("bandit_agents.storage.classes", "rebuild"):
            return self._graph.create_object
        if module.startswith("bandit_agents."):
            if name in CONVERSIONS:
                return resolve_state_tag(CONVERSIONS[name].tag)
            if name in MOVED_CLASSES:
                submodule, name = MOVED_CLASSES[name]
                module = f"{PACKAGE_NAME}.{submodule}"
            elif name in importlib.import_module(PACKAGE_NAME).__all__:
                module = PACKAGE_NAME
        return super().find_class(module, name)

    def load_newobj(self) -> None:
        arguments, cls = self.stack.pop(), self.stack.pop()
        is_stateful = issubclass(cls, Stateful)
        self.stack.append(self._graph.create_instance(cls) if is_stateful else cls.__new__(cls, *arguments))

    def load_build(self) -> None:
        instance, state = self.stack[-2:]
        if not isinstance(instance, Stateful):
            super().load_build()  # type: ignore[misc]
            return
        self.stack.pop()
        if has_custom_method(type(instance), "__setstate__"):
            instance.__setstate__(state)  # type: ignore[attr-defined]
            state = dict(vars(instance))
            vars(instance).clear()
        elif isinstance(state, tuple):  # the class has __slots__
            state = (state[0] or {}) | state[1]
        self._graph.add_attributes(instance, state)

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        pickle.NEWOBJ[0]: load_newobj,
        pickle.BUILD[0]: load_build,
    }
