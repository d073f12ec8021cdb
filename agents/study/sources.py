"""The code that determines a result: its versions and digests, and a snapshot of the user's own modules."""

import ast
import contextlib
import functools
import hashlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import platform
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import joblib

OWN_PACKAGES = ("bandit_agents", "bandit_envs")
LIBRARIES = ("celer", "gymnasium", "numba", "numpy", "scikit-learn", "scipy", "stable-baselines3", "torch")


def _list_source_files(name: str, spec: importlib.machinery.ModuleSpec) -> dict[str, Path]:
    """Return the source file of each module in a top-level module or package."""
    if spec.submodule_search_locations is None:
        return {name: Path(str(spec.origin))}
    return {
        ".".join([name, *path.relative_to(directory).with_suffix("").parts]).removesuffix(".__init__"): path
        for directory in spec.submodule_search_locations
        for path in sorted(Path(directory).rglob("*.py"))
    }


def _hash_files(files: dict[str, Path]) -> str:
    return hashlib.sha256(
        repr([(name, path.read_bytes()) for name, path in files.items()]).encode()
    ).hexdigest()


@functools.cache
def get_versions() -> dict[str, str]:
    """Return the versions of Python, the numerical libraries and this package, as first read."""
    found = {"python": ".".join(platform.python_version_tuple()[:2])}
    for name in ("bandit-select", *LIBRARIES):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    for name in OWN_PACKAGES:
        spec = importlib.import_module(name).__spec__
        assert spec is not None
        found[f"{name} source"] = _hash_files(_list_source_files(name, spec))[:16]
    return found


def _iterate_imported_names(source: bytes) -> Iterator[str]:
    # A syntax error is reported by the import that needs the file, if any does.
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


@dataclass
class UserCode(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """The user's modules as they were when the study began.

    Runs import from this snapshot, so the code that runs is the code in the run's key, even in a
    long-lived process or on a worker that cannot see the user's disk.
    """

    directories: list[str]
    paths: dict[str, str] = field(default_factory=dict)  # module -> file
    sources: dict[str, bytes] = field(default_factory=dict)  # file -> contents
    digests: dict[str, str] = field(default_factory=dict)  # top-level module -> digest
    imports: dict[str, set[str]] = field(default_factory=dict)  # top-level module -> top-level modules

    def add_module(self, module: str, is_named_in_study: bool = True) -> None:
        """Add a module and the user's modules that it imports. Installed packages are only hashed."""
        name = module.partition(".")[0]
        if name == "__main__":
            raise ValueError("workers cannot import __main__: move the class or function to a module")
        if name in self.digests or name in OWN_PACKAGES or name in sys.stdlib_module_names:
            return
        spec = importlib.machinery.PathFinder.find_spec(name, [*self.directories, *sys.path])
        if spec is None or spec.origin is None:  # An editable install precedes a namespace package.
            spec = importlib.util.find_spec(name) or spec
        if spec is None:
            if is_named_in_study:
                raise ValueError(
                    f"no module {name!r} beside the study, in the working directory or installed"
                )
            return
        location = Path(spec.origin or next(iter(spec.submodule_search_locations or [""])))
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(location.parts)
        if is_installed and not is_named_in_study:
            return
        files = _list_source_files(name, spec)
        self.digests[name], self.imports[name] = _hash_files(files), set()
        for submodule, path in files.items():
            if not is_installed and path.suffix == ".py":
                self.paths[submodule], self.sources[str(path)] = str(path), path.read_bytes()
                self.imports[name] |= {
                    m.partition(".")[0] for m in _iterate_imported_names(self.sources[str(path)])
                }
        for imported in sorted(self.imports[name] - {"__main__"}):
            self.add_module(imported, is_named_in_study=False)

    def get_digests(self, modules: Iterable[str]) -> dict[str, str]:
        """Return the digests of these modules and of the user's modules that they import."""
        found, pending_names = {}, [module.partition(".")[0] for module in modules]
        while pending_names:
            if (name := pending_names.pop()) in self.digests and name not in found:
                found[name] = self.digests[name]
                pending_names += self.imports[name] & {path.partition(".")[0] for path in self.paths}
        return found

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname in self.paths:
            return importlib.util.spec_from_loader(fullname, self)  # type: ignore[arg-type]
        if any(name.startswith(f"{fullname}.") for name in self.paths):  # A directory without __init__.py.
            return importlib.machinery.ModuleSpec(fullname, None, is_package=True)
        return None

    def get_filename(self, fullname: str) -> str:
        return self.paths[fullname]

    def get_data(self, path: str) -> bytes:
        return self.sources[path] if path in self.sources else Path(path).read_bytes()

    @contextlib.contextmanager
    def install_importer(self) -> Iterator[None]:
        """Make imports use the snapshot, then restore the caller's own copies of the modules."""
        if not self.paths:
            yield
            return
        loaded = _get_module_cache(joblib.hash(self.sources))
        caller_modules = self._pop_modules()
        sys.modules.update(loaded)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            loaded.update(self._pop_modules())
            sys.modules.update(caller_modules)

    def _pop_modules(self) -> dict[str, ModuleType]:
        roots = {name.partition(".")[0] for name in self.paths}
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in roots}


@functools.lru_cache(maxsize=1)
def _get_module_cache(snapshot_digest: str) -> dict[str, ModuleType]:
    """Keep a snapshot's modules between runs, so that each is executed once in a worker."""
    return {}
