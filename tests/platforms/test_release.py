"""Tests the wheels that `make wheel` writes to dist, and the workflow that builds the others."""

import re
import zipfile

import pytest

from tests.platforms.tools import (
    BUILD_DIRECTORY,
    ROOT,
    capture_output,
    create_conda_environment,
    run_command,
)

pytestmark = pytest.mark.platforms

OLD_GLIBC_SCRIPT = """
import os
import cusvm_plates._cuda
from cusvm_plates import GPUSVC
print(os.confstr("CS_GNU_LIBC_VERSION"), GPUSVC().fit([[0], [1]], [3, 4]).predict([[0.9]]))
"""


def get_python_version(wheel):
    return "3." + re.search(r"-cp3(\d+)-", wheel.name)[1]


@pytest.fixture(
    scope="module", params=sorted(ROOT.glob("dist/*manylinux*.whl")), ids=get_python_version
)
def wheel(request):
    return request.param


@pytest.fixture(scope="module")
def installed_python(wheel, tmp_path_factory):
    """The interpreter of a new environment with the wheel. conda-forge's runs on an old glibc."""
    conda_prefix = create_conda_environment(
        BUILD_DIRECTORY / f"python{get_python_version(wheel)}",
        f"python={get_python_version(wheel)}",
    )
    directory = tmp_path_factory.mktemp("wheel")
    run_command(conda_prefix / "bin" / "python", "-m", "venv", directory)
    python = directory / "bin" / "python"
    install_command = python, "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-compile"
    run_command(*install_command, wheel, "hypothesis", "pytest")
    return python


def test_wheel_is_manylinux_2_28_compatible(wheel):
    audit_output = " ".join(capture_output("auditwheel", "show", wheel).split())
    glibc_minor = audit_output.partition(
        'consistent with the following platform tag: "manylinux_2_'
    )[2][:2]
    assert int(glibc_minor) <= 28


def test_wheel_contains_type_stubs(wheel):
    source = ROOT / "python"
    stub_paths = [source / "cusvm_plates" / "py.typed", *source.rglob("*.pyi")]
    with zipfile.ZipFile(wheel) as archive:
        assert {str(path.relative_to(source)) for path in stub_paths} <= set(archive.namelist())


def test_readme_examples_need_no_compiler(installed_python):
    environment = {"PATH": str(installed_python.parent), "CUSVM_TEST_DEVICES": "cpu"}
    run_command(
        installed_python, "-m", "pytest", "tests/test_docs.py", "-k", "README", env=environment
    )
    run_command("cusvm-plates", "--version", env=environment)


def test_both_modules_load_on_glibc_2_28(installed_python):
    toolchain = ROOT / "build" / "manylinux"
    glibc = toolchain / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    loader = glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{toolchain / 'lib'}"
    assert capture_output(*loader, installed_python, "-c", OLD_GLIBC_SCRIPT) == "glibc 2.28 [4]\n"


def test_workflow_passes_actionlint():
    run_command(
        create_conda_environment(BUILD_DIRECTORY / "actionlint", "actionlint")
        / "bin"
        / "actionlint"
    )


@pytest.mark.parametrize(("system", "wheel_count"), [("linux", 4), ("macos", 2), ("windows", 2)])
def test_cibuildwheel_selects_expected_builds(system, wheel_count):
    names = capture_output(
        "cibuildwheel", "--print-build-identifiers", f"--platform={system}", "--archs=all"
    )
    assert len(names.split()) == wheel_count
