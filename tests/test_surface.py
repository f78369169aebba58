"""What docs/api.md calls public stays as it is, and nothing joins it unnoticed."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from tests.surface import PINNED, public_names, surface

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "api.md").read_text()


def test_the_public_interface_is_the_pinned_one():
    pinned, found = set(PINNED.read_text().splitlines()), set(surface())
    assert sorted(pinned - found) == [], "users rely on these; only add optional arguments, last"
    assert sorted(found - pinned) == [], "if these are meant, run python -m tests.surface"


def test_the_page_lists_every_public_name():
    names = {name.rpartition(".")[2] for name in public_names()}
    first_names = {re.sub("^(Dask)?(XGB(?!oost)|GPUHist)", "GPUHist", name) for name in names}
    assert [name for name in first_names if not re.search(rf"`(\w+\.)?{name}`", PAGE)] == []


def test_each_stored_format_has_its_fixture():
    fixtures = re.findall(r"`(tests/\S+)` \|$", PAGE, re.MULTILINE)
    assert len(fixtures) >= 6
    assert [name for name in fixtures if not list(ROOT.glob(name))] == []


def test_examples_recipes_and_docs_import_only_public_names():
    sources = [
        path.read_text() for path in [*ROOT.glob("examples/*.py"), *ROOT.glob("deploy/**/*.py")]
    ]
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        sources += re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    imported = {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    assert {name for name in imported if name.startswith("gpuhist_dist.")} <= set(public_names())


def test_help_and_star_imports_work_without_the_extras():
    code = """
import inspect, sys
sys.modules.update(dict.fromkeys(["sklearn", "matplotlib", "graphviz", "fastapi"]))
import gpuhist_dist
from gpuhist_dist import *
from gpuhist_dist.dask import *
assert plot_tree and DaskDMatrix
for module in (gpuhist_dist, gpuhist_dist.dask):
    assert "train" in dict(inspect.getmembers(module))
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
