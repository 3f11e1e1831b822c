"""`grouped_mma`."""

import os
from typing import Any, Unpack, overload

from matrixcore._api import annotations as t
from matrixcore._api.dispatch import dispatch
from matrixcore._arrays import Array
from matrixcore._errors import InvalidType
from matrixcore._gemm.epilogue import ActivationName
from matrixcore._runtime.selection import ENVIRONMENT_VARIABLE, chosen
from matrixcore._tracing import has_compiler, is_traced


@overload
def grouped_mma(
    a: Any, b: Any, offsets: Any, c: Any = None, *, out: t.Out, **kw: Unpack[t.GroupedOptions]
) -> t.Out: ...
@overload
def grouped_mma(
    a: t.Like[t.R], b: Any, offsets: Any, c: Any = None, *, out: None = None,
    **kw: Unpack[t.GroupedOptions],
) -> t.R: ...  # fmt: skip
@overload
def grouped_mma(
    a: t.Foreign, b: Any, offsets: Any, c: Any = None, *, out: None = None,
    **kw: Unpack[t.GroupedOptions],
) -> Array: ...  # fmt: skip
@overload
def grouped_mma(
    a: t.Host,
    b: Any,
    offsets: Any,
    c: Any = None,
    *,
    out: None = None,
    **kw: Unpack[t.GroupedOptions],
) -> t.NumPy: ...
def grouped_mma(
    a: Any,
    b: Any,
    offsets: Any,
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
) -> Any:
    """Multiply each group of `a`'s rows by its own matrix of `b`, in one launch.

    Args:
        a: (T, K), with each group's rows together.
        b: (E, K, N), or `q.mT` for a stack of `Quantized` weights.
        offsets: each group's end row, cumulative, in int32. On a GPU it is read there, so a
            captured graph follows new values. Rows past the last end are zero.
        c: broadcasts to (T, N), or is (E, 1, N) for a bias for each group. So may `scale_b` be.

    If `b` is a matrix, the offsets divide the summed axis instead: (M, T) by (T, N) gives
    (E, M, N), as the gradient of the weights needs. The other arguments are `mma`'s.

    >>> import matrixcore as mc, numpy as np
    >>> tokens, experts = np.ones((4, 2), "f2"), np.float16([[[1], [2]], [[10], [20]]])
    >>> mc.grouped_mma(tokens, experts, np.int32([1, 3]), device="cpu").ravel().tolist()
    [3.0, 30.0, 30.0, 0.0]
    """
    if offsets is None:
        raise InvalidType("`offsets` is None. Give each group's end row, or call mc.mma.")
    options = (
        dtype, acc, out_dtype, activation, device, instruction, reproducible, fast_accum, fallback
    )  # fmt: skip
    if has_compiler() and is_traced():
        from matrixcore.torch._compiled import traced_mma

        return traced_mma(options, a, b, c, out, scale_a, scale_b, alpha, beta, offsets)
    context = options, chosen.get(), os.environ.get(ENVIRONMENT_VARIABLE)
    return dispatch(context, options, a, b, c, out, scale_a, scale_b, alpha, beta, offsets)
