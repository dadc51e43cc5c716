"""The snippets that stand alone run, the generated tables are current, and every link leads somewhere."""

import re
from pathlib import Path

import pytest

from tests.system import manual_tables

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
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


@pytest.mark.parametrize("page", manual_tables.TABLES)
def test_a_generated_table_is_current(page):
    written = (manual_tables.DOCS / page).read_text()
    assert written == manual_tables.render(page), "Run: python -m tests.system.manual_tables"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def exists(target, folder):
    """Whether the file is there, with a heading to which GitHub gives that anchor."""
    name, _, anchor = target.partition("#")
    if not (path := folder / name).exists():
        return False
    headings = re.findall(r"(?m)^#+ (.*)", prose(path)) if anchor else [""]
    return anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose(page))
    targets = [page.name + link if link.startswith("#") else link for link in links]
    assert [target for target in targets if not exists(target, page.parent)] == []


def test_every_page_that_the_code_names_exists():
    folders = ("benchmarks", "compose", "examples", "kafkalite", "protos", "spark_connector", "zk")
    named = {
        (str(path.relative_to(ROOT)), target)
        for folder in folders
        for suffix in ("py", "yaml", "proto", "go", "java", "sh", "cjs", "js")
        for path in (ROOT / folder).rglob(f"*.{suffix}")
        for target in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert named
    assert [(path, target) for path, target in sorted(named) if not exists(target, ROOT)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
