"""The trained parameters of the plate reader, and their file format (see docs/formats.md)."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cusvm_plates._pickle_compat import migrate_plate_model
from cusvm_plates._public import set_module
from cusvm_plates.engine import model_from_archive, model_to_archive
from cusvm_plates.features import MAX_HOG_BINS, HogSpec
from cusvm_plates.files import Archive, FileLike, open_archive, write_archive
from cusvm_plates.plates._align import (
    COARSE_STAGES,
    SHAPE_NAMES,
    Aligner,
    get_cascades,
    make_pass_through_rejectors,
)
from cusvm_plates.plates._catalogue import DATA_DIRECTORY, get_v1_catalogue, parse_catalogue
from cusvm_plates.plates._classify import Projection, Sketch, WindowClassifier
from cusvm_plates.plates._image_batch import Descriptor, ImageBatch, Windows
from cusvm_plates.plates._kinds import Catalogue
from cusvm_plates.plates._locate import CHANNEL_COUNT, POSES, Locator

DEFAULT_MODEL_PATH = DATA_DIRECTORY / "default.plates"
CLASSIFIER_NAMES = ("verifier", "provinces", "symbols")
FORMAT_VERSION = 2
CONFIDENCE_FEATURE_COUNT = 12
# Version 1 has no colour features, no rejectors, and fewer coarse stages.
V1_CONFIDENCE_FEATURE_COUNT = 10
V1_COARSE_STAGE_COUNT = 2


@set_module("cusvm_plates.plates")
@dataclass
class PlateModel:
    locator: Locator
    aligner: Aligner
    verifier: WindowClassifier  # classifies a coarsely aligned window as a family or a non-plate
    provinces: WindowClassifier
    symbols: WindowClassifier
    # (CONFIDENCE_FEATURE_COUNT + 1, 2); see _recognition.compute_confidences
    calibration: np.ndarray
    catalogue: Catalogue

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        migrate_plate_model(self)

    def upgrade_from_v1(self) -> None:
        """Add the parameters that version 1 lacks as zeros, which leaves its results unchanged."""
        self.aligner.gates = make_pass_through_rejectors()
        missing_count = CONFIDENCE_FEATURE_COUNT - V1_CONFIDENCE_FEATURE_COUNT
        insert_indices = [V1_CONFIDENCE_FEATURE_COUNT] * missing_count
        self.calibration = np.insert(self.calibration, insert_indices, 0, axis=0)
        for name, stages in get_cascades(self.catalogue).items():
            weights = self.aligner.weights[name]
            weights += [
                np.zeros((stage.feature_count + 1, 8), np.float32)
                for stage in stages[len(weights) :]
            ]

    def align_windows[W: Windows](
        self, batch: ImageBatch, windows: W, *, fine: bool, score_offsets: np.ndarray | None = None
    ) -> W:
        return self.aligner.align_windows(
            self.catalogue, batch, windows, fine=fine, score_offsets=score_offsets
        )

    def save(self, path: FileLike) -> None:
        header = {"catalogue": self.catalogue.tables}
        archive = Archive(header, {"calibration": self.calibration}, FORMAT_VERSION)
        for index, (weights, bias) in enumerate(self.locator.filters):
            archive.arrays |= {
                f"locator/{index}": weights,
                f"locator/{index}_bias": np.array(bias),
            }
        for prefix, cascades in (("aligner", self.aligner.weights), ("gate", self.aligner.gates)):
            for name, stages in cascades.items():
                archive.arrays |= {
                    f"{prefix}/{name}/{index}": stage for index, stage in enumerate(stages)
                }
        for name in CLASSIFIER_NAMES:
            _add_classifier(archive, name, getattr(self, name))
        write_archive(path, "plates", archive, compress=True)


def _add_classifier(archive: Archive, name: str, classifier: WindowClassifier) -> None:
    if classifier.svm is None:
        raise ValueError(
            f"Cannot save the {name!r} classifier: it must be a cusvm_plates SVM; got "
            f"{type(classifier.estimator).__name__}. Pickle the reader instead."
        )
    svm = model_to_archive(classifier.svm)
    arrays = svm.arrays | {"mean": classifier.projection.mean, "axes": classifier.projection.axes}
    # This conversion is lossless, because training rounds the features to float16.
    arrays["support_vectors"] = arrays["support_vectors"].astype(np.float16)
    if classifier.sketch:
        arrays |= {f"sketch_{field}": array for field, array in classifier.sketch._asdict().items()}
    header = {"descriptor": classifier.descriptor, "svm": svm.header}
    archive.add_section(name, Archive(header, arrays, svm.version))


def load_model(path: FileLike) -> PlateModel:
    with open_archive(path, "plates") as archive:

        def read_float32(name: str, *shape: int) -> np.ndarray:
            return archive.get_array(name, "f", *shape).astype(np.float32)

        is_v1 = archive.version == 1
        catalogue = (
            get_v1_catalogue() if is_v1 else parse_catalogue(archive.get_field("catalogue", dict))
        )
        feature_count = V1_CONFIDENCE_FEATURE_COUNT if is_v1 else CONFIDENCE_FEATURE_COUNT
        calibration = archive.get_array("calibration", "f", feature_count + 1, 2)
        filters = [
            (
                read_float32(
                    f"locator/{index}", pose.height_cells, pose.width_cells, CHANNEL_COUNT
                ),
                float(read_float32(f"locator/{index}_bias")),
            )
            for index, pose in enumerate(POSES)
        ]
        weights = {
            name: [
                read_float32(f"aligner/{name}/{index}", stage.feature_count + 1, 8)
                for index, stage in enumerate(stages)
                if not (is_v1 and stages is COARSE_STAGES and index >= V1_COARSE_STAGE_COUNT)
            ]
            for name, stages in get_cascades(catalogue).items()
        }
        verifier, provinces, symbols = (
            _read_classifier(archive, name, catalogue.classes[name]) for name in CLASSIFIER_NAMES
        )
        model = PlateModel(
            Locator(filters), Aligner(weights), verifier, provinces, symbols, calibration, catalogue
        )
        if is_v1:
            model.upgrade_from_v1()
        else:
            model.aligner.gates = {
                name: [
                    read_float32(f"gate/{name}/{index}", stage.feature_count + 1)
                    for index, stage in enumerate(COARSE_STAGES)
                ]
                for name in SHAPE_NAMES
            }
        return model


@functools.cache
def get_default_model() -> PlateModel:
    return load_model(DEFAULT_MODEL_PATH)


def _read_classifier(archive: Archive, name: str, classes: list[str]) -> WindowClassifier:
    section = archive.get_section(name)
    descriptor = _parse_descriptor(section.get_field("descriptor", list))
    svm = model_from_archive(
        Archive(section.get_field("svm", dict), section.arrays, section.version)
    )
    if svm.classes is None:
        raise ValueError(f"the field {name!r} must hold a classifier, but its SVM has no classes")
    mean = archive.get_array(f"{name}/mean", "f", svm.shape[1])
    axes = archive.get_array(f"{name}/axes", "f", descriptor.feature_count, svm.shape[1])
    classifier = WindowClassifier(descriptor, Projection(mean, axes), svm, classes)
    if "sketch_centres" in section.arrays:
        centres = archive.get_array(f"{name}/sketch_centres", "f", None, svm.shape[1])
        weights = archive.get_array(f"{name}/sketch_weights", "f", len(centres), len(svm.labels))
        bias = archive.get_array(f"{name}/sketch_bias", "f", len(svm.labels))
        classifier.sketch = Sketch(centres, weights, bias)
    return classifier


def _parse_descriptor(values: list[Any]) -> Descriptor:
    """Validate a `Descriptor` that was stored as nested JSON lists."""
    try:
        width, height, (bins, cell, signed, *weights), (margin_x, margin_y) = values
        hog = HogSpec(int(bins), int(cell), bool(signed), *map(float, weights))
        descriptor = Descriptor(int(width), int(height), hog, (float(margin_x), float(margin_y)))
        if (
            0 < hog.bins <= MAX_HOG_BINS
            and 0 < hog.cell <= min(width, height)
            and max(width, height) <= 512
        ):
            return descriptor
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"the field 'descriptor' is invalid; got {values!r:.100}")
