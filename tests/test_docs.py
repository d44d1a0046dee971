"""Runs the examples in the docs and in the docstrings."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import cusvm_plates
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    pytest.param(page, marks=[pytest.mark.ecosystem] * ("import mlflow" in page.read_text()))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if ">>>" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs_page_examples_pass(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"^```.*$", "", page.read_text(), flags=re.MULTILINE)
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(examples).failed == 0


def test_docstring_examples_pass():
    names = [
        module_info.name
        for module_info in pkgutil.walk_packages(cusvm_plates.__path__, "cusvm_plates.")
    ]
    modules = [importlib.import_module(name) for name in names if not name.endswith("._cuda")]
    # A class with a public module path is not found through the module that defines it.
    classes = {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__.startswith("cusvm_plates")
    }
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    examples = [test for module in modules for test in finder.find(module)]
    examples += [test for cls in classes for test in finder.find(cls, module=False)]
    examples = [test for test in examples if "_sklearn_class" not in test.name]  # not ours
    results = [runner.run(test) for test in {test.docstring: test for test in examples}.values()]
    assert sum(result.attempted for result in results) > 40
    assert not any(result.failed for result in results)
