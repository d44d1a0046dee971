"""The search space: parameter ranges, each mapped to the unit interval."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np


class ParameterRange(NamedTuple):
    low: float
    high: float
    is_logarithmic: bool
    is_integer: bool

    def interpolate(self, fraction: float) -> float | int:
        """Map `fraction` in [0, 1] to a parameter value."""
        # An integer range is widened by 0.5, so that its ends get a full rounding interval too.
        low, high = self.low - self.is_integer / 2, self.high + self.is_integer / 2
        if self.is_logarithmic:
            value = low * (high / low) ** fraction
        else:
            value = low + fraction * (high - low)
        value = min(max(value, self.low), self.high)
        return round(value) if self.is_integer else float(value)


def parse_ranges(ranges: Mapping[str, object]) -> dict[str, ParameterRange]:
    if not ranges:
        raise ValueError("ranges is empty. It must contain at least one parameter to search.")
    return {name: _parse_range(name, bounds) for name, bounds in ranges.items()}


def _parse_range(name: str, bounds: object) -> ParameterRange:
    low, high, *scale = (
        bounds if isinstance(bounds, tuple | list) and len(bounds) > 1 else (None, None)
    )
    if not (isinstance(low, Real) and isinstance(high, Real) and scale in ([], ["log"])):
        raise ValueError(
            f"The range of {name} must be (low, high) or (low, high, 'log'); got {bounds!r}."
        )
    if not -np.inf < float(low) <= float(high) < np.inf:
        raise ValueError(f"The range of {name} is empty or not finite: {bounds!r}.")
    if scale and float(low) <= 0:
        raise ValueError(f"The log range of {name} must be above 0; got {bounds!r}.")
    is_integer = isinstance(low, Integral) and isinstance(high, Integral)
    return ParameterRange(float(low), float(high), bool(scale), is_integer)
