"""Tests other compilers and systems from Debian x86-64. `make platforms` runs these tests."""

import re

import pytest
from cusvm_plates import _cpu

from tests.platforms.targets import ARM, CLANG, MACOS, WINDOWS
from tests.platforms.tools import capture_output

pytestmark = pytest.mark.platforms

PORTABLE_TESTS = "@tests/platforms/portable.txt"
ENGINE_TESTS = [
    *(f"tests/svm/test_{name}.py" for name in ("libsvm_parity", "edge_cases", "kernels")),
    "tests/features",
]
# Wine 8 reports success for symlink creation without creating the link.
SYMLINK_TEST = (
    "tests/files/test_outputs.py::"
    "test_command_output_same_as_input_is_rejected[tune set.zip --out link]"
)
# A pattern for each function's name, and its NEON arrangement: four floats or two doubles.
HOT_LOOPS = [
    (r"dense_\w+<float", "4s"),
    (r"dense_\w+<double", "2d"),
    (r"(sparse_product|finish_tile)<float", "4s"),
    (r"apply_kernel<float", "4s"),
    (r"apply_kernel<double", "2d"),
    (r"smo<float", "4s"),
    (r"smo<double", "2d"),
    (r"reduce_lanes<float", "4s"),
    (r"reduce_rows<float", "4s"),
    (r"accumulate_kernel_rows<float", "2d"),
    (r"reduce_buckets", "2d"),
    (r"accumulate_(votes|row)", "4s"),
    (r"accumulate_band_votes", "4s"),
]


@pytest.mark.parametrize(
    ("target", "tests"),
    [
        pytest.param(CLANG, [PORTABLE_TESTS], id="clang"),
        pytest.param(ARM, ENGINE_TESTS, id="arm"),  # the other tests are too slow under QEMU
        pytest.param(WINDOWS, [PORTABLE_TESTS, "--deselect", SYMLINK_TEST], id="windows"),
    ],
)
def test_package_passes_tests_on_target(target, tests):
    target.build()
    target.install()
    assert target.run_exercise() == (["baseline"] if target is ARM else _cpu.get_instruction_sets())
    target.run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)


@pytest.mark.parametrize("target", [ARM, MACOS], ids=["arm", "macos"])
def test_hot_loops_compile_to_neon(target):
    target.build()
    functions = []
    for path in (target.build_directory / "CMakeFiles" / "baseline.dir").rglob("*.o"):
        listing = capture_output("llvm-objdump-16", "-dC", "--no-show-raw-insn", path)
        functions += re.findall(r"^\w+ <(.*)>:\n((?:.+\n)*)", listing, re.MULTILINE)
    for name_pattern, arrangement in HOT_LOOPS:
        code = "".join(body for name, body in functions if re.search(name_pattern, name))
        assert re.search(rf"\tf(mla|mul|add|sub).*\.{arrangement}", code), name_pattern
