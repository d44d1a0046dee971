"""Type checkers infer the types in the README's examples from the installed package alone."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.ecosystem
README = Path(__file__).parents[2] / "README.md"
EXPECTED_TYPES = {
    "GPUSVC().fit(X, y)": "GPUSVC",
    "GPUSVC().fit(X, y).score(X, y)": "float",
    "GPUSVC().predict(X)": "ndarray",
    "GPUSVC().predict_proba(X)": "ndarray",
    "GPUSVC().dual_coef_": "ndarray",
    "GPUSVC().classes_": "ndarray",
    "GPUSVC().device_": "str",
    "GPUSVC().C": "float",
    "photo": "ndarray",
    "PlateReader().read(photo)": "list[Plate]",
    "PlateReader().read(photo)[0].text": "str",
    "cusvm_plates.GPUSVCCV().fit(X, y).predict(X)": "ndarray",
    "cusvm_plates.GPUSVR().predict(X)": "ndarray",
    "cusvm_plates._cpu.get_instruction_sets()": "list[str]",
}


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--ignore-missing-imports"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda checker: checker[0],
)
def test_type_checker_on_readme_examples_infers_expected_types(checker, tmp_path):
    examples = doctest.DocTestParser().get_examples(README.read_text().replace("```", ""))
    lines = ["import cusvm_plates._cpu", *(example.source.strip() for example in examples)]
    lines += [*(f"reveal_type({expression})" for expression in EXPECTED_TYPES), 'GPUSVC(C="1")']
    (tmp_path / "readme.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", *checker, "readme.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    revealed = re.findall(r'(?:Revealed type|Type of ".*") is "(.*)"', output)
    unqualified = [re.sub(r"\w+\.", "", name).replace("NDArray", "ndarray") for name in revealed]
    expected = list(EXPECTED_TYPES.values())
    actual = [name[: len(prefix)] for name, prefix in zip(unqualified, expected, strict=True)]
    assert actual == expected
    # The only error is the string passed for C, on the last line.
    assert re.findall(r"readme.py:(\d+)\S*(?: -)? error", output) == [str(len(lines))], output
