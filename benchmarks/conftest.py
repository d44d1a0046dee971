"""Collects the rows that benchmarks report, and prints and saves them as tables."""

from collections import defaultdict

import pytest
from threadpoolctl import threadpool_info

from benchmarks import REPORT_DIRECTORY
from benchmarks.report import draw_chart, format_table, summarize_speed_ups

QUICK_ROW_COUNT = 3000
TABLES = defaultdict(list)
SPEED_UPS = []


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="use only a subset of the data")
    parser.addoption(
        "--without-libsvm",
        default="",
        metavar="NAME,NAME",
        help="workloads on which to skip LIBSVM; name only those where intelex is faster",
    )


@pytest.fixture
def quick(request):
    return request.config.getoption("--quick")


@pytest.fixture
def data(workload, quick):
    return (workload.limit_rows(QUICK_ROW_COUNT) if quick else workload).load()


@pytest.fixture
def report(benchmark):
    """report(title, measure_rows) calls measure_rows() once and adds its rows to that table."""

    def add_rows(title, measure_rows):
        rows = benchmark.extra_info["rows"] = benchmark.pedantic(measure_rows, rounds=1)
        TABLES[title] += rows
        save_report()  # so that an interrupted run keeps its rows

    return add_rows


@pytest.fixture
def tables():
    """The rows reported so far, by table title, for a benchmark that fills a second table."""
    return TABLES


@pytest.fixture
def speed_ups():
    return SPEED_UPS


def save_report():
    tables = ({"Summary": summarize_speed_ups(SPEED_UPS)} if SPEED_UPS else {}) | TABLES
    sections = [f"## {title}\n\n{format_table(rows)}" for title, rows in tables.items() if rows]
    pools = [pool for pool in threadpool_info() if pool["prefix"] == "libscipy_openblas"]
    kernels = ", ".join({pool["architecture"] for pool in pools}) or "unknown"
    text = "\n\n".join([*sections, f"NumPy's and SciPy's BLAS kernel: {kernels}."])
    REPORT_DIRECTORY.mkdir(exist_ok=True)
    (REPORT_DIRECTORY / "benchmarks.md").write_text(text + "\n")
    return text


def pytest_terminal_summary(terminalreporter):
    if SPEED_UPS:
        draw_chart(SPEED_UPS, REPORT_DIRECTORY / "speed-up.png")
    if any(TABLES.values()):
        terminalreporter.write_line(f"\n{save_report()}\n\nSaved in {REPORT_DIRECTORY}.")
