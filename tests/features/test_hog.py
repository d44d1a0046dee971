import pickle

import numpy as np
import pytest
from cusvm_plates import GPUSVC, HOG
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from tests.features.reference import compute_reference_hog

NORM_COEFFICIENTS = {"local": (1, 0.5, 1e-12), "global": (0, 1, 1e-12), "none": (0, 0, 1)}
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 21, 35), np.uint8)


@pytest.mark.parametrize(
    ("bins", "cell_size", "signed", "norm"),
    [
        (12, 4, True, "local"),
        (9, 6, False, "local"),
        (1, 1, True, "global"),
        (2, 5, False, "none"),
        (36, 3, True, "local"),
        (64, 21, False, "global"),
    ],
)
def test_hog_matches_reference_implementation(bins, cell_size, signed, norm, backend):
    actual = HOG(
        bins=bins, cell_size=cell_size, signed=signed, norm=norm, device=backend
    ).transform(IMAGES)
    expected = np.array(
        [
            compute_reference_hog(image, bins, cell_size, signed, *NORM_COEFFICIENTS[norm])[
                0
            ].ravel()
            for image in IMAGES
        ]
    )
    assert actual.dtype == np.float32
    assert_allclose(actual**2, expected**2, rtol=2e-3, atol=2e-5)


def test_hog_ignores_brightness_and_contrast_and_is_zero_for_blank_image():
    assert_allclose(HOG().transform(IMAGES / 255 + 3) ** 2, HOG().transform(IMAGES) ** 2, atol=1e-4)
    assert not HOG().transform(np.full((1, 8, 8), 7)).any()


def test_hog_on_flat_list_or_colour_input_gives_same_features():
    expected = HOG().transform(IMAGES)
    assert_array_equal(HOG(image_shape=(21, 35)).transform(IMAGES.reshape(3, -1)), expected)
    assert_array_equal(HOG().transform(list(IMAGES)), expected)
    assert_allclose(HOG().transform(np.stack([IMAGES] * 3, axis=3)) ** 2, expected**2, atol=1e-4)


def test_hog_in_pipeline_classifies_digits_and_pickles():
    digits = load_digits()
    model = make_pipeline(HOG(cell_size=2), GPUSVC())
    assert cross_val_score(clone(model), digits.images, digits.target, cv=3).mean() > 0.97
    fitted = pickle.loads(pickle.dumps(model.fit(digits.images, digits.target)))
    assert fitted[0].get_feature_names_out()[-1] == "hog_3_3_11"


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[0], "image_shape"),
        (IMAGES[:, :3], "no cell"),
        (IMAGES[:, :20], "fitted on images of"),
        ([IMAGES[0], IMAGES[1, :9]], "same size"),
        (np.where(IMAGES > 9, IMAGES, np.nan), "NaN"),
    ],
)
def test_hog_with_invalid_images_raises_value_error(images, message):
    with pytest.raises(ValueError, match=message):
        HOG().fit(IMAGES).transform(images)
