import ctypes
import importlib.util
import os
import platform
import sys
from pathlib import Path

import pytest

from matrixcore_backends.hip import rocm
from tests.hip.host_build import build_library
from tests.hip.simulated_rocm import SimulatedRocm
from tests.hip.targets import SIMULATED


@pytest.fixture(scope="session")
def ziglang():
    if importlib.util.find_spec("ziglang") is None:
        pytest.skip("needs ziglang, from the hip extra")


@pytest.fixture(scope="session")
def doubles(ziglang, tmp_path_factory):
    """A folder with the doubles of ROCm's two libraries."""
    is_x86_linux = (sys.platform, platform.machine()) == ("linux", "x86_64")
    if not is_x86_linux or "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the simulator needs Linux on x86-64 with AVX2")
    folder = tmp_path_factory.mktemp("doubles")
    build_library(folder / "libamdhip64.so", "amdhip64.cpp", "compute_unit.cpp")
    build_library(folder / "libhiprtc.so", "hiprtc.cpp")
    return folder


@pytest.fixture(scope="session")
def build_cache(tmp_path_factory):
    """For one run of the tests, and shared by its workers."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "builds"


@pytest.fixture(scope="session")
def _shared_rocm(doubles, build_cache, tmp_path_factory):
    return SimulatedRocm(doubles, build_cache, tmp_path_factory.mktemp("rocm"), SIMULATED)


@pytest.fixture
def simulated(_shared_rocm):
    """A machine with a GPU of each generation. Its kernels are built once for all tests."""
    with _shared_rocm.installed():
        yield _shared_rocm


@pytest.fixture
def new_rocm(doubles, build_cache, tmp_path):
    """Makes a machine for one test alone."""
    return lambda *targets, **options: SimulatedRocm(
        doubles, build_cache, tmp_path, targets, **options
    )


@pytest.fixture(scope="session")
def present(present, request):
    """The doubles stay loaded once a test has used them, and must not pass for a GPU."""

    def find(spec):
        device = present(spec)
        if hasattr(ctypes.CDLL(str(rocm.find().runtime)), "double_build"):
            required = request.config.getoption("--require-device")
            (pytest.fail if required else pytest.skip)("the only AMD GPU here is the simulator's")
        return device

    return find
