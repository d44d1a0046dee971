"""The pickles and model files of commit 8a8a870 load, and compute the outputs that they did."""

import io
import json
import pickle
import zipfile

import cv2
import numpy as np
import pytest
from cusvm_plates import GPUSVR, GPULinearSVC, GPULinearSVR

from tests.compatibility.samples import (
    FIXTURE_DIRECTORY,
    LOADERS,
    X,
    compute_output,
    make_samples,
    y,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

RELEASE = zipfile.Path(FIXTURE_DIRECTORY / "release_8a8a870.zip")
EXPECTED_OUTPUTS = json.loads((RELEASE / "outputs.json").read_text())
MODEL_FILES = {path.name: path for path in (RELEASE / "models").iterdir()}
JPEG = np.frombuffer((RELEASE / "photo.jpg").read_bytes(), np.uint8)
IMAGE = cv2.imdecode(JPEG, cv2.IMREAD_COLOR)


@pytest.fixture(scope="module")
def released_samples():
    return pickle.loads((RELEASE / "samples.pickle").read_bytes())


def assert_same_output(actual, expected):
    """Compare nested values. Floats may differ by the rounding of another instruction set."""
    if isinstance(expected, dict):
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same_output(actual_item, expected_item)
    else:
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_released_pickle_gives_recorded_output(name, released_samples):
    sample = released_samples[name]
    for copy in (sample, pickle.loads(pickle.dumps(sample))):
        assert_same_output(compute_output(copy, IMAGE), EXPECTED_OUTPUTS[name])


@pytest.mark.parametrize("filename", MODEL_FILES)
def test_released_model_file_gives_recorded_output(filename, tmp_path):
    name, file_format = filename.split(".")
    (tmp_path / filename).write_bytes(MODEL_FILES[filename].read_bytes())
    model = LOADERS[file_format](tmp_path / filename)
    assert_same_output(compute_output(model, IMAGE), EXPECTED_OUTPUTS[name])


def test_new_pickles_name_only_public_modules():
    modules = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    unreleased = GPULinearSVC().fit(X, y), GPULinearSVR().fit(X, y), GPUSVR().fit(X, X)
    RecordingUnpickler(io.BytesIO(pickle.dumps([make_samples(IMAGE), *unreleased]))).load()
    package_modules = {module for module in modules if module.startswith("cusvm_plates")}
    assert "cusvm_plates" in package_modules
    assert {module for module in package_modules if "._" in module} == set()
