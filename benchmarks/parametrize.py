"""Parametrizes a benchmark over workloads."""

from collections.abc import Iterable

import pytest

from benchmarks import DATA_DIRECTORY
from benchmarks.workloads import Workload


def parametrize_workloads(workloads: Iterable[Workload]) -> pytest.MarkDecorator:
    """Parametrize the argument `workload`, and skip the workloads whose data is missing."""
    skip_mark = pytest.mark.skip(
        reason=f"its data is not in {DATA_DIRECTORY}; `make data` downloads it"
    )
    cases = [
        pytest.param(workload, id=workload.name, marks=[] if workload.is_available else [skip_mark])
        for workload in workloads
    ]
    return pytest.mark.parametrize("workload", cases)
