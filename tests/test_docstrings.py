"""The docstrings and stubs that help() and editors show."""

import ast
import inspect
import re
from pathlib import Path

import cusvm_plates
import pytest
from cusvm_plates.engine import CPU, KERNEL_NAMES

from tests.conftest import load_emulated_module
from tests.reference import SVM_TYPES, make_estimator


@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "SVDD", "LinearSVC", "LinearSVR"])
def test_docstring_lists_every_parameter_with_default(svm_type):
    estimator = make_estimator(svm_type)
    section = inspect.getdoc(estimator).split("Parameters\n")[1].split("Attributes\n")[0]
    entries = re.findall(r"^(\w+) : .*default=(.*)\n    \w*", section, re.MULTILINE)
    assert len(entries) == len(estimator.get_params())
    assert {name: ast.literal_eval(text) for name, text in entries} == estimator.get_params()
    assert "Linear" in svm_type or all(f'"{name}"' in section for name in KERNEL_NAMES)
    assert "(n_samples, n_features)" in estimator.fit.__doc__


@pytest.mark.parametrize(
    ("name", "load_module"), [("_cpu", lambda: CPU), ("_cuda", load_emulated_module)]
)
def test_stub_declares_public_names_of_extension(name, load_module):
    stub = ast.parse(Path(cusvm_plates.__file__).with_name(f"{name}.pyi").read_text())
    names = {node.name for node in stub.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    names |= {node.target.id for node in stub.body if isinstance(node, ast.AnnAssign)}
    names |= {alias.asname for node in ast.walk(stub) if isinstance(alias := node, ast.alias)}
    public_names = [
        {n for n in module_names if n and n[0] != "_"}
        for module_names in (names - {"np"}, dir(load_module()))
    ]
    assert public_names[0] == public_names[1]
