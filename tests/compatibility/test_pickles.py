"""The pickles of commit 0b94440 load, and a new pickle holds a versioned model."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from cusvm_plates import GPUSVC
from numpy.testing import assert_allclose, assert_array_equal

from tests.conftest import FIXTURE_DIRECTORY
from tests.reference import make_clusters

RENAMED_METHODS = {"decision": "compute_decision_function"}  # of the engine's Model

with zipfile.ZipFile(FIXTURE_DIRECTORY / "pickles_v1.zip") as file:
    RECORDS = json.loads(file.read("expected.json"))
    PICKLES = {name: file.read(f"{name}.pickle") for name in RECORDS}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", RECORDS)
def test_first_release_pickle_gives_recorded_output(name):
    unpickled = pickle.loads(PICKLES[name])
    for model in (unpickled, pickle.loads(pickle.dumps(unpickled))):
        for method, expected in RECORDS[name]["answers"].items():
            actual = getattr(model, RENAMED_METHODS.get(method, method))(
                np.array(RECORDS[name]["rows"])
            )
            if actual.dtype.kind == "f":
                assert_allclose(actual, expected, atol=1e-9)
            else:
                assert_array_equal(actual, expected)
    if name == "unfitted":
        assert unpickled.get_params() == GPUSVC(C=3).get_params()


def test_pickle_holds_versioned_file_contents():
    X, y = make_clusters(90)
    model = GPUSVC().fit(X, y)
    model.predict(X)
    assert pickle.dumps(model).count(b"cusvm_plates") == 1  # the estimator's own class
    state = model.__getstate__()
    assert state["_model"]["header"] == model.to_archive().header
    state["_model"]["version"] = 99
    with pytest.raises(ValueError, match="Upgrade"):
        GPUSVC().__setstate__(state)
