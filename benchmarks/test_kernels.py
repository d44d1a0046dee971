"""The kernels that LIBSVM lacks, on the HOG features of plate characters and on fingerprints."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVCCV, HOG
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel, manhattan_distances
from sklearn.svm import SVC

from benchmarks import DATA_DIRECTORY
from benchmarks.measure import measure_best_time, time_call
from benchmarks.report import format_seconds, format_shape
from tests.reference import compute_tanimoto, make_fingerprints

CHARACTERS_PATH = DATA_DIRECTORY / "plates" / "chars.npz"
TRAIN_ROW_COUNT = 4000


def intersection_kernel(X, Y, gamma):
    """Use min(x, y) = (x + y - |x - y|) / 2, because SciPy has a compiled loop for |x - y|."""
    return (X.sum(axis=1)[:, None] + Y.sum(axis=1) - manhattan_distances(X, Y)) / 2


KERNEL_FUNCTIONS = {
    "laplacian": laplacian_kernel,
    "chi2": chi2_kernel,
    "intersection": intersection_kernel,
}


@pytest.fixture
def split(quick):
    with np.load(CHARACTERS_PATH) as file:
        X, y = HOG().transform(file["images"]), file["labels"]
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [TRAIN_ROW_COUNT])
    train, test = train[:: 1 + 3 * quick], test[:: 1 + 3 * quick]
    return X[train], y[train], X[test], y[test]


@pytest.mark.skipif(not CHARACTERS_PATH.exists(), reason="no plate characters")
@pytest.mark.parametrize("kernel", ["rbf", *KERNEL_FUNCTIONS])
def test_kernels(kernel, split, report):
    X, y, X_test, y_test = split

    def measure_rows():
        search = GPUSVCCV(kernel=kernel, cv=3, device="cpu", refit=False).fit(X, y)
        model = GPUSVC(kernel=kernel, device="cpu", **search.best_params_)
        fit_seconds, _ = measure_best_time(lambda: model.fit(X, y))
        predict_seconds, actual = time_call(lambda: model.predict(X_test))
        row = {"kernel": kernel, "rows × features": format_shape(X)}
        row |= {
            f"errors in {len(y_test)}": (actual != y_test).sum(),
            "fit": format_seconds(fit_seconds),
        }
        row["predict"] = format_seconds(predict_seconds)
        if kernel == "rbf":
            return [row]
        function = functools.partial(KERNEL_FUNCTIONS[kernel], gamma=model.gamma)
        baseline = SVC(kernel=function, C=model.C)
        baseline_fit_seconds, _ = measure_best_time(lambda: baseline.fit(X, y))
        baseline_predict_seconds, expected = time_call(lambda: baseline.predict(X_test))
        fit_speed_up = baseline_fit_seconds / fit_seconds
        predict_speed_up = baseline_predict_seconds / predict_seconds
        row["speed-up"] = f"{fit_speed_up:.0f}x, {predict_speed_up:.0f}x"
        return [row | {"agreement": f"{np.mean(actual == expected):.2%}"}]

    report("Kernels", measure_rows)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tanimoto(dtype, container, quick, report):
    X, y = make_fingerprints(2 * TRAIN_ROW_COUNT // (1 + 3 * quick))
    X = container(X, dtype=dtype)
    X, y, X_test = X[::2].copy(), y[::2], X[1::2].copy()

    def measure_rows():
        model, baseline = GPUSVC(kernel="tanimoto", device="cpu"), SVC(kernel=compute_tanimoto)
        fit_seconds, _ = measure_best_time(lambda: model.fit(X, y))
        predict_seconds, actual = measure_best_time(lambda: model.predict(X_test))
        baseline_fit_seconds, _ = measure_best_time(lambda: baseline.fit(X, y))
        baseline_predict_seconds, expected = measure_best_time(lambda: baseline.predict(X_test))
        fit_speed_up = baseline_fit_seconds / fit_seconds
        predict_speed_up = baseline_predict_seconds / predict_seconds
        row = {
            "input": f"{'sparse' if sp.issparse(X) else 'dense'} {dtype}",
            "rows × features": format_shape(X),
            "fit": format_seconds(fit_seconds),
            "predict": format_seconds(predict_seconds),
            "speed-up": f"{fit_speed_up:.1f}x, {predict_speed_up:.1f}x",
            "agreement": f"{np.mean(actual == expected):.2%}",
        }
        return [row]

    report("Tanimoto", measure_rows)
