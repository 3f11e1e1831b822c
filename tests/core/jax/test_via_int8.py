"""`via="i8"` reaches every product, on a unit that could run none without it."""

import numpy as np
import pytest

import matrixcore as mc

jax = pytest.importorskip("jax", reason="JAX is not installed")
pytest.importorskip("numba", reason="the emulator needs numba")


@pytest.mark.usefixtures("x64")
def test_values_and_gradients():
    def ours(a, b):
        return mc.mma(a, b, via="i8", device="emulated:T4")

    def outcome(product):
        return jax.jit(jax.value_and_grad(lambda a, b: (product(a, b) ** 2).sum(), (0, 1)))

    arrays = np.random.default_rng(0).standard_normal((2, 4, 4))
    found, expected = (jax.tree.leaves(outcome(x)(*arrays)) for x in (ours, jax.numpy.matmul))
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-12)
