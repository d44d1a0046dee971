"""Saving and loading models, and converting them to and from scikit-learn."""

import io
import json
import os
import pickle
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVR, from_sklearn, load
from cusvm_plates.engine.devices import _selection
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel

from tests.reference import (
    SVM_TYPES,
    compute_raw_outputs,
    make_clusters,
    make_estimator,
    make_libsvm_estimator,
    make_svm_data,
    to_dense,
)

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
SAMPLE_MODEL_PATH = FIXTURE_DIRECTORY / "iris_tree_v1.svm"


def assert_same_model(actual, expected):
    assert type(actual) is type(expected)
    assert actual.get_params() == expected.get_params()
    for name in dir(expected):
        if (
            name in ("model_", "tree_")
            or not re.fullmatch(r"[a-z]\w*_", name)
            or not hasattr(expected, name)
        ):
            continue
        assert type(getattr(actual, name)) is type(getattr(expected, name)), name
        assert_array_equal(to_dense(getattr(actual, name)), to_dense(getattr(expected, name)), name)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "SVDD"])
def test_save_load_round_trip_preserves_model(svm_type, container, tmp_path):
    X, y = make_svm_data(svm_type, 80)
    model = make_estimator(svm_type).fit(container(X), y)
    model.save(tmp_path / "model")
    assert_same_model(load(tmp_path / "model"), model)
    assert_array_equal(
        compute_raw_outputs(load(tmp_path / "model"), X), compute_raw_outputs(model, X)
    )


def test_save_load_through_unbuffered_pipe():
    model = GPUSVC().fit(*make_clusters(90))
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb", 0) as reader, ThreadPoolExecutor(1) as pool:
        future = pool.submit(load, reader)
        with open(write_descriptor, "wb", 0) as writer:
            model.save(writer)
            assert not writer.closed
        assert_same_model(future.result(), model)


def test_save_load_file_object_from_its_position(tmp_path):
    model, path = GPUSVC().fit(*make_clusters(90)), tmp_path / "model"
    path.write_bytes(b"prefix")
    with open(path, "ab") as stream:
        model.save(stream)
    with open(path, "rb") as stream:
        stream.read(len(b"prefix"))
        assert_same_model(load(stream), model)
        with pytest.raises(ValueError, match=f"Cannot load {re.escape(str(path))}"):
            load(stream)


def test_invalid_file_objects_raise():
    model, stream = GPUSVC().fit(*make_clusters(90)), io.BytesIO()
    for function in (model.save, load):
        for invalid_file in (io.StringIO(), None):
            with pytest.raises(TypeError, match="binary file object"):
                function(invalid_file)
    model.save(stream)
    with pytest.raises(ValueError, match="other data precedes"):
        load(io.BytesIO(2 * stream.getvalue()))


@pytest.mark.parametrize("multiclass", ["ovo", "ovr", "tree"])
def test_save_preserves_feature_names_class_weight_and_probabilities(multiclass, tmp_path):
    X, y = make_clusters(90)
    X, y = pd.DataFrame(X, columns=list("abcdefg京")), np.array(["京", "b", "a"], object)[y]
    model = GPUSVC(multiclass=multiclass, C=np.inf, probability=True, class_weight={"京": 2})
    model.fit(X, y).save(tmp_path / "model")
    assert_same_model(load(tmp_path / "model"), model)
    assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_save_supports_no_support_vectors_and_precomputed_kernel(tmp_path):
    X, y = make_clusters(50)
    for model, rows in ((GPUSVR(epsilon=9), X), (GPUSVC(kernel="precomputed"), rbf_kernel(X))):
        model.fit(rows, y).save(tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").predict(rows), model.predict(rows))


@pytest.mark.parametrize("version", [1, 2])
def test_load_supports_every_format_version(version):
    model = load(FIXTURE_DIRECTORY / f"iris_tree_v{version}.svm")
    rows = load_iris().data[[0, 70, 120]]
    expected = json.loads((FIXTURE_DIRECTORY / f"iris_tree_v{version}.json").read_text())
    assert_array_equal(
        model.predict(rows), model.classes_[np.argmax(expected["decision_function"], axis=1)]
    )
    assert_allclose(model.decision_function(rows), expected["decision_function"], atol=1e-9)
    assert_allclose(model.predict_proba(rows), expected["predict_proba"], atol=1e-9)


def test_gpu_model_loads_without_gpu(emulator, monkeypatch, tmp_path):
    X, y = make_clusters(90)
    model = GPUSVC(device="cuda").fit(X, y)
    expected = model.predict(X)
    model.save(tmp_path / "model")
    pickled = pickle.dumps(model)
    monkeypatch.setattr(_selection, "load_cuda_module", lambda: None)
    assert_array_equal(load(tmp_path / "model").predict(X), expected)
    assert_array_equal(pickle.loads(pickled).predict(X), expected)


def test_failed_save_keeps_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError("disk full")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        load(SAMPLE_MODEL_PATH).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def modify_archive(tmp_path, name, value):
    """Return the path of a copy of the sample model with the array or field `name` replaced."""
    with (
        zipfile.ZipFile(SAMPLE_MODEL_PATH) as source,
        zipfile.ZipFile(tmp_path / "bad.svm", "w") as target,
    ):
        members = {member: source.read(member) for member in source.namelist()}
        if f"{name}.npy" in members:
            np.save(buffer := io.BytesIO(), value)
            members[f"{name}.npy"] = buffer.getvalue()
        else:
            members["header.json"] = json.dumps(json.loads(members["header.json"]) | {name: value})
        for member, content in members.items():
            target.writestr(member, content)
    return tmp_path / "bad.svm"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("version", 4),
        ("estimator", "os.system"),
        ("parameters", {"colour": 1}),
        ("gamma", "big"),
        ("kernel", "cubic"),
        ("multiclass", "all"),
        ("children", [[0, 0], [1, 1]]),
        ("children", [[-1, 1], [-1, -2]]),
        ("n_support", [10**6, 0, 0]),
        ("support", [-1]),
        ("dual_coef", [[1.0]]),
        ("intercept", [np.nan, 0]),
        ("classes", np.array([print, 1, 2])),
    ],
)
def test_load_invalid_field_error_names_field(name, value, tmp_path):
    with pytest.raises(ValueError, match=rf"bad\.svm: .*{name}"):
        load(modify_archive(tmp_path, name, value))


@settings(max_examples=300)
@given(offset_fraction=st.floats(0, 0.9999), byte=st.integers(0, 255), truncate=st.booleans())
def test_load_corrupt_file_raises_or_returns_same_model(offset_fraction, byte, truncate, tmp_path):
    content = bytearray(SAMPLE_MODEL_PATH.read_bytes())
    offset = int(offset_fraction * len(content))
    content[offset : None if truncate else offset + 1] = [byte]
    (tmp_path / "bad.svm").write_bytes(content)
    try:
        model = load(tmp_path / "bad.svm")
    except ValueError as error:
        model = str(error)
    if isinstance(model, str):
        assert "bad.svm" in model
    else:
        assert_same_model(model, load(SAMPLE_MODEL_PATH))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("svm_type", SVM_TYPES)
def test_conversion_in_both_directions_preserves_outputs(svm_type, class_count, container, device):
    X, y = make_svm_data(svm_type, 90, class_count=class_count)
    X, options = container(X), {"probability": True} if svm_type.endswith("C") else {}
    sklearn_model, model = (
        make_libsvm_estimator(svm_type, **options).fit(X, y),
        make_estimator(svm_type, **options).fit(X, y),
    )
    for original, converted in (
        (sklearn_model, from_sklearn(sklearn_model, device=device)),
        (model, model.to_sklearn()),
    ):
        assert type(converted).__module__.split(".")[0] != type(original).__module__.split(".")[0]
        assert_allclose(
            compute_raw_outputs(converted, X), compute_raw_outputs(original, X), atol=1e-9
        )
        if options:
            assert_array_equal(converted.predict(X), original.predict(X))
            assert_allclose(converted.predict_proba(X), original.predict_proba(X), atol=1e-9)


def test_converted_model_exports_to_onnx():
    skl2onnx = pytest.importorskip("skl2onnx")
    X, y = make_clusters(90)
    model = GPUSVC().fit(X, y)
    graph = skl2onnx.to_onnx(model.to_sklearn(), X[:1].astype(np.float32)).graph
    (node,) = (node for node in graph.node if node.op_type == "SVMClassifier")
    attributes = {attribute.name: attribute.floats for attribute in node.attribute}
    assert_allclose(attributes["coefficients"], model.dual_coef_.ravel(), atol=1e-6)


def test_unsupported_save_or_conversion_raises(tmp_path):
    X, y = make_clusters(50)
    with pytest.raises(ValueError, match="callable kernel"):
        GPUSVC(kernel=rbf_kernel).fit(X, y).save(tmp_path / "model")
    with pytest.raises(ValueError, match="no such model"):
        GPUSVC(multiclass="tree").fit(X, y).to_sklearn()


@pytest.mark.parametrize("svm_type", ["SVR", "NuSVR", "OneClassSVM"])
def test_from_sklearn_ignores_uninitialized_n_support(svm_type):
    X, y = make_svm_data(svm_type, 60)
    sklearn_model = make_libsvm_estimator(svm_type).fit(sp.csr_matrix(X), y)
    sklearn_model._n_support[:] = -12345
    assert from_sklearn(sklearn_model).n_support_.tolist() == [len(sklearn_model.support_)]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("name", ["intercept_", "dual_coef_", "probA_", "classes_"])
def test_assigned_attribute_affects_predictions_and_saved_file(name, class_count, tmp_path):
    X, y = make_clusters(90, class_count)
    model = GPUSVC(probability=True).fit(X, y)

    def compute_predictions(model):
        return np.c_[model.predict(X), model.predict_proba(X)]

    before, new_value = compute_predictions(model), 2 * getattr(model, name)
    with pytest.raises(ValueError, match="read-only"):
        getattr(model, name)[0] = 1
    setattr(model, name, new_value)
    model.save(tmp_path / "model")
    assert_array_equal(getattr(model, name), new_value)
    assert not np.allclose(compute_predictions(model), before)
    assert_array_equal(compute_predictions(model), compute_predictions(load(tmp_path / "model")))
    with pytest.raises(AttributeError, match="cannot be assigned"):
        model.support_vectors_ = X
