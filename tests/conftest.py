"""Fixtures that run one test on the CPU, on emulated CUDA, and on a GPU if one is present."""

import contextlib
import ctypes
import functools
import importlib.util
import math
import os
import sys
from pathlib import Path
from unittest import mock

import cusvm_plates
import pytest
from cusvm_plates.cli.plates import main
from cusvm_plates.engine.devices import _cost_model, _selection
from hypothesis import HealthCheck, settings

NATIVE_BUILD_DIRECTORY = Path(__file__).parents[1] / "build" / "native" / "tests" / "native"
PLATES_EXECUTABLE = Path(sys.executable).with_name("cusvm-plates")
FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
# With CUSVM_TEST_DEVICES=cuda, only the GPU is tested, and a missing GPU is a failure.
DEVICES = os.environ.get("CUSVM_TEST_DEVICES", "cpu,emulated,cuda-if-any").split(",")
INSTRUCTION_SETS = (
    _selection.get_cpu_device().module.get_instruction_sets() if "cpu" in DEVICES else []
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--on-device", action="store_true", help="run only the tests that use a device fixture"
    )


def pytest_ignore_collect(collection_path, config):
    """With --on-device, skip directories whose dependencies a GPU host may not have."""
    needs_av = ["video", "vehicles", "compatibility"]
    ignored_directories = ["web", "files", *(() if importlib.util.find_spec("av") else needs_av)]
    return (config.getoption("--on-device") and collection_path.name in ignored_directories) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--on-device"):
        items[:] = [item for item in items if {"device", "backend"} & set(item.fixturenames)]


@functools.cache
def load_emulated_module():
    for path in NATIVE_BUILD_DIRECTORY.glob("_cuda*.so"):
        spec = importlib.util.spec_from_file_location("emulated._cuda", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    pytest.skip("the CUDA emulator is not built; `make test` builds it")


def load_emulator_library():
    """Return a ctypes handle to the symbols that tests/native/emulator/state.hpp exports."""
    return ctypes.CDLL(load_emulated_module().__file__)


@contextlib.contextmanager
def start_local_cluster():
    """Yield a Dask client with two workers, and restore the environment variables that they set."""
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        mock.patch.dict(os.environ),
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def _filter_available_devices(names):
    if _selection.choose_device("cuda", required=False).name == "cpu":
        return [name for name in names if name != "cuda-if-any"]
    return [name.removesuffix("-if-any") for name in names]


def _select_device(name, monkeypatch):
    for attribute in ("_opened_gpu_ids", "_faulty_gpu_ids"):
        monkeypatch.setattr(_selection, attribute, set())
    if name == "emulated":
        module = load_emulated_module()
        monkeypatch.setattr(_selection, "load_cuda_module", lambda: module)
        # Empty the pool: only new allocations are filled with NaN and end at a guard.
        for device_id in (0, 1):
            module.release_memory(device_id)
    elif name in INSTRUCTION_SETS:
        monkeypatch.setenv("CUSVM_ISA", name)
    return "cuda" if name in ("emulated", "cuda") else "cpu"


@pytest.fixture(params=_filter_available_devices(DEVICES))
def device(request, monkeypatch):
    """The value of the estimators' `device` parameter."""
    return _select_device(request.param, monkeypatch)


@pytest.fixture(
    params=INSTRUCTION_SETS + [name for name in _filter_available_devices(DEVICES) if name != "cpu"]
)
def backend(request, monkeypatch):
    """Like `device`, but parametrized with the CPU once for each instruction set."""
    return _select_device(request.param, monkeypatch)


@pytest.fixture
def emulator(monkeypatch):
    _select_device("emulated", monkeypatch)
    return load_emulated_module()


@pytest.fixture
def force_gpu(emulator, monkeypatch):
    """Make device="auto" select the emulated GPU for every job."""
    for name in ("start", "call", "step", "iteration", "combine"):
        monkeypatch.setattr(_cost_model.COSTS, f"gpu_{name}_seconds", 0)
    monkeypatch.setattr(_cost_model.COSTS, "transfer_bytes_per_second", math.inf)
    monkeypatch.setattr(_cost_model, "get_core_count", lambda: 1)


@pytest.fixture(scope="session")
def reader():
    return cusvm_plates.PlateReader(device="cpu")


@pytest.fixture(scope="session")
def sample_image():
    """A read-only synthetic image that shows the plate 京A12345."""
    image, _ = cusvm_plates.generate_photo(["京A12345"], size=(480, 320))
    image.flags.writeable = False
    return image


@pytest.fixture
def run_plates_cli(tmp_path, monkeypatch, capfd):
    """A function that runs cusvm-plates in an empty directory and returns its stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, expected_status=0):
        actual_status = main(arguments)
        captured = capfd.readouterr()
        assert actual_status == expected_status, captured.err
        return captured

    return run_command
