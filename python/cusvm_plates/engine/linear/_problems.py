"""The parameters of a linear fit, and the problems that they define.

Each problem minimises |w|² / 2, or |w|₁, plus a loss for each row: its cost times the distance of
its score from an interval, or times the square of that distance. The interval is [1, ∞) or
(-∞, -1] in classification, and the target ± epsilon in regression. The last weight multiplies a
constant column, whose value is `bias`.

csrc/bindings/linear.cpp reads the fields by name.
"""

from typing import NamedTuple, Self

import numpy as np

from cusvm_plates.engine._inputs import TrainingData

PLAIN_LOSS_SOLVERS = (3, 13)
DUAL_SOLVERS = (1, 12, *PLAIN_LOSS_SOLVERS)
L1_PENALTY_SOLVER = 5


class LinearParameters(NamedTuple):
    solver: int  # LIBLINEAR's -s option, which gives the loss, the penalty and the stopping rule
    C: float
    tol: float
    max_iter: int
    bias: float  # 0 without an intercept
    class_weights: np.ndarray | None = None  # (n_classes,); None in regression
    epsilon: float = 0.0
    device: str = "auto"
    n_jobs: int | None = None
    verbose: bool = False

    @property
    def is_classifier(self) -> bool:
        return self.class_weights is not None

    @property
    def is_squared(self) -> bool:
        return self.solver not in PLAIN_LOSS_SOLVERS

    @property
    def has_l1_penalty(self) -> bool:
        return self.solver == L1_PENALTY_SOLVER

    @property
    def uses_dual_rule(self) -> bool:
        return self.solver in DUAL_SOLVERS


class LinearSolutions(NamedTuple):
    weights: np.ndarray  # (n_problems, n_features + 1)
    iteration_counts: np.ndarray  # (n_problems,)
    is_converged: np.ndarray  # (n_problems,)
    device: str = "cpu"


class Problems(NamedTuple):
    """One problem for each class against the rest, or a single one for two classes or regression.

    The arrays have shape (len(rows),) unless noted. A row has the interval [1, ∞) and its
    `positive_cost` in its `positive_problem`, and [lower, upper] and its `cost` in all others.
    """

    rows: np.ndarray  # the rows of X whose sample weight is positive
    lower: np.ndarray
    upper: np.ndarray
    cost: np.ndarray
    positive_problem: np.ndarray  # -1 for none
    positive_cost: np.ndarray
    # (n_problems,): LIBLINEAR's bound on the primal gradient, relative to the gradient at w = 0.
    primal_tolerances: np.ndarray

    @classmethod
    def from_data(cls, parameters: LinearParameters, data: TrainingData) -> Self:
        if parameters.epsilon < 0:
            raise ValueError(f"epsilon must not be negative; got {parameters.epsilon}.")
        (rows,) = (data.weights > 0).nonzero()
        y, cost, size = data.y[rows], parameters.C * data.weights[rows], len(rows)
        if parameters.class_weights is None:
            lower, upper = y - parameters.epsilon, y + parameters.epsilon
            return cls(
                rows, lower, upper, cost, np.full(size, -1), cost, np.full(1, parameters.tol)
            )
        if not np.isfinite(class_weights := parameters.class_weights.clip(0)).all():
            raise ValueError(f"class_weight contains NaN or infinity: {class_weights}.")
        counts, positive_cost = (
            np.bincount(y, minlength=len(class_weights)),
            cost * class_weights[y],
        )
        # As in LIBLINEAR, with over two classes a class weight applies only in its own problem.
        if len(counts) == 2:
            y, counts, cost = y - 1, counts[1:], positive_cost
        tolerances = parameters.tol / size * np.maximum(np.minimum(counts, size - counts), 1)
        lower, upper = np.full(size, -np.inf), np.full(size, -1.0)
        return cls(rows, lower, upper, cost, y, positive_cost, tolerances)

    @property
    def problem_count(self) -> int:
        return len(self.primal_tolerances)

    def get_losses(self, indices: int | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return lower, upper and cost in the problems `indices`, with one more axis for rows."""
        is_positive = np.equal.outer(indices, self.positive_problem)
        return (
            np.where(is_positive, 1.0, self.lower),
            np.where(is_positive, np.inf, self.upper),
            np.where(is_positive, self.positive_cost, self.cost),
        )
