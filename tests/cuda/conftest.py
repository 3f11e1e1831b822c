from dataclasses import replace
from unittest import mock

import pytest

from matrixcore_backends.cuda import CudaBackend


@pytest.fixture(scope="session")
def gpu(present):
    return present("cuda")


@pytest.fixture(scope="session")
def hopper(gpu):
    if gpu.arch != "sm_90":
        pytest.skip(f"needs a Hopper GPU, and this is {gpu}")
    return gpu


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def planned_for(hopper):
    """The GPU as a device of another generation. Its kernels are built for the GPU that it is."""
    with mock.patch.object(CudaBackend, "missing", return_value=None):
        yield lambda arch: replace(hopper, arch=arch, name=arch, units=24)
