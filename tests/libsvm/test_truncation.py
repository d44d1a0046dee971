"""Model and range files that are truncated at each byte of their last line."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from cusvm_plates.libsvm.model_file import read_model
from cusvm_plates.libsvm.scaling import read_ranges
from sklearn.datasets import dump_svmlight_file

from tests.reference import make_clusters


def find_accepted_truncations(read_file, path):
    """Return the suffixes of the last line without which `read_file` only warns."""
    content, suffixes = Path(path).read_bytes(), []
    for length in range(content.rindex(b"\n", 0, -1) + 2, len(content)):
        Path("partial").write_bytes(content[:length])
        with warnings.catch_warnings(record=True, action="always") as caught, suppress(ValueError):
            read_file("partial")
            assert "no final newline" in str(caught[-1].message)
            suffixes.append(content[length:])
    return suffixes


@pytest.mark.parametrize("tool", ["libsvm_cli", "cusvm_cli"])
@pytest.mark.parametrize("flags", ["-s 0", "-s 2", "-s 3"])
@pytest.mark.parametrize("decimals", [2, 17])
def test_dense_model_truncated_in_last_line_is_refused(tool, flags, decimals, request):
    X, y = make_clusters(60)
    dump_svmlight_file(X.round(decimals), y, "dense", zero_based=False)
    request.getfixturevalue(tool)(f"train {flags} dense")
    assert not any(map(bytes.strip, find_accepted_truncations(read_model, "dense.model")))


@pytest.mark.parametrize("tool", ["libsvm_cli", "cusvm_cli"])
def test_sparse_model_truncated_inside_number_is_refused(tool, request):
    request.getfixturevalue(tool)("train many")
    for suffix in find_accepted_truncations(read_model, "many.model"):
        assert re.match(rb"\s|\d+:", suffix)


def test_table_model_truncated_in_schema_is_refused(cusvm_cli):
    Path("table.csv").write_text("x,label\n1,a\n2,b\n")
    cusvm_cli("train --label label table.csv model")
    assert find_accepted_truncations(read_model, "model") == [b"\n"]


@pytest.mark.parametrize("tool", ["libsvm_cli", "cusvm_cli"])
def test_range_file_truncated_inside_number_is_refused(tool, request):
    dump_svmlight_file(np.array([[0.1, 1.2], [0.3, 1.7 - 1e-9]]), [0, 1], "rows", zero_based=False)
    request.getfixturevalue(tool)("scale -s ranges rows")
    # The maximum is 1.6999999990000001. Its first digit alone is below the minimum.
    assert find_accepted_truncations(read_ranges, "ranges") == [b"1\n", b"\n"]
