"""The public interface of the plate reader."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.engine import choose_device
from cusvm_plates.files import FileLike, ImageError, ImageLike, load_image
from cusvm_plates.hardware import get_thread_count
from cusvm_plates.plates._classic import ClassicPipeline
from cusvm_plates.plates._image_batch import ImageBatch
from cusvm_plates.plates._model import CLASSIFIER_NAMES, PlateModel, get_default_model, load_model
from cusvm_plates.plates._pipeline import Pipeline
from cusvm_plates.plates._results import Plate, to_plate

PIPELINES = {"default": Pipeline, "classic": ClassicPipeline}
DEFAULT_THRESHOLD = 0.4
GPU_BATCH_SIZE = 16  # A CPU thread processes one image at a time.
ReadResult = list[Plate] | ImageError | OSError


@set_module("cusvm_plates.plates")
@dataclass(frozen=True)
class Explanation:
    """The intermediate and final results of reading one image."""

    photo: np.ndarray
    proposed: np.ndarray  # (n, 4, 2): the locator's quads
    verified: np.ndarray  # (k, 4, 2): the quads that were read
    plates: list[Plate]
    rejected: list[Plate]  # the readings below the threshold
    seconds: dict[str, float]  # the time of each stage


@set_module("cusvm_plates")
class PlateReader:
    """Reads Chinese number plates. Threads may share one reader.

    Parameters
    ----------
    model : path or binary file object, default=None
        A file from `cusvm-plates train`. None selects the packaged model.
    threshold : float, default=0.4
        The minimum confidence of a returned plate.
    pipeline : {"default", "classic"}, default="default"
        "classic" locates plates by edges and colour, and segments the characters. It is less
        accurate.
    min_width : float, default=None
        The minimum plate width in pixels, at least 30. None means 46, or 36 in an image where no
        plate is found at first, but never less than 1/38 of the image's longer side.
    classifier : estimator, default=None
        A scikit-learn classifier for the characters. Clones of it are fitted to the model's support
        vectors, which takes seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        "auto" processes images on the CPU, and selects the device of each SVM call separately.
    n_jobs : int, default=None
        The number of threads for a batch. None uses all available cores.

    Examples
    --------
    >>> from cusvm_plates import PlateReader, generate_photo
    >>> photo, _ = generate_photo(["京A12345"])
    >>> [(plate.text, plate.colour) for plate in PlateReader().read(photo)]
    [('京A12345', 'blue')]
    """

    def __init__(
        self,
        model: FileLike | PlateModel | None = None,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        pipeline: str = "default",
        min_width: float | None = None,
        classifier: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be between 0 and 1; got {threshold!r}.")
        if pipeline not in PIPELINES:
            raise ValueError(f"pipeline must be one of {', '.join(PIPELINES)}; got {pipeline!r}.")
        if min_width is not None and not 30 <= min_width < np.inf:
            raise ValueError(f"min_width must be at least 30 pixels; got {min_width!r}.")
        self.device_ = choose_device(device).name
        self.threshold = threshold
        self.pipeline = pipeline
        self.min_width = min_width
        self.n_jobs = n_jobs
        if not isinstance(model, PlateModel):
            model = get_default_model() if model is None else load_model(model)
        classifiers = {name: copy.copy(getattr(model, name)) for name in CLASSIFIER_NAMES}
        for name, original in classifiers.items():
            if classifier is not None and name != "verifier":
                from sklearn.base import clone  # Both modules are slow to import.

                from cusvm_plates.plates.training.classifiers import retrain_classifier

                classifiers[name] = retrain_classifier(original, clone(classifier).fit)
            # The images are distributed over the threads, so each classifier uses one thread.
            classifiers[name].device, classifiers[name].n_jobs = device, 1
        self.model = replace(model, **classifiers)

    def read(self, image: ImageLike) -> list[Plate]:
        """Return all plates in `image`, by descending confidence.

        `image` is a BGR or grey array, a path, the bytes of a file, or a Pillow image.
        """
        return self._read_images([load_image(image)], crops=False)[0]

    def read_crop(self, image: ImageLike) -> Plate | None:
        """Return the plate that fills `image`, or None."""
        return next(iter(self._read_images([load_image(image)], crops=True)[0]), None)

    def read_batch(self, images: Iterable[ImageLike], *, crops: bool = False) -> list[list[Plate]]:
        """Return the plates of each image, using `n_jobs` threads. An unreadable image raises."""
        results = []
        for result in self.read_each(images, crops=crops):
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results

    def read_each(
        self, images: Iterable[ImageLike], *, crops: bool = False
    ) -> Iterator[ReadResult]:
        """Like `read_batch`, but lazy. For an unreadable image, yield its error and continue."""

        def read_chunk(chunk: list[ImageLike]) -> list[ReadResult]:
            loaded = list(map(_load_image_or_error, chunk))
            arrays = [item for item in loaded if isinstance(item, np.ndarray)]
            plates = iter(self._read_images(arrays, crops=crops))
            return [next(plates) if isinstance(item, np.ndarray) else item for item in loaded]

        if isinstance(images, str | bytes):
            raise TypeError(
                f"images must be an iterable of images; got one {type(images).__name__}. "
                "Use read() for a single image."
            )
        pending, chunk_size = iter(images), 1 if self.device_ == "cpu" else GPU_BATCH_SIZE
        chunks = iter(lambda: list(islice(pending, chunk_size)), [])
        for results in parallel_map(read_chunk, chunks, self.n_jobs):
            yield from results

    def explain(self, image: ImageLike, *, crop: bool = False) -> Explanation:
        """Read `image`, and also return the intermediate results and the time of each stage."""
        pixels = load_image(image)
        pipeline = self._create_pipeline([pixels])
        readings = pipeline.read_crops() if crop else pipeline.read_scenes()
        plates = [to_plate(reading) for reading in readings]
        proposed, verified = (
            np.concatenate([np.empty((0, 4, 2)), *(windows.quads for windows in stage)])
            for stage in (pipeline.proposed_windows, pipeline.verified_windows)
        )
        accepted_count = sum(plate.confidence >= self.threshold for plate in plates)
        accepted, rejected = plates[:accepted_count], plates[accepted_count:]
        seconds = dict(pipeline.stage_seconds)
        return Explanation(pixels, proposed, verified, accepted, rejected, seconds)

    def _create_pipeline(self, images: list[np.ndarray]) -> Pipeline:
        batch = ImageBatch(images, choose_device(self.device_, required=False))
        return PIPELINES[self.pipeline](self.model, batch, self.min_width)

    def _read_images(self, images: list[np.ndarray], *, crops: bool) -> list[list[Plate]]:
        plates: list[list[Plate]] = [[] for _ in images]
        if images:
            pipeline = self._create_pipeline(images)
            for reading in pipeline.read_crops() if crops else pipeline.read_scenes():
                if round(reading.confidence, 4) >= self.threshold:
                    plates[reading.image_index].append(to_plate(reading))
        return plates


def _load_image_or_error(image: ImageLike) -> np.ndarray | ImageError | OSError:
    try:
        return load_image(image)
    except (ImageError, OSError) as error:
        return error


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Apply `function` on a thread pool, in order, with about two pending items per thread."""
    worker_count = get_thread_count(n_jobs)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(worker_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
