"""Compatibility with unusual files and flags that LIBSVM accepts, and with its printed output."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.libsvm.test_against_libsvm import assert_predictions_match, read_numbers

DATA_VARIANTS = {
    "padded values": lambda text: text.replace(":", ": \t "),
    "closing -1": lambda text: text.replace("\n", " -1\n"),
    "closing words": lambda text: text.replace("\n", " row 17\n"),
    "no last newline": str.rstrip,
    "windows": lambda text: text.replace("\n", " \r\n"),
    "hexadecimal": lambda text: re.sub(r":(\S+)", lambda match: f":{float(match[1]).hex()}", text),
    "signed indices": lambda text: re.sub(r" (\d+):", r" +00\1:", text),
    "fractions in labels": lambda text: re.sub(r"(?m)^7 ", "7.5 ", text),
    "one class": lambda text: re.sub(r"(?m)^\S+", "7", text),
}
MODEL_VARIANTS = {
    "no last newline": str.rstrip,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "padded values": lambda text: text.replace(":", ": "),
    "header in one line": lambda text: text.replace("\n", " ", 5),
    "text at the end": lambda text: text + "trained on Monday\n",
    "unused field": lambda text: "degree 3\n" + text,
}


def assert_training_matches(arguments, test_file, libsvm_cli, cusvm_cli):
    libsvm_cli(f"train -e 1e-7 {arguments} libsvm.model")
    cusvm_cli(f"train -e 1e-7 {arguments} cusvm.model")
    for model in ("libsvm.model", "cusvm.model"):
        assert_predictions_match(f"{test_file} {model}", libsvm_cli, cusvm_cli)
        shutil.copy("actual", f"{model}.out")
    assert_allclose(read_numbers("cusvm.model.out"), read_numbers("libsvm.model.out"), atol=1e-4)


@pytest.mark.parametrize("name", ["rows", "rows.csv"])
@pytest.mark.parametrize("variant", DATA_VARIANTS)
def test_train_data_file_variants_match_libsvm(variant, name, libsvm_cli, cusvm_cli):
    Path(name).write_text(DATA_VARIANTS[variant](Path("many").read_text()))
    assert_training_matches(name, name, libsvm_cli, cusvm_cli)


@pytest.mark.parametrize("variant", MODEL_VARIANTS)
def test_predict_model_file_variants_match_libsvm(variant, libsvm_cli, cusvm_cli):
    libsvm_cli("train many")
    Path("variant.model").write_text(MODEL_VARIANTS[variant](Path("many.model").read_text()))
    assert_predictions_match("many.t variant.model", libsvm_cli, cusvm_cli)


@pytest.mark.parametrize(
    "arguments",
    [
        *("-w1 0 two", "-w-1 0 two", "-w1 -1 two", "-w7 0 many", "-w0 0 -w30 0 -w7 2 many"),
        *("-w1 0 -w-1 0 two", "-w7 2 -w7 3 many", "-w+07 3 -w 2 many", "-s 1 -w7 0 many"),
        *("-n 0 -p -1 -d -1 two", "-s 1 -c 0 two", "-s 2 -c -1 two", "-t 0 -c .1 -g -1 two"),
        *("-s 3 -n 7 values", "-s 4 -p -1 values", "-m inf two"),
        *("-t 1 -d 2 -cost 2 -g 0x1p-4 two", "-w1 inf two", "-e 10 two", "-e inf two"),
    ],
)
def test_train_unusual_flags_match_libsvm(arguments, libsvm_cli, cusvm_cli):
    assert_training_matches(arguments, f"{arguments.split()[-1]}.t", libsvm_cli, cusvm_cli)


@pytest.mark.parametrize("arguments", ["-w7 0 many", "-w1 0 two", "one"])
def test_probabilities_and_cross_validation_with_untrainable_pairs_match_libsvm(
    arguments, libsvm_cli, cusvm_cli
):
    Path("one").write_text("4 1:1\n4 1:2\n4 2:1\n")
    for run in (libsvm_cli, cusvm_cli):
        run(f"train -b 1 {arguments} model")
        assert_predictions_match("-b 1 many.t model", libsvm_cli, cusvm_cli)
    actual, expected = (
        float(run(f"train -q -v 3 {arguments}").split()[-1][:-1]) for run in (cusvm_cli, libsvm_cli)
    )
    assert actual == pytest.approx(expected, abs=5)


@pytest.mark.parametrize("label", ["nan", "NaN", "-inf"])
def test_non_finite_labels_match_libsvm_and_fail_training(label, libsvm_cli, cusvm_cli):
    Path("new").write_text(re.sub(r"(?m)^7 ", f"{label} ", Path("many.t").read_text()))
    cusvm_cli("train many")
    assert_predictions_match("new many.model", libsvm_cli, cusvm_cli)
    assert cusvm_cli("scale new") == libsvm_cli("scale new")
    assert "cannot train on the label" in cusvm_cli("train new", expect_failure=True)


def test_predict_and_scale_empty_file_give_empty_output(cusvm_cli):
    Path("none").touch()
    cusvm_cli("train two")
    cusvm_cli("predict none two.model out")
    assert Path("out").read_text() == cusvm_cli("scale none") == ""


@pytest.mark.parametrize("edit", [str.rstrip, lambda text: text.partition("x")[0]])
def test_scale_range_file_variants_match_libsvm(edit, libsvm_cli, cusvm_cli):
    libsvm_cli("scale -y 0 1 -s range values")
    Path("range").write_text(edit(Path("range").read_text()))
    assert cusvm_cli("scale -r range values.t") == libsvm_cli("scale -r range values.t")


@pytest.mark.parametrize(
    "arguments",
    [
        *("two", "-c 3 -w7 2 many", "-w-2 0 many", "-s 1 -n 0.3 many", "-s 2 two"),
        *("-s 3 -c 2 values", "-s 4 -c 2 values"),
    ],
)
def test_train_printed_statistics_match_libsvm(arguments, libsvm_cli, cusvm_cli):
    pattern = r"\b(nu|C|epsilon|obj|rho|nSV|nBSV|Total nSV) = ([^\s,]+)"
    actual, expected = (
        re.findall(pattern, run(f"train -e 1e-8 {arguments}")) for run in (cusvm_cli, libsvm_cli)
    )
    assert [name for name, _ in actual] == [name for name, _ in expected]
    assert_allclose(
        *([float(value) for _, value in statistics] for statistics in (actual, expected)),
        1e-4,
        1e-5,
    )


@pytest.mark.parametrize(("mode", "kept_lines"), [("a", ["earlier"]), ("w", [])])
def test_predict_to_redirected_stdout_keeps_all_lines(mode, kept_lines, cusvm_cli):
    cusvm_cli("train two")
    accuracy = cusvm_cli("predict two.t two.model out")
    Path("log").write_text("earlier\n")
    script = "from cusvm_plates.cli.svm_predict import main; raise SystemExit(main())"
    with open("log", mode) as log:
        arguments = [sys.executable, "-c", script, "two.t", "two.model", "/dev/stdout"]
        subprocess.run(arguments, stdout=log, check=True)
    expected = [*kept_lines, *Path("out").read_text().splitlines(), accuracy.strip()]
    assert Path("log").read_text().splitlines() == expected
