"""Properties that only the emulator can test: thread schedules, transfers and GPU architectures."""

import numpy as np
import pytest
from cusvm_plates import GPUSVC, GPUSVR
from cusvm_plates.engine.devices import _selection
from numpy.testing import assert_allclose, assert_array_equal

from tests.cuda.work_counts import count_traffic
from tests.reference import check_kkt_conditions, compute_raw_outputs, make_clusters


@pytest.mark.parametrize(("row_count", "column_count"), [(900, 50), (300, 100)])
def test_fit_is_independent_of_schedule_and_cache_size(
    row_count, column_count, emulator, monkeypatch
):
    X, y = make_clusters(row_count, 2, column_count)
    models = []
    for seed, cache_size in enumerate((100, 100, row_count / 1500, 1e-6)):
        monkeypatch.setenv("CUSVM_SCHEDULE_SEED", str(seed))
        models.append(GPUSVC(device="cuda", cache_size=cache_size).fit(X, y))
        assert_array_equal(models[-1].dual_coef_, models[0].dual_coef_)
        assert_array_equal(
            compute_raw_outputs(models[-1], X[:99]), compute_raw_outputs(models[0], X[:99])
        )
    assert check_kkt_conditions(models[0], X, y)[1] < 1e-3


def test_large_fit_with_shrinking_rarely_synchronizes(emulator):
    X, y = make_clusters(4500, 2, column_count=4)
    model = GPUSVC(device="cuda")
    traffic = count_traffic(lambda: model.fit(X, y))
    assert check_kkt_conditions(model, X, y)[1] < 1e-3
    assert traffic.waits <= traffic.launches / 8
    # A row's two norms, checksum, dual coefficient and gradient are downloaded once.
    assert traffic.bytes_down < 6 * 8 * len(X)


def test_low_memory_splits_batch_and_gives_same_model(emulator, monkeypatch):
    X, y = make_clusters(4400, 2, column_count=2)
    # This gives two working set sizes.
    X, y = np.r_[X + 9 * y[:, None], X[:600] - 9], np.r_[y, np.full(600, 2)]
    expected = GPUSVC(device="cuda").fit(X, y).dual_coef_
    emulator.release_memory(0)
    monkeypatch.setenv("CUSVM_EMULATED_CAPACITY_BYTES", str(64 << 20))
    assert_array_equal(GPUSVC(device="cuda").fit(X, y).dual_coef_, expected)


def test_kernel_cache_grows_on_demand(emulator):
    X, y = make_clusters(2000, 2, column_count=48)
    X[:, 0] += 60 * y

    def count_allocated_bytes(cache_size):
        emulator.release_memory(0)
        model = GPUSVC(device="cuda", cache_size=cache_size)
        return count_traffic(lambda: model.fit(X, y)).bytes_allocated

    assert 0 < count_allocated_bytes(100) - count_allocated_bytes(1e-6) < 4 * len(X) ** 2 / 3


@pytest.mark.parametrize("multiclass", ["ovo", "tree"])
def test_repeated_call_allocates_nothing(multiclass, emulator):
    X, y = make_clusters(400, 4)
    model = GPUSVC(device="cuda", multiclass=multiclass)
    for call in (
        lambda: model.fit(X, y),
        lambda: model.predict(X),
        lambda: compute_raw_outputs(model, X),
    ):
        call()
        traffic = count_traffic(call)
        assert traffic.launches > 0
        assert traffic.allocations == 0


def test_upload_larger_than_pinned_buffer_is_complete(emulator):
    X = np.random.default_rng(0).normal(size=(3000, 1500))  # larger than the pinned buffer
    X[:, 0] = np.arange(3000)
    model = GPUSVR(kernel="linear", device="cpu").fit(X[:8], X[:8, 0])
    expected = model.predict(X)
    assert_allclose(model.set_params(device="cuda").predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "transform"),
    [
        ("rbf", lambda X: X),
        ("rbf", lambda X: 1e-6 * X),
        ("rbf", lambda X: 1e7 * X),
        # Close rows have the most cancellation.
        ("rbf", lambda X: np.repeat(X[::10], 10, axis=0) + X / 30),
        # Terms of one sign accumulate the truncation error.
        ("poly", lambda X: abs(X) + 3),
        ("poly", lambda X: X * np.logspace(-6, 0, X.shape[1])),
        ("sigmoid", lambda X: X * np.logspace(-5, 0, len(X))[:, None]),
    ],
    ids=["plain", "tiny", "huge", "near", "positive", "uneven columns", "uneven rows"],
)
def test_tensor_core_error_is_within_estimate(kernel, transform, emulator, monkeypatch):
    X, y = make_clusters(300, 2, column_count=200)
    X, y = transform(X), y ^ (np.arange(300) % 3 == 0)
    model = GPUSVC(kernel=kernel, device="cpu").fit(X, y).model_.decision_functions

    def predict_with(module, device_argument, class_name):
        predictor, output = getattr(module, class_name)(device_argument, model, 1), np.empty(len(X))
        predictor.predict(X, output.ctypes.data, False, -1.0, 1)
        return output, predictor.rounding_error

    expected, _ = predict_with(_selection.get_cpu_device().module, "", "Float64Predictor")
    actual, rounding_error = predict_with(emulator, 0, "Float32Predictor")
    assert abs(actual - expected).max() < 2 * rounding_error
    # On compute capability 8.6 the tensor cores are not faster, so they are not used.
    monkeypatch.setenv("CUSVM_EMULATED_CAPABILITY", "86")
    assert predict_with(emulator, 0, "Float32Predictor")[1] < rounding_error
