"""Renders a self-contained HTML page."""

from pathlib import Path
from typing import Any

import jinja2


def render_page(template_path: Path, *, title: str, **context: Any) -> str:
    """Render a template, which may extend ``base.html.jinja`` and import ``macros.html.jinja``."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template_path.parent, Path(__file__).parent]),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template_path.name).render(title=title, **context)
