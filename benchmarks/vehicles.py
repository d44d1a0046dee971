"""Loads the real vehicle data. As a script, it retrains the packaged vehicle type models."""

import csv

import cv2
import numpy as np
from cusvm_plates import StereoPair, StereoRig, VehicleImageClassifier, VehicleTypeClassifier
from cusvm_plates.files import load_mask
from cusvm_plates.vehicles._pictures import DEFAULT_IMAGE_MODEL_PATH
from cusvm_plates.vehicles._size_table import read_sizes
from cusvm_plates.vehicles._types import DEFAULT_OUTLINE_MODEL_PATH

from benchmarks.synthetic_images import generate_training_images
from benchmarks.workloads import DATA_DIRECTORY

VEHICLES_DIRECTORY = DATA_DIRECTORY / "vehicles"
SYNTHETIC_SILHOUETTE_COUNT = 2000
MAX_DEPTH_METRES = 26


def load_coco_masks():
    """Return the masks, their types, their COCO image ids, and whether each mask is complete.

    A complete mask is one connected component that does not touch the image border.
    """
    directory = VEHICLES_DIRECTORY / "shapes" / "coco"
    rows = list(csv.DictReader((directory / "index.csv").read_text().splitlines()))
    return (
        [load_mask(directory / f"{row['name']}_mask.png") for row in rows],
        np.array(["car" if row["label"] == "car" else "truck" for row in rows]),
        np.array([row["coco_image_id"] for row in rows]),
        np.array([(row["touches_border"], row["parts"]) == ("0", "1") for row in rows]),
    )


def load_vehicle_images():
    """Return the images, their categories and their source data sets.

    A category is a vehicle type, or the content of an image of the class "none".
    """
    images, categories, sources = [], [], []
    for path in sorted((VEHICLES_DIRECTORY / "pictures").glob("*.npz")):
        with np.load(path) as file:
            jpegs = np.split(file["images"], file["offsets"][1:-1])
            images += [cv2.imdecode(jpeg, cv2.IMREAD_COLOR) for jpeg in jpegs]
            categories += file["kind"].tolist()
        sources += [path.stem] * len(jpegs)
    return np.array(images), np.array(categories), np.array(sources)


def to_vehicle_types(categories):
    """Map categories to class labels. Vans count as cars, as in most of the source data sets."""
    is_type = np.isin(categories, ["car", "truck", "bus", "motorcycle"])
    return np.select([is_type, categories == "van"], [categories, "car"], "none")


def train_image_classifier(images, categories):
    types = to_vehicle_types(categories)
    is_wide = np.isin(types, ["car", "truck", "bus"])
    synthetic_images, labels = generate_training_images(
        images[categories == "background"], images[is_wide], types[is_wide]
    )
    return VehicleImageClassifier().fit([*images, *synthetic_images], [*types, *labels])


def rotate_mask(mask, angle, scale):
    side = round(scale * np.hypot(*mask.shape)) + 20
    centre = np.divide(mask.shape[::-1], 2)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, scale)
    matrix[:, 2] += side / 2 - centre + 3.3
    return cv2.warpAffine(mask * np.uint8(255), matrix, (side, side))


def load_road_sizes():
    table, sizes = read_sizes(
        VEHICLES_DIRECTORY / "sizes" / "road_measured.csv", ["group"], "utf-8"
    )
    return sizes, np.array(table.get_required_cells("group"))


def measure_kitti_cars():
    """Yield (measured size, true height, true width) for each near, fully visible car."""
    directory = VEHICLES_DIRECTORY / "stereo"
    for label_path in sorted((directory / "label_2").iterdir()):
        images = (next((directory / f"image_{n}").glob(f"{label_path.stem}.*")) for n in (2, 3))
        pair = StereoPair(*images, StereoRig.load(directory / "calib" / label_path.name))
        for category, *fields in map(str.split, label_path.read_text().splitlines()):
            truncation, occlusion, _, *box, height, width, _, _, _, depth, _ = map(float, fields)
            if category == "Car" and not truncation and not occlusion and depth < MAX_DEPTH_METRES:
                yield pair.measure(box), height, width


if __name__ == "__main__":
    VehicleTypeClassifier(generated=SYNTHETIC_SILHOUETTE_COUNT).fit(*load_coco_masks()[:2]).save(
        DEFAULT_OUTLINE_MODEL_PATH
    )
    train_image_classifier(*load_vehicle_images()[:2]).save(DEFAULT_IMAGE_MODEL_PATH)
