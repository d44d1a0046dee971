"""Wide dense data: the int8 prefilter in prediction, and the kernel cache's use of symmetry."""

import numpy as np
import pytest
from cusvm_plates import GPUSVC, GPUNuSVC
from numpy.testing import assert_array_equal

from tests.conftest import INSTRUCTION_SETS

COLUMN_COUNT = 259  # not a multiple of the four int8 values in a word
MAX_UNFILTERED_ROW_COUNT = 100  # a batch of this size bypasses the int8 prefilter


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("CUSVM_ISA", request.param)


def make_wide_data(class_count=2, row_count=1800, distance=0.12):
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    return distance * rng.normal(size=(class_count, COLUMN_COUNT))[y] + rng.normal(
        size=(row_count, COLUMN_COUNT)
    ), y


def quantize_to_few_values(X):
    """Give most values the same int8 rounding error, and shift every column by the class."""
    y = np.arange(len(X)) % 2
    X = 0.3031 * np.clip(np.round(1.2 * X + 0.2 * y[:, None]), -1, 1)
    X[:, 0] = np.where(np.arange(len(X)) // 2 % 2, 1, -1)
    return X


def repeat_rows(X):
    return np.concatenate([np.tile(X[:6], (100, 1)), X[600:]])


def add_outlier_rows(X):
    X[::97] *= 12
    X[5::61, 3] = 60
    return X


TRANSFORMS = {
    "plain": lambda X: X,
    "few values": quantize_to_few_values,
    "repeated rows": repeat_rows,
    "outlier rows": add_outlier_rows,
    "outlier column": lambda X: X * np.where(np.arange(COLUMN_COUNT) == 7, 15, 1),
    "tiny units": lambda X: X * 1e-7,
    "huge units": lambda X: X * 1e9 + 1e12,
    "sparse columns": lambda X: np.where((np.arange(COLUMN_COUNT) < 220) | (X > 1), X, 0),
}


def predict_without_prefilter(model, X):
    batches = np.array_split(X, len(X) // MAX_UNFILTERED_ROW_COUNT + 1)
    return np.concatenate([model.predict(batch) for batch in batches])


def make_boundary_rows(model, X):
    """Return rows on both sides of a decision boundary, at 1e-5 to 0.1 of a segment's length."""
    rng = np.random.default_rng(1)
    start, end = X, np.roll(X, 1, axis=0)
    crossing_indices = np.flatnonzero(
        predict_without_prefilter(model, start) != predict_without_prefilter(model, end)
    )[:MAX_UNFILTERED_ROW_COUNT]
    assert len(crossing_indices) > 20
    start, end = start[crossing_indices], end[crossing_indices]
    start_labels, fraction = model.predict(start), np.full((len(start), 1), 0.5)
    for bisection_step in range(2, 20):
        fraction += (
            np.where(model.predict(start + fraction * (end - start)) == start_labels, 1, -1)[
                :, None
            ]
            / 2**bisection_step
        )
    offsets = rng.choice([-1, 1], (6, len(start), 1)) * 10 ** rng.uniform(
        -5, -1, (6, len(start), 1)
    )
    return (start + (fraction + offsets) * (end - start)).reshape(-1, COLUMN_COUNT)


def assert_prefilter_preserves_labels(model, X, y):
    model.set_params(device="cpu").fit(X[:900], y[:900])
    assert len(model.support_) >= 256  # smaller models are evaluated in float64
    # The rows far from a boundary come first. Otherwise the many undecided rows would suspend the
    # prefilter.
    rows = np.concatenate([X, X, make_boundary_rows(model, X[900:])])
    assert_array_equal(model.predict(rows), predict_without_prefilter(model, rows))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_prefilter_difficult_rows_preserves_labels(instruction_set, transform):
    X, y = make_wide_data()
    assert_prefilter_preserves_labels(GPUSVC(), TRANSFORMS[transform](X), y)


@pytest.mark.parametrize(
    "model",
    [
        GPUSVC(C=1e-3, tol=1e-6),
        GPUSVC(C=1e5),
        GPUSVC(C=1e3, gamma=1e-5),
        GPUSVC(gamma=0.02),
        GPUNuSVC(nu=0.4),
    ],
    ids=["small scores", "large C", "nearly linear", "narrow kernel", "nu"],
)
def test_prefilter_extreme_parameters_preserves_labels(instruction_set, model):
    assert_prefilter_preserves_labels(model, *make_wide_data())


@pytest.mark.parametrize("multiclass", ["ovo", "ovr", "tree"])
@pytest.mark.parametrize("class_count", [3, 20])
def test_prefilter_multiclass_preserves_labels(instruction_set, multiclass, class_count):
    assert_prefilter_preserves_labels(
        GPUSVC(multiclass=multiclass), *make_wide_data(class_count, distance=0.3)
    )


def test_prefilter_rows_far_from_fitted_data_preserves_labels(instruction_set):
    X, y = make_wide_data()
    model = GPUSVC(device="cpu").fit(X[:900], y[:900])
    X[::9] *= 10.0 ** np.linspace(-45, 45, 200)[:, None]
    X[1] = 0
    assert_array_equal(model.predict(X), predict_without_prefilter(model, X))
    X[-1, 5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X)


@pytest.mark.parametrize(("class_count", "multiclass"), [(2, "ovo"), (4, "ovr"), (20, "ovo")])
def test_symmetric_cache_reads_are_bit_identical(instruction_set, class_count, multiclass):
    X, y = make_wide_data(class_count)
    # Wide enough that long kernel rows are also read by symmetry.
    X = np.hstack([X, X**2, np.sin(X)])
    expected, *models = (
        GPUSVC(device="cpu", multiclass=multiclass, cache_size=cache_size, n_jobs=n_jobs).fit(X, y)
        for cache_size, n_jobs in [(1e-6, 1), (2, 3), (200, 1), (200, 3)]
    )
    for actual in models:
        assert_array_equal(actual.dual_coef_, expected.dual_coef_)
        assert_array_equal(actual.intercept_, expected.intercept_)
