"""Converts labels and sample weights to a list of dual problems over one matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cusvm_plates.engine._inputs import Parameters, SVMType, TrainingData
from cusvm_plates.engine._multiclass import MulticlassStrategy
from cusvm_plates.engine._problems import EITHER, Dual, Problems, compute_offsets

# One-vs-one needs memory for every pair. With more classes than this, y is nearly always a mistake.
MAX_ONE_VS_ONE_CLASSES = 5000
# In nu regression |β| sums to a multiple of C, so C must be finite. At this value no coefficient
# reaches its bound, and float64 still resolves the coefficients.
MAX_NU_SVR_C = 1e10


@dataclass(frozen=True)
class Groups:
    """The rows with a positive weight, grouped by class. Without classes there is one group."""

    rows: np.ndarray  # (n_rows,) indices into X, ordered by group
    start: np.ndarray  # (n_groups + 1,) offsets into `rows`
    class_indices: np.ndarray  # (n_groups,) indices into TrainingData.labels
    class_weights: np.ndarray  # (n_groups,)

    def __len__(self) -> int:
        return len(self.class_indices)


def group_rows(parameters: Parameters, data: TrainingData) -> Groups:
    if not parameters.svm_type.is_classifier:
        rows = np.flatnonzero(data.weights > 0)
        return build_groups(parameters, rows, np.array([len(rows)]), np.ones(1), len(data.y))
    class_weights = get_class_weights(parameters, data.labels)
    rows = np.flatnonzero((data.weights > 0) & (class_weights[data.y] > 0))
    # NumPy uses a radix sort for narrow integer types.
    row_classes = data.y[rows].astype(np.min_scalar_type(len(class_weights)))
    class_sizes = np.bincount(row_classes, minlength=len(class_weights))
    rows = rows[np.argsort(row_classes, kind="stable")]
    return build_groups(parameters, rows, class_sizes, class_weights, len(data.y))


def get_class_weights(parameters: Parameters, labels: np.ndarray) -> np.ndarray:
    """Return the weight of each label in a `class_weight` mapping. The default is 1."""
    class_weights = np.ones(len(labels))
    if isinstance(parameters.class_weight, Mapping):
        class_weights[:] = [parameters.class_weight.get(label, 1) for label in labels.tolist()]
    return class_weights


def build_groups(
    parameters: Parameters,
    rows: np.ndarray,
    class_sizes: np.ndarray,
    class_weights: np.ndarray,
    total_row_count: int,
) -> Groups:
    """Create one group for each non-empty class, and resolve class_weight="balanced".

    `class_sizes` (n_classes,) counts the rows with a positive weight, and `total_row_count` all.
    """
    class_indices = np.flatnonzero(class_sizes)
    if parameters.svm_type.is_classifier:
        has_all_rows = class_sizes.sum() == total_row_count
        _check_class_count(len(class_indices), parameters, has_all_rows=has_all_rows)
    elif len(class_indices) == 0:
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    class_weights, class_sizes = class_weights[class_indices], class_sizes[class_indices]
    if parameters.class_weight == "balanced":
        class_weights = class_sizes.sum() / (len(class_sizes) * class_sizes)
    return Groups(rows, compute_offsets(class_sizes), class_indices, class_weights)


def _check_class_count(class_count: int, parameters: Parameters, *, has_all_rows: bool) -> None:
    if class_count < 2 and has_all_rows:
        raise ValueError(
            f"The number of classes has to be greater than one; got {class_count} class"
        )
    if class_count < 2:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class."
        )
    if class_count > MAX_ONE_VS_ONE_CLASSES and parameters.multiclass != "ovr":
        raise ValueError(
            f"y has {class_count} classes, and the limit for multiclass={parameters.multiclass!r} "
            f"is {MAX_ONE_VS_ONE_CLASSES}. Use GPUSVR if y is continuous, or multiclass='ovr'."
        )


def build_dual(
    parameters: Parameters, data: TrainingData, groups: Groups, strategy: MulticlassStrategy | None
) -> Dual:
    """Create one problem for each binary SVM of `strategy`, or a single problem without one."""
    svm_type, C, nu = parameters.svm_type, float(parameters.C or 1), float(parameters.nu)
    linear = -data.y[groups.rows] if svm_type.is_regressor else np.zeros(len(groups.rows))
    problems = strategy.build_problems() if strategy else Problems.from_sides([([0], [])])
    dual = Dual(groups.rows, groups.start, data.weights[groups.rows], linear, problems)
    match svm_type:
        case SVMType.C_SVC:
            problems = problems.scale_bounds(C * groups.class_weights[problems.group])
            return replace(dual, problems=problems, epsilon=-1.0)
        case SVMType.NU_SVC:
            _check_nu(nu, dual)
        case SVMType.EPSILON_SVR:
            problems = replace(problems, role=np.array([EITHER])).scale_bounds(C)
            return replace(dual, problems=problems, epsilon=float(parameters.epsilon))
        case SVMType.NU_SVR:
            problems = Problems.from_sides([([0], [0])]).scale_bounds(min(C, MAX_NU_SVR_C))
            dual = replace(dual, problems=problems)
    return replace(dual, nu=nu)


def _check_nu(nu: float, dual: Dual) -> None:
    group_weights = np.add.reduceat(dual.bound, dual.group_start[:-1])
    side_weights = dual.problems.sum_by_side(group_weights[dual.problems.group])
    if (nu * side_weights.sum(axis=1) / 2 > side_weights.min(axis=1)).any():
        max_nu = 2 * (side_weights.min(axis=1) / side_weights.sum(axis=1)).min()
        raise ValueError(
            f"specified nu is infeasible: these classes allow at most {max_nu:.4g}; got nu={nu:g}."
        )
