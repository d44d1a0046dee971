from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

from benchmarks.workloads import DATA_DIRECTORY, Workload
from tests.reference import make_clusters

needs_data = pytest.mark.skipif(
    not DATA_DIRECTORY.exists(), reason=f"the real data is not in {DATA_DIRECTORY}"
)
TRAIN_ARGUMENTS = [
    *(
        f"{flags} {data_file}"
        for flags in ("-s 0", "-s 1 -n 0.2", "-b 1", "-s 1 -b 1")
        for data_file in ("two", "many")
    ),
    *(
        f"{flags} values"
        for flags in ("-s 2", "-s 3 -p 0.3", "-s 4 -c 3", "-s 3 -b 1", "-s 4 -b 1")
    ),
    "-t 0 -c 0.1 -h 0 many",
    "-t 1 -d 2 -r 1e-1 -g 0.05 many",
    "-t 3 -g 0.01 -r -1e-1 -m 10 two",
    "-w7 5 -w-2 0.2 many",
]


def read_numbers(path):
    return np.array(Path(path).read_text().replace("labels", "").split(), float)


def assert_predictions_match(arguments, libsvm_cli, cusvm_cli):
    expected, actual = (
        libsvm_cli(f"predict {arguments} expected"),
        cusvm_cli(f"predict {arguments} actual"),
    )
    assert actual.splitlines()[-1] == expected.splitlines()[-1]
    assert_allclose(read_numbers("actual"), read_numbers("expected"), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("arguments", TRAIN_ARGUMENTS)
def test_model_files_are_interchangeable_with_libsvm(arguments, libsvm_cli, cusvm_cli):
    data_file = arguments.split()[-1]
    libsvm_cli(f"train -e 1e-6 {arguments} libsvm.model")
    cusvm_cli(f"train -e 1e-6 {arguments}")
    for model in ("libsvm.model", f"{data_file}.model"):
        assert_predictions_match(
            f"-b {int('-b' in arguments)} {data_file}.t {model}", libsvm_cli, cusvm_cli
        )
        libsvm_cli(f"predict {data_file}.t {model} {model}.out")
    assert_allclose(
        read_numbers(f"{data_file}.model.out"), read_numbers("libsvm.model.out"), atol=1e-4
    )


def test_predict_precomputed_kernel_matches_libsvm(libsvm_cli, cusvm_cli):
    X, y = make_clusters(60)
    dump_svmlight_file(np.c_[1:61, X @ X.T], y, "gram")
    libsvm_cli("train -t 4 gram libsvm.model")
    cusvm_cli("train -t 4 gram")
    for model in ("libsvm.model", "gram.model"):
        assert_predictions_match(f"gram {model}", libsvm_cli, cusvm_cli)


def test_predict_unseen_feature_indices_match_libsvm(libsvm_cli, cusvm_cli):
    cusvm_cli("train -s 3 values")
    Path("wider").write_text("1 1:0.5 40:2 2000000000:1\n0\n")
    assert_predictions_match("wider values.model", libsvm_cli, cusvm_cli)


@pytest.mark.parametrize("flags", ["", "-l 0", "-l -3 -u 0.5 -y 0 1"])
def test_scale_output_and_range_file_match_libsvm(flags, libsvm_cli, cusvm_cli):
    assert cusvm_cli(f"scale {flags} -s actual values") == libsvm_cli(
        f"scale {flags} -s expected values"
    )
    assert Path("actual").read_text() == Path("expected").read_text()
    assert cusvm_cli("scale -r expected values.t") == libsvm_cli("scale -r actual values.t")


@pytest.mark.parametrize("arguments", ["many", "-s 3 values"])
def test_cross_validation_scores_match_libsvm(arguments, libsvm_cli, cusvm_cli):
    lines = [run(f"train -q -v 10 {arguments}").splitlines() for run in (cusvm_cli, libsvm_cli)]
    for actual, expected in zip(*lines, strict=True):
        (name, value), (expected_name, expected_value) = (
            line.rstrip("%").split(" = ") for line in (actual, expected)
        )
        assert (name, float(value)) == (
            expected_name,
            pytest.approx(float(expected_value), rel=0.1),
        )


@needs_data
@pytest.mark.parametrize(
    "name", ["a1a", "breast-cancer", "heart_scale", "housing_scale", "pendigits.t"]
)
def test_scale_and_predict_real_data_match_libsvm(name, libsvm_cli, cusvm_cli):
    path = DATA_DIRECTORY / "svm" / "libsvm_text" / name
    Path("scaled").write_text(cusvm_cli(f"scale {path}"))
    assert Path("scaled").read_text() == libsvm_cli(f"scale {path}")
    cusvm_cli(f"train -s {3 * name.startswith('housing')} scaled")
    assert_predictions_match("scaled scaled.model", libsvm_cli, cusvm_cli)


@needs_data
@pytest.mark.parametrize("model", ["adult_java.model", "dna.scale.model"])
def test_predict_real_model_files_match_libsvm(model, libsvm_cli, cusvm_cli):
    directory = DATA_DIRECTORY / "svm" / "libsvm_text"
    assert_predictions_match(f"{directory}/a1a {directory}/{model}", libsvm_cli, cusvm_cli)


@needs_data
def test_accuracy_on_svmguide1_matches_published_result(cusvm_cli):
    X, y, X_test, y_test = Workload("", "svmguide1").load()
    dump_svmlight_file(X, y, "train", zero_based=False)
    dump_svmlight_file(X_test, y_test, "test", zero_based=False)
    Path("train").write_text(cusvm_cli("scale -s range train"))
    Path("test").write_text(cusvm_cli("scale -r range test"))
    cusvm_cli("train -c 2 -g 2 train")
    assert cusvm_cli("predict test train.model out").startswith("Accuracy = 96.875% (3875/4000)")
