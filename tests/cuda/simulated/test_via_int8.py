"""f64 through int8 around Hopper's GEMM. The simulator has no f64 MMA for the fix-up's tiles."""

import pytest

from tests.via_int8_checks import assert_emulated_bits


@pytest.mark.exhaustive
def test_the_emulator_has_the_kernels_bits(h100):
    pytest.importorskip("numba", reason="the emulator needs numba")
    names = ("normal", "scaled-lines", "spike")
    assert_emulated_bits("cuda", "H100", (33, 9, 300), "row", "row", names, instruction="wgmma")
    assert {each.kernel for each in h100.loaded} == {"wgmma"}
