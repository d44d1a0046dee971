"""Compares the native stages with reference implementations, on every device."""

import cv2
import numpy as np
import pytest
from cusvm_plates.engine.devices import _selection
from cusvm_plates.features._spec import HogSpec
from cusvm_plates.plates import CATALOGUE, PLATE_TYPES, _classic, _locate
from cusvm_plates.plates._decode import decode_plates
from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    compute_homography,
    find_nms_suppressed,
    make_rectangles,
    move_quads,
    project_points,
    to_relative_quads,
)
from cusvm_plates.plates._image_batch import Descriptor, ImageBatch
from numpy.testing import assert_allclose
from scipy.ndimage import map_coordinates, maximum_filter
from scipy.signal import correlate

from tests.features.reference import compute_reference_hog

QUAD = np.array([[-3, 5], [41, 2], [44, 25], [2, 21.5]])
ALPHABET = CATALOGUE.alphabet
QUANTIZATION_STEP = 1.6 / 127
NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (48, 72, 3), np.uint8)


def test_project_points_matches_opencv():
    points = np.random.default_rng(0).uniform(-0.3, 1.3, (4, 2))
    expected = cv2.perspectiveTransform(points[None], compute_homography(UNIT_SQUARE, QUAD))
    assert_allclose(project_points(QUAD[None], points), expected, atol=1e-4)
    assert_allclose(
        to_relative_quads(QUAD[None], move_quads(QUAD[None], points[None]))[0], points, atol=1e-5
    )


@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize("level", [0, 1])
def test_compute_hog_matches_resampled_reference(level, is_inverted, backend):
    batch = ImageBatch([NOISE_IMAGE[:9], NOISE_IMAGE], _selection.choose_device(backend))
    spec = HogSpec(12, 4)
    actual = batch.compute_hog(
        Descriptor(38, 18, spec), np.array([1]), QUAD[None] * 2**level, is_inverted
    )
    centres = np.dstack(np.meshgrid((np.arange(38) + 0.5) / 38, (np.arange(18) + 0.5) / 18))
    x, y = np.moveaxis(project_points(QUAD[None], centres)[0] - 0.5, 2, 0)
    window = map_coordinates(
        batch.pyramids[1][level].astype(float), (y, x), order=1, mode="nearest"
    )
    assert_allclose(
        actual[0] ** 2,
        compute_reference_hog(-window if is_inverted else window, *spec)[0].ravel() ** 2,
        atol=1e-4,
    )


def test_compute_hog_degenerate_quads_returns_finite_features(backend):
    quads = np.array([QUAD * np.nan, QUAD * 1e30, QUAD * 0, QUAD[[0, 2, 1, 3]]])
    actual = ImageBatch([NOISE_IMAGE], _selection.choose_device(backend)).compute_hog(
        Descriptor(8, 8, HogSpec(4, 4)), np.zeros(4, int), quads
    )
    assert np.isfinite(actual).all()


def make_noise_level(column_count, row_count):
    rng = np.random.default_rng(column_count)
    grey = rng.integers(0, 256, (4 * row_count, 4 * column_count)) * np.linspace(
        0.05, 1, 4 * column_count
    )
    return grey.astype(np.uint8), rng.integers(0, 256, (row_count, column_count, 3), np.uint8)


@pytest.mark.parametrize("cells", [(1, 1), (15, 2), (16, 3), (17, 9), (50, 21)])
def test_compute_channels_matches_reference_within_quantization_error(cells, backend):
    grey, colour = make_noise_level(*cells)
    channels = _locate.compute_channels((grey, colour))
    blue, green, red = np.moveaxis(colour.astype(float), 2, 0)
    tints = np.dstack([blue - red, np.minimum(red, green) - blue, green - red]).clip(0)
    expected = np.sqrt(tints / (blue + green + red + 40)[..., None])
    assert_allclose(channels[..., 5:], expected, atol=0.51 * QUANTIZATION_STEP)
    expected = np.minimum(compute_reference_hog(grey, *_locate.LOCATOR_HOG)[0], 1.6)
    assert_allclose(channels[..., :4], expected, atol=0.51 * QUANTIZATION_STEP)


@pytest.mark.parametrize("shape", [(4, 10), (5, 11), (7, 9), (2, 3), (30, 3)])
def test_find_peaks_matches_correlation_maxima(shape, backend):
    """The weights are exact in int8, so the CPU's sums are exact. A GPU does not quantise."""
    batch, level = (
        ImageBatch([NOISE_IMAGE], _selection.choose_device(backend)),
        make_noise_level(45, 21),
    )
    weights = np.random.default_rng(1).integers(-127, 128, (*shape, 8)).astype(np.float32) / 512
    weights[0, 0, 0] = 127 / 512
    peaks = _locate.Locator([(weights, 2.0)]).find_peaks(batch, [level], -99)
    if shape[0] > 21:
        assert len(peaks) == 0
        return
    scores = correlate(_locate.compute_channels(level).astype(float), weights, "valid")[..., 0] + 2
    tolerance = 1e-4 if batch.device.name == "cpu" else 0.06
    x, y = peaks[:, 3:].astype(int).T
    assert_allclose(peaks[:, 0], scores[y, x], atol=tolerance)
    footprint = np.ones((3, 3)) - np.outer([0, 1, 0], [0, 1, 0])
    peak_margins = scores - maximum_filter(scores, footprint=footprint, mode="constant", cval=-99)
    assert peak_margins[y, x].min() > -2 * tolerance
    assert {*zip(*np.nonzero(peak_margins > 2 * tolerance), strict=True)} <= {
        *zip(y, x, strict=True)
    }
    assert len(_locate.Locator([(weights, 2.0)]).find_peaks(batch, [level], peaks[5, 0])) == 5


@pytest.mark.parametrize("size", [(37, 25), (36, 24), (72, 48), (64, 9), (150, 100), (3, 2)])
def test_resize_grey_matches_opencv(size, backend):
    """The weights are rounded to multiples of 1/64, which adds an error of at most 2 per axis."""
    grey = np.ascontiguousarray(NOISE_IMAGE[..., 0])
    errors = _locate.resize_grey(grey, *size) - cv2.resize(grey.astype(np.float32), size)
    assert abs(errors).max() <= 5
    assert abs(errors).mean() < 0.7


def test_nms_suppresses_quads_near_earlier_quad():
    centres = [(0, 0), (30, 0), (0, 30), (80, 0), (0, 0), (0, 0)]
    quads = make_rectangles(centres, np.array([100, 100, 100, 100, 40, 100]), np.full(6, 30))
    group_ids = np.array([0, 0, 0, 0, 0, 1])
    assert np.flatnonzero(find_nms_suppressed(quads, group_ids, 0.6, 2)).tolist() == [1, 3]
    assert np.flatnonzero(
        find_nms_suppressed(quads, group_ids, 0.6, np.inf, suppressor_count=1)
    ).tolist() == [1, 4]


@pytest.mark.parametrize(
    ("type_name", "best_glyphs", "second_glyphs", "expected"),
    [
        ("blue", "京812345", "津B00000", "京B12345"),
        ("blue", "京A123学5", "津B000S0", "京A123S5"),
        ("green", "沪A01234S", "津BD00005", "沪AD12345"),
        ("police", "沪A12345", "津B0000警", "沪A1234警"),
    ],
)
def test_decode_forbidden_best_glyph_selects_allowed_glyph(
    type_name, best_glyphs, second_glyphs, expected
):
    scores = np.full((1, len(expected), len(ALPHABET)), -1.0)
    for slot, (first, second) in enumerate(zip(best_glyphs, second_glyphs, strict=True)):
        scores[0, slot, [ALPHABET.index(first), ALPHABET.index(second)]] = (
            0.5,
            0.5 - 0.2 - (expected[slot] == first),
        )
    decoded = decode_plates(
        CATALOGUE.families[CATALOGUE.get_family_index(PLATE_TYPES[type_name])], ALPHABET, scores
    )
    assert "".join(ALPHABET[index] for index in decoded.glyph_indices[0]) == expected
    assert_allclose(decoded.probabilities.sum(axis=2), 1)


@pytest.mark.parametrize("family", CATALOGUE.families, ids=lambda family: family.name)
def test_decode_extreme_scores_returns_valid_text(family):
    scores = np.random.default_rng(0).normal(0, 1000, (20, len(family.layout.slots), len(ALPHABET)))
    for glyph_indices in decode_plates(family, ALPHABET, scores).glyph_indices:
        assert family.is_valid_text("".join(ALPHABET[index] for index in glyph_indices))


@pytest.mark.parametrize(
    ("bright_percent", "expected"), [(39, 160), (45, 180), (55, 200), (61, 220)]
)
def test_select_threshold_follows_published_rule(bright_percent, expected):
    assert _classic.select_threshold(np.where(np.arange(100) < bright_percent, 200, 50)) == expected
