"""Keeping torch.compile out of code that computes with NumPy, which it would try to translate."""

from collections.abc import Callable
from functools import wraps
from sys import modules
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def breaks_graph(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Like `torch.compiler.disable`, but it never imports PyTorch."""
    disabled: Callable[_P, _R] | None = None

    @wraps(function)
    def call(*arguments: _P.args, **options: _P.kwargs) -> _R:
        nonlocal disabled
        if "torch._dynamo" not in modules:
            return function(*arguments, **options)
        # Even when not compiling: it skips a frame that has no tensors, but not its callees.
        disabled = disabled or modules["torch"].compiler.disable(function)
        return disabled(*arguments, **options)

    return call
