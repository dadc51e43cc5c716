"""The snippets that stand alone really run, and no page links to a file that is missing."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPETS = {
    f"{page.name} {number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "with Cluster(" in code and "from kafkalite import" in code
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_runs_and_its_assertions_hold(name):
    namespace = {}
    exec(SNIPPETS[name], namespace)
    for test in [value for key, value in namespace.items() if key.startswith("test_")]:
        test()
    assert "Cluster" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
