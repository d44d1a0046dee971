"""Benchmarks against other libraries. docs/performance.md describes them."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[1]
_SHARED_DIRECTORY = ROOT.parent / "shared" / "data"
_DEFAULT_DATA_DIRECTORY = _SHARED_DIRECTORY if _SHARED_DIRECTORY.exists() else ROOT / ".data"
DATA_DIRECTORY = Path(os.environ.get("CUSVM_DATA", _DEFAULT_DATA_DIRECTORY)).resolve()
REPORT_DIRECTORY = ROOT / "reports"
