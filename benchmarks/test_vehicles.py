"""Benchmarks of vehicle types, stereo measurement and size classes on real data."""

import numpy as np
import pytest
from cusvm_plates import BoundaryMoments, VehicleSizeClassifier, VehicleTypeClassifier
from cusvm_plates.files import find_images, load_mask
from cusvm_plates.vehicles._size_classes import cluster_sizes
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.vehicles import (
    SYNTHETIC_SILHOUETTE_COUNT,
    VEHICLES_DIRECTORY,
    load_coco_masks,
    load_road_sizes,
    load_vehicle_images,
    measure_kitti_cars,
    rotate_mask,
    to_vehicle_types,
    train_image_classifier,
)

pytestmark = pytest.mark.skipif(
    not VEHICLES_DIRECTORY.exists(), reason=f"no vehicles in {VEHICLES_DIRECTORY}"
)


@pytest.mark.parametrize("name", ["mpeg7", "cutouts", "coco"])
def test_moment_invariance_under_similarity_transforms(name, report):
    def compute_max_change(mask):
        transforms = [(angle, scale) for angle in (0, 15, 45, 90, 160) for scale in (0.5, 1, 2)]
        first_moments = BoundaryMoments().transform(
            [mask, *(rotate_mask(mask, *transform) for transform in transforms)]
        )[:, 0]
        return abs(first_moments / first_moments[0] - 1).max()

    def compute_rows():
        masks, *_, is_complete = load_coco_masks()
        masks = [mask for mask, keep in zip(masks, is_complete, strict=True) if keep]
        if name != "coco":
            masks = list(map(load_mask, find_images(VEHICLES_DIRECTORY / "shapes" / name)))
        changes = np.array(list(map(compute_max_change, masks)))
        cells = {
            "median": np.median(changes),
            "worst": changes.max(),
            "within 3%": np.mean(changes < 0.03),
        }
        return [
            {"shapes": f"{name} ({len(masks)})"}
            | {column: f"{value:.1%}" for column, value in cells.items()}
        ]

    report("The greatest change of φ₁ under rotation, shift and scale", compute_rows)


@pytest.mark.parametrize("generated", [0, SYNTHETIC_SILHOUETTE_COUNT])
@pytest.mark.parametrize("method", ["moments", "svm"])
def test_outline_classifier_cross_validated_accuracy(method, generated, quick, report):
    def compute_rows():
        masks, types, image_ids, _ = load_coco_masks()
        model = VehicleTypeClassifier(method=method, generated=generated // (1 + 9 * quick))
        predicted = cross_val_predict(
            model, masks, types, groups=image_ids, cv=GroupKFold(7), n_jobs=-1
        )
        scores = {f"{len(types)} masks": f"{balanced_accuracy_score(types, predicted):.1%}"}
        return [{"method": method, "generated silhouettes": 2 * generated} | scores]

    report("Car against truck or bus: balanced accuracy", compute_rows)


def test_image_classifier_leave_one_source_out_accuracy(quick, report):
    def compute_rows():
        images, categories, sources = (array[:: 1 + 3 * quick] for array in load_vehicle_images())
        scores = np.zeros((len(categories), 5))
        for source in np.unique(sources):
            model = train_image_classifier(images[sources != source], categories[sources != source])
            scores[sources == source] = model.decision_function(images[sources == source])
        class_scores = dict(zip(model.classes_, scores.T, strict=True))
        is_heavy = np.isin(categories, ["truck", "bus"])
        tasks = {  # Each value is (included images, expected labels, predicted labels).
            "car against heavy": (
                is_heavy | (categories == "car"),
                is_heavy,
                np.maximum(class_scores["truck"], class_scores["bus"]) > class_scores["car"],
            ),
            "vehicle against not": (
                True,
                to_vehicle_types(categories) != "none",
                scores.max(axis=1) > class_scores["none"],
            ),
        }
        rows = []
        for name, in_source in [
            *((source, sources == source) for source in np.unique(sources)),
            ("all", sources != ""),
        ]:
            rows.append({"left out": f"{name} ({in_source.sum()})"})
            for task, (is_included, expected, actual) in tasks.items():
                pair = expected[in_source & is_included], actual[in_source & is_included]
                rows[-1][task] = (
                    f"{accuracy_score(*pair):.1%}, {balanced_accuracy_score(*pair):.1%}"
                )
        return rows

    report("Types from pictures: accuracy, and balanced accuracy", compute_rows)


def test_size_classifier_accuracy_with_few_samples(report):
    def score_split(sizes, labels, seed):
        rng, is_train = np.random.default_rng(seed), np.zeros(len(labels), bool)
        for label in np.unique(labels):
            is_train[rng.choice(np.flatnonzero(labels == label), 10, replace=False)] = True
        verdicts = (
            VehicleSizeClassifier().fit(sizes[is_train], labels[is_train]).judge(sizes[~is_train])
        )
        predicted, statuses, _ = zip(*verdicts, strict=True)
        unclaimed_fraction = statuses.count("unclaimed") / len(predicted)
        return balanced_accuracy_score(labels[~is_train], predicted), unclaimed_fraction

    def compute_rows():
        sizes, groups = load_road_sizes()
        is_common = np.isin(groups, ["car", "van", "truck", "bus"])
        cases = {
            "k-means, all vehicles": (sizes, cluster_sizes(sizes)),
            "k-means, the four groups": (sizes[is_common], cluster_sizes(sizes[is_common])),
            "car, van, truck and bus": (sizes[is_common], groups[is_common]),
        }
        means = {
            name: np.mean([score_split(*case, seed) for seed in range(20)], 0)
            for name, case in cases.items()
        }
        return [
            {
                "labels": name,
                "balanced accuracy": f"{accuracy:.1%}",
                "unclaimed": f"{unclaimed_fraction:.0%}",
            }
            for name, (accuracy, unclaimed_fraction) in means.items()
        ]

    report("Size classes from 10 vehicles each, over 20 draws", compute_rows)


def test_stereo_measurement_error_on_kitti(report):
    def compute_rows():
        cars = list(measure_kitti_cars())
        errors = abs(
            np.array([(size.height / height, size.width / width) for size, height, width in cars])
            - 1
        )
        cells = (f"{np.median(column):.1%}, {column.max():.1%}" for column in errors.T)
        unseen_count = sum(size.unseen == ("length",) for size, _, _ in cars)
        return [
            dict(
                zip(
                    ("cars", "height", "width", "length unseen"),
                    (len(cars), *cells, unseen_count),
                    strict=True,
                )
            )
        ]

    report("KITTI's cars: median and worst error", compute_rows)
