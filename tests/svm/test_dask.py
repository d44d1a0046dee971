"""Out-of-core fits and lazy predictions on Dask collections."""

import itertools
import os
import signal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVDD, GPUSVR, GPUNuSVC, GPUOneClassSVM
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from tests.conftest import start_local_cluster
from tests.svm.test_out_of_core import assert_same_model, make_byte_data

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.usefixtures("small_partitions")

FEATURES = list("abcdef")


def make_unreadable_array(shape=(50, 6)):
    def raise_on_read(chunk):
        raise AssertionError("the data was read")

    return da.zeros(shape, chunks=20).map_blocks(raise_on_read, meta=np.empty((0,) * len(shape)))


@pytest.mark.parametrize("class_count", [0, 3])
def test_fit_is_independent_of_chunking(class_count):
    X, y = make_byte_data(2000, class_count)
    weights = np.arange(len(y)) % 3
    in_memory_model = (GPUSVC if class_count else GPUSVR)(tol=1e-4).fit(X, y, weights)
    uneven_chunks = da.from_array(X, ((0, 1, 1200, 0, 799, 0), (4, 2)))
    unknown_chunks = dd.from_array(X, 700).to_dask_array()
    for fit_arguments in [
        (uneven_chunks, da.from_array(y, 130), weights.tolist()),
        (unknown_chunks, y, da.from_array(weights, 2000)),
    ]:
        assert_same_model(clone(in_memory_model).fit(*fit_arguments), in_memory_model, X)


def test_fit_sparse_chunks_matches_dense_fit():
    X, y = make_byte_data(2000)
    X = X * (X > 120)
    model = GPUSVC().fit(da.from_array(X, (700, -1)).map_blocks(sp.csr_array), y)
    assert sp.issparse(model.support_vectors_)
    assert_allclose(model.decision_function(X), GPUSVC().fit(X, y).decision_function(X), atol=0.01)


@pytest.mark.parametrize("row_count", [150, 2000], ids=["sample only", "multiple passes"])
@pytest.mark.parametrize("label_dtype", ["str", "category"])
def test_fit_dataframe_matches_pandas_fit(label_dtype, row_count):
    X, y = make_byte_data(row_count, class_count=3)
    table = pd.DataFrame(X, columns=list("abcdef"))
    table["vehicle_type"] = pd.Series(np.array(["van", "car", "bus"])[y], dtype=label_dtype)
    frame, columns = dd.from_pandas(table, npartitions=3), list("abcdef")
    in_memory_model = GPUSVC(class_weight={"bus": 2}).fit(table[columns], table.vehicle_type)
    model = clone(in_memory_model).fit(frame[columns], frame.vehicle_type)
    assert model.feature_names_in_.tolist() == columns
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert_array_equal(
        model.predict(frame[columns]).compute(), in_memory_model.predict(table[columns])
    )
    assert model.score(frame[columns], frame.vehicle_type) == in_memory_model.score(
        table[columns], table.vehicle_type
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[columns[::-1]])


def test_fit_invalid_arguments_raise_before_reading_data():
    y = np.arange(50) % 2
    for model, fit_arguments, message in [
        (GPUNuSVC(), (make_unreadable_array(), y), "only GPUSVC and GPUSVR"),
        (GPUOneClassSVM(), (make_unreadable_array(),), "X.compute"),
        (GPUSVC(kernel="precomputed"), (make_unreadable_array((50, 50)), y), "built-in kernel"),
        (GPUSVC(kernel=rbf_kernel), (make_unreadable_array(), y), "built-in kernel"),
        (GPUSVCCV(), (make_unreadable_array(), y), "Search on a sample"),
        (GPUSVC(), (make_unreadable_array().to_delayed()[0, 0], y), "2D"),
        (GPUSVC(C=-1), (make_unreadable_array(), y), "'C' parameter"),
        (GPUSVC(device="tpu"), (make_unreadable_array(), y), "device must be"),
        (GPUSVC(), (make_unreadable_array(), y[1:]), "inconsistent numbers"),
        (GPUSVC(), (make_unreadable_array((50,)), y), "2D"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*fit_arguments)


@pytest.mark.parametrize("row_count", [150, 2000], ids=["sample only", "multiple passes"])
@pytest.mark.parametrize("changed_input", ["X", "sparse X", "y", "weights"])
def test_fit_two_rows_swapped_between_passes_raises(changed_input, row_count):
    X, y = make_byte_data(row_count)
    y[11:13] = 0, 1
    inputs = {
        "X": X / X.sum(axis=1, keepdims=True),
        "y": np.array(["car", "van"], object)[y],
        "weights": y + 1.0,
    }
    read_counter = itertools.count()

    def swap_rows(chunk):
        chunk = chunk.copy()
        if next(read_counter):
            chunk[[11, 12]] = chunk[[12, 11]]
        return sp.csr_array(chunk) if changed_input == "sparse X" else chunk

    inputs = {name: da.from_array(array, -1) for name, array in inputs.items()}
    name = changed_input.split()[-1]
    inputs[name] = inputs[name].map_blocks(swap_rows, meta=inputs[name]._meta)
    with pytest.raises(ValueError, match="changed between two passes"):
        GPUSVC().fit(*inputs.values())


def make_table(row_count=400):
    X, y = make_byte_data(row_count, class_count=3)
    rng = np.random.default_rng(0)
    return pd.DataFrame(X, columns=FEATURES).assign(
        y=y, weight=rng.uniform(0.5, 2, row_count), key=rng.integers(7, size=row_count)
    )


def permute_randomly(frame):
    return frame.map_partitions(lambda rows: rows.sample(frac=1).reset_index(drop=True))


def merge_lookup(frame):
    lookup = dd.from_pandas(pd.DataFrame({"key": range(7), "site": range(7)}), npartitions=2)
    return frame.merge(lookup, on="key", broadcast=False)


SHUFFLES = {
    "sort": lambda frame: frame.sort_values("key"),
    "shuffle": lambda frame: frame.shuffle("key", ignore_index=True),
    "merge": merge_lookup,
}


@pytest.mark.parametrize("shuffle_name", SHUFFLES)
def test_shuffled_frame_stays_aligned(shuffle_name):
    table = make_table()
    frame = SHUFFLES[shuffle_name](dd.from_pandas(table, 3))
    inputs = table[FEATURES], table.y, table.weight
    model = GPUSVC(tol=1e-4, probability=True).fit(*inputs)
    X, y, weights = frame[FEATURES], frame.y, frame.weight
    for lazy_inputs in [(X, y, weights), (X, y.values, weights.values)]:
        assert model.score(*lazy_inputs) == pytest.approx(model.score(*inputs))
    assert_allclose(
        GPUSVC(tol=1e-4).fit(X, y.values, weights).decision_function(inputs[0]),
        model.decision_function(inputs[0]),
        atol=0.01,
    )
    scored = frame.assign(label=model.predict(X), p=model.predict_proba(X)[:, 1])
    actual = scored[["weight", "label", "p"]].compute().sort_values("weight")
    preview = scored.head(20)
    assert_array_equal(preview.label, model.predict(preview[FEATURES]))
    rows = table.sort_values("weight")[FEATURES]
    assert_array_equal(actual.label, model.predict(rows))
    assert_allclose(actual.p, model.predict_proba(rows)[:, 1], atol=1e-6)


def test_local_targets_need_a_defined_row_order():
    table = make_table()
    frame, model = dd.from_pandas(table, 3), GPUSVR().fit(table[FEATURES], table.y)
    X, y = frame.sort_values("weight")[FEATURES], table.sort_values("weight").y
    assert model.score(X, y) == pytest.approx(model.score(table[FEATURES], table.y))
    for method in (model.score, model.fit):
        with pytest.raises(ValueError, match="rows do not correspond"):
            method(frame.shuffle("key")[FEATURES], y)


@pytest.mark.parametrize("shuffle_method", ["disk", "tasks"])
def test_parquet_columns_with_different_partitions_are_right_or_raise(shuffle_method, tmp_path):
    """Dask merges the partitions of a Parquet data set according to the columns that it reads."""
    table = make_table()
    dd.from_pandas(table, 5).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path).sort_values("key", shuffle_method=shuffle_method)
    model = GPUSVC().fit(table[FEATURES], table.y)
    expected = model.score(table[FEATURES], table.y)
    assert model.score(frame[FEATURES], frame.y) == expected
    scored = frame.assign(label=model.predict(frame[FEATURES]))
    assert (scored.label == scored.y).mean().compute() == expected
    with pytest.raises(ValueError, match="rows do not correspond"):
        model.score(frame[FEATURES], frame.y.values)


def test_score_of_random_graph_is_right_or_raises():
    table = make_table()
    frame, model = permute_randomly(dd.from_pandas(table, 3)), GPUSVR()
    expected = pytest.approx(model.fit(table[FEATURES], table.y).score(table[FEATURES], table.y))
    assert model.score(frame[FEATURES], frame.y) == expected
    with pytest.warns(UserWarning, match="feature names"):
        assert model.score((array := frame.values)[:, :6], array[:, 6]) == expected
    with pytest.raises(ValueError, match="changed between two runs"):
        model.score(frame[FEATURES], frame.y.values)


def test_frame_predictions_are_arrays_and_columns():
    table = make_table(100)
    model, frame = GPUSVDD().fit(table[FEATURES]), dd.from_pandas(table, 3).sort_values("weight")
    rows, X = table.sort_values("weight")[FEATURES], frame[FEATURES]
    for function in (model.predict, lambda X: np.exp(1 - model.distance(X)).round(2) > 1):
        lazy, expected = function(X), function(rows)
        assert isinstance(lazy, da.Array)
        assert_array_equal(np.concatenate([lazy, lazy.copy()]), np.tile(expected, 2))
        assert_array_equal(frame.assign(value=lazy).value.compute(), expected)
    assert_array_equal(
        (model.predict(X) == frame.y).compute(), model.predict(rows) == frame.y.compute()
    )
    with pytest.raises(ValueError, match="3 partitions to a data frame with 1"):
        frame.repartition(npartitions=1).assign(label=model.predict(X))


@pytest.mark.parametrize("label_dtype", ["Int64", "string", "category"])
def test_nullable_columns_and_empty_partitions(label_dtype, tmp_path):
    table = make_table(300).astype({"a": "Int64", "b": "Float32", "c": "uint8[pyarrow]"})
    table["y"] = table.y.astype(label_dtype)
    table["key"] = np.arange(len(table))
    frame, table = dd.from_pandas(table, 3), table[table.key >= 100]
    frame = frame[frame.key >= 100]
    model = GPUSVC().fit(frame[FEATURES], frame.y)
    expected = GPUSVC().fit(table[FEATURES], table.y).predict(table[FEATURES])
    assert model.score(frame[FEATURES], frame.y) == np.mean(expected == table.y)
    frame.assign(predicted=model.predict(frame[FEATURES])).to_parquet(tmp_path)
    assert_array_equal(pd.read_parquet(tmp_path).predicted, expected)
    scored = frame.map_partitions(lambda rows: rows.assign(label=model.predict(rows[FEATURES])))
    assert_array_equal(scored.label.compute(), expected)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(frame[FEATURES]._meta_nonempty)


def test_dask_backed_xarray_matches_numpy():
    xr = pytest.importorskip("xarray")
    X, y = make_byte_data(400)
    lazy_X, lazy_y = xr.DataArray(X).chunk({"dim_0": 150, "dim_1": 4}), xr.DataArray(y).chunk(90)
    model = GPUSVC().fit(lazy_X, lazy_y)
    assert_same_model(model, GPUSVC().fit(X, y), X)
    assert_array_equal(model.predict(lazy_X).compute(), model.predict(X))
    assert model.score(lazy_X, lazy_y) == model.score(X, y)


@pytest.mark.parametrize(
    ("model", "method_names"),
    [
        (GPUSVC(probability=True), "predict decision_function predict_proba predict_log_proba"),
        (GPUSVC(kernel=rbf_kernel, decision_function_shape="ovo"), "predict decision_function"),
        (GPUSVR(), "predict"),
        (GPUSVDD(), "predict score_samples distance"),
    ],
    ids=["SVC", "callable", "SVR", "SVDD"],
)
def test_predictions_are_lazy(model, method_names):
    X, y = make_byte_data(200, class_count=4)
    X = X / 100
    for name in method_names.split():
        method = getattr(model.fit(X, y), name)
        assert isinstance(method(make_unreadable_array()), da.Array)
        expected, actual = method(X), method(da.from_array(X, ((120, 0, 80), (3, 3))))
        model.fit(X[:50], y[:50])
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert_allclose(actual.compute(), expected, atol=1e-9)
        assert_array_equal(method(X[:0]), expected[:0], strict=True)
    with pytest.raises(ValueError, match=r"features|dimension"):
        np.asarray(model.predict(da.ones((5, 3))))


def test_fit_on_cluster_survives_shuffle_and_worker_loss(tmp_path, monkeypatch):
    """The cases share one test, because starting the cluster takes longer than all of them."""
    from cusvm_plates.engine.out_of_core import _training_loop

    X, y = make_byte_data(class_count=3)
    in_memory_model, client_pid = GPUSVC(tol=1e-4).fit(X, y), os.getpid()

    def assert_on_worker(chunk):
        assert os.getpid() != client_pid
        return chunk

    with start_local_cluster() as client:
        table = make_table()
        frame = dd.from_pandas(table, 3).shuffle("key", ignore_index=True)
        model = GPUSVC().fit(frame[FEATURES], frame.y)
        assert model.score(frame[FEATURES], frame.y) == model.score(table[FEATURES], table.y) > 0.95
        frame = permute_randomly(dd.from_pandas(table, 3))
        assert GPUSVC().fit(frame[FEATURES], frame.y).score(table[FEATURES], table.y) > 0.95
        with pytest.raises(ValueError, match="changed between two passes"):
            GPUSVC().fit(frame[FEATURES], frame.y.values)

        def kill_worker(fit, message):
            if fit.pass_count == 2:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
                messages_at_kill.append(message)

        messages_at_kill = []
        monkeypatch.setattr(_training_loop._TrainingLoop, "_log", kill_worker)
        chunks = da.from_array(X, (400, -1)).map_blocks(assert_on_worker, meta=X[:0])
        model = clone(in_memory_model).fit(chunks, y)
        assert messages_at_kill
        assert_same_model(model, in_memory_model, X)
        assert_array_equal(model.predict(chunks).compute(), model.predict(X))
