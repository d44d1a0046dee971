"""Trains a model from parameters and data."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._formulations import Groups, build_dual, group_rows
from cusvm_plates.engine._inputs import Parameters, SVMType, TrainingData, WarningHandler
from cusvm_plates.engine._matrix_utils import drop_unused_columns, take_rows
from cusvm_plates.engine._model import Model
from cusvm_plates.engine._model_data import NO_SIGMOIDS, ClassInfo, FitReport
from cusvm_plates.engine._multi_output import MultiOutputSolver
from cusvm_plates.engine._multiclass import MulticlassStrategy, OneVsOne, OneVsRest, Tree
from cusvm_plates.engine._native import FeatureMatrix, Status
from cusvm_plates.engine._probability import solve_with_sigmoids
from cusvm_plates.engine._problems import Dual
from cusvm_plates.engine._solver import Solutions, Solver, warn_if_not_converged
from cusvm_plates.engine._svdd import solve_svdd
from cusvm_plates.engine._tree import TREE_MARGIN, build_tree, exceeds_support_fraction
from cusvm_plates.engine.callable_kernel import materialize_if_cheaper

# With more classes, nearly every kernel row is needed by some binary SVM.
MAX_LAZY_KERNEL_CLASSES = 20


def train(
    parameters: Parameters,
    data: TrainingData,
    initial_model: Model | None = None,
    warn: WarningHandler = warnings.warn,
) -> Model:
    """Train a model, starting from the coefficients of `initial_model`, matched by row index."""
    if data.y.ndim == 2:
        model, solutions = _train_multi_output(parameters, data, initial_model)
        warn_if_not_converged(solutions, parameters, warn)
        return model
    groups = group_rows(parameters, data)
    X = materialize_if_cheaper(data.X, parameters, is_shared=len(groups) > MAX_LAZY_KERNEL_CLASSES)
    solver = Solver.from_parameters(parameters, X, groups.rows)
    strategy, radius = choose_strategy(solver, groups), None

    def build_initial_dual(strategy: MulticlassStrategy | None) -> Dual:
        dual = build_dual(parameters, data, groups, strategy)
        warm_start = build_warm_start(initial_model, dual.rows, len(dual.problems))
        return replace(dual, warm_start=warm_start)

    if parameters.svm_type == SVMType.SVDD:
        (solutions, radius), sigmoids = solve_svdd(solver, build_initial_dual(None)), NO_SIGMOIDS
    else:
        solutions, sigmoids = _solve_dual(solver, build_initial_dual(strategy))
    if isinstance(strategy, Tree) and exceeds_support_fraction(
        strategy.children, solutions.coef, groups.start
    ):
        strategy = OneVsOne(len(groups))
        solutions, sigmoids = _solve_dual(solver, build_initial_dual(strategy))
    warn_if_not_converged(solutions, parameters, warn)
    model = build_model(solver, data, groups.rows, solutions, groups, strategy, sigmoids)
    return model if radius is None else replace(model, radius=radius)


def _train_multi_output(
    parameters: Parameters, data: TrainingData, initial_model: Model | None
) -> tuple[Model, Solutions]:
    rows = np.flatnonzero(data.weights > 0)
    X = materialize_if_cheaper(data.X, parameters, is_shared=True)
    solver = Solver.from_parameters(parameters, X, rows)
    output_solver = MultiOutputSolver(solver, data, rows)
    solutions = output_solver.solve(build_warm_start(initial_model, rows, data.y.shape[1]))
    model = build_model(solver, data, rows, solutions)
    return replace(model, classes=output_solver.build_class_info(len(model.support))), solutions


def choose_strategy(
    solver: Solver, groups: Groups, find_rows: Callable[[np.ndarray], np.ndarray] | None = None
) -> MulticlassStrategy | None:
    """Return a classifier's multiclass strategy, or None for the other SVM types.

    If `solver.X` has only some of the groups' rows, `find_rows` maps indices in the order by class
    to rows of `solver.X`.
    """
    requested, class_count = solver.parameters.multiclass, len(groups)
    if not solver.parameters.svm_type.is_classifier:
        return None
    if class_count == 2 or requested == "ovo":
        return OneVsOne(class_count)
    if requested == "ovr":
        return OneVsRest(class_count)
    get_rows = find_rows or groups.rows.take
    children = build_tree(lambda indices: solver.compute_gram(get_rows(indices)), groups.start)
    return Tree(class_count, children, TREE_MARGIN)


def _solve_dual(solver: Solver, dual: Dual) -> tuple[Solutions, np.ndarray]:
    """Return the solutions, and the sigmoids if probabilities are requested."""
    if solver.parameters.probability and solver.parameters.svm_type.is_classifier:
        return solve_with_sigmoids(solver, dual)
    return solver.solve(dual), NO_SIGMOIDS


def build_warm_start(
    model: Model | None, rows: np.ndarray, problem_count: int
) -> sp.csr_array | None:
    """Return the model's coefficients of the training rows `rows`, (problem_count, len(rows)).

    Returns None without a model, or if it has a different number of binary SVMs.
    """
    if model is None:
        return None
    coef = model.coef.tocoo()
    if coef.shape[0] != problem_count:
        return None
    order, support_rows = np.argsort(rows, kind="stable"), model.support[coef.col]
    columns = order.take(np.searchsorted(rows, support_rows, sorter=order), mode="clip")
    is_present = rows[columns] == support_rows
    shape = (problem_count, len(rows))
    return sp.csr_array((coef.data[is_present], (coef.row[is_present], columns[is_present])), shape)


def build_model(
    solver: Solver,
    data: TrainingData,
    rows: np.ndarray,
    solutions: Solutions,
    groups: Groups | None = None,
    strategy: MulticlassStrategy | None = None,
    sigmoids: np.ndarray = NO_SIGMOIDS,
) -> Model:
    """Create the model. `solutions.coef` has one column for each of `rows`, ordered by class."""
    used_columns, coef = drop_unused_columns(solutions.coef)
    coef.sort_indices()  # as in a loaded model, which must give bit-identical predictions
    support, classes = rows[used_columns].astype(np.int32), None
    if groups and strategy:
        counts = np.bincount(data.y[support], minlength=len(data.labels))[groups.class_indices]
        labels = data.labels[groups.class_indices]
        classes = ClassInfo(
            labels, groups.class_weights, counts.astype(np.int32), strategy, sigmoids
        )
    if solver.kernel.name == "precomputed":
        vectors = np.empty((0, 0))
    else:
        vectors = take_rows(cast(FeatureMatrix, data.X), support, solver.thread_count)
    return Model(
        parameters=solver.parameters,
        kernel=solver.kernel,
        shape=data.X.shape,
        support=support,
        vectors=vectors,
        coef=coef,
        intercept=solutions.intercept,
        report=FitReport(
            device=solutions.device,
            converged=bool((solutions.status == int(Status.CONVERGED)).all()),
            gap=float(solutions.gaps.max()),
            step_counts=solutions.step_counts,
            squared_norms=solutions.squared_norms,
            margins=solutions.margins,
        ),
        classes=classes,
        feature_names=data.feature_names,
    )
