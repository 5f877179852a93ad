"""The code of each page runs. The tutorials run on an installed nodegen, in test_install.py."""

import re

import pytest

from manual_pages import DOCS, ROOT, TUTORIALS, as_case, follow, prose, steps

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
WITH_CODE = [
    page
    for page in PAGES
    # test_spec_reference.py runs the examples of the spec language.
    if any(steps(page)) and page not in TUTORIALS and page.parent.name != "spec"
]
OUTSIDE_THE_SITE = [*ROOT.glob("*.md"), *ROOT.glob("examples/*/README.md")]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", list(map(as_case, WITH_CODE)), ids=name_of)
def test_the_code_of_a_page_runs(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize("page", sorted({*PAGES, *OUTSIDE_THE_SITE}), ids=name_of)
def test_links_lead_to_files(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    targets = re.findall(r"(?<!\\)\]\((?!\w+:)([^)#]+)", without_code)
    assert [name for name in targets if not (page.parent / name).exists()] == []
