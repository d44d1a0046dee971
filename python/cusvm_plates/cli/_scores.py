"""The metrics that LIBSVM's tools print."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from cusvm_plates.libsvm.model_file import ModelFile
from cusvm_plates.libsvm.summaries import TrainingSummary


class RunningScore:
    """Accuracy and regression metrics, accumulated over chunks of predictions."""

    def __init__(self) -> None:
        self.row_count = self.correct_count = 0
        self._squared_error = 0.0
        # The means and the scatter matrix of (predicted, y), merged with Chan's parallel update.
        self._means, self._scatter = np.zeros(2), np.zeros((2, 2))

    def add_chunk(self, predicted: np.ndarray, y: np.ndarray) -> Self:
        """Add a chunk. `predicted` and `y` have shape (row_count,)."""
        previous_count, self.row_count = self.row_count, self.row_count + len(y)
        self.correct_count += int(np.sum(predicted == y))
        with np.errstate(all="ignore"):
            self._squared_error += np.sum((predicted - y) ** 2)
            stacked = np.stack([predicted, y])
            means = stacked.mean(axis=1)
            centred, mean_shift = stacked - means[:, None], means - self._means
            self._scatter += centred @ centred.T
            self._scatter += np.outer(
                mean_shift * previous_count, mean_shift * len(y) / self.row_count
            )
            self._means += mean_shift * len(y) / self.row_count
        return self

    def format_regression_scores(self) -> tuple[str, str]:
        with np.errstate(all="ignore"):
            correlation = self._scatter[0, 1] ** 2 / self._scatter.diagonal().prod()
        return (
            f"Mean squared error = {self._squared_error / self.row_count:g}",
            f"Squared correlation coefficient = {correlation:g}",
        )


def format_laplace_scale(scale: float) -> str:
    return f"The errors have a Laplace distribution with sigma={scale:g}"


def format_training_summary(
    model_file: ModelFile, summaries: Iterable[TrainingSummary]
) -> Iterator[str]:
    if model_file.is_regressor and model_file.prob_a is not None:
        yield format_laplace_scale(model_file.prob_a[0])
    for summary in summaries:
        yield f"optimization finished, #iter = {summary.iteration_count}"
        yield from (f"{name} = {value:f}" for name, value in summary.equivalent_parameters.items())
        yield f"obj = {summary.objective:f}, rho = {summary.rho:f}"
        yield f"nSV = {summary.support_count}, nBSV = {summary.bounded_count}"
    if model_file.is_classifier:
        yield f"Total nSV = {model_file.support_vectors.shape[0]}"
