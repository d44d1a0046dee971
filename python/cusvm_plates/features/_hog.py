"""Histograms of oriented gradients as a scikit-learn transformer."""

import math
from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from cusvm_plates._public import set_module
from cusvm_plates.engine import Device, is_worth_gpu, run_on_device
from cusvm_plates.features._spec import MAX_HOG_BINS, HogSpec
from cusvm_plates.hardware import (
    as_cupy,
    get_data_pointer,
    get_device_id,
    get_namespace,
    get_thread_count,
    is_on_gpu,
    to_host,
    to_native_matrix,
    use_device_of,
)
from cusvm_plates.svm import (
    N_JOBS_CONSTRAINT,
    MatrixLike,
    ParameterConstraints,
    integer_interval,
    string_options,
)

# The fields (local, overall, floor) of HogSpec for each value of `norm`.
NORM_COEFFICIENTS = {
    "local": (1.0, 0.5, 1e-12),
    "global": (0.0, 1.0, 1e-12),
    "none": (0.0, 0.0, 1.0),
}
BGR_TO_GREY_WEIGHTS = (0.114, 0.587, 0.299)
MAX_PIXEL_MAGNITUDE = 1e15  # Squares of larger values overflow float32.
CORE_SECONDS_PER_PIXEL = 4e-9


@set_module("cusvm_plates")
class HOG(TransformerMixin, BaseEstimator):
    """Histogram of oriented gradients (HOG) features of a batch of equally sized images.

    The transformer is stateless, so calling `fit` is optional.

    Parameters
    ----------
    cell_size : int, default=4
        Side length of a cell, in pixels.
    bins : int, default=12
        Number of orientation bins, at most 64.
    signed : bool, default=True
        Whether to distinguish dark-to-light edges from light-to-dark edges.
    norm : {"local", "global", "none"}, default="local"
        Whether each cell is normalised by the contrast of its neighbourhood, by the contrast of the
        whole image, or not at all.
    image_shape : (int, int), default=None
        Height and width of the images, if they are passed as flattened rows.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Device that computes the features, as in `GPUSVC`.
    n_jobs : int, default=None
        Number of CPU threads. None uses all available cores.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.pipeline import make_pipeline
    >>> from cusvm_plates import GPUSVC, HOG
    >>> digits = load_digits()
    >>> model = make_pipeline(HOG(cell_size=2), GPUSVC())
    >>> model.fit(digits.images[::2], digits.target[::2]).predict(digits.images[11:18:2])
    array([1, 3, 5, 7])
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "cell_size": [integer_interval(1, 2**14)],
        "bins": [integer_interval(1, MAX_HOG_BINS)],
        "signed": ["boolean"],
        "norm": [string_options(*NORM_COEFFICIENTS)],
        "image_shape": [None, tuple, list],
        "device": [str],
        "n_jobs": N_JOBS_CONSTRAINT,
    }

    def __init__(
        self,
        *,
        cell_size: int = 4,
        bins: int = 12,
        signed: bool = True,
        norm: str = "local",
        image_shape: tuple[int, int] | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.cell_size = cell_size
        self.bins = bins
        self.signed = signed
        self.norm = norm
        self.image_shape = image_shape
        self.device = device
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Record the image size, so that `transform` rejects images of another size.

        Parameters
        ----------
        X : array-like
            Images, as in `transform`.
        y : Ignored
            Not used, present for API consistency.

        Returns
        -------
        self : object
            Fitted transformer.
        """
        with use_device_of(X):
            self.image_shape_ = self._validate_images(X).shape[1:3]
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Compute the HOG features of each image.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width) or (n_images, height, width, 3)
            Greyscale or BGR images. With `image_shape`, the shape may also be
            (n_images, height * width).

        Returns
        -------
        features : ndarray of shape (n_images, n_cell_rows * n_cell_columns * bins)
            float32 features, ordered by cell row, cell column and bin. GPU input gives a CuPy
            array.
        """
        with use_device_of(X):
            images = self._validate_images(X)
            return self._compute_features(self._to_flat_grey(images), *images.shape[1:3])

    def _to_flat_grey(self, images: np.ndarray) -> np.ndarray:
        """Return float32 greyscale images of shape (n_images, height * width)."""
        xp = get_namespace(images)
        image_count, height, width = images.shape[:3]
        if getattr(self, "image_shape_", (height, width)) != (height, width):
            raise ValueError(
                f"HOG was fitted on images of shape {self.image_shape_}; got {height, width}."
            )
        if images.dtype.kind == "f" and not (
            -MAX_PIXEL_MAGNITUDE < float(images.min()) <= float(images.max()) < MAX_PIXEL_MAGNITUDE
        ):
            raise ValueError(f"X contains NaN, infinity, or values beyond {MAX_PIXEL_MAGNITUDE:g}.")
        if images.ndim == 4:
            images = images @ xp.asarray(BGR_TO_GREY_WEIGHTS, np.float32)
        return xp.ascontiguousarray(images, dtype=np.float32).reshape(image_count, -1)

    def _compute_features(self, flat_images: np.ndarray, height: int, width: int) -> np.ndarray:
        coefficients = NORM_COEFFICIENTS[self.norm]
        spec = HogSpec(int(self.bins), int(self.cell_size), bool(self.signed), *coefficients)
        output_shape = len(flat_images), math.prod(self._get_feature_shape(height, width))
        threads = get_thread_count(self.n_jobs)

        def compute_on_device(device: Device) -> np.ndarray:
            images = to_host(flat_images) if device.name == "cpu" else flat_images
            features = get_namespace(images).empty(output_shape, np.float32)
            device.module.compute_image_hogs(
                device.backend_id,
                spec,
                to_native_matrix(images),
                width,
                get_data_pointer(features),
                threads,
            )
            return get_namespace(flat_images).asarray(features)

        transfer_bytes = 4 * (flat_images.size + math.prod(output_shape))
        is_gpu_faster = is_worth_gpu(flat_images.size * CORE_SECONDS_PER_PIXEL, transfer_bytes)
        device_name = "cpu" if self.device == "auto" and not is_gpu_faster else self.device
        return run_on_device(compute_on_device, device_name, get_device_id(flat_images))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Get the output feature names, of the form "hog_<cell row>_<cell column>_<bin>".

        Parameters
        ----------
        input_features : Ignored
            Not used, present for API consistency.

        Returns
        -------
        feature_names_out : ndarray of str objects
            Name of each output feature.
        """
        indices = np.ndindex(self._get_feature_shape(*self.image_shape_))
        return np.array(["hog_{}_{}_{}".format(*index) for index in indices], object)

    def _get_feature_shape(self, height: int, width: int) -> tuple[int, int, int]:
        return height // self.cell_size, width // self.cell_size, self.bins

    def _validate_images(self, X: MatrixLike) -> np.ndarray:
        """Return a NumPy or CuPy array of shape (n, height, width) or (n, height, width, 3)."""
        self._validate_params()
        try:
            images = as_cupy(X) if is_on_gpu(X) else np.asarray(X)
        except ValueError:
            raise ValueError("All images in X must have the same size.") from None
        if images.ndim == 2 and self.image_shape is not None:
            images = images.reshape(len(images), *self.image_shape)
        if images.dtype.kind not in "biuf" or images.ndim < 3 or images.shape[3:] not in ((), (3,)):
            raise ValueError(
                "X must be numeric with shape (n, height, width) or (n, height, width, 3), or "
                f"flat rows with image_shape set; got {images.dtype} of shape {images.shape}."
            )
        if len(images) == 0 or min(images.shape[1:3]) < self.cell_size:
            raise ValueError(
                f"X of shape {images.shape} contains no cell of cell_size={self.cell_size} pixels."
            )
        return images
