"""The manual's snippets run, its links lead somewhere, and its generated page is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def name(page):
    return str(page.relative_to(ROOT))


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def needs_gpu(page):
    return any(re.search("^from dask_cuda", code, re.MULTILINE) for code in snippets(page))


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.gpu] * needs_gpu(p)) for p in PAGES if snippets(p)],
    ids=name,
)
def test_a_pages_snippets_run_in_order(page, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets(page)))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_page_of_parameters_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "write_parameters.py"))
    assert writer["PAGE"].read_text() == writer["page"](), "run python docs/write_parameters.py"
