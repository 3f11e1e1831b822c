"""`via="i8"` reaches every product, on a unit that could run none without it."""

import pytest

import matrixcore as mc
from tests.core.torch.support import needs_compiler, torch

pytest.importorskip("numba", reason="the emulator needs numba")
OPTIONS = {"via": "i8", "device": "emulated:T4"}


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=needs_compiler)])
def test_forward_and_backward(is_compiled):
    def products(a, b):
        return mc.einsum("ij,kj->ik", mc.mma(a, b, **OPTIONS), b, **OPTIONS)

    if is_compiled:
        products = torch.compile(products, fullgraph=True, backend="aot_eager")
    a, b = (torch.randn(x, dtype=torch.float64, requires_grad=True) for x in ((3, 4), (4, 5)))
    found, expected = products(a, b), a @ b @ b.T
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), (a, b)) for x in (found, expected)))
