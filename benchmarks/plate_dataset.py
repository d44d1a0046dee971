"""Loads the real validation images of plates, and makes degraded copies of them."""

import csv
import functools
import zlib
from dataclasses import dataclass

import cv2
import numpy as np
from cusvm_plates import PlateReader
from cusvm_plates.plates._geometry import compute_quad_widths
from cusvm_plates.plates._kinds import to_glyphs
from cusvm_plates.plates.render.distractors import add_distractor_text
from cusvm_plates.plates.render.glyphs import get_packaged_glyphs
from cusvm_plates.plates.training.forced_alignment import erase_plates

from benchmarks.workloads import DATA_DIRECTORY

PLATES_DIRECTORY = DATA_DIRECTORY / "plates"


@dataclass
class LabelledImage:
    image: np.ndarray
    texts: list[str]
    box: str

    @functools.cached_property
    def quads(self):
        """The (4, 2) corners of each labelled plate.

        The labels have at most one approximate box, so the reader locates the plates. A reading
        matches a label if at least five of its characters do.
        """
        plates = PlateReader(threshold=0, device="cpu").read(self.image)
        quads = [
            np.array(plate.corners) for plate in plates if self._is_labelled(to_glyphs(plate.text))
        ]
        if len(quads) < len(self.texts):  # Smaller plates may appear once the others are erased.
            remaining_plates = PlateReader(threshold=0).read(
                erase_plates(self.image, quads, max_side=np.inf)
            )
            quads += [
                np.array(plate.corners)
                for plate in remaining_plates
                if self._is_labelled(to_glyphs(plate.text))
            ]
        if self.box and not quads:
            x1, y1, x2, y2 = map(float, self.box.split())
            return [np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])]
        return quads or [np.array(plates[0].corners)]

    def _is_labelled(self, text):
        return any(sum(map(str.__eq__, text, label)) >= 5 for label in self.texts)

    @property
    def plate_width(self):
        return float(compute_quad_widths(self.quads[0]))

    def make_rng(self):
        """Return a generator that is seeded by the first label."""
        return np.random.default_rng(zlib.crc32(self.texts[0].encode()))


@functools.cache
def load_validation_set(name):
    directory = PLATES_DIRECTORY / name / "val"
    rows = csv.DictReader((directory / "labels.csv").read_text("utf-8").splitlines())
    return [
        LabelledImage(
            cv2.imread(str(directory / row["file"])),
            to_glyphs(row["plate"]).split("|"),
            row.get("box", ""),
        )
        for row in rows
    ]


def compute_accuracy(samples, results):
    """Return the fraction of images whose top reading matches a label. O is equal to 0."""
    pairs = zip(samples, results, strict=True)
    return np.mean(
        [bool(plates) and to_glyphs(plates[0].text) in sample.texts for sample, plates in pairs]
    )


def rotate_image(sample):
    size = np.array(sample.image.shape[1::-1])
    matrix = cv2.getRotationMatrix2D(
        (size / 2).tolist(), float(sample.make_rng().choice([-30, 30])), 1
    )
    canvas_size = abs(matrix[:, :2]) @ size
    matrix[:, 2] += (canvas_size - size) / 2
    return cv2.warpAffine(sample.image, matrix, canvas_size.astype(int).tolist())


def blur_image(sample):
    return cv2.GaussianBlur(sample.image, (0, 0), sample.plate_width / 100)


def darken_image(sample):
    return (
        (sample.image / 4 + sample.make_rng().normal(0.5, 0.5, sample.image.shape))
        .clip(0, 255)
        .astype(np.uint8)
    )


def downscale_image(sample):
    scale = min(50 / sample.plate_width, 1)
    return cv2.resize(sample.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def replace_plates_with_distractors(sample):
    """Return the image with its plates erased, and with three timestamps or signs added."""
    image, rng = erase_plates(sample.image, sample.quads, max_side=np.inf), sample.make_rng()
    for _ in range(3):
        add_distractor_text(rng, get_packaged_glyphs(), image)
    return image


DEGRADATIONS = {
    "tilted": rotate_image,
    "blurred": blur_image,
    "darkened": darken_image,
    "shrunk": downscale_image,
}
