"""f64 through int8 on a GPU. The conformance suite has the layouts and the epilogues."""

import numpy as np
import pytest

import matrixcore as mc
from matrixcore.testing._via_int8 import errors_of
from tests.via_int8_checks import assert_emulated_bits, run_in_several_rounds


@pytest.fixture(autouse=True)
def _needs_int8(gpu):
    if not mc.supports("f64", via="i8", device=gpu):
        pytest.skip(f"{gpu} has no int8 unit")


@pytest.mark.parametrize(
    ("shape", "a", "b"), [((70, 131, 301), "row", "row"), ((9, 70, 4500), "col", "col")]
)
def test_the_emulator_has_the_kernels_bits(gpu, shape, a, b):
    pytest.importorskip("numba", reason="the emulator needs numba")
    assert_emulated_bits(gpu, gpu.arch, shape, a, b)


def test_a_bounded_workspace_takes_several_rounds(gpu):
    run_in_several_rounds(gpu)


def test_k_beyond_what_int32_sums_hold(gpu):
    a, b = np.random.default_rng(0).random((2, 2, 2**17 + 77))
    assert errors_of(mc.mma(a, b.T, via="i8", device=gpu), a, b.T).max() < 4


def test_a_captured_call_finds_bad_data_on_the_device(torch):
    a, b = torch.randint(-99, 100, (2, 300, 300), device="cuda").double()
    mc.mma(a, b, via="i8")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = mc.mma(a, b, via="i8")
    graph.replay()
    exact = a @ b
    assert torch.equal(found, exact)

    diagonal = torch.tensor([2.0**-90, 2.0**90] * 150, dtype=a.dtype, device="cuda")
    a *= diagonal
    b /= diagonal[:, None]
    a[7, 7] = exact[7] = torch.nan
    graph.replay()
    torch.testing.assert_close(found, exact, rtol=0, atol=0, equal_nan=True)
