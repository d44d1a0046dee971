"""Compares with LIBSVM on real data. `make test-full` uses all rows on the CPU and a real GPU."""

import functools
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import workloads
from tests.reference import (
    check_kkt_conditions,
    compute_raw_outputs,
    make_estimator,
    make_libsvm_estimator,
)


def parametrize_workloads(available_workloads):
    skip_mark = pytest.mark.skip(reason=f"the real data is not in {workloads.DATA_DIRECTORY}")
    cases = [pytest.param(workload, id=workload.name) for workload in available_workloads] or [
        pytest.param(None, marks=skip_mark)
    ]
    return pytest.mark.parametrize("workload", cases)


@functools.cache
def fit_reference(workload, row_count):
    X, y, X_test, _ = workload.load()
    if row_count:
        row_indices = np.random.default_rng(0).permutation(len(y))[:row_count]
        X, y, X_test = X[row_indices], y[row_indices], X_test[:1000]
    reference = make_libsvm_estimator(workload.svm_type, **workload.parameters).fit(X, y)
    return X, y, X_test, reference, reference.predict(X_test)


@pytest.fixture
def row_count(request):
    if "emulated" in request.node.name:
        return 400
    return None if os.environ.get("CUSVM_FULL") else 2000


@parametrize_workloads(workloads.list_classification_workloads())
def test_classification_is_optimal_and_matches_libsvm(workload, backend, row_count):
    X, y, X_test, reference, expected = fit_reference(workload, row_count)
    model = make_estimator("SVC", device=backend, **workload.parameters).fit(X, y)
    objectives, gap = check_kkt_conditions(model, X, y)
    assert gap < model.tol
    assert gap - model.tol / 10 < model.optimality_gap_ < model.tol
    assert_allclose(objectives, check_kkt_conditions(reference, X, y)[0], rtol=1e-4)
    assert np.mean(model.predict(X_test) == expected) >= 0.998


@parametrize_workloads(workloads.list_other_workloads())
def test_other_estimators_and_kernels_match_libsvm(workload, device, row_count):
    X, y, X_test, reference, _ = fit_reference(workload, row_count)
    model = make_estimator(workload.svm_type, device=device, **workload.parameters).fit(X, y)
    precise_reference = make_libsvm_estimator(
        workload.svm_type, tol=1e-6, **workload.parameters
    ).fit(X, y)
    actual_error, reference_error = (
        abs(
            compute_raw_outputs(estimator, X_test) - compute_raw_outputs(precise_reference, X_test)
        ).mean()
        for estimator in (model, reference)
    )
    assert actual_error < max(3 * reference_error, 1e-3)
