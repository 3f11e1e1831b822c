"""Keeping torch.compile out of our NumPy and ctypes code, which it would try to translate."""

from collections.abc import Callable
from functools import wraps
from sys import modules
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def has_compiler() -> bool:
    return "torch._dynamo" in modules


# The mark of `torch.compiler.assume_constant_result`, without the import. The compiler would
# otherwise walk all of `sys.modules`, and fail if anything were imported meanwhile.
has_compiler._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_traced() -> bool:
    """Whether the compiler is tracing this code. Ask `has_compiler` first."""
    import torch

    return torch.compiler.is_dynamo_compiling() is True


def is_watched() -> bool:
    """Whether the compiler is tracing this code, or may trace its calls. Ask `has_compiler` first.

    It skips a frame that has no tensors, but not that frame's callees.
    """
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    try:
        return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())
    except AttributeError:
        return True  # it is private, so another PyTorch may lack it


def breaks_graph(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Like `torch.compiler.disable`, but cheaper, and it never loads PyTorch."""
    disabled: Callable[_P, _R] | None = None

    @wraps(function)
    def call(*arguments: _P.args, **options: _P.kwargs) -> _R:
        nonlocal disabled
        if not (has_compiler() and is_watched()):
            return function(*arguments, **options)
        import torch

        disabled = disabled or torch.compiler.disable(function)
        return disabled(*arguments, **options)

    return call
