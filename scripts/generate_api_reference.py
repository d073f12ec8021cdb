"""Write docs/reference/api.md from the public names, their signatures and their docstrings."""

import annotationlib
import argparse
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from bandit_agents import Stateful

PAGE_PATH = Path(__file__).parents[1] / "docs" / "reference" / "api.md"
MODULE_NAMES = [
    "bandit_agents", "bandit_agents.pools", "bandit_agents.presets", "bandit_agents.adapters",
    "bandit_agents.data", "bandit_agents.study", "bandit_envs",
]  # fmt: skip
INTRODUCTION = """# API reference

Generated from the docstrings by `python scripts/generate_api_reference.py`. A class also has the members of
the classes that it extends."""


def get_public_definitions(module: ModuleType) -> dict[str, Any]:
    local_names = [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]
    names = sorted(getattr(module, "__all__", local_names), key=str.lower)
    definitions = {name: getattr(module, name) for name in names}
    return {name: value for name, value in definitions.items() if callable(value)}


def format_signature(name: str, function: Any) -> str:
    """Return the call with its parameters and defaults. Annotations would make it too long to scan."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    text = str(inspect.Signature(parameters))
    return name + re.sub(r"<(?:class '[\w.]*\.(\w+)'|function (\w+) at \w+)>", r"\1\2", text)


def format_docstring(definition: Any) -> str:
    """Convert reStructuredText literals and Google-style sections to Markdown."""
    text = inspect.cleandoc(definition.__doc__ or "")
    text = re.sub(r":\w+:`~?\.?([^`]+)`", r"`\1`", text).replace("``", "`")
    text = re.sub(r"^#+ (.*)", r"**\1**\n", text, flags=re.MULTILINE)

    def format_section(match: re.Match[str]) -> str:
        items = re.sub(r"^    ([\w*, ]+): ", r"- `\1`: ", match[2], flags=re.MULTILINE)
        return f"{match[1]}:\n\n" + re.sub(r"^ +", "  ", items, flags=re.MULTILINE)

    return re.sub(r"^([A-Z][\w ]+):\n((?:    .*\n?)+)", format_section, text, flags=re.MULTILINE)


def format_members(cls: type, public_classes: set[type]) -> Iterator[str]:
    """Yield a list item for each public member that no documented base class lists."""
    documented = {base for parent in cls.__mro__[1:] if parent in public_classes for base in parent.__mro__}
    inherited_names = {name for base in documented for name in vars(base)}
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base not in documented and base.__module__.startswith("bandit_"):
            members |= vars(base)
    for name, member in sorted(members.items()):
        if name.startswith("_") or (
            name in inherited_names and (name in vars(Stateful) or not member.__doc__)
        ):
            continue
        if isinstance(member, property):
            label = name
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            label = format_signature(name, getattr(cls, name))
        else:
            continue
        description = " ".join(format_docstring(member).replace("\n- ", " ").split())
        yield f"- `{label}`" + (f": {description}" if description else "")


def format_definition(name: str, definition: Any, public_classes: set[type]) -> Iterator[str]:
    yield f"### {name}"
    is_class = isinstance(definition, type)
    is_interface = is_class and (inspect.isabstract(definition) or getattr(definition, "_is_protocol", False))
    if not is_interface and not (is_class and issubclass(definition, Exception)):
        yield f"`{format_signature(name, definition)}`"
    yield format_docstring(definition)
    if is_class:
        parent = next((base for base in definition.__mro__[1:] if base in public_classes), Stateful)
        if parent is not Stateful:
            yield f"Extends [{parent.__name__}](#{parent.__name__.lower()})."
        yield "\n".join(format_members(definition, public_classes))


def generate_page() -> str:
    modules = {name: get_public_definitions(importlib.import_module(name)) for name in MODULE_NAMES}
    public_classes = {
        value for definitions in modules.values() for value in definitions.values() if isinstance(value, type)
    }
    paragraphs = [INTRODUCTION]
    for module_name, definitions in modules.items():
        links = ", ".join(f"[{name}](#{name.lower()})" for name in definitions)
        paragraphs += [f"## {module_name}", links]
        for name, definition in definitions.items():
            paragraphs += format_definition(name, definition, public_classes)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", nargs="?", type=Path, default=PAGE_PATH)
    parser.parse_args().output_path.write_text(generate_page(), "utf-8")
