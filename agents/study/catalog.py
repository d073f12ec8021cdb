"""The built-in studies: the TOML files in the ``builtin`` directory."""

from pathlib import Path

from .names import create_unknown_name_error


def list_builtin_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}


def find_study(name_or_path: str | Path) -> Path:
    studies, path = list_builtin_studies(), Path(name_or_path)
    if name_or_path in studies:
        return studies[str(name_or_path)]
    if path.is_file():
        return path
    if path.suffix:
        raise ValueError(f"there is no study file {path}")
    raise create_unknown_name_error("study", str(name_or_path), studies)
