"""Every link between the project's pages points to an existing file and heading."""

import re
import tomllib
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


@cache
def anchors(page):
    found = tokens(page)
    titles = (found[at + 1].content for at, each in enumerate(found) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_page_has_no_broken_links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = [each.attrs.get("href") or each.attrs.get("src") for each in inline]
    broken = []
    for link in filter(None, links):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (
            target.exists() and (not anchor or anchor in anchors(target))
        ):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_source_paths_named_in_the_developer_docs_exist(page):
    text = (ROOT / "docs" / page).read_text()
    paths = re.findall(r"`((?:runner|providers|generate|tests)/[\w./]*)`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_architecture_page_lists_the_packages_in_the_order_of_the_import_layers():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    listed = re.findall(r"(?m)^\| `runner/(\w+)", (ROOT / "docs/architecture.md").read_text())
    assert listed == " | ".join(layers).split(" | ")
