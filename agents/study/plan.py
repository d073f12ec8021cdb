"""Expands a study into its entries, and validates every setting before any run starts."""

import contextlib
import functools
import hashlib
import json
import operator
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib

from ..core.signatures import describe_error
from .builder import Builder, reserve_label
from .config import AgentConfig, EnvironmentConfig, StudySource, TableConfig, check_run_count, expand_grids
from .environments import find_registration, get_env_constructor, serialize_registration
from .names import check_settings, create_unknown_name_error, get_parameters, resolve_name
from .payload import Failure, WorkerPayload
from .sources import UserCode, get_versions
from .specs import RunSpec, iterate_strings, list_named_modules, normalize_setting
lazy from ..evaluation.classification import read_labelled_table


@dataclass
class StudyEntry:
    """One agent in one environment: a row of the summary."""

    environment: str
    agent: str
    spec: RunSpec
    key: str
    is_standalone: bool = False
    learner_names: list[str] = field(default_factory=list)
    baselines: list[str] = field(default_factory=list)  # the entries in which those learners run alone

    def get_run_key(self, seed: int) -> str:
        return f"{self.key}-{seed}"

    def to_record(self) -> dict[str, Any]:
        """Return an item of ``contenders`` in the stored results."""
        return {
            "environment": self.environment,
            "agent": self.agent,
            "recipe": asdict(self.spec),
            "alone": self.is_standalone,
            "sub_agents": self.learner_names,
            "baselines": self.baselines,
            "key": self.key,
        }


class Plan:
    """The entries of a study, and the payload that their runs need."""

    def __init__(self, source: StudySource, timeout: float | None) -> None:
        self._source = source
        self.study = study = source.study
        self.seeds = range(study.first_seed, study.first_seed + study.seeds)
        self.environments = expand_grids(study.environments, EnvironmentConfig, "environments")
        agents = expand_grids(study.agents, AgentConfig, "agents")
        agents_by_environment = [_select_agents(env, agents) for env in self.environments]
        check_run_count(sum(map(len, agents_by_environment)) * study.seeds)

        code = UserCode([str(source.directory), str(Path.cwd())])
        configs = [{"pool": study.pool}, *(config.model_dump() for config in [*self.environments, *agents])]
        for module in list_named_modules(configs):
            code.add_module(module)
        self.payload = WorkerPayload(code, timeout)
        self.notes: list[str] = []  # How the tables were read, such as which columns were omitted.
        self._table_digests: dict[str, str] = {}
        self._env_modules: dict[str, str] = {}
        self.entries: list[StudyEntry] = []
        for env, env_agents in zip(self.environments, agents_by_environment, strict=True):
            with _add_error_context(f"environment {env.label!r}"):
                self.entries += self._create_entries(env, env_agents)
            check_run_count(len(self.entries) * study.seeds)

    def _create_entries(self, env: EnvironmentConfig, agents: list[AgentConfig]) -> list[StudyEntry]:
        with self.payload.code.install_importer():
            env_spec = self._create_env_spec(env)
            settings = _normalize_agents(agents, env, self.study.pool if env.pool is None else env.pool)
        can_build_env = self._inspect_spec(operator.attrgetter("spec"), env_spec) is not None
        runs_alone = self.study.alone if env.alone is None else env.alone
        inspect_agent = functools.partial(Builder.inspect_agent, runs_alone=runs_alone)

        entries: list[StudyEntry] = []
        standalone_entries: dict[str, StudyEntry] = {}
        used_labels = set(settings)
        for label, setting in settings.items():
            spec = replace(env_spec, agent=setting)
            with _add_error_context(f"agent {label!r}"):
                inspected = self._inspect_spec(inspect_agent, spec) if can_build_env else None
            names, members = inspected or ([], [])
            entry = StudyEntry(env.label, label, spec, self._compute_key(spec), learner_names=names)
            entries.append(entry)
            for name, member_spec in members:
                if (key := self._compute_key(member_spec)) not in standalone_entries:
                    member_label = reserve_label(f"{name} alone", used_labels)
                    standalone_entries[key] = StudyEntry(env.label, member_label, member_spec, key, True)
                entry.baselines.append(standalone_entries[key].agent)
        return [*entries, *standalone_entries.values()]

    def _inspect_spec[T](self, function: Callable[[Builder], T], spec: RunSpec) -> T | None:
        """Return None after a crash or a timeout, which is no invalid setting: the runs will report it."""
        result = self.payload.call_with_builder(function, spec, self.seeds[0])
        if not isinstance(result, Failure):
            return result
        if result.exception_message is not None:
            raise ValueError(result.exception_message) from RuntimeError(result.details)
        return None

    def _create_env_spec(self, env: EnvironmentConfig) -> RunSpec:
        registration = find_registration(env.id)
        constructor = get_env_constructor(env.id, registration)
        make_keywords = {"max_episode_steps", "disable_env_checker"} if registration else set()
        check_settings(constructor, env.keywords.keys() - make_keywords, EnvironmentConfig.model_fields)
        if any(key == "from_env" for key, _ in iterate_strings(env.keywords)):
            raise ValueError("`from_env` is for agents and pools: an environment cannot read itself")
        self._env_modules[env.id] = constructor.__module__
        self.payload.code.add_module(constructor.__module__)
        if registration:
            self.payload.registrations[env.id] = serialize_registration(registration)
        episode_count = env.evaluation_episodes
        return RunSpec(
            env.id,
            {key: normalize_setting(value, None) for key, value in env.keywords.items()},
            self._load_table(env.table) if env.table else None,
            env.horizon or self.study.horizon,
            evaluation_episodes=(self.study.evaluation_episodes if episode_count is None else episode_count)
            or 0,
        )

    def _load_table(self, config: TableConfig) -> str:
        """Read a labelled table once, and return the digest of what the environment receives from it."""
        if repr(config) not in self._table_digests:
            if table := self._source.loaded_tables.get(config.path):
                self.notes += table.notes
            else:
                options = config.model_dump(exclude={"path"}, exclude_unset=True)
                table = read_labelled_table(self._source.directory / config.path, **options)
                self.notes += [f"{Path(config.path).name}: {note}" for note in table.notes]
            digest = self._table_digests[repr(config)] = joblib.hash((table.features, table.labels), "sha1")
            self.payload.tables[digest] = {"features": table.features, "labels": table.labels}
        return self._table_digests[repr(config)]

    def _compute_key(self, spec: RunSpec) -> str:
        settings = asdict(spec)
        modules = [self._env_modules[spec.env_id], *list_named_modules([{"id": spec.env_id}, settings])]
        # A script can change a registration without any change to the study.
        registration = hashlib.sha256(self.payload.registrations.get(spec.env_id, b"")).hexdigest()
        # A user's class may read a file that a setting names.
        files = {text: _hash_file(text) for _, text in iterate_strings(settings) if os.path.isfile(text)}
        identity = [settings, registration, self.payload.code.get_digests(modules), files, get_versions()]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]


@contextlib.contextmanager
def _add_error_context(context: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(f"{context}: {describe_error(error)}") from error


def _select_agents(env: EnvironmentConfig, agents: list[AgentConfig]) -> list[AgentConfig]:
    if env.agents is None:
        return agents
    valid_names = {str(name) for agent in agents for name in (agent.name, agent.label)}
    for name in env.agents:
        if name not in valid_names:
            raise create_unknown_name_error(f"agent of environment {env.label!r}:", name, valid_names)
    return [agent for agent in agents if agent.name in env.agents or agent.label in env.agents]


def _normalize_agents(agents: list[AgentConfig], env: EnvironmentConfig, pool: Any) -> dict[str, Any]:
    """Return the normalized setting of each agent in ``env``, by label."""
    normalized = {}
    accepted_names: set[str] = set()
    for agent in agents:
        with _add_error_context(f"agent {agent.label!r}"):
            accepted_names |= (names := get_parameters(resolve_name(agent.use)).names)
            settings = {name: value for name, value in env.agent_settings.items() if name in names}
            table = {"use": agent.use, "pool": agent.pool, "settings": settings | agent.keywords}
            normalized[agent.label] = normalize_setting(table, pool)
    for name in sorted(env.agent_settings.keys() - accepted_names):
        raise create_unknown_name_error("key of agent_settings", name, accepted_names)
    return normalized


def _hash_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
