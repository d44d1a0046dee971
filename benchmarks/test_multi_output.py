"""One fit to 30 outputs, against scikit-learn's wrappers around one of our fits per output."""

import numpy as np
import pytest
from cusvm_plates import GPUSVC, GPUSVR
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor

from benchmarks.measure import measure_best_time, time_call
from benchmarks.report import format_seconds, format_shape

OUTPUT_COUNT = 30
COLUMN_COUNT = 200
TEST_ROW_COUNT = 2000
WRAPPER_CLASSES = {GPUSVR: MultiOutputRegressor, GPUSVC: OneVsRestClassifier}


def make_data(row_count):
    """Return X, and targets that are noisy and non-linear functions of it."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(row_count, COLUMN_COUNT))
    projections = X @ rng.normal(size=(COLUMN_COUNT, OUTPUT_COUNT)) / COLUMN_COUNT**0.5
    return X, np.tanh(projections) + rng.normal(scale=0.2, size=projections.shape)


@pytest.mark.parametrize("row_count", [500, 2000, 6000])
@pytest.mark.parametrize("svm_class", WRAPPER_CLASSES)
def test_multi_output(svm_class, row_count, quick, report):
    row_count //= 1 + 3 * quick
    X, Y = make_data(row_count + TEST_ROW_COUNT)
    Y = (Y > 0.5).astype(int) if svm_class is GPUSVC else Y
    X, X_test, Y = X[:row_count], X[row_count:], Y[:row_count]

    def measure_model(model):
        fit_seconds, _ = measure_best_time(lambda: model.fit(X, Y))
        return fit_seconds, *time_call(lambda: model.predict(X_test))

    def measure_rows():
        fit_seconds, predict_seconds, actual = measure_model(svm_class(device="cpu"))
        wrapper = WRAPPER_CLASSES[svm_class](svm_class(device="cpu"))
        wrapper_fit_seconds, wrapper_predict_seconds, expected = measure_model(wrapper)
        row = {
            "estimator": svm_class.__name__,
            "rows × features": format_shape(X),
            "fit": format_seconds(fit_seconds),
            "fit speed-up": f"{wrapper_fit_seconds / fit_seconds:.1f}x",
            "predict": format_seconds(predict_seconds),
            "predict speed-up": f"{wrapper_predict_seconds / predict_seconds:.1f}x",
            "agreement": f"{np.mean(abs(actual - expected) < 0.01):.2%}",
        }
        return [row]

    report(f"{OUTPUT_COUNT} outputs", measure_rows)
