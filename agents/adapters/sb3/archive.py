"""The file of a saved SB3Selector: a zip archive of a JSON manifest and one ordinary file for each model."""

import contextlib
import io
import os
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle  # type: ignore[import-untyped]
import pydantic
from stable_baselines3.common.base_class import BaseAlgorithm

from ...core.files import write_atomically
from .scheduler import LearningCurve

type ArchivePath = str | os.PathLike[str] | BinaryIO

FORMAT_VERSION = 1
_MANIFEST_NAME = "selector.json"


class _VersionHeader(pydantic.BaseModel):
    version: int = FORMAT_VERSION


class Manifest(_VersionHeader):
    """Everything but the models. ``settings`` are keyword arguments of ``SB3Selector``."""

    names: list[str]
    curves: list[LearningCurve]
    best_index: int
    num_timesteps: pydantic.NonNegativeInt
    settings: dict[str, str | int | bool | None]


def write_archive(path: ArchivePath, manifest: Manifest, models: Sequence[BaseAlgorithm]) -> None:
    """As in Stable-Baselines3, a path with no suffix gets ``.zip``, and missing directories are created."""
    with contextlib.ExitStack() as stack:
        if isinstance(path, str | os.PathLike):
            target = Path(path) if Path(path).suffix else Path(f"{os.fspath(path)}.zip")
            target.parent.mkdir(parents=True, exist_ok=True)
            path = stack.enter_context(write_atomically(target))
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        archive.writestr(_MANIFEST_NAME, manifest.model_dump_json(indent=1))
        for index, model in enumerate(models):
            model.save(buffer := io.BytesIO())
            archive.writestr(f"models/{index}.zip", buffer.getvalue())
            archive.writestr(f"models/{index}.class", cloudpickle.dumps(type(model)))


def read_archive(path: ArchivePath, **load_arguments: Any) -> tuple[Manifest, list[BaseAlgorithm]]:
    """``load_arguments`` go to each model's ``load``."""
    if isinstance(path, str | os.PathLike) and not Path(path).is_file():
        with_suffix = Path(f"{os.fspath(path)}.zip")
        path = with_suffix if with_suffix.is_file() else path
    try:
        with zipfile.ZipFile(path) as archive:
            text = archive.read(_MANIFEST_NAME)
            if (version := _VersionHeader.model_validate_json(text).version) > FORMAT_VERSION:
                raise ValueError(f"{path} has format version {version}: upgrade bandit-select to load it")
            manifest = Manifest.model_validate_json(text)
            members = [
                (archive.read(f"models/{index}.class"), archive.read(f"models/{index}.zip"))
                for index in range(len(manifest.curves))
            ]
    except (zipfile.BadZipFile, KeyError, pydantic.ValidationError) as error:
        raise ValueError(f"{path} is not an intact file from SB3Selector.save(): {error}") from error
    return manifest, [
        pickle.loads(model_class).load(io.BytesIO(data), **load_arguments) for model_class, data in members
    ]
