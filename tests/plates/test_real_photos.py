"""Accuracy of the packaged model on held-out real images."""

import pytest
from cusvm_plates.plates import evaluate_reader, load_labelled_images

from benchmarks.plate_dataset import (
    DEGRADATIONS,
    PLATES_DIRECTORY,
    compute_accuracy,
    load_validation_set,
    replace_plates_with_distractors,
)

pytestmark = pytest.mark.skipif(
    not PLATES_DIRECTORY.exists(), reason=f"the real images are not in {PLATES_DIRECTORY}"
)


@pytest.mark.parametrize(
    ("name", "min_accuracy"), [("scenes", 0.99), ("crops", 0.99), ("street", 0.98)]
)
def test_reader_on_validation_set_meets_min_accuracy(name, min_accuracy, reader):
    examples = load_validation_set(name)
    results = reader.read_batch((example.image for example in examples), crops=name == "crops")
    assert compute_accuracy(examples, results) >= min_accuracy


@pytest.mark.parametrize(
    ("name", "min_correct_count", "max_false_count"),
    [("wild", 62, 2), ("rare", 8, 1), ("foreign", 0, 1)],
)
def test_evaluate_on_hard_sets_meets_correct_and_false_count_limits(
    name, min_correct_count, max_false_count, reader
):
    evaluation = evaluate_reader(
        reader, load_labelled_images(PLATES_DIRECTORY / name / "val"), crops=False
    )
    assert evaluation.correct_count >= min_correct_count
    assert evaluation.false_reading_count <= max_false_count


def test_confidence_above_99_percent_is_calibrated(reader):
    is_correct = []
    for name in ("scenes", "crops", "street"):
        examples = load_validation_set(name)
        results = reader.read_batch((example.image for example in examples), crops=name == "crops")
        for example, plates in zip(examples, results, strict=True):
            is_correct += [
                compute_accuracy([example], [[plate]])
                for plate in plates
                if plate.confidence > 0.99
            ]
    assert len(is_correct) > 900
    assert sum(is_correct) >= 0.99 * len(is_correct)


@pytest.mark.parametrize("condition", DEGRADATIONS)
def test_reader_on_degraded_images_meets_min_accuracy(condition, reader):
    examples = load_validation_set("street")
    assert (
        compute_accuracy(examples, reader.read_batch(map(DEGRADATIONS[condition], examples)))
        >= 0.95
    )


def test_reader_on_signs_without_plates_has_few_false_alarms(reader):
    examples = load_validation_set("street") + load_validation_set("scenes")
    assert sum(
        map(bool, reader.read_batch(map(replace_plates_with_distractors, examples)))
    ) <= 0.01 * len(examples)
