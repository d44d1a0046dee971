"""Training samples, which are small images of one plate with known corners and text."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import cv2
import numpy as np
from tqdm import tqdm

from cusvm_plates.hardware import get_thread_count
from cusvm_plates.plates._catalogue import CATALOGUE
from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    compute_quad_widths,
    project_points,
    rectify_quad,
)
from cusvm_plates.plates._image_batch import ImageBatch, Windows
from cusvm_plates.plates._kinds import Catalogue
from cusvm_plates.plates.render import augmentation
from cusvm_plates.plates.render.foreign import draw_foreign_plate
from cusvm_plates.plates.render.glyphs import Glyphs, sample_item
from cusvm_plates.plates.render.plate_image import (
    draw_plate,
    recolour_plate,
    sample_plate_type,
    sample_text,
)

PLATE_WIDTH_PIXELS = 150  # The descriptors resolve no more detail than this.
CANVAS_SIZE = (270, 170)
MIN_BACKGROUND_SIDE_PIXELS = 120
# A car that crosses to Hong Kong or Macau has a second plate, which may touch the first.
ADJACENT_PLATE_PROBABILITY = 0.07


@dataclass(frozen=True)
class Sample:
    image: np.ndarray
    quad: np.ndarray  # (4, 2)
    family_index: int
    text: str


class TrainingContext:
    """The state that all training steps share: glyphs, backgrounds, the RNG and the settings."""

    def __init__(
        self,
        glyphs: Glyphs,
        seed: int = 0,
        device: str = "auto",
        verbose: bool = False,
        catalogue: Catalogue = CATALOGUE,
    ) -> None:
        self.glyphs, self.device, self.verbose = glyphs, device, verbose
        self.catalogue = catalogue  # the catalogue of the model being trained
        self.backgrounds: list[np.ndarray] = []  # images without plates
        self.rng = np.random.default_rng(seed)
        self.worker_count = get_thread_count(None)

    def show_progress[Item](
        self, title: str, items: Iterable[Item], total: int | None = None
    ) -> Iterable[Item]:
        return tqdm(items, title, total, disable=not self.verbose, mininterval=0.5)

    def map_with_rng[Item, Result](
        self,
        title: str,
        function: Callable[[np.random.Generator, Item], Result],
        items: Sequence[Item],
    ) -> list[Result]:
        """Call `function(rng, item)` for all `items` in parallel.

        Each item gets its own generator, so the results do not depend on thread scheduling.
        """
        pool = ThreadPoolExecutor(self.worker_count)
        try:
            results = pool.map(function, self.rng.spawn(len(items)), items)
            return list(self.show_progress(title, results, len(items)))
        finally:
            pool.shutdown(cancel_futures=True)

    def make_batch(self, samples: Sequence[Sample]) -> tuple[ImageBatch, Windows]:
        """Return the images of `samples`, and the window of the plate in each."""
        quads = np.reshape([sample.quad for sample in samples], (-1, 4, 2))
        family_indices = np.array([sample.family_index for sample in samples], int)
        batch = ImageBatch([sample.image for sample in samples], thread_count=self.worker_count)
        return batch, Windows(np.arange(len(samples)), quads, family_indices)

    def set_backgrounds(self, images: Iterable[np.ndarray | None]) -> None:
        """Replace `backgrounds`. Images that are too small are combined into mosaics."""
        self.backgrounds, tiles = [], []
        for image in images:
            if image is None:
                continue
            if min(image.shape[:2]) >= MIN_BACKGROUND_SIDE_PIXELS:
                self.backgrounds.append(image)
            else:
                tiles.append(cv2.resize(image, (120, 36)))
        for start in range(0, len(tiles), 40):
            grid = np.resize(tiles[start : start + 40], (10, 4, 36, 120, 3))
            self.backgrounds.append(grid.swapaxes(1, 2).reshape(360, 480, 3))

    def sample_background(
        self, rng: np.random.Generator, size: tuple[int, int] = CANVAS_SIZE
    ) -> np.ndarray:
        if not self.backgrounds or rng.random() < 0.05:
            colours = rng.normal(rng.uniform(30, 220), 15, (2, 3, 3))
            return cv2.resize(colours.clip(0, 255).astype(np.uint8), size)
        image = sample_item(rng, self.backgrounds)
        scaled_size = np.multiply(size, rng.uniform(0.6, 1.3))
        crop_size = np.minimum(scaled_size, image.shape[1::-1]).astype(int)
        left, top = rng.integers(image.shape[1::-1] - crop_size + 1)
        return cv2.resize(image[top : top + crop_size[1], left : left + crop_size[0]], size)

    def generate_samples(self, sample_count: int) -> list[Sample]:
        preferred_characters = "".join(self.glyphs.real_masks) if self.glyphs.prefer_real else ""
        plate_types = [*self.catalogue.kinds.values()]

        def make_sample(rng: np.random.Generator, _: int) -> Sample:
            plate_type = sample_plate_type(rng, plate_types)
            text = sample_text(rng, plate_type, preferred_characters)
            plate = augmentation.add_stains(rng, draw_plate(rng, self.glyphs, plate_type, text))
            family_index = self.catalogue.get_family_index(plate_type)
            return self._composite_plate(rng, plate, family_index, text, severity=1)

        return self.map_with_rng("Generating plates", make_sample, range(sample_count))

    def generate_foreign_samples(self, sample_count: int) -> list[Sample]:
        """Return foreign plates, with an empty text and the first wide family."""
        family_index = int(self.catalogue.is_tall.argmin())

        def make_sample(rng: np.random.Generator, _: int) -> Sample:
            plate = augmentation.add_stains(rng, draw_foreign_plate(rng, self.glyphs))
            return self._composite_plate(rng, plate, family_index, "", severity=0.8)

        return self.map_with_rng("Generating foreign plates", make_sample, range(sample_count))

    def recomposite_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        """Paste the plates of `samples` onto new backgrounds, in new poses."""

        def make_sample(rng: np.random.Generator, sample: Sample) -> Sample:
            layout = self.catalogue.families[sample.family_index].layout
            size = (layout.size * 0.6).astype(int).tolist()
            plate = rectify_quad(sample.image, sample.quad, size)
            plate = augmentation.add_stains(rng, plate) if rng.random() < 0.4 else plate
            return self._composite_plate(rng, plate, sample.family_index, sample.text, severity=0.5)

        return self.map_with_rng("Compositing real plates", make_sample, samples)

    def recolour_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        """Recolour real plates, nearly all of which are blue, as other types of their layout."""
        catalogue = self.catalogue

        def make_sample(rng: np.random.Generator, sample: Sample) -> Sample | None:
            family = catalogue.families[sample.family_index]
            other_types = [
                plate_type
                for plate_type in catalogue.kinds.values()
                if plate_type.layout is family.layout
                and plate_type is not family.kinds[0]
                and plate_type.is_valid_text(sample.text)
            ]
            if not other_types:
                return None
            plate_type = sample_item(rng, other_types)
            image = recolour_plate(rng, sample.image, sample.quad, family.dark_ink, plate_type)
            return replace(sample, image=image, family_index=catalogue.get_family_index(plate_type))

        return [*filter(None, self.map_with_rng("Recolouring real plates", make_sample, samples))]

    def degrade_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        def make_sample(rng: np.random.Generator, sample: Sample) -> Sample:
            image = augmentation.vary_lighting(rng, sample.image)
            image, quad = augmentation.simulate_camera(rng, image, sample.quad, severity=0.8)
            return replace(sample, image=image, quad=quad)

        return self.map_with_rng("Degrading real plates", make_sample, samples)

    def _composite_plate(
        self,
        rng: np.random.Generator,
        plate: np.ndarray,
        family_index: int,
        text: str,
        severity: float,
    ) -> Sample:
        """Paste the frontal image `plate` onto a random background, and simulate a camera."""
        image = self.sample_background(rng)
        tilt = 2.2 if rng.random() < 0.2 else 1
        centre, aspect_ratio = np.divide(CANVAS_SIZE, 2), plate.shape[1] / plate.shape[0]
        quad = augmentation.sample_pose(rng, centre, PLATE_WIDTH_PIXELS, aspect_ratio, tilt)
        if rng.random() < ADJACENT_PLATE_PROBABILITY:
            height = rng.uniform(0.7, 1.5)
            top = 1 + rng.uniform(0, 0.15) if rng.random() < 0.5 else -height - 0.05
            relative_quad = (UNIT_SQUARE - (0.5, 0)) * (rng.uniform(0.7, 1.2), height) + (0.5, top)
            adjacent = draw_foreign_plate(rng, self.glyphs)
            augmentation.paste_plate(
                rng, adjacent, image, project_points(quad[None], relative_quad)[0]
            )
        if rng.random() < 0.12:
            plate = augmentation.bend_plate(rng, plate)
        augmentation.paste_plate(rng, plate, image, quad)
        if rng.random() < 0.2:  # Crop the image to the plate.
            low = np.maximum(quad.min(axis=0) + rng.normal(-1, 3, 2), 0).astype(int)
            high = (quad.max(axis=0) + rng.normal(1, 3, 2)).astype(int)
            image, quad = image[low[1] : high[1], low[0] : high[0]], quad - low
        image = augmentation.vary_lighting(rng, image)
        return Sample(*augmentation.simulate_camera(rng, image, quad, severity), family_index, text)


def crop_with_context(image: np.ndarray, quad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a crop of the plate with its surroundings, and `quad` in that crop.

    The crop is downscaled if the plate is wider than 1.2 * PLATE_WIDTH_PIXELS.
    """
    width = float(compute_quad_widths(quad))
    low = (quad.min(axis=0) - 0.45 * width).clip(0, np.subtract(image.shape[1::-1], 2)).astype(int)
    high = np.maximum(quad.max(axis=0) + 0.45 * width, low + 2).astype(int)
    crop = image[low[1] : high[1], low[0] : high[0]]
    scale = min(1.2 * PLATE_WIDTH_PIXELS / width, 1)
    size = np.maximum(np.multiply(crop.shape[1::-1], scale).round().astype(int), 2)
    resized = cv2.resize(crop, size.tolist(), interpolation=cv2.INTER_AREA)
    return resized, (quad - low) * size / crop.shape[1::-1]
