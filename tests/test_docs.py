"""The examples and links of every page."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from bandit_agents.study.config import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(language=None):
    pages = [page for page in PAGES if language is None or find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@parametrize_pages("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    blocks = find_code_blocks(page, "python")
    if any("stable_baselines3" in block for block in blocks):
        pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in blocks:
        exec(compile(block, page.name, "exec"), namespace)


@parametrize_pages("toml")
def test_toml_examples_parse_and_complete_studies_validate(page):
    for block in find_code_blocks(page, "toml"):
        document = tomllib.loads(block)
        if {"environments", "agents"} <= document.keys():
            read_study(document)


@parametrize_pages()
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_api_reference_is_current(tmp_path):
    pytest.importorskip("stable_baselines3")
    script_path, output_path = ROOT / "scripts" / "generate_api_reference.py", tmp_path / "api.md"
    subprocess.run([sys.executable, script_path, output_path], check=True)
    expected = output_path.read_text("utf-8")
    assert (ROOT / "docs" / "reference" / "api.md").read_text("utf-8") == expected, f"run {script_path.name}"
