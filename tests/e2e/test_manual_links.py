"""The Markdown pages refer only to files, headings and tests that exist."""
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def relative_links(page):
    return [link for link in re.findall(r'(?:\]\(|\bsrc=")([^)"\s]+)', prose(page)) if "://" not in link]


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


@each_page
def test_every_source_path_that_a_page_names_exists(page):
    paths = re.findall(r"(?<![\w/.-])(?:src|tests|include|examples|bench|scripts|web)/[\w./-]*\w(?![\w./-]*[*{])",
                       page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(relative_links(ROOT / "README.md"))


def test_a_missing_file_or_heading_is_noticed():
    page = ROOT / "docs" / "rules.md"
    assert resolves(page, "#a-rules-settings") and resolves(page, "../README.md#manual")
    assert not resolves(page, "#no-such-heading") and not resolves(page, "no-such-page.md")
