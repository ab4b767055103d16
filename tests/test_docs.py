"""The docs' links lead somewhere, and the modules and names in them exist."""

import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
API = re.findall(r"`(ensdiv(?:\.\w+)+)", (ROOT / "docs" / "api.md").read_text("utf-8"))

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def imported(name):
    """What `from module import name` gives."""
    module, _, last = name.rpartition(".")
    return getattr(import_module(module), last)


@each_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = (page.parent / file).resolve() if file else page
        assert target.exists() and target.is_relative_to(ROOT.resolve()), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_the_benchmarks_that_it_names_exist(page):
    text = page.read_text("utf-8")
    modules = re.findall(r"python -m (bench[\w.]*\w)", text)
    scripts = re.findall(r"(?<![\w/])bench/[\w/]+\.py", text)
    for script in [*scripts, *(f"{module.replace('.', '/')}.py" for module in modules)]:
        assert (ROOT / script).is_file(), script
    for module in modules:
        assert '"__main__"' in (ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8"), module


def test_no_benchmark_hides_a_standard_module_from_a_script_beside_it():
    folders = [str(file.parent) for file in ROOT.glob("bench/**/__init__.py")]
    assert not {module.name for module in iter_modules(folders)} & sys.stdlib_module_names


def test_every_name_on_the_api_page_imports():
    assert API
    for name in API:
        imported(name)
