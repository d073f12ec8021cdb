"""Standard library, NumPy and Gymnasium values, stored as the arguments that rebuild them.

Their private attributes are not stored, because those change between releases of the library.
"""

import datetime
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..core.records import Transition


class ValueCodec(NamedTuple):
    value_type: type
    get_arguments: Callable[[Any], Iterable[Any]]
    build_value: Callable[..., Any]


def _build_generator(state: dict[str, Any]) -> np.random.Generator:
    bit_generator = np.random.PCG64(0)
    bit_generator.state = state  # type: ignore[assignment]
    return np.random.Generator(bit_generator)


MAPPING_TYPES = {"dict": dict, "OrderedDict": OrderedDict}
# The keys are stored in files, so they must never change.
VALUE_CODECS = {
    "tuple": ValueCodec(tuple, iter, lambda *items: items),
    "set": ValueCodec(set, iter, lambda *items: set(items)),
    "frozenset": ValueCodec(frozenset, iter, lambda *items: frozenset(items)),
    "deque": ValueCodec(deque, lambda items: (list(items), items.maxlen), deque),
    "range": ValueCodec(range, lambda steps: (steps.start, steps.stop, steps.step), range),
    "bytes": ValueCodec(bytes, lambda data: (data.hex(),), bytes.fromhex),
    "date": ValueCodec(datetime.date, lambda date: (date.isoformat(),), datetime.date.fromisoformat),
    "datetime": ValueCodec(
        datetime.datetime,
        lambda time: (time.isoformat(), time.fold),
        lambda text, fold: datetime.datetime.fromisoformat(text).replace(fold=fold),
    ),
    "Transition": ValueCodec(Transition, iter, Transition),
    "Generator": ValueCodec(np.random.Generator, lambda rng: (rng.bit_generator.state,), _build_generator),
    "Discrete": ValueCodec(
        spaces.Discrete,
        lambda space: (space.n, space.start, space.dtype.str),
        lambda n, start, dtype: spaces.Discrete(n, start=start, dtype=np.dtype(dtype).type),
    ),
    "Box": ValueCodec(
        spaces.Box, lambda space: (space.low, space.high, space.shape, space.dtype.str), spaces.Box
    ),
    "MultiBinary": ValueCodec(spaces.MultiBinary, lambda space: (space.n,), spaces.MultiBinary),
    "MultiDiscrete": ValueCodec(
        spaces.MultiDiscrete,
        lambda space: (space.nvec, space.dtype.str, space.start),
        lambda nvec, dtype, start: spaces.MultiDiscrete(nvec, dtype, start=start),
    ),
    "Text": ValueCodec(
        spaces.Text,
        lambda space: (space.min_length, space.max_length, "".join(space.character_list)),
        lambda min_length, max_length, charset: spaces.Text(
            max_length, min_length=min_length, charset=charset
        ),
    ),
    "Tuple": ValueCodec(spaces.Tuple, lambda space: (space.spaces,), spaces.Tuple),
    "OneOf": ValueCodec(spaces.OneOf, lambda space: (space.spaces,), spaces.OneOf),
    "Dict": ValueCodec(spaces.Dict, lambda space: (list(space.spaces.items()),), spaces.Dict),
    "Graph": ValueCodec(spaces.Graph, lambda space: (space.node_space, space.edge_space), spaces.Graph),
    "Sequence": ValueCodec(
        spaces.Sequence,
        lambda space: (space.feature_space, space.stack),
        lambda feature_space, stack: spaces.Sequence(feature_space, stack=stack),
    ),
}
