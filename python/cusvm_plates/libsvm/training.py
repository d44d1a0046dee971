"""Training and cross-validation with the semantics of LIBSVM's svm-train."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine import Fold, Kernel, Parameters, SVMType, TrainingData, train, train_folds
from cusvm_plates.libsvm.datasets import Dataset, get_serial_numbers, select_kernel_columns
from cusvm_plates.libsvm.model_file import ModelFile
from cusvm_plates.libsvm.summaries import TrainingSummary, summarise_training


@dataclass
class TrainingJob:
    """An SVM's parameters and training data. For classification, y holds indices into `labels`."""

    parameters: Parameters
    X: sp.csr_array | np.ndarray  # dense for a precomputed kernel
    y: np.ndarray  # shape (row_count,)
    labels: np.ndarray  # shape (class_count,); empty unless the SVM is a classifier
    # Whether each class has a positive weight. The other classes have no support vectors.
    has_weight: np.ndarray
    dataset: Dataset

    @classmethod
    def from_dataset(
        cls,
        path: str,
        dataset: Dataset,
        parameters: Parameters,
        class_weights: Iterable[tuple[int, float]],
    ) -> Self:
        """Create a job. gamma=0 selects the default, and repeated weights for a class multiply."""
        assert dataset.y is not None
        X, y, labels = dataset.X, dataset.y, np.empty(0)
        if parameters.kernel == "precomputed":
            X = select_kernel_columns(path, X, get_serial_numbers(X))
        if parameters.svm_type.is_classifier:
            # Adding 0.0 converts -0.0 to 0.0.
            labels, y = _encode_labels(np.trunc(y) + 0.0)
        if len(labels) == 1:
            warnings.warn(
                f"{path} has only one class, so the model always predicts it.", stacklevel=1
            )
        weight_factors = np.ones(len(labels))
        for label, weight in class_weights if parameters.svm_type == SVMType.C_SVC else ():
            weight_factors[labels == label] *= weight
            if label not in labels:
                warnings.warn(f"-w{label} is ignored: no row has that label.", stacklevel=1)
        parameters = replace(
            parameters,
            gamma=parameters.gamma or 1 / max(dataset.X.shape[1] - 1, 1),
            class_weight=dict(enumerate(weight_factors)),
            random_state=0,
        )
        return cls(parameters, X, y, labels, weight_factors > 0, dataset)

    @property
    def training_data(self) -> TrainingData:
        return (TrainingData.from_labels if len(self.labels) else TrainingData.from_targets)(
            self.X, self.y
        )

    def train_folds(self, fold_count: int, Cs: Sequence[float] = ()) -> list[Fold]:
        """Train the cross-validation folds, each with one model per value in `Cs`, or one model."""
        from sklearn.model_selection import KFold, StratifiedKFold

        fold_count = min(fold_count, len(self.y))
        if fold_count < 2:
            raise ValueError(f"cross-validation needs at least 2 rows; got {len(self.y)}.")
        stratify = len(self.labels) and np.bincount(self.y).max() >= fold_count
        splitter = (StratifiedKFold if stratify else KFold)(
            fold_count, shuffle=True, random_state=0
        )
        splits = list(splitter.split(np.empty(len(self.y)), self.y if stratify else None))
        return train_folds(self.parameters, self.training_data, splits, Cs)

    def predict_held_out(self, folds: Sequence[Fold], path_index: int = 0) -> np.ndarray:
        """Return each row's out-of-fold prediction by model `path_index`, of shape (row_count,)."""
        predicted = np.empty(len(self.y))
        for fold in folds:
            train_indices, test_indices = fold.split
            constant_class = self._find_constant_class(train_indices)
            predicted[test_indices] = (
                fold.predict_test_rows(path_index) if constant_class is None else constant_class
            )
        return self.labels[predicted.astype(int)] if len(self.labels) else predicted

    def compute_accuracy(self, predicted: np.ndarray) -> float:
        """Return the accuracy in percent."""
        return 100 * float(np.mean(predicted == self.dataset.y))

    def _find_constant_class(self, row_indices: np.ndarray) -> int | None:
        """Return the class index that is always predicted, if these rows have no trainable pair."""
        if not len(self.labels):
            return None
        present_classes = np.unique(self.y[row_indices])
        weighted_classes = present_classes[self.has_weight[present_classes]]
        return None if len(weighted_classes) > 1 else int([*present_classes, *weighted_classes][-1])

    def train(self, with_probabilities: bool) -> tuple[ModelFile, Iterable[TrainingSummary]]:
        if with_probabilities and self.parameters.svm_type == SVMType.ONE_CLASS:
            raise ValueError("a one-class SVM has no probability estimates.")
        model_file = self._build_empty_model(with_probabilities)
        if model_file.is_classifier and self.has_weight.sum() < 2:
            return model_file, map(TrainingSummary, model_file.rho)
        model = train(replace(self.parameters, probability=with_probabilities), self.training_data)
        support_vectors = self.dataset.X[model.support]
        model_file.support_vectors = (
            sp.csr_array(support_vectors[:, [0]])
            if model_file.kernel.name == "precomputed"
            else support_vectors
        )
        summaries = summarise_training(model, self.y)
        if model.classes is None:
            model_file.dual_coef, model_file.rho = model.dual_coef_matrix, -model.intercept
            if with_probabilities:
                model_file.prob_a = _estimate_laplace_scale(
                    self.y - self.predict_held_out(self.train_folds(5))
                )
            return model_file, summaries

        is_trained = np.logical_and(*self._get_pair_weight_mask())
        model_file.rho[is_trained] = -model.intercept
        model_file.support_counts[self.has_weight] = model.support_counts
        if model_file.prob_a is not None and model_file.prob_b is not None:
            model_file.prob_a[is_trained], model_file.prob_b[is_trained] = model.classes.sigmoids
        model_file.dual_coef = self._expand_dual_coef(
            model.dual_coef_matrix, model_file.support_counts
        )
        binary_svms = zip(is_trained, model_file.rho, strict=True)
        return model_file, (
            next(summaries) if is_solved else TrainingSummary(rho) for is_solved, rho in binary_svms
        )

    def _get_pair_weight_mask(self) -> np.ndarray:
        """Return `has_weight` for both classes of each pair, of shape (2, pair_count)."""
        return np.asarray(self.has_weight[np.array(np.triu_indices(len(self.labels), 1))])

    def _build_empty_model(self, with_probabilities: bool) -> ModelFile:
        """Return a model without support vectors, in which zero-weight classes lose every pair."""
        parameters, class_count = self.parameters, len(self.labels)
        first_has_weight, second_has_weight = self._get_pair_weight_mask()
        has_probabilities = with_probabilities and parameters.svm_type.is_classifier
        return ModelFile(
            svm_type=parameters.svm_type,
            kernel=Kernel(
                parameters.kernel, float(parameters.gamma), parameters.coef0, parameters.degree
            ),
            support_vectors=sp.csr_array((0, 1)),
            dual_coef=np.empty((max(class_count - 1, 0), 0)),
            rho=np.select(
                [first_has_weight > second_has_weight, first_has_weight < second_has_weight],
                [-np.inf, np.inf],
            ),
            labels=self.labels,
            support_counts=np.zeros(class_count, int),
            prob_a=np.full(len(first_has_weight), -1.0) if has_probabilities else None,
            prob_b=np.zeros(len(first_has_weight)) if has_probabilities else None,
            schema=self.dataset.schema,
        )

    def _expand_dual_coef(self, coef_table: np.ndarray, support_counts: np.ndarray) -> np.ndarray:
        """Expand `coef_table` of the positive-weight classes to (class_count - 1, support_count).

        A support vector has one dual coefficient for each class other than its own.
        """
        if self.has_weight.all():
            return coef_table
        dual_coef = np.zeros((len(support_counts) - 1, support_counts.sum()))
        for class_index, end in enumerate(np.cumsum(support_counts)):
            if support_counts[class_index]:
                support_range = slice(end - support_counts[class_index], end)
                row_mask = np.delete(self.has_weight, class_index)
                dual_coef[row_mask, support_range] = coef_table[:, support_range]
        return dual_coef


def _encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels in LIBSVM's class order, which breaks ties, and each row's class index.

    The order is that of first appearance, except that +1 always precedes -1.
    """
    labels, first_occurrences, class_indices = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first_occurrences)
    return labels[order], np.argsort(order)[class_indices]


def _estimate_laplace_scale(errors: np.ndarray) -> np.ndarray:
    """Return the mean absolute error within 5 standard deviations, of shape (1,)."""
    absolute_errors = abs(errors)
    return np.array(
        [absolute_errors[absolute_errors <= 5 * np.sqrt(2) * absolute_errors.mean()].mean()]
    )
