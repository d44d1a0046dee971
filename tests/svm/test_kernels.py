"""Compares the kernels that LIBSVM lacks with scikit-learn on the precomputed kernel matrix."""

import cusvm_plates
import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVDD
from sklearn.metrics.pairwise import chi2_kernel, cosine_similarity, laplacian_kernel

from tests.conftest import INSTRUCTION_SETS
from tests.reference import (
    compute_precise_gram,
    compute_raw_outputs,
    compute_tanimoto,
    make_estimator,
    make_fingerprints,
    make_libsvm_estimator,
)

NORMALIZED_KERNELS = ["tanimoto", "cosine"]
KERNELS = ["laplacian", "chi2", "intersection", *NORMALIZED_KERNELS]


def compute_kernel_matrix(kernel, X, Z, gamma):
    X, Z = np.array(X, float), np.array(Z, float)
    if kernel in NORMALIZED_KERNELS:
        return (compute_tanimoto if kernel == "tanimoto" else cosine_similarity)(X, Z)
    if kernel == "intersection":
        return np.array([np.minimum(x, Z).sum(axis=1) for x in X])
    return (laplacian_kernel if kernel == "laplacian" else chi2_kernel)(X, Z, gamma=gamma)


def make_histograms(row_count=360, dense_column_count=10, sparse_column_count=0):
    """Return three classes of histograms: dense columns (85% nonzero), then sparse ones (0.8%)."""
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % 3
    shapes = rng.uniform(0.5, 3, (3, dense_column_count + sparse_column_count))
    density = np.repeat([0.85, 0.008], [dense_column_count, sparse_column_count])
    return rng.gamma(shapes[y]) * (
        rng.random((row_count, dense_column_count + sparse_column_count)) < density
    ) / 4, y


def assert_matches_libsvm(svm_type, kernel, X, y, device, **parameters):
    X_train, X_test = X[:300], X[300:]
    model = make_estimator(svm_type, kernel=kernel, device=device, tol=1e-4, **parameters).fit(
        X_train, y[:300]
    )
    parameters.pop("gamma", None)
    reference = make_libsvm_estimator(svm_type, kernel="precomputed", tol=1e-5, **parameters)
    reference.fit(compute_kernel_matrix(kernel, X_train, X_train, model._gamma), y[:300])
    expected = compute_raw_outputs(
        reference, compute_kernel_matrix(kernel, X_test, X_train, model._gamma)
    )
    np.testing.assert_allclose(compute_raw_outputs(model, X_test), expected, atol=2e-3)
    return model


@pytest.mark.parametrize("sparse_column_count", [0, 600])
@pytest.mark.parametrize("kernel", KERNELS)
def test_svc_matches_libsvm(kernel, sparse_column_count, backend):
    X, y = make_histograms(sparse_column_count=sparse_column_count)
    X[:, ::2] *= 1 if kernel in ("chi2", "intersection") else -1
    model = assert_matches_libsvm("SVC", kernel, X, y, backend, gamma=0.3)
    sparse_model = GPUSVC(**model.get_params()).fit(sp.csr_array(X[:300]), y[:300])
    assert (sparse_model.dual_coef_.toarray() == model.dual_coef_).all()


@pytest.mark.parametrize("svm_type", ["NuSVC", "SVR", "OneClassSVM"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_other_estimators_match_libsvm(kernel, svm_type):
    assert_matches_libsvm(svm_type, kernel, *make_histograms(), "cpu")


@pytest.mark.parametrize(
    ("kernel", "offset", "sparse_column_count"),
    [("laplacian", 1e7, 0), ("chi2", 1e5, 0), ("chi2", 0, 600)],
)
def test_kernel_large_values_keep_precision(kernel, offset, sparse_column_count, device):
    X, y = make_histograms(sparse_column_count=sparse_column_count)
    X[:, :3] += offset
    X[::60, -1] += 1e6
    assert_matches_libsvm("SVC", kernel, X, y, device, gamma=0.3)


@pytest.mark.parametrize("scale", [1e-42, 1e-6, 1e37])
@pytest.mark.parametrize("kernel", ["laplacian", "chi2"])
def test_default_gamma_is_scale_invariant(kernel, scale, device):
    X, y = make_histograms(260)
    unscaled, scaled = (
        GPUSVC(kernel=kernel, device=device).fit(X * factor, y) for factor in (1, scale)
    )
    assert unscaled.score(X, y) > 0.8
    np.testing.assert_allclose(
        compute_raw_outputs(scaled, X * scale), compute_raw_outputs(unscaled, X), atol=5e-3
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_includes_columns_unused_by_support_vectors(kernel):
    X, y = make_histograms(sparse_column_count=600)
    X_wide = sp.hstack([sp.csr_array(X), sp.csr_array((len(X), 10**6))], format="csr")
    expected = GPUSVC(kernel=kernel, gamma=0.3).fit(X[:60], y[:60])
    actual = GPUSVC(kernel=kernel, gamma=0.3).fit(X_wide[:60], y[:60])
    np.testing.assert_allclose(
        compute_raw_outputs(actual, X_wide), compute_raw_outputs(expected, X), atol=1e-6
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_svdd_distance_matches_kernel_distance(kernel):
    X, _ = make_histograms(80)
    X[5] = 0
    model = GPUSVDD(kernel=kernel, gamma=0.3).fit(X)
    K, dual_coef = compute_kernel_matrix(kernel, X, X, 0.3), np.zeros(len(X))
    dual_coef[model.support_] = model.dual_coef_[0]
    expected_squares = K.diagonal() - 2 * K @ dual_coef + dual_coef @ K @ dual_coef
    np.testing.assert_allclose(model.distance(X) ** 2, expected_squares, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_default_search_is_scale_invariant(kernel):
    X, y = make_histograms(120)
    unscaled, scaled = (GPUSVCCV(kernel=kernel, cv=3).fit(X * scale, y) for scale in (1, 1024))
    assert unscaled.best_score_ > 0.7
    np.testing.assert_allclose(scaled.scores_, unscaled.scores_, atol=0.02)


@pytest.mark.parametrize("kernel", NORMALIZED_KERNELS)
def test_fingerprints_with_zero_rows_match_libsvm_in_any_container(kernel, device):
    X, y = make_fingerprints(360, 256)
    X[::50] = False
    model = assert_matches_libsvm("SVC", kernel, X, y, device)
    assert model.decision_function(X[:1]) == model.intercept_
    expected = model.decision_function(X[300:])
    for rows in (sp.csr_array(X), X.astype(np.int64)):
        actual = model.fit(rows[:300], y[:300]).decision_function(rows[300:])
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_fingerprints_that_share_over_255_sparse_bits_match_libsvm(instruction_set, monkeypatch):
    monkeypatch.setenv("CUSVM_ISA", instruction_set)
    X, y = make_fingerprints(360, 600)
    X[::10, 5:] = True
    assert_matches_libsvm("SVC", "tanimoto", X * 3, y, "cpu")


@pytest.mark.parametrize(
    ("kernel", "exponents"),
    [
        ("cosine", [-315, -200, -42, 0, 37, 300]),
        ("tanimoto", [-5, 0, 5]),
        ("tanimoto", [-60]),
        ("tanimoto", [-100, -22, 0, 19, 100]),
    ],
)
@pytest.mark.parametrize("sparse_column_count", [0, 600])
def test_normalized_kernel_is_precise_at_any_scale(kernel, exponents, sparse_column_count, device):
    X, y = make_histograms(300, sparse_column_count=sparse_column_count)
    X_train, y = X * 10.0 ** np.resize(exponents, (300, 1)), np.arange(300) // 150
    X_test = np.vstack([X_train[:20], X[:41] * np.logspace(-300, 300, 41)[:, None]])
    model = GPUSVC(kernel=kernel, device=device).fit(X_train, y)
    K = compute_precise_gram(model, X_test, model.support_vectors_)
    expected = K @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X_test), expected, atol=1e-4)
    free = abs(model.dual_coef_[0]) < model.C
    margins = abs(model.decision_function(model.support_vectors_[free]))
    np.testing.assert_allclose(margins, 1, atol=model.tol)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_tanimoto_norm_out_of_range_raises(scale, device):
    X, y = make_histograms(260)
    with pytest.raises(ValueError, match="Scale the input"):
        GPUSVC(kernel="tanimoto", device=device).fit(X * scale, y)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize("kernel", ["chi2", "intersection"])
def test_kernel_negative_values_raise(kernel, container):
    X, y = make_histograms(30)
    model = GPUSVC(kernel=kernel).fit(container(X), y)
    X[7, 3] = -0.25
    for call in (model.predict, model.decision_function, lambda X: model.fit(X, y)):
        with pytest.raises(ValueError, match=rf"Negative values.*{kernel}.*-0\.25"):
            call(container(X))


@pytest.mark.parametrize("svm_type", ["SVC", "SVR"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_model_saves_but_to_sklearn_raises(kernel, svm_type, tmp_path):
    X, y = make_histograms(60)
    model = make_estimator(svm_type, kernel=kernel).fit(X, y)
    model.save(tmp_path / "model.svm")
    assert (
        compute_raw_outputs(cusvm_plates.load(tmp_path / "model.svm"), X)
        == compute_raw_outputs(model, X)
    ).all()
    assert model.to_archive().version == (3 if kernel in NORMALIZED_KERNELS else 2)
    with pytest.raises(ValueError, match=f"no {kernel} kernel"):
        model.to_sklearn()
