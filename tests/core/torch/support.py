"""What the PyTorch tests share. Importing it skips the importer where PyTorch is missing."""

from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

needs_compiler = pytest.mark.skipif(torch.__version__ < (2, 6), reason="needs PyTorch 2.6")

ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}
GATES = {
    "swiglu": lambda x: torch.nn.functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "geglu": lambda x: torch.nn.functional.gelu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
}


def normal(*shape, seed=0, dtype=torch.float32, grad=True, device="cpu"):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return values.to(device, dtype).requires_grad_(grad)


def whole(*shape, seed=0, dtype=torch.float32, grad=True, device="cpu"):
    """Small integers, whose products every type gets exactly."""
    values = torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(seed))
    return values.to(device, dtype).requires_grad_(grad)


def error(found, wanted):
    found, wanted = found.detach().double(), wanted.detach().double()
    assert found.shape == wanted.shape
    return float((found - wanted).norm() / wanted.norm())


def with_gradients(function, *tensors):
    """The result, and then each gradient, under an upstream gradient of small integers."""
    result = function(*tensors)
    upstream = whole(*result.shape, seed=99, dtype=result.dtype, grad=False, device=result.device)
    wanted = [each for each in tensors if each.requires_grad]
    return [result, *torch.autograd.grad(result, wanted, upstream)]


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def make_fx(function, x, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)(x)


TRACERS = {"make_fx": make_fx, "pre-dispatch": partial(make_fx, pre_dispatch=True)}
if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none
    TRACERS["jit"] = partial(torch.jit.trace, check_trace=False)
