"""`mma`."""

import os
from typing import Any, Unpack, overload

from matrixcore._api import annotations as t
from matrixcore._api.dispatch import dispatch
from matrixcore._arrays import Array
from matrixcore._gemm.epilogue import ActivationName
from matrixcore._gemm.request import Options
from matrixcore._runtime.selection import ENVIRONMENT_VARIABLE, chosen
from matrixcore._tracing import has_compiler, is_traced

# The defaults between `fallback` and `via`. A plain tuple is quicker to make than `Options`.
_UNTIL_VIA = tuple(Options())[Options._fields.index("fallback") + 1 : Options._fields.index("via")]


@overload
def mma(a: Any, b: Any, c: Any = None, *, out: t.Out, **kw: Unpack[t.MmaOptions]) -> t.Out: ...
@overload
def mma(
    a: t.Lazy, b: Any, c: Any = None, *, out: None = None, **kw: Unpack[t.MmaOptions]
) -> t.Lazy: ...
@overload
def mma(
    a: t.Like[t.R], b: Any, c: Any = None, *, out: None = None, **kw: Unpack[t.MmaOptions]
) -> t.R: ...
@overload
def mma(
    a: t.Foreign, b: Any, c: Any = None, *, out: None = None, **kw: Unpack[t.MmaOptions]
) -> Array: ...
@overload
def mma(
    a: t.NumPy, b: t.Lazy, c: Any = None, *, out: None = None, **kw: Unpack[t.MmaOptions]
) -> t.Lazy: ...
@overload
def mma(
    a: t.Host, b: Any, c: Any = None, *, out: None = None, **kw: Unpack[t.MmaOptions]
) -> t.NumPy: ...
def mma(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    dtype: object = None,
    acc: object = None,
    out: Any = None,
    out_dtype: object = None,
    alpha: t.Number = 1,
    beta: t.Number = 1,
    scale_a: Any = None,
    scale_b: Any = None,
    activation: ActivationName | None = None,
    device: object = None,
    instruction: object = None,
    reproducible: bool = False,
    fast_accum: bool = False,
    fallback: bool | None = None,
    via: object = None,
) -> Any:
    """Return `activation(alpha * scale_a * scale_b * (a @ b) + beta * c)`, from the matrix unit.

    Shapes follow `numpy.matmul`, and `c` broadcasts to the result. Arrays on a GPU are
    multiplied there, on the caller's stream. Host arrays go to the current device and back.
    Operands may be complex, and then `c`, `alpha` and `beta` may be too.
    PyTorch tensors get a backward pass on it too, and torch.compile keeps the call whole.

    Args:
        dtype: the type fed to the MMA, or a pair for A and B. Values are converted to it.
        acc: the accumulator's type: by default f32, f64 for f64, and i32 for integers.
        out: where to write. It may be `c`, and may overlap an input.
        out_dtype: the result's type, by default the accumulator's.
        scale_a: a scalar, a column of one scale for each row of `a`, or a `BlockScale`.
        scale_b: a scalar, a row of one scale for each column of `b`, or a `BlockScale`.
        activation: a name from `mc.ActivationName`.
        instruction: a family or a full name to use, even if it is not native.
        reproducible: make each output's bits depend only on its own row, column and `c`.
        fast_accum: keep fp8's reduced-precision accumulator, with no promotion to f32.
        fallback: where the matrix unit lacks the types, take another route of no less accuracy.
        via: "i8" builds an f64 or c128 product from int8 ones, within f64's error bound.

    Raises:
        Unsupported: the matrix unit cannot do it. The message says what would work.

    >>> import matrixcore as mc
    >>> mc.mma([[1, 2], [3, -4]], [[5], [6]], dtype="bf16", activation="relu", device="cpu")
    array([[17.],
           [ 0.]], dtype=float32)
    """
    options: tuple[Any, ...] = (
        dtype, acc, out_dtype, activation, device, instruction, reproducible, fast_accum, fallback
    )  # fmt: skip
    if via is not None:
        options += (*_UNTIL_VIA, via)
    if has_compiler() and is_traced():
        from matrixcore.torch._compiled import traced_mma

        return traced_mma(options, a, b, c, out, scale_a, scale_b, alpha, beta)
    context = options, chosen.get(), os.environ.get(ENVIRONMENT_VARIABLE)
    return dispatch(context, options, a, b, c, out, scale_a, scale_b, alpha, beta)
