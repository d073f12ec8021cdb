"""Perturbs each stored field, and prints the perturbations that ``load`` accepts and that then fail.

Usage, in tests/: NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=DIRECTORY python -m support.mutation [CASE ...]
An out-of-bounds access in a kernel then raises IndexError. The cache must not be that of unchecked kernels.
"""

import re
import sys
import traceback
import warnings

import numpy as np

from bandit_agents import Proposal
from bandit_agents.core.state import get_stored_fields
from bandit_agents.storage.serialization import deserialize_value, serialize_value

from .registry import FUNCTIONS
from .saved_states import RUNNERS, find_stateful_objects

STEP_COUNTS, CONTINUED_STEP_COUNT, LARGE_INDEX = (0, 16), 4, 1000
OPTIONS = {"functions": FUNCTIONS, "allow_pickle": True}
KERNEL_BOUNDS_MESSAGE = "index is out of bounds"
SHAPE_ERROR = re.compile("broadcast|aligned|mismatch|reshape|incompatible|unpack|dimension|zip")


def generate_array_mutations(array):
    yield "dtype", array.astype(np.float32)
    yield "extra axis", array[None]
    for axis, length in enumerate(array.shape):
        yield f"longer axis {axis}", np.insert(array, length, 0, axis)
        if length:
            yield f"shorter axis {axis}", np.delete(array, -1, axis)
            yield f"empty axis {axis}", np.delete(array, slice(None), axis)
    if array.size:
        fill_values = {"b": [False, True], "f": [np.nan, -1, LARGE_INDEX]}.get(
            array.dtype.kind, [-1, LARGE_INDEX]
        )
        for fill_value in fill_values:
            yield f"filled with {fill_value}", np.full_like(array, fill_value)


def generate_mutations(value):
    """Yield pairs of a description and a perturbed copy of ``value``."""
    if value is not None:
        yield "None", None
    if isinstance(value, np.ndarray):
        yield from generate_array_mutations(value)
    elif isinstance(value, bool | np.bool_):
        yield "negated", not value
    elif value is None or isinstance(value, int | np.integer):
        for number in sorted({-1, 0, (value or 0) + 1, LARGE_INDEX} - {value}):
            yield str(number), number
    elif isinstance(value, float):
        yield from [(str(number), number) for number in (np.nan, -1.0, float(LARGE_INDEX))]
    elif type(value) in (list, tuple):
        cls = type(value)
        yield "longer", cls([*value, value[-1] if value else LARGE_INDEX])
        if value:
            yield from [("shorter", value[:-1]), ("empty", cls())]
            for description, item in generate_mutations(value[-1]):
                yield f"last item {description}", cls([*value[:-1], item])
    elif isinstance(value, dict) and value:
        *items, (key, item) = value.items()
        yield "shorter", type(value)(items)
        if isinstance(key, int):
            yield "large key", type(value)([*items, (LARGE_INDEX, item)])
        for description, mutated in generate_mutations(item):
            yield f"last value {description}", type(value)([*items, (key, mutated)])


def find_structural_error(error):
    """Return the root cause if it shows a wrong type, shape or index. Numerical errors are tolerated."""
    while error.__cause__ is not None:
        error = error.__cause__
    is_numerical = isinstance(error, ValueError | ArithmeticError) and not SHAPE_ERROR.search(str(error))
    # A valid state for a problem with more actions fails in the problem's own code.
    is_other_problem = traceback.extract_tb(error.__traceback__)[-1].name == "get_transition"
    return None if is_numerical or is_other_problem else error


def try_mutation(agent, owner, name, value, play_agent):
    """Return the structural error that the mutated agent raises after ``load`` has accepted it, or None."""
    original = getattr(owner, name)
    object.__setattr__(owner, name, value)
    try:
        data = serialize_value(agent, **OPTIONS)
    finally:
        object.__setattr__(owner, name, original)
    try:
        loaded = deserialize_value(data, **OPTIONS)
    except ValueError as error:
        # restore_state must not pass the state to a kernel before it has validated it.
        return error.__cause__ if str(error.__cause__) == KERNEL_BOUNDS_MESSAGE else None
    try:
        play_agent(loaded)
    except Exception as error:
        return find_structural_error(error)
    return None


def find_validation_gaps(cases):
    tested = set()
    for case in cases:
        for step_count in STEP_COUNTS:
            runner = RUNNERS[case]
            agent = runner.create_agent()
            actions = runner.play_steps(agent, range(step_count))
            steps = range(step_count, step_count + CONTINUED_STEP_COUNT)

            def play_agent(loaded, runner=runner, steps=steps, actions=actions):
                runner.play_steps(loaded, steps, actions[-1] if actions else None)

            play_agent(deserialize_value(serialize_value(agent, **OPTIONS), **OPTIONS))
            for owner in list(find_stateful_objects(agent)):
                for name in get_stored_fields(type(owner)):
                    for description, value in generate_mutations(getattr(owner, name)):
                        # A field's layout can depend on the kind of problem, and a proposal's on its owner.
                        variant = case if isinstance(owner, Proposal) else "context" in case
                        key = type(owner), name, description, step_count, variant
                        if key not in tested and (
                            error := try_mutation(agent, owner, name, value, play_agent)
                        ):
                            frame = traceback.extract_tb(error.__traceback__)[-1]
                            yield (
                                f"{type(owner).__name__}.{name} = {description} ({case}, step {step_count}): "
                                f"{type(error).__name__} in {frame.name}"
                            )
                        tested.add(key)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for gap in find_validation_gaps(sys.argv[1:] or RUNNERS):
        print(gap, flush=True)
