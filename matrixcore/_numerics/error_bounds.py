"""How far a correct result may lie from the exact one, derived from the MMA's arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore._dtypes import DType
from matrixcore._gemm.epilogue import ACTIVATIONS, Activation
from matrixcore._gemm.k_order import most_partials
from matrixcore._gemm.problem import Types
from matrixcore._gemm.recipe import Recipe
from matrixcore._numerics.rounding import convert
from matrixcore._util import ceil_div

# A smooth activation's own error, as a share of its argument. In f32 the sigmoid's polynomial,
# power of two and reciprocal each err by 2**-22 or less. In f64 a series has up to 120 terms,
# each rounded four times.
_SMOOTH_ERROR = {DType.F32: 2.0**-20, DType.F64: 2.0**-44}


def _half_place(dtype: DType) -> float:
    """The largest relative error of rounding to nearest."""
    bits = dtype.number_format.fraction_bits
    return 0.0 if bits is None else 2.0 ** -(bits + 1)


def _least_step(dtype: DType) -> float:
    return 2 * _half_place(dtype) * 2.0**dtype.number_format.min_exponent


def sum_bound(recipe: Recipe, types: Types, k: int) -> float:
    """The largest error of a sum of `k` products, as a share of the sum of their magnitudes."""
    row = recipe.instruction
    # f64 via int8 keeps f64's own bound.
    acc = row.acc if row and types.acc is not DType.F64 else types.acc
    if not acc.is_float:
        return 0.0
    if recipe.decomposition:
        return recipe.decomposition.error_bound(k)
    if acc is DType.F64:  # the float64 that it is compared with errs as much
        return (k + 1) * 2.0**-52 + _half_place(DType.F32) * (DType.F64 not in types)
    if row is None:
        return k * 2.0**-24 + _half_place(acc)
    # A step cuts each product and the sum so far to its kept bits, and then rounds once more.
    numerics = row.numerics
    span = min(k, recipe.promote_every or k)
    steps = ceil_div(span, numerics.products_per_step)
    cut = (span + steps) * 2.0 ** -min(numerics.kept_bits or 23, 23)
    rounded = steps * (2.0**-numerics.result_bits if numerics.result_bits else 2 * _half_place(acc))
    return cut + rounded + (ceil_div(k, max(span, 1)) + most_partials(recipe)) * 2.0**-24


def activated(
    x: NDArray[np.float64], bound: NDArray[np.float64], activation: Activation, epilogue: DType
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """An activation by its definition, and the allowance for arguments within `bound` of `x`."""
    function = ACTIVATIONS[activation]
    own = _SMOOTH_ERROR[epilogue] * (np.abs(x) + bound) if function.polynomial else 0
    with np.errstate(over="ignore"):
        return function.definition(x), function.steepest * bound + own


def expected_and_bound(
    recipe: Recipe,
    types: Types,
    a: NDArray[Any],
    b: NDArray[Any],
    c: NDArray[Any] | None,
    alpha: float,
    beta: float,
    out: DType,
    *,
    exact_sums: bool = False,
    scale_a: NDArray[Any] | None = None,
    scale_b: NDArray[Any] | None = None,
    activation: Activation | None = None,
    is_gated: bool = False,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The result in float64, and each element's allowance. Values must be finite.

    `exact_sums` says that the values are so small and whole that no sum is rounded. A scale has
    two axes or more, and broadcasts to its operand.
    """
    left, right = convert(a, types.a).astype(np.float64), convert(b, types.b).astype(np.float64)
    scales = [(x, axis) for x, axis in ((scale_a, -1), (scale_b, -2)) if x is not None]
    left = left if scale_a is None else left * scale_a.astype(np.float64)
    right = right if scale_b is None else right * scale_b.astype(np.float64)
    addend = np.zeros(()) if c is None else beta * c.astype(np.float64)
    expected = alpha * (left @ right) + addend
    bound = np.zeros_like(expected)
    if not out.is_float:
        return activated(expected, bound, activation, out) if activation else (expected, bound)
    k, epilogue = a.shape[-1], DType.F64 if DType.F64 in types else DType.F32
    magnitude = abs(alpha) * (np.abs(left) @ np.abs(right))
    if not exact_sums:
        bound += sum_bound(recipe, types, k) * magnitude + abs(alpha) * k * _least_step(types.acc)
    if scales:
        # Each scale, their product and the sum are rounded. So is the total after each scaled
        # span of K, and after each split-K partial.
        in_blocks = any(scale.shape[axis] > 1 for scale, axis in scales)
        spans = ceil_div(k, recipe.promote_every or 1) + recipe.split_k if in_blocks else 1
        bound += (4 + spans) * _half_place(epilogue) * (magnitude + bound)
        if epilogue is DType.F64:  # the float64 that it is compared with rounds every product
            bound += (k + 2) * _half_place(epilogue) * magnitude
    if c is not None or alpha != 1 or not types.acc.is_float:
        # The roundings of a coefficient, of the sum or `c`, of `beta * c`, and of the result.
        bound += 4 * _half_place(epilogue) * (np.abs(expected - addend) + bound + np.abs(addend))
    if activation and is_gated:
        (gate, up), (gate_bound, up_bound) = (np.split(x, 2, axis=-1) for x in (expected, bound))
        gate, gate_bound = activated(gate, gate_bound, activation, epilogue)
        expected, bound = gate * up, gate_bound * (np.abs(up) + up_bound) + np.abs(gate) * up_bound
        bound += _half_place(epilogue) * (np.abs(expected) + bound)
    elif activation:
        expected, bound = activated(expected, bound, activation, epilogue)
    return expected, bound + _half_place(out) * (np.abs(expected) + bound) + _least_step(out) / 2
