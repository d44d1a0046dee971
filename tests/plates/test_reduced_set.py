"""The reduced-set approximations, which replace the full SVMs for most windows."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from cusvm_plates import PlateReader
from cusvm_plates.plates import TrainingContext, get_default_model, get_packaged_glyphs, load_model
from cusvm_plates.plates._classify import normalize_rows, standardize_rows
from cusvm_plates.plates._recognition import score_slots
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture(scope="module")
def samples():
    """Generated plates of all types, with the augmentation that training uses."""
    return TrainingContext(get_packaged_glyphs(), seed=7).generate_samples(150)


def test_reduced_set_on_degraded_plates_selects_same_characters(samples):
    model, (batch, plates) = (
        get_default_model(),
        TrainingContext(get_packaged_glyphs()).make_batch(samples),
    )
    is_allowed = np.concatenate(
        [model.catalogue.slot_glyphs[index] for index in plates.family_indices]
    )
    approximate, exact = (
        np.where(is_allowed, np.concatenate(score_slots(model, batch, plates, exact=exact)), -99)
        for exact in (False, True)
    )
    is_approximated = (approximate != exact).any(axis=1)
    assert 0.7 < is_approximated.mean() < 0.99
    is_legible = exact.max(axis=1) > 0
    assert_array_equal(approximate[is_legible].argmax(axis=1), exact[is_legible].argmax(axis=1))


def test_projection_matches_explicit_standardization(samples):
    verifier = get_default_model().verifier
    batch, plates = TrainingContext(get_packaged_glyphs()).make_batch(samples)
    features = batch.compute_hog(verifier.descriptor, plates.image_indices, plates.quads)
    features[0] = 0  # a blank window
    mean, axes = verifier.projection.mean, verifier.projection.axes
    expected = normalize_rows(standardize_rows(features.astype(float)) @ axes - mean)
    assert_allclose(verifier.projection(features), expected, atol=1e-4)


def test_model_file_stores_optional_reduced_sets(tmp_path, sample_image):
    symbols = copy.copy(get_default_model().symbols)
    symbols.sketch = None
    replace(get_default_model(), symbols=symbols).save(tmp_path / "mixed.plates")
    model = load_model(tmp_path / "mixed.plates")
    assert model.symbols.sketch is None
    for actual, expected in zip(
        model.provinces.sketch, get_default_model().provinces.sketch, strict=True
    ):
        assert_array_equal(actual, expected)
    assert [plate.text for plate in PlateReader(model).read(sample_image)] == ["京A12345"]
