"""The kernels of f64 through int8, on simulated GPUs. The conformance suite has the layouts."""

import numpy as np
import pytest

import matrixcore as mc
from tests.via_int8_checks import assert_emulated_bits, run_in_several_rounds


@pytest.mark.parametrize(
    ("target", "shape", "a", "b"),
    [
        ("gfx942", (70, 9, 150), "row", "row"),
        pytest.param("gfx942", (3, 5, 4500), "col", "col", marks=pytest.mark.exhaustive),
        pytest.param("gfx1100", (9, 67, 33), "col", "row", marks=pytest.mark.exhaustive),
    ],
)
def test_the_emulator_has_the_kernels_bits(simulated, target, shape, a, b):
    pytest.importorskip("numba", reason="the emulator needs numba")
    assert_emulated_bits(simulated.spec(target), target, shape, a, b)


def test_a_bounded_workspace_takes_several_rounds(simulated):
    run_in_several_rounds(mc.device(simulated.spec("gfx942")))


def test_a_rejected_part_of_k_is_added_to_the_others(simulated):
    a, b = np.ones((2, 2**14 + 2)), np.ones((2**14 + 2, 3))
    a[0, [0, -1]], b[[0, -1]] = 2.0**90, 0  # beside which the row's ones are lost
    found = mc.mma(a, b, np.ones(3), alpha=2, via="i8", device=simulated.spec("gfx942"))
    assert (found == 2**15 + 1).all()
