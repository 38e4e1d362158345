"""The examples in the README, the manual and the docstrings."""

import doctest
import inspect
import re
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import gpudr

matplotlib.use("Agg")

ROOT = Path(__file__).parents[2]
FOLDERS = ROOT / "docs", ROOT / "benchmarks" / "results"
PAGES = [ROOT / "README.md", *sorted(page for folder in FOLDERS for page in folder.glob("*.md"))]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gpudr, gpudr.metrics, gpudr.plot)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


@pytest.fixture(autouse=True)
def _leave_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with gpudr.config_context():
        yield
    pyplot.close("all")


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name):
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    assert doctest.DocTestRunner().run(examples).failed == 0
    assert name.rpartition(".")[2] in (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, scope = page.read_text(encoding="utf-8"), {}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(code, scope)
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
