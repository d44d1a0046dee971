"""Data and parameters that commonly break fast SVM implementations."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from tests.reference import (
    SVM_TYPES,
    check_kkt_conditions,
    compute_raw_outputs,
    kernel_matvec,
    make_clusters,
    make_estimator,
    make_svm_data,
    to_dense,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    "options",
    [{"C": 1e5}, {"C": np.inf}, {"gamma": 0}, {"tol": 1e-8}, {"shrinking": False}],
    ids=str,
)
def test_fit_extreme_parameters_converges(options, backend):
    X, y = make_clusters(300, 2)
    model = GPUSVC(device=backend, **options).fit(X.astype(np.float32), y)
    assert check_kkt_conditions(model, X.astype(np.float32), y)[1] < model.tol


@pytest.mark.parametrize("tol", [1e-5, 2e-6, 1e-6, 5e-7])
def test_fit_tol_below_float32_resolution_takes_few_steps(tol, backend):
    X, y = make_clusters(300, 2)
    assert GPUSVC(C=0.01, tol=tol, device=backend).fit(X, y).n_iter_[0] < 2000


def test_predict_large_c_matches_float64(device):
    X, y = make_clusters(700, 2, column_count=3)
    y[::3] ^= 1
    model = GPUSVC(C=1e5, gamma=3, device="cpu").fit(X, y).set_params(device=device)
    expected = (
        kernel_matvec(model, X, model.support_vectors_, model.dual_coef_[0]) + model.intercept_
    )
    assert len(model.support_) > 256
    assert_allclose(model.decision_function(X), expected, atol=model.tol / 2)
    assert_array_equal(model.predict(X), expected > 0)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_fit_is_invariant_to_column_offset(container, backend):
    X, y = make_clusters()
    X = np.round(X * 1024) / 1024
    X_shifted = X + np.r_[1.7e9, -3e4, np.zeros(6)]
    expected, actual = (
        GPUSVC(gamma=0.1, device=backend).fit(container(rows), y) for rows in (X, X_shifted)
    )
    assert_array_equal(expected.dual_coef_.data, actual.dual_coef_.data)
    assert_array_equal(compute_raw_outputs(expected, X), compute_raw_outputs(actual, X_shifted))


@pytest.mark.parametrize("nonzero_fraction", [1, 0.1])
def test_fit_timestamp_column_matches_precomputed_kernel(nonzero_fraction, backend):
    rng = np.random.default_rng(0)
    X, y = make_clusters(300, 2)
    timestamps = 1.7e9 + 3e7 * rng.integers(0, 3, 300) + rng.integers(0, 3, 300)
    X = np.c_[X, timestamps * (rng.random(300) < nonzero_fraction), np.zeros((300, 20))]
    model = GPUSVC(gamma=0.1, device=backend).fit(X, y)
    gram = np.exp(-0.1 * ((X[:, None] - X) ** 2).sum(axis=2))
    expected = SVC(kernel="precomputed", tol=1e-6).fit(gram, y).decision_function(gram)
    assert_allclose(model.decision_function(X), expected, atol=3e-3)


def test_linear_kernel_unscaled_columns_converges():
    X, y = make_clusters(300, 2)
    X *= np.logspace(-2, 1.5, 8)
    assert check_kkt_conditions(GPUSVC(kernel="linear").fit(X, y), X, y)[1] < 1e-3


@pytest.mark.parametrize("degree", [12, 60, 400])
def test_high_degree_polynomial_converges_or_reports_degree(degree):
    X, y = make_clusters(300, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = GPUSVC(kernel="poly", degree=degree, gamma=1).fit(X, y)
        except ValueError as error:
            caught.append(error)
        else:
            assert np.isfinite(model.decision_function(X)).all()
    assert "degree" in str(caught[0]) if caught else model.optimality_gap_ < model.tol


def test_max_iter_warns_and_returns_model(device):
    X, y = make_clusters()
    with pytest.warns(ConvergenceWarning, match=r"max_iter=7"):
        model = GPUSVC(max_iter=7, device=device).fit(X, y)
    assert (model.n_iter_.tolist(), model.fit_status_) == ([7, 7, 7], 1)
    assert model.optimality_gap_ > model.tol


def test_fit_handles_conflicting_duplicates_and_constant_columns(backend):
    X, y = make_clusters(150, 2)
    X, y = np.c_[np.r_[X, X], np.full(300, 7)], np.r_[y, y[:100], 1 - y[100:]]
    assert check_kkt_conditions(GPUSVC(C=100, device=backend).fit(X, y), X, y)[1] < 1e-3
    assert (
        len(set(GPUSVC(device=backend).fit(np.zeros((300, 20)), y).predict(np.ones((3, 20))))) == 1
    )


@pytest.mark.parametrize("class_weight", ["balanced", {0: 10, 2: 0.1}], ids=str)
def test_class_weight_matches_scikit_learn(class_weight, device):
    X, y = make_clusters(400, 4)
    y[y == 3] = 1
    model = GPUSVC(class_weight=class_weight, device=device).fit(X, y)
    reference = SVC(class_weight=class_weight).fit(X, y)
    assert_allclose(model.class_weight_, reference.class_weight_)
    assert_allclose(compute_raw_outputs(model, X), compute_raw_outputs(reference, X), atol=3e-3)


@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "SVDD"])
def test_zero_sample_weight_equals_removing_row(svm_type, device):
    X, y = make_svm_data(svm_type, class_count=4)
    is_kept = (np.arange(300) % 4 > 0) & (y != 1)
    options = {"device": device} | ({"class_weight": "balanced"} if svm_type == "SVC" else {})
    actual, expected = (
        make_estimator(svm_type, **options).fit(X, y, is_kept),
        make_estimator(svm_type, **options).fit(X[is_kept], y[is_kept]),
    )
    assert_array_equal(actual.support_, np.flatnonzero(is_kept)[expected.support_])
    assert_array_equal(actual.predict(X), expected.predict(X))
    assert_array_equal(compute_raw_outputs(actual, X), compute_raw_outputs(expected, X))


def make_sparse_data(column_count=400):
    X, y = make_clusters(300, 3)
    sparse_columns = sp.random_array(
        (300, column_count), density=4 / column_count, random_state=0
    ).toarray()
    X = np.c_[X[:, :3], sparse_columns]
    X[5] = 0
    return X, y


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_sparse_fit_equals_dense_fit(kernel, backend):
    X, y = make_sparse_data()
    X_unsorted = sp.csr_array(X[:, ::-1])
    X_unsorted.indices = (X.shape[1] - 1 - X_unsorted.indices).astype(np.int64)
    X_unsorted.indptr, X_unsorted.has_sorted_indices = X_unsorted.indptr.astype(np.int64), False
    original_indices = X_unsorted.indices.copy()
    dense_model, sparse_model = (
        GPUSVC(kernel=kernel, device=backend).fit(rows, y) for rows in (X, X_unsorted)
    )
    assert_array_equal(X_unsorted.indices, original_indices)
    assert_array_equal(to_dense(sparse_model.dual_coef_), dense_model.dual_coef_)
    assert_allclose(
        compute_raw_outputs(sparse_model, X_unsorted),
        compute_raw_outputs(dense_model, X),
        atol=1e-5,
    )
    assert_allclose(
        compute_raw_outputs(dense_model, X),
        compute_raw_outputs(SVC(kernel=kernel).fit(X, y), X),
        atol=1e-2,
    )


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_predict_single_row_equals_row_in_batch(container, backend):
    X, y = make_sparse_data()
    X = container(X)
    model = GPUSVC(gamma=2).fit(X, y).set_params(device=backend)
    assert len(model.support_) > 256
    for row in (0, 5, 299):
        assert_array_equal(
            compute_raw_outputs(model, X[row : row + 1])[0], compute_raw_outputs(model, X)[row]
        )


@pytest.mark.parametrize("multiclass", ["ovo", "tree"])
@pytest.mark.parametrize(("row_count", "scale"), [(200, 1), (900, 1), (900, 40)])
def test_predict_small_batches_equal_single_batch(multiclass, row_count, scale, backend):
    X, y = make_clusters(row_count, class_count=5)
    X = np.c_[X * scale, make_sparse_data()[0][np.arange(row_count) % 300, :40]]
    model = GPUSVC(gamma=0.5 / scale, multiclass=multiclass).fit(X, y).set_params(device=backend)
    batches = np.split(X[:22], [1, 2, 3, 4, 6, 10, 14])
    for evaluate in (model.predict, lambda rows: compute_raw_outputs(model, rows)):
        assert_array_equal(np.concatenate(list(map(evaluate, batches))), evaluate(X)[:22])


@pytest.mark.parametrize("class_count", [2, 4])
def test_linear_kernel_sparse_text_matches_scikit_learn(class_count, device):
    rng = np.random.default_rng(0)
    X = sp.random_array((400, 5000), density=0.004, format="csr", rng=rng)
    X.indices, X.indptr = np.int32(X.indices), np.int32(X.indptr)
    y = (X @ rng.normal(size=(5000, class_count))).argmax(axis=1)
    models = GPUSVC(kernel="linear", tol=1e-6, device=device), SVC(kernel="linear", tol=1e-6)
    actual, expected = (model.fit(X[:300], y[:300]) for model in models)
    assert_allclose(compute_raw_outputs(actual, X), compute_raw_outputs(expected, X), atol=1e-4)
    assert_array_equal(actual.predict(X.toarray()), expected.predict(X))
    X.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        actual.predict(X)


def test_linear_kernel_wide_data_converges():
    X, y = make_clusters(2600, 2, column_count=300)
    model = GPUSVC(kernel="linear", C=1e-3, device="cpu").fit(X, y)
    assert check_kkt_conditions(model, X, y)[1] < 1e-3


def test_billion_sparse_columns_match_compact_columns(device):
    X, y = make_sparse_data()
    X_narrow = sp.csr_array(X)
    X_wide = sp.csr_array(
        (X_narrow.data, X_narrow.indices * 2_000_000, X_narrow.indptr), (300, 10**9)
    )
    actual, expected = (
        GPUSVC(gamma=0.3, tol=1e-7, device=device).fit(rows[:50], y[:50])
        for rows in (X_wide, X_narrow)
    )
    assert_allclose(
        compute_raw_outputs(actual, X_wide), compute_raw_outputs(expected, X_narrow), atol=1e-5
    )


def copy_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


ARRAY_CONVERTERS = {
    **{name: lambda X, name=name: X.astype(name) for name in ("u1", "i2", "f2", ">f4", ">f8", "O")},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "unaligned": lambda X: np.frombuffer(b"x" + X.tobytes(), offset=1).reshape(X.shape),
    "read-only": copy_read_only,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("array_format", ARRAY_CONVERTERS)
def test_fit_is_independent_of_dtype_and_memory_layout(array_format):
    X, y = make_clusters()
    X = np.round(np.clip(128 + 30 * X, 0, 255))
    X_converted = ARRAY_CONVERTERS[array_format](X)
    assert_array_equal(
        compute_raw_outputs(GPUSVC().fit(X_converted, y), X_converted),
        compute_raw_outputs(GPUSVC().fit(X, y), X),
    )
    assert_array_equal(X_converted, X)


@settings(max_examples=60)
@given(
    X=arrays(float, (24, 3), elements=st.integers(-3, 3)),
    y=arrays(int, 24, elements=st.integers(0, 2)).filter(lambda y: len(set(y)) > 1),
    kernel=st.sampled_from(["linear", "rbf", "poly"]),
    C=st.sampled_from([0.01, 1, 50]),
)
def test_fit_arbitrary_small_problem_converges(X, y, kernel, C):
    assert check_kkt_conditions(GPUSVC(kernel=kernel, C=C, gamma=0.2).fit(X, y), X, y)[1] < 1e-3
