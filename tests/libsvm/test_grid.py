import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cusvm_plates.cli import svm_grid
from cusvm_plates.libsvm import grid

SMALL_GRID = "-log2c -1,3,2 -log2g -1,-5,-2"


@pytest.mark.parametrize(
    "arguments", ["many", "-s 1 two", "-s 2 two", "-s 3 values", "-s 4 values"]
)
def test_grid_best_rate_matches_cross_validation(arguments, cusvm_cli):
    C, gamma, rate = cusvm_cli(f"grid {SMALL_GRID} -out rates -png map.png {arguments}").split()
    line = cusvm_cli(f"train -v 5 -c {C} -g {gamma} {arguments}").splitlines()[0]
    assert float(line.split()[-1].rstrip("%")) == pytest.approx(float(rate), rel=1e-3)
    rates = [float(line.split("rate=")[1]) for line in Path("rates").read_text().splitlines()[1:]]
    assert len(rates) == 9
    assert (min if "values" in arguments else max)(rates) == float(rate)
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("flags", [SMALL_GRID, "-log2c 0,1,0.25 -log2g null", "-log2c null"])
def test_grid_results_file_resumed_by_libsvm_gives_same_best_cell(flags, cusvm_cli):
    if not shutil.which("svm-grid"):
        pytest.skip("LIBSVM's tools (libsvm-tools) are not installed")
    actual = cusvm_cli(f"grid {flags} two")
    tools = [sys.executable, shutil.which("svm-grid"), "-svmtrain", shutil.which("svm-train")]
    arguments = f"-gnuplot null {flags} -resume two".split()
    expected = subprocess.run(tools + arguments, capture_output=True, text=True, check=True).stdout
    assert "[local]" not in expected
    assert expected.splitlines()[-1] == actual.strip()


@pytest.mark.parametrize("resume", ["-resume", "-resume two.out", "-resume -v 5"])
def test_grid_resume_trains_only_missing_cells(resume, cusvm_cli):
    cusvm_cli("grid -log2c 0,0,1 -log2g 0,0,1 two")
    header = Path("two.out").read_text().splitlines()[0]
    previous_results = (
        f"{header}\na note\nlog2c=1 log2g=-3 rate=99.5\nlog2c=20.0 log2g=-3.0 rate=99.75"
    )
    Path("two.out").write_text(previous_results)
    assert cusvm_cli(f"grid {SMALL_GRID} {resume} two") == "1048576.0 0.125 99.75\n"
    text = Path("two.out").read_text()
    assert text.startswith(previous_results + "\n")
    assert text.count("rate=") == 2 + 8


def test_grid_interrupted_search_keeps_partial_results(cusvm_cli, monkeypatch):
    expected, search_grid = cusvm_cli(f"grid {SMALL_GRID} -out expected two"), grid.search_grid

    def search_then_fail(*arguments):
        yield next(search_grid(*arguments))
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(grid, "search_grid", search_then_fail)
        cusvm_cli(f"grid {SMALL_GRID} two", expect_failure=True)
    assert Path("two.out").read_text().count("rate=") == 3
    assert cusvm_cli(f"grid {SMALL_GRID} -resume two") == expected
    assert Path("two.out").read_text() == Path("expected").read_text()


def test_grid_null_range_keeps_fixed_parameter(cusvm_cli):
    assert cusvm_cli("grid -s 3 -log2g null -g 0.01 -log2c 0,8,4 -out null values").startswith(
        "256.0 "
    )
    assert not Path("values.out").exists()


@pytest.mark.parametrize(
    "arguments",
    ["many", "two.t", "-s 1 two", "-t 1 two", "-v 3 two", "-w1 2 two", "-e 0.1 two", "-g 2 two"],
)
def test_grid_resume_with_other_data_or_flags_is_refused(arguments, cusvm_cli):
    command = "grid -log2c 0,0,1 -log2g null -out rates"
    cusvm_cli(f"{command} two")
    content = Path("rates").read_text()
    error = cusvm_cli(f"{command} -resume rates {arguments}", expect_failure=True)
    assert "other data or training options" in error
    shutil.copy("two", "renamed")
    cusvm_cli(f"{command} -resume rates -m 50 -q --device cpu renamed")
    assert Path("rates").read_text() == content


def test_grid_resume_without_fingerprint_recomputes_rates(cusvm_cli, capfd):
    expected = cusvm_cli(f"grid {SMALL_GRID} two")
    content = "log2c=1 log2g=-3 rate=99.5\n" + Path("two.out").read_text()
    Path("two.out").write_text("log2c=1 log2g=-3 rate=99.5")
    assert svm_grid.main(f"{SMALL_GRID} -resume two".split()) == 0
    output, error = capfd.readouterr()
    assert output == expected
    assert "its rates are not used" in error
    assert cusvm_cli(f"grid {SMALL_GRID} -resume two") == expected
    assert Path("two.out").read_text() == content
