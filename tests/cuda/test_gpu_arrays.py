"""CuPy input, with real CuPy on a GPU and with fake_cupy in the emulator."""

import sys

import numpy as np
import pytest
from cusvm_plates import GPUSVC, GPUSVCCV, HOG, engine
from cusvm_plates.svm import _validation
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from tests.cuda import fake_cupy
from tests.reference import (
    SVM_TYPES,
    compute_raw_outputs,
    make_clusters,
    make_estimator,
    make_svm_data,
)


@pytest.fixture
def cupy(device, request, monkeypatch):
    if device == "cpu":
        pytest.skip("CuPy arrays require a GPU")
    if "emulated" not in request.node.name:
        return pytest.importorskip("cupy")
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    fake_cupy.calls.clear()
    return fake_cupy


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "SVDD"])
def test_cupy_arrays_stay_on_gpu(svm_type, dtype, cupy):
    X, y = make_svm_data(svm_type)
    X = np.asfortranarray((10 * X).astype(dtype))
    model = make_estimator(svm_type, tol=1e-5).fit(cupy.asarray(X), cupy.asarray(y))
    expected = make_estimator(svm_type, tol=1e-5, device="cpu").fit(X, y)
    assert model.device_ == "cuda:0"
    assert_allclose(
        compute_raw_outputs(model, cupy.asarray(X)).get(),
        compute_raw_outputs(expected, X),
        atol=1e-3,
    )
    assert_allclose(model.predict(cupy.asarray(X + 1)).get(), model.predict(X + 1), atol=1e-5)
    if cupy is fake_cupy:
        assert "synchronize" in cupy.calls
        assert X.shape not in cupy.calls


@pytest.mark.parametrize("multiclass", ["ovo", "ovr", "tree"])
def test_cupy_scores_and_probabilities_match_numpy(multiclass, cupy):
    X, y = make_clusters(200)
    rows = cupy.asarray(X)
    model = GPUSVC(multiclass=multiclass, probability=True).fit(rows, y)
    assert_allclose(model.decision_function(rows).get(), model.decision_function(X), atol=1e-9)
    assert_allclose(model.predict_proba(rows).get(), model.predict_proba(X), atol=1e-9)
    assert model.score(rows, cupy.asarray(y)) == model.score(X, y)


def test_cupy_integers_are_converted_in_batches(cupy, monkeypatch):
    X, y = make_clusters(100)
    X = (10 * X).astype(np.int8)
    model, batch_sizes = GPUSVC().fit(X, y), []
    for module in (engine, engine._matrix_utils):
        monkeypatch.setattr(module, "MAX_BATCH_VALUES", 40 * X.shape[1])
    as_device_matrix = _validation.as_device_matrix
    monkeypatch.setattr(
        _validation, "as_device_matrix", lambda x: batch_sizes.append(len(x)) or as_device_matrix(x)
    )
    assert_array_equal(model.predict(cupy.asarray(X)).get(), model.predict(X))
    assert batch_sizes == [40, 40, 20]


def test_cupy_precomputed_kernel_matches_builtin_kernel(cupy):
    X, y = make_clusters(100)
    gram = cupy.asarray(rbf_kernel(X))
    actual = GPUSVC(kernel="precomputed").fit(gram, y).predict(gram).get()
    assert_array_equal(actual, GPUSVC(gamma=1 / 8).fit(X, y).predict(X))


def test_cupy_hog_features_stay_on_gpu(cupy):
    images = np.random.default_rng(0).integers(0, 256, (4, 12, 16), np.uint8)
    features = HOG().transform(cupy.asarray(images))
    assert cupy is not fake_cupy or cupy.calls == ["synchronize"] * 2
    assert_allclose(features.get() ** 2, HOG(device="cpu").transform(images) ** 2, atol=1e-5)


def test_cupy_invalid_arrays_raise(cupy):
    X, y = make_clusters()
    model = GPUSVC(gamma=0.1).fit(X, y)
    X[201, 2] = np.nan
    for call in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match="NaN"):
            call(cupy.asarray(X))
        with pytest.raises(ValueError, match="2D array"):
            call(cupy.asarray(X[0]))


def test_cupy_results_are_on_input_device(cupy):
    if cupy is not fake_cupy and cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("requires two GPUs")
    X, y = make_clusters(100)
    with cupy.cuda.Device(1):
        rows, images = cupy.asarray(X), cupy.asarray(X.reshape(-1, 4, 4))
    model = GPUSVC(probability=True).fit(rows, y)
    assert model.device_ == "cuda:1"
    results = [
        call(rows) for call in (model.predict, model.decision_function, model.predict_log_proba)
    ]
    results += [make_estimator("SVDD").fit(rows).distance(rows), HOG().fit_transform(images)]
    assert [result.device.id for result in results] == [1] * 5
    assert GPUSVCCV(Cs=2, gammas=1, cv=2).fit(rows, y).score(rows, y) > 0.8


class ManagedArray:
    """A managed-memory array, as cudf.pandas exports it through DLPack."""

    def __init__(self, owner):
        self.owner = owner

    def __dlpack_device__(self):
        return 13, 0

    def __dlpack__(self, **options):
        return self.owner.__dlpack__(**options)


def test_managed_memory_input_selects_gpu(cupy):
    X, y = make_clusters(100)
    if cupy is fake_cupy:
        rows = ManagedArray(cupy.asarray(X))
    else:
        with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
            rows = cupy.asarray(X)
    model = GPUSVC().fit(rows, y)
    assert model.device_ == "cuda:0"
    assert_array_equal(model.predict(rows).get(), model.predict(X))
