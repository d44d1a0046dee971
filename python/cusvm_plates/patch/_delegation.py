"""Decides which patched calls are left to scikit-learn, from their sizes and settings alone.

This module does not import the engine, so a program that makes only such calls never loads it.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from cusvm_plates.patch._call_log import CallRecord, record_call

SMALL_INPUT = "small input"
# LIBSVM's work is counted in columns: a kernel value costs its row's columns, plus this overhead.
KERNEL_VALUE_OVERHEAD_COLUMNS = 40
# Below these amounts of work, LIBSVM finishes within the engine's fixed cost.
MIN_FIT_WORK = 4e6
MIN_PREDICTION_WORK = 1e6
MIN_PRECOMPUTED_ROW_COUNT = 1500  # without kernel values to speed up, the engine gains later
# Before a fit, the engine encodes X, which costs as much as this many of LIBSVM's kernel rows.
ENCODING_ROW_COUNT = 50
# Before a prediction, it compares its support vectors with the estimator's, at this cost in rows.
COMPARISON_ROW_COUNT = 5
# If C times a kernel value can exceed this, LIBSVM may need millions of steps even for a few rows.
MAX_WELL_CONDITIONED_PENALTY = 1000

CRAMMER_SINGER_SOLVER = 4
# By LIBLINEAR's solver ID. The other IDs are those of LogisticRegression.
LINEAR_METHOD_NAMES = {
    **dict.fromkeys((1, 2, 3, CRAMMER_SINGER_SOLVER, 5), "LinearSVC.fit"),
    **dict.fromkeys((11, 12, 13), "LinearSVR.fit"),
}
DUAL_SOLVERS = (1, 3, 12, 13)
PLAIN_LOSS_SOLVERS = (3, 13)
# LIBLINEAR is as fast if the stored values of X, times the number of problems, are fewer than this:
# with any solver, with the plain loss, and with a dual solver on sparse rows.
MIN_LINEAR_VALUE_COUNT = 5000
MIN_PLAIN_LOSS_VALUE_COUNT = 30_000
MIN_SPARSE_DUAL_VALUE_COUNT = 70_000


class Delegation(NamedTuple):
    """A call that scikit-learn's own code runs."""

    method: str | None  # as in CallRecord; None if the call is not an SVM's, and is not logged
    row_count: int
    reason: str

    def run(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        start_time = time.perf_counter()
        result = original(*args, **kwargs)
        if self.method:
            location, seconds = f"scikit-learn ({self.reason})", time.perf_counter() - start_time
            record_call(CallRecord(self.method, location, self.row_count, seconds))
        return result


def _check_fit(
    self: Any, X: Any, y: Any, sample_weight: Any, solver_type: int, kernel: str, random_seed: int
) -> Delegation | None:
    row_count = len(y)
    if kernel == "precomputed":
        is_small = row_count < MIN_PRECOMPUTED_ROW_COUNT
    else:
        row_work = X.size + KERNEL_VALUE_OVERHEAD_COLUMNS * row_count
        is_small = row_count * row_work < MIN_FIT_WORK + ENCODING_ROW_COUNT * X.size
    # scikit-learn misnumbers the classes and the support vectors if a row has no weight.
    if not is_small or (sample_weight.size and not sample_weight.min() > 0):
        return None
    kernel_scale = abs(X).max() ** 2 if kernel in ("linear", "poly") else 1
    if self.C * kernel_scale > MAX_WELL_CONDITIONED_PENALTY:
        return None
    return Delegation(f"{type(self).__name__}.fit", row_count, SMALL_INPUT)


def _check_prediction(method: str, self: Any, X: Any) -> Delegation | None:
    row_count = X.shape[0] if hasattr(X, "shape") else len(X)
    value_count = self.support_vectors_.size
    row_work = value_count + KERNEL_VALUE_OVERHEAD_COLUMNS * len(self.support_)
    if row_count * row_work > MIN_PREDICTION_WORK + COMPARISON_ROW_COUNT * value_count:
        return None
    return Delegation(f"{type(self).__name__}.{method}", row_count, SMALL_INPUT)


def _check_linear_fit(
    X: Any,
    y: Any,
    is_sparse: bool,
    solver_type: int,
    tol: float,
    bias: float,
    C: float,
    class_weights: Any,
    *_: object,
) -> Delegation | None:
    method = LINEAR_METHOD_NAMES.get(solver_type)
    if method is None or solver_type == CRAMMER_SINGER_SOLVER:
        return Delegation(method, len(y), "crammer_singer")
    problem_count = len(class_weights) if len(class_weights) > 2 else 1
    if is_sparse and solver_type in DUAL_SOLVERS:
        min_value_count = MIN_SPARSE_DUAL_VALUE_COUNT
    elif solver_type in PLAIN_LOSS_SOLVERS:
        min_value_count = MIN_PLAIN_LOSS_VALUE_COUNT
    else:
        min_value_count = MIN_LINEAR_VALUE_COUNT
    is_small = X.size * problem_count < min_value_count
    return Delegation(method, len(y), SMALL_INPUT) if is_small else None


# For a function of _methods, the check that takes its arguments after `device`.
CHECKS: dict[str, Callable[..., Delegation | None]] = {
    "fit": _check_fit,
    "fit_linear": _check_linear_fit,
    **{
        method: functools.partial(_check_prediction, method)
        for method in ("predict", "decision_function", "predict_proba")
    },
}


def find_delegation(method: str, device: str, *args: Any, **kwargs: Any) -> Delegation | None:
    """Return how scikit-learn runs a call of `method`, or None if the engine runs it."""
    delegation = CHECKS[method](*args, **kwargs)
    if delegation and delegation.reason == SMALL_INPUT and device.startswith("cuda"):
        return None
    return delegation
