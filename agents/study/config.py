"""The study file: its keys, and the expansion of its grids."""

import copy
import itertools
import json
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from ..core.validation import check_list
from .catalog import find_study
from .names import create_unknown_name_error
lazy from ..evaluation.classification import LabelledTable

MAX_RUNS = 200_000
MAX_EVALUATION_EPISODES = 100_000

Settings = dict[str, JsonValue]
# TOML reads 1e4 as a float.
Integer = Annotated[int, BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)]
Count = Annotated[Integer, Field(gt=0)]
EpisodeCount = Annotated[Integer, Field(ge=0, le=MAX_EVALUATION_EPISODES)]
Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=200)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @classmethod
    def parse_table(cls, table: Mapping[str, Any], location: str) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as validation_error:
            # A misspelt key also shows as a missing one; the misspelling is the cause.
            error = min(validation_error.errors(), key=lambda error: error["type"] != "extra_forbidden")
            key = ".".join(map(str, error["loc"]))
            if error["type"] == "extra_forbidden":
                valid_keys = TableConfig.model_fields if key.startswith("table.") else cls.model_fields
                raise ValueError(
                    f"{location}: {create_unknown_name_error('key', str(error['loc'][-1]), valid_keys)}"
                ) from None
            if error["type"] == "missing":
                raise ValueError(f"{location}: the key {key!r} is missing") from None
            raise ValueError(f"{location}: {key}: {error['msg']}, got {error['input']!r}") from None


class TableConfig(ConfigSection):
    path: str
    label: str
    ignore: list[str] = []
    encoding: str | None = None
    no_header: bool | None = None
    sheet: str | None = None
    decimal: str | None = None


class GridConfig(ConfigSection):
    """An item of ``environments`` or ``agents``. Keys that are not fields go to its constructor."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    name: Name | None = None
    pool: JsonValue = None
    settings: Settings = {}
    grid: Settings = {}  # Once expanded: this entry's own value of each grid setting.

    @property
    def keywords(self) -> dict[str, Any]:
        return {**self.__pydantic_extra__, **self.settings}

    @property
    def label(self) -> str:
        return format_label(self.name or "", self.grid)


class EnvironmentConfig(GridConfig):
    id: Name
    horizon: Count | None = None
    table: TableConfig | None = None
    alone: bool | None = None
    evaluation_episodes: EpisodeCount | None = None
    agents: Annotated[list[str], Field(min_length=1)] | None = None
    agent_settings: Settings = {}


class AgentConfig(GridConfig):
    use: Name


class StudyConfig(ConfigSection):
    format: Literal[1] = 1
    name: Name = "study"
    description: str = ""
    horizon: Count = 1000
    seeds: Count = 10
    first_seed: Annotated[Integer, Field(ge=0, lt=2**62)] = 0
    alone: bool | None = None
    evaluation_episodes: EpisodeCount | None = None
    overview: Literal["regret", "regret_per_sqrt_step"] | None = None
    pool: JsonValue = None
    environments: Annotated[list[Settings], Field(min_length=1)]
    agents: Annotated[list[Settings], Field(min_length=1)]


@dataclass
class StudySource:
    study: StudyConfig
    directory: Path  # The paths in ``study`` are relative to it.
    loaded_tables: dict[str, LabelledTable]  # by the ``path`` that represents each in ``study``


def read_study(source: str | Path | Mapping[str, Any], **overrides: int | None) -> StudySource:
    """Read and validate a study. Each override that is not None replaces a top-level key."""
    loaded_tables: dict[str, LabelledTable] = {}
    if isinstance(source, Mapping):
        table = json.loads(json.dumps(dict(source), default=lambda v: _convert_to_json(v, loaded_tables)))
        directory, location = Path.cwd(), "study"
    else:
        path = find_study(source)
        directory, location = path.resolve().parent, path.name
        try:
            table = {"name": path.stem, **tomllib.loads(path.read_text(encoding="utf-8-sig"))}
        except ValueError as error:
            raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    table |= {key: value for key, value in overrides.items() if value is not None}
    study = StudyConfig.parse_table(table, location)
    if overrides.get("horizon") is not None:
        study.environments = [{k: v for k, v in env.items() if k != "horizon"} for env in study.environments]
    return StudySource(study, directory, loaded_tables)


def _convert_to_json(value: Any, loaded_tables: dict[str, LabelledTable]) -> Any:
    if isinstance(value, LabelledTable):
        path = f"<table {len(loaded_tables) + 1} in memory: {len(value.labels):,} rows>"
        loaded_tables[path] = value
        return {"path": path, "label": ""}
    if isinstance(value, range):
        return check_list("a range", value, high=MAX_RUNS)
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).tolist()
    if isinstance(value, Path):
        return str(value)
    raise ValueError(f'a study holds plain data, and names code as "module:Name"; got {value!r}')


def check_run_count(run_count: int) -> None:
    if run_count > MAX_RUNS:
        raise ValueError(
            f"a study may have {MAX_RUNS:,} runs, and this one has {run_count:,} or more: split it"
        )


def format_label(name: str, point: Mapping[str, Any]) -> str:
    return " ".join([name, *(f"{key}={value}" for key, value in point.items() if value != name)])


def expand_grids[E: GridConfig](tables: list[Settings], config_class: type[E], section: str) -> list[E]:
    """Return one entry for each point of each table's grid."""
    entries = []
    for number, table in enumerate(tables, 1):
        location = f"{section} entry {number}"
        axes = dict(_iterate_axes(table.get("grid", {}), (), location))
        check_run_count(math.prod(map(len, axes.values())))
        for values in itertools.product(*axes.values()):
            point: dict[str, Any] = copy.deepcopy(table) | {"grid": {}}
            for path, value in zip(axes, values, strict=True):
                _assign_setting(point, path, value, location)
                point["grid"][".".join(path)] = value
            entry = config_class.parse_table(point, location)
            entry.name = entry.name or str(point.get("id") or point.get("use")).rpartition(":")[2]
            entries.append(entry)
    labels = set()
    for entry in entries:
        if entry.label in labels:
            raise ValueError(f"two {section} are called {entry.label!r}: give each its own `name`")
        labels.add(entry.label)
    return entries


def _iterate_axes(
    grid: Any, path: tuple[str, ...], location: str
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    if isinstance(grid, dict):
        for key, values in grid.items():
            yield from _iterate_axes(values, (*path, *key.split(".")), location)
    elif path and isinstance(grid, list) and grid:
        yield path, grid
    else:
        raise ValueError(
            f"{location}: a grid gives each setting a list, as in grid.dim = [2, 4]; got {grid!r}"
        )


def _assign_setting(table: Any, path: tuple[str, ...], value: Any, location: str) -> None:
    for key in path[:-1]:
        table = table.get(key)
        if not isinstance(table, dict):
            raise ValueError(f"{location}: grid.{'.'.join(path)} needs a table {key!r} in the same entry")
    if path[-1] in table:
        raise ValueError(f"{location}: {'.'.join(path)} is given both as a setting and in the grid")
    table[path[-1]] = value
