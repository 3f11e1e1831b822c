"""PyTorch's modes that follow its own operators alone, and so would miss what a kernel writes.

Repeated calls ask about them too, so the cheap tests come first. Some of those are private, and
another PyTorch may lack them.
"""

from typing import Any

import torch
from torch import fx

from matrixcore._errors import Unsupported

_forward_ad = torch.autograd.forward_ad
_is_jit_tracing = getattr(torch._C, "_is_tracing", torch.jit.is_tracing)
_fx = getattr(fx, "_symbolic_trace", None)


def may_be_active() -> bool:
    return (
        getattr(_forward_ad, "_current_level", -1) >= 0
        or getattr(_fx, "_is_fx_tracing_flag", False)
        or _is_jit_tracing()
    )


def refuse_modes(*tensors: Any) -> None:
    """Raise if a mode would lose the product of these tensors."""
    if not may_be_active():
        return
    if _is_jit_tracing() or _is_fx_tracing():
        raise Unsupported(
            "torch.jit.trace and make_fx cannot see matrixcore's kernels, so the trace would lack "
            "them. Use torch.compile, or torch.export with strict=True."
        )
    if any(each is not None and _may_have_tangent(each) for each in tensors):
        raise Unsupported(
            "matrixcore cannot carry a forward-mode tangent. Use reverse mode, or pass "
            "`tensor.detach()` outside torch.compile."
        )


def _is_fx_tracing() -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # slow to import

    return get_proxy_mode() is not None


def _may_have_tangent(tensor: Any) -> bool:
    try:
        return _forward_ad.unpack_dual(tensor).tangent is not None
    except RuntimeError:
        return True  # inside an operator, as under torch.compile, PyTorch will not say
