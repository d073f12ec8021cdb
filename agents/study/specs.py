"""The settings of a run in one normalized form of plain data, which is hashed, stored and sent to workers.

An object to construct is ``{"use": name, "settings": {...}}``. A pool is a list of parts, each of which is
such an object, a ``{"ref": name}``, or ``{candidate_name: part}``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .names import check_settings, get_parameters, resolve_name

_NAMING_KEYS = ("use", "ref", "id", "pool", "learners")
_POOL_SYNTAX = (
    "a pool is a name, a table with the key `use` or `ref`, a table of those by candidate name, or a list"
)


@dataclass(frozen=True)
class RunSpec:
    """All the settings that determine a run's result, except its seed. The field names are stored keys."""

    env_id: str
    env_settings: dict[str, Any]
    table: str | None  # the digest of its contents
    horizon: int
    agent: Any = None
    member: int | None = None  # If set, `agent` is a part of a pool, whose learner at this index runs alone.
    evaluation_episodes: int = 0


def get_pool_parameter(constructor: Callable[..., Any]) -> str:
    """Return the name of the parameter that would receive a pool."""
    names = get_parameters(constructor).names
    return "policies" if "policies" in names and "learners" not in names else "learners"


def normalize_setting(value: Any, default_pool: Any) -> Any:
    """Validate and normalize a setting. A selector that has no pool of its own gets ``default_pool``."""
    if isinstance(value, list):
        return [normalize_setting(item, default_pool) for item in value]
    if not isinstance(value, dict):
        return value
    if "use" in value:
        return _normalize_object(value, default_pool)
    if len(value) > 1 and value.keys() & {"ref", "from_env"}:
        raise ValueError(f"`ref` or `from_env` must be the only key of its table, got {value}")
    return {key: normalize_setting(item, default_pool) for key, item in value.items()}


def iterate_strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield every string in nested settings, with its key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            is_candidate = key in ("pool", "learners") and not value.keys() & {"use", "ref"}
            yield from iterate_strings(item, key if is_candidate else name)
    elif isinstance(value, list):
        for item in value:
            yield from iterate_strings(item, key)


def list_named_modules(settings: Any) -> list[str]:
    strings = iterate_strings(settings)
    return [text.partition(":")[0] for key, text in strings if key in _NAMING_KEYS and ":" in text]


def _normalize_object(table: dict[str, Any], default_pool: Any) -> dict[str, Any]:
    name = table["use"]
    constructor = resolve_name(name)
    parameters = get_parameters(constructor)
    given = {key: item for key, item in table.items() if key not in ("use", "pool", "settings")}
    given |= table.get("settings", {})
    check_settings(constructor, given, ["pool"])
    pool = given.pop("learners", table.get("pool"))
    settings = {key: normalize_setting(item, default_pool) for key, item in given.items()}
    pool_parameter = get_pool_parameter(constructor)
    takes_pool = pool_parameter in parameters.names and pool_parameter not in given
    if pool is not None:
        if not takes_pool and not parameters.accepts_other_keywords:
            raise ValueError(f"{name} takes no pool: it has no argument `learners`")
        settings["learners"] = _normalize_pool(pool, default_pool)
    elif takes_pool:
        if default_pool is None:
            raise ValueError(f"{name} needs a `pool`: in its own table, the environment's or the study's")
        settings["learners"] = _normalize_pool(default_pool, None)
    return {"use": name, "settings": settings}


def _normalize_pool(pool: Any, default_pool: Any) -> list[Any]:
    if isinstance(pool, list):
        return [part for item in pool for part in _normalize_pool(item, default_pool)]
    if isinstance(pool, dict) and not pool.keys() & {"use", "ref"}:
        return [{name: _normalize_part(part, default_pool)} for name, part in pool.items()]
    return [_normalize_part(pool, default_pool)]


def _normalize_part(part: Any, default_pool: Any) -> Any:
    if isinstance(part, str):
        part = {"use": part}
    if not isinstance(part, dict) or not part.keys() & {"use", "ref"}:
        raise ValueError(f"{_POOL_SYNTAX}; got {part!r}")
    return normalize_setting(part, default_pool)
