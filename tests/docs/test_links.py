import os
import re
from pathlib import Path

import pytest

from tests.docs import manual
from tests.helpers import ROOT


def targets(page):
    """Each relative link as a path from the repository's root, with its anchor."""
    for link in manual.links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield os.path.normpath(Path(page).parent / path) if path else page, anchor


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [path for path, _ in targets(page) if path.startswith("..") or not (ROOT / path).exists()] == []
    assert [f"{path}#{anchor}" for path, anchor in targets(page) if anchor and anchor not in manual.anchors(path)] == []


@pytest.mark.parametrize("page", manual.PAGES)
def test_no_two_headings_of_a_page_have_one_anchor(page):
    assert sorted(manual.anchors(page)) == sorted(set(manual.anchors(page)))


@pytest.mark.parametrize(("index", "folder"), [("README.md", "docs"), ("hardware/README.md", "hardware")])
def test_every_page_is_in_its_index(index, folder):
    listed = {index, *(path for path, _ in targets(index))}
    assert [page for page in manual.PAGES if page.startswith(folder) and page not in listed] == []


def test_every_file_that_the_architecture_names_exists():
    named = re.findall(r"`((?:wattherd\w*|tests)/[\w./-]*)`", (ROOT / "docs" / "architecture.md").read_text())
    assert len(named) > 30
    assert [
        name for name in named if not any(ROOT.glob(name.strip("/"))) and not any(ROOT.glob(f"*/{name.strip('/')}"))
    ] == []
