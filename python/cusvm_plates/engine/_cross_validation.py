"""Cross-validation.

Where possible, all folds, binary SVMs and values of C are solved in one batch, so that they share
their kernel values. In either case a fold's model is the one that its training rows alone give.
"""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cusvm_plates.engine._formulations import Groups, build_dual, group_rows
from cusvm_plates.engine._inputs import (
    InputMatrix,
    Parameters,
    SVMType,
    TrainingData,
    WarningHandler,
)
from cusvm_plates.engine._model import Model
from cusvm_plates.engine._multiclass import MulticlassStrategy
from cusvm_plates.engine._native import KERNELS_WITHOUT_GAMMA
from cusvm_plates.engine._problems import Dual, Problems, compute_offsets, concatenate_ranges
from cusvm_plates.engine._solver import Solutions, Solver, warn_if_not_converged
from cusvm_plates.engine._training import build_model, choose_strategy, train
from cusvm_plates.engine._tree import MIN_CLASSES_FOR_SUPPORT_CHECK
from cusvm_plates.engine.callable_kernel import materialize_if_cheaper
from cusvm_plates.hardware import to_host

Split = tuple[np.ndarray, np.ndarray]  # the indices of the training rows and of the test rows
# The precision of the test rows' decision values, as a multiple of tol. It changes no score.
SCORING_PRECISION_FACTOR = 10


@dataclass
class Fold:
    """One split, with one model for each of `settings`. A model is trained on request."""

    settings: Sequence[Parameters]
    data: TrainingData
    split: Split
    warn: WarningHandler

    def build_fold_model(self, index: int) -> Model:
        """Return the model for settings[index]."""
        rows, data = self.split[0], self.data
        fold_data = replace(
            data, X=self._take_rows(rows), y=data.y[rows], weights=data.weights[rows]
        )
        return train(self.settings[index], fold_data, warn=self.warn)

    def predict_test_rows(self, index: int) -> np.ndarray:
        """Return the predictions of the model for settings[index], one for each test row."""
        parameters, model = self.settings[index], self.build_fold_model(index)
        X_test = self._take_rows(self.split[1])
        predictions = model.predict(
            X_test, parameters.device, parameters.n_jobs, break_ties=parameters.break_ties
        )
        return np.asarray(to_host(predictions))

    def _take_rows(self, rows: np.ndarray) -> InputMatrix:
        X = self.data.X[rows]
        return X[:, self.split[0]] if self.settings[0].kernel == "precomputed" else X


@dataclass
class SolvedFold(Fold):
    """A fold whose problems were solved in a batch shared with the other folds."""

    solver: Solver
    rows: np.ndarray  # Dual.rows of the shared batch
    solutions: Solutions  # ordered by binary SVM, then by path point
    path_indices: np.ndarray  # the path point of each of `settings`
    groups: Groups
    strategy: MulticlassStrategy | None

    def build_fold_model(self, index: int) -> Model:
        solutions = self.solutions[self.path_indices[index] :: self.path_indices.max() + 1]
        model = build_model(
            self.solver, self.data, self.rows, solutions, self.groups, self.strategy
        )
        # `support` must index the fold's training rows, not all rows.
        fold_indices, row_count = np.empty(len(self.data.y), np.int32), len(self.split[0])
        fold_indices[self.split[0]] = np.arange(row_count)
        shape = row_count, row_count if model.kernel.name == "precomputed" else model.shape[1]
        return replace(
            model, parameters=self.settings[index], shape=shape, support=fold_indices[model.support]
        )

    def predict_test_rows(self, index: int) -> np.ndarray:
        return np.asarray(self._path_predictions[:, self.path_indices[index]])

    @functools.cached_property
    def _path_predictions(self) -> np.ndarray:
        """The predictions at every path point, shape (n_test_rows, n_path_points).

        The path points share most support vectors, so one model with all their outputs is faster.
        """
        parameters, strategy = self.settings[0], self.strategy
        path_length = self.path_indices.max() + 1
        model = build_model(self.solver, self.data, self.rows, self.solutions)

        def to_predictions(values: np.ndarray) -> np.ndarray:
            if strategy is None:
                return np.asarray(model.decision_to_prediction(to_host(values)))
            path_values = to_host(values).reshape(len(values), -1, path_length).transpose(2, 0, 1)
            indices = [
                strategy.predict_class_indices(point_values, break_ties=parameters.break_ties)
                for point_values in path_values
            ]
            labels = self.data.labels[self.groups.class_indices]
            return np.asarray(labels[np.stack(indices, axis=1)])

        return model.reduce_decision_values(
            to_predictions,
            self.data.X[self.split[1]],
            parameters.device,
            parameters.n_jobs,
            precision=SCORING_PRECISION_FACTOR * parameters.tol,
        )


def train_folds(
    parameters: Parameters,
    data: TrainingData,
    splits: Sequence[Split],
    Cs: Sequence[float] = (),
    warn: WarningHandler = warnings.warn,
) -> list[Fold]:
    """Return one fold for each split, with one model for each of `Cs`, or one if `Cs` is empty.

    A model that fails to train raises only when it is requested from its fold.
    """
    settings = [replace(parameters, C=C) for C in Cs] or [parameters]
    data = replace(data, X=materialize_if_cheaper(data.X, parameters, is_shared=True))
    all_indices = np.arange(len(data.y))
    folds = [
        Fold(settings, data, (all_indices[train_rows], all_indices[test_rows]), warn)
        for train_rows, test_rows in splits
    ]
    if _can_share_batch(parameters, data, folds):
        # One model's error must not fail the others, so after one each is trained separately.
        with contextlib.suppress(ValueError):
            return _solve_shared_batch(replace(parameters, C=1.0) if Cs else parameters, folds, Cs)
    return folds


def _can_share_batch(parameters: Parameters, data: TrainingData, folds: Sequence[Fold]) -> bool:
    tree_may_fall_back = len(data.labels) >= MIN_CLASSES_FOR_SUPPORT_CHECK
    return not (
        parameters.svm_type == SVMType.SVDD
        or data.y.ndim == 2
        or parameters.probability
        or (parameters.gamma == "scale" and parameters.kernel not in KERNELS_WITHOUT_GAMMA)
        or (parameters.multiclass == "tree" and tree_may_fall_back)
        # A training set is empty or repeats a row.
        or any(np.bincount(fold.split[0], minlength=1).max() != 1 for fold in folds)
    )


def _solve_shared_batch(
    parameters: Parameters, folds: Sequence[Fold], Cs: Sequence[float]
) -> list[Fold]:
    data = folds[0].data
    all_groups = group_rows(parameters, data)
    solver = Solver.from_parameters(parameters, data.X, all_groups.rows)
    train_masks = np.zeros((len(folds), len(data.y)), bool)
    for mask, fold in zip(train_masks, folds, strict=True):
        mask[fold.split[0]] = True
    fold_groups = [
        group_rows(parameters, replace(data, weights=data.weights * mask)) for mask in train_masks
    ]
    strategies = [choose_strategy(solver, groups) for groups in fold_groups]
    fold_duals = [
        build_dual(parameters, data, groups, strategy)
        for groups, strategy in zip(fold_groups, strategies, strict=True)
    ]
    path, path_indices = np.unique(Cs or [1.0], return_inverse=True)
    merged_dual = _merge_duals(fold_duals, data, all_groups, train_masks)
    solutions = solver.solve(replace(merged_dual, path=path.tolist()))
    warn_if_not_converged(solutions, parameters, folds[0].warn)
    offsets = compute_offsets([len(dual.problems) * len(path) for dual in fold_duals])
    return [
        SolvedFold(
            settings=fold.settings,
            data=data,
            split=fold.split,
            warn=fold.warn,
            solver=solver,
            rows=merged_dual.rows,
            solutions=solutions[offsets[index] : offsets[index + 1]],
            path_indices=path_indices,
            groups=fold_groups[index],
            strategy=strategies[index],
        )
        for index, fold in enumerate(folds)
    ]


def _merge_duals(
    duals: Sequence[Dual], data: TrainingData, all_groups: Groups, train_masks: np.ndarray
) -> Dual:
    """Combine the folds' duals into one. `train_masks` has shape (n_folds, n_rows).

    Rows with the same class and the same training sets form a group, so each fold has few groups.
    """
    row_classes = np.repeat(np.arange(len(all_groups)), np.diff(all_groups.start))
    keys = np.vstack([train_masks[:, all_groups.rows], row_classes])
    order = np.lexsort(keys)
    rows, keys = all_groups.rows[order], keys[:, order]
    group_starts = np.flatnonzero(np.diff(keys, axis=1, prepend=-1).any(axis=0))
    linear, fold_problems = np.zeros(len(data.y)), []
    for dual, is_training_group in zip(duals, keys[:-1, group_starts], strict=True):
        linear[dual.rows] = dual.linear
        # Each span of one of the fold's classes becomes one span for each group of that class.
        training_groups = np.flatnonzero(is_training_group)
        _, first_groups, group_counts = np.unique(
            keys[-1, group_starts[training_groups]], return_index=True, return_counts=True
        )
        problems = dual.problems
        lengths = group_counts[problems.group]
        group = training_groups[concatenate_ranges(first_groups[problems.group], lengths)]
        role, scale = np.repeat(problems.role, lengths), np.repeat(problems.scale, lengths)
        fold_problems.append(Problems(compute_offsets(lengths)[problems.start], group, role, scale))
    return replace(
        duals[0],
        rows=rows,
        bound=data.weights[rows],
        linear=linear[rows],
        group_start=np.append(group_starts, [len(rows)]),
        class_start=all_groups.start,
        problems=Problems.concatenate(fold_problems),
    )
