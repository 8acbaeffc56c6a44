"""What the manual lists by hand is complete, and its links lead somewhere."""

import re

import pytest

from rnn_harness import Layer
from rnn_harness.files.dump import layer_document
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TYPES = {"Integer": int, "Number": float, "String, as": str, "String or": type(None)}
TYPES |= {"Boolean": bool, "List": tuple}


def test_the_table_of_layer_json_has_every_field_under_its_type():
    page = (ROOT / "docs/reference/reports.md").read_text("utf-8")
    table = page.split("\n## layer.json")[1].split("\n## ")[0]
    listed = {
        name: kind
        for words, kind in TYPES.items()
        for row in re.findall(rf"(?m)^\| {words}.*", table)
        for name in re.findall(r"`(\w+)`", row)
    }
    assert listed == {name: type(value) for name, value in layer_document(Layer()).items()}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"]({path})" not in readme] == []
