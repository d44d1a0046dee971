"""An out-of-core fit must equal the in-memory fit. The tests lower the size thresholds."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVDD, GPUSVR, GPUNuSVC, engine, load
from cusvm_plates.engine import _matrix_utils
from cusvm_plates.engine.out_of_core import _margins, _training_loop
from cusvm_plates.svm import _partitioning
from joblib import Parallel, delayed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from tests.reference import check_kkt_conditions, compute_raw_outputs

pytestmark = pytest.mark.usefixtures("small_partitions")


def make_byte_data(row_count=4000, class_count=2, seed=0):
    """Return uint8 rows in slightly overlapping classes, or a smooth target if class_count=0."""
    rng = np.random.default_rng(seed)
    y = rng.integers(max(class_count, 1), size=row_count)
    centres = np.random.default_rng(7).uniform(60, 200, (max(class_count, 1), 6))
    X = (centres[y] + rng.normal(0, 20, (row_count, 6))).clip(0, 255).astype(np.uint8)
    return X, y if class_count else np.sin(X[:, 0] / 20) + rng.normal(0, 0.05, row_count)


@pytest.fixture
def to_memmap(tmp_path):
    def save_and_map(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return save_and_map


def assert_same_model(model, in_memory_model, X):
    assert model._gamma == pytest.approx(in_memory_model._gamma, rel=1e-12)
    assert model.optimality_gap_ < model.tol
    assert (model.shape_fit_, model.fit_status_) == (in_memory_model.shape_fit_, 0)
    assert_allclose(
        compute_raw_outputs(model, X), compute_raw_outputs(in_memory_model, X), atol=20 * model.tol
    )
    assert_array_equal(model.support_vectors_, X[model.support_])


@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (2, {}),
        (2, {"kernel": "poly", "coef0": 1}),
        (2, {"kernel": "sigmoid", "gamma": 1e-6, "C": 10}),
        (2, {"kernel": "linear", "C": 0.001}),
        (2, {"kernel": "chi2"}),
        (2, {"kernel": "intersection", "C": 0.01}),
        (2, {"kernel": "tanimoto", "C": 10}),
        (4, {"class_weight": "balanced"}),
        (4, {"class_weight": {0: 3, 2: 0}}),
        (4, {"multiclass": "ovr"}),
        (5, {"multiclass": "tree"}),
        (0, {}),
        (0, {"epsilon": 5}),
    ],
    ids=str,
)
def test_memmap_sorted_by_class_with_weights_matches_in_memory_fit(
    class_count, options, to_memmap, capsys
):
    X, y = make_byte_data(class_count=class_count)
    X, y = X[np.argsort(y)], np.sort(y)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 2], len(y))
    in_memory_model = (GPUSVC if class_count else GPUSVR)(tol=1e-4, **options).fit(X, y, weights)
    model = clone(in_memory_model).set_params(verbose=True).fit(to_memmap(X), y, weights)
    candidate_counts = re.findall(
        r"Pass \d+: ([\d,]+) candidates.* violators", capsys.readouterr().err
    )
    assert len(candidate_counts) > 1
    assert max(int(count.replace(",", "")) for count in candidate_counts) < 0.6 * len(y)
    assert_same_model(model, in_memory_model, X)
    if class_count:
        assert_array_equal(model.class_weight_, in_memory_model.class_weight_)


def test_optimality_gap_covers_all_rows(to_memmap, device, tmp_path):
    X, y = make_byte_data(1500, class_count=3)
    model = GPUSVC(C=10, device=device).fit(to_memmap(X), y)
    assert model.device_.startswith(device)
    assert check_kkt_conditions(model, X, y)[1] - 1e-9 <= model.optimality_gap_ < model.tol
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("seed", range(4))
def test_fit_with_few_candidates_converges(seed, kernel, to_memmap, monkeypatch):
    """With few candidates the margin often moves past them, which the drift bound must detect."""
    monkeypatch.setattr(_training_loop, "NEAR_MARGIN_RATIO", 0.1 * seed)
    monkeypatch.setattr(_training_loop, "MIN_NEAR_MARGIN_ROWS", 5)
    monkeypatch.setattr(_training_loop, "MIN_EXPECTED_PASS_ROWS", 10)
    X, y = make_byte_data(class_count=3, seed=seed)
    model = GPUSVC(C=30, kernel=kernel).fit(to_memmap(X), y)
    assert check_kkt_conditions(model, X, y)[1] - 1e-9 <= model.optimality_gap_ < model.tol


def test_drift_bound_covers_change_in_decision_values():
    X, y = make_byte_data(600, class_count=3)
    before, after = (GPUSVC(C=C, decision_function_shape="ovo").fit(X, y) for C in (1, 1.2))
    change = abs(before.decision_function(X) - after.decision_function(X)).max()
    assert change < _margins.compute_drift_bound(before.model_, after.model_, 1.0) < 10 * change
    assert _margins.compute_drift_bound(before.model_, before.model_, 1.0) == 0


def test_fit_finds_singleton_class_and_distant_cluster(to_memmap):
    X, y = make_byte_data()
    X[1234], X[3001:3004], y[3001:3004] = 0, 255, 0
    y = np.array(["car", "van", "bus"], object)[np.where(np.arange(len(y)) == 1234, 2, y)]
    model = GPUSVC(C=100).fit(to_memmap(X), y)
    assert model.predict(X[[1234, 3002]]).tolist() == ["bus", "car"]
    assert_same_model(model, GPUSVC(C=100).fit(X, y), X)


@pytest.mark.parametrize("class_count", [2, 3])
def test_probabilities_match_in_memory_fit(class_count, to_memmap):
    X, y = make_byte_data(6000, class_count)
    y[::50] = 0
    in_memory_model = GPUSVC(probability=True, random_state=0).fit(X, y)
    actual, expected = (
        clone(in_memory_model).fit(to_memmap(X), y).predict_proba(X),
        in_memory_model.predict_proba(X),
    )
    assert abs(actual - expected).mean() < 0.01


def test_max_iter_counts_steps_of_all_passes(to_memmap):
    X, y = make_byte_data(class_count=3)
    with pytest.warns(ConvergenceWarning, match="max_iter=30"):
        model = GPUSVC(max_iter=30).fit(to_memmap(X), y)
    assert (model.fit_status_, model.n_iter_.max()) == (1, 30)
    assert model.tol < check_kkt_conditions(model, X, y)[1] <= model.optimality_gap_


def test_warm_start_saves_steps(to_memmap):
    X, y = make_byte_data(class_count=3)
    model = GPUSVC(warm_start=True).fit(to_memmap(X), y)
    step_count = model.n_iter_.sum()
    assert_same_model(model.fit(to_memmap(X), y), GPUSVC().fit(X, y), X)
    assert model.n_iter_.sum() < step_count / 2


def test_too_many_support_vectors_raise_after_first_pass(to_memmap, monkeypatch, capsys):
    X, y = make_byte_data(20_000)
    monkeypatch.setattr(_training_loop, "get_free_memory", lambda: 1_000_000)
    with pytest.raises(MemoryError, match="support vectors") as error_info:
        GPUSVC(verbose=True).fit(to_memmap(X), np.random.default_rng(0).permutation(y))
    assert int(re.findall(r"about ([\d,]+)", str(error_info.value))[0].replace(",", "")) > 12_000
    assert capsys.readouterr().err.count("Pass") == 1


def test_invalid_values_in_last_partition_raise(to_memmap):
    X, y = make_byte_data()
    X, is_last = X.astype(np.float32), np.arange(len(y)) == len(y) - 1
    for fit_arguments, message in [
        ((np.where(is_last[:, None], np.nan, X), y), "X contains NaN"),
        ((X, np.where(is_last, np.nan, y)), "y contains NaN"),
        ((X, y + is_last / 2), "Unknown label type"),
        ((X, y, np.where(is_last, np.inf, 1)), "sample_weight contains infinity"),
        ((X, y, np.zeros(len(y))), "weights"),
        ((X, y[1:]), "inconsistent numbers"),
        ((X, y * 0), "number of classes"),
        ((X, None), "requires y"),
    ]:
        with pytest.raises(ValueError, match=message):
            GPUSVC().fit(to_memmap(fit_arguments[0]), *fit_arguments[1:])


def test_unsupported_estimators_report_loading_memmap(to_memmap, monkeypatch):
    X, y = make_byte_data(1200)
    with pytest.warns(UserWarning, match="needs all its rows in memory"):
        assert GPUNuSVC().fit(to_memmap(X), y).score(X, y) > 0.9
    monkeypatch.setattr(_partitioning, "get_free_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="GB are free"):
        GPUSVDD().fit(to_memmap(X))


def test_memmap_is_fitted_whole_only_if_memory_allows(to_memmap, monkeypatch):
    monkeypatch.undo()
    X = to_memmap(np.zeros((200_000, 25), np.uint8))  # an in-memory fit needs 60 MB
    for rows, cache_size, free_bytes, expected in [
        (X, "auto", 1e9, False),
        (X, 200, 1e9, False),
        (X, 20, 1e9, True),
        (X, "auto", 1e8, True),
        (X.reshape(50_000, -1), 20, 1e9, False),
        (X.reshape(50_000, -1), 200, 1e8, True),
        (X.reshape(1_000_000, -1), "auto", 1e12, True),
    ]:
        monkeypatch.setattr(_partitioning, "get_free_memory", lambda value=free_bytes: value)
        assert _partitioning.is_out_of_core(rows, cache_size) == expected


def test_joblib_memmap_is_not_treated_as_out_of_core(to_memmap):
    def inspect_input(X):
        return type(X), _partitioning.is_out_of_core(X, cache_size=1)

    X = np.zeros((200_000, 25), np.uint8)
    inputs = [X, to_memmap(X)[10:]]
    assert Parallel(2)(map(delayed(inspect_input), inputs)) == [
        (np.memmap, False),
        (np.memmap, True),
    ]


CONTAINERS = [np.asarray, np.asfortranarray, pd.DataFrame, np.ndarray.tolist, sp.csr_array]


@pytest.mark.parametrize("container", CONTAINERS, ids=lambda container: container.__name__)
def test_prediction_converts_input_in_batches(container, monkeypatch):
    X, y = make_byte_data(300, class_count=3)
    X = np.tile(X, 20)
    model = GPUSVC(probability=True).fit(sp.csr_array(X), y.astype(str))
    X_large = np.tile(X, (10, 1))
    methods = model.predict, model.decision_function, model.predict_proba
    expected = [method(X_large.astype(float)) for method in methods]
    for module in (engine, _matrix_utils):
        monkeypatch.setattr(module, "MAX_BATCH_VALUES", 20_000)
    X_converted = container(X_large)
    for method, expected_output in zip(methods, expected, strict=True):
        assert_array_equal(method(X_converted), expected_output)
    tracemalloc.start()
    model.predict(X_converted)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X_large.size * 3


def test_dask_is_imported_lazily_and_config_is_unchanged():
    script = """
import sys, cusvm_plates
model = cusvm_plates.GPUSVC()
model.fit([[0], [1]], [0, 1]).score([[0]], [0])
assert "dask" not in sys.modules

import dask.array
model.fit(dask.array.eye(2), [0, 1])
import distributed
assert dask.config.get("distributed.admin.large-graph-warning-threshold") != "1 PB"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
