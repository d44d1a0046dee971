"""Parameter constraints. scikit-learn's classes for them are private, so only this module imports
them."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Literal

from sklearn.utils import metaestimators
from sklearn.utils._param_validation import Interval, StrOptions

# The alternative constraints on each parameter, as in scikit-learn's `_parameter_constraints`.
type ParameterConstraints = dict[str, list[Any]]


def available_if[Method](check: Callable[[Any], bool]) -> Callable[[Method], Method]:
    """Wrap scikit-learn's `available_if`, so that type checkers keep the method's signature."""
    return metaestimators.available_if(check)


def string_options(*options: str) -> StrOptions:
    return StrOptions(set(options))


def real_interval(
    low: float | None,
    high: float | None = None,
    closed: Literal["left", "right", "both", "neither"] = "neither",
) -> Interval:
    """Return the constraint to real numbers from `low` to `high`. None is unbounded."""
    return Interval(Real, low, high, closed=closed)


def integer_interval(low: int | None, high: int | None = None) -> Interval:
    """Return the constraint to integers from `low` to `high`, inclusive. None is unbounded."""
    return Interval(Integral, low, high, closed="left" if high is None else "both")


N_JOBS_CONSTRAINT = [None, integer_interval(1), integer_interval(-(2**31), -1)]
