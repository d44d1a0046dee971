import pytest
from cusvm_plates.engine.out_of_core import _margins, _training_loop
from cusvm_plates.svm import _partitioning


@pytest.fixture
def small_partitions(monkeypatch):
    """Lower the size thresholds, so that a few thousand rows are trained out of core."""
    for module, thresholds in (
        (
            _partitioning,
            {
                "MAX_BATCH_VALUES": 0,
                "MIN_MEMMAP_ROWS": 1000,
                "MAX_IN_MEMORY_ROWS": 0,
                "MEMMAP_PARTITION_ROWS": 300,
            },
        ),
        (
            _training_loop,
            {"SAMPLE_ROW_COUNT": 200, "MIN_EXPECTED_PASS_ROWS": 400, "MIN_NEAR_MARGIN_ROWS": 100},
        ),
        (_margins, {"MIN_ROWS_FOR_CLASS_MODEL": 90}),
    ):
        for name, value in thresholds.items():
            monkeypatch.setattr(module, name, value)
