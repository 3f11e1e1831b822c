"""The primitive's tangent, made of bare GEMMs, and their transposes. JAX composes the rest."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, Unsupported
from matrixcore._gemm.epilogue import Epilogue
from matrixcore._gemm.gradient_types import F16_TOP_EXPONENT, gradient_types
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.request import Options
from matrixcore._gemm.views import View
from matrixcore._jax.gemm import Arrays, Gemm, by_slot, gemm_p, multiply
from matrixcore._parsing import Block, array_type

_SCALES = ("scale_a", "scale_b")
ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


def _activated(epilogue: Epilogue, sums: Any) -> Any:
    function = ACTIVATIONS[epilogue.activation]
    if not epilogue.is_gated:
        return function(sums)
    gate, up = jnp.split(sums, 2, -1)
    return function(gate) * up


def _only(arrays: Arrays, *names: str) -> Arrays:
    return {name: each for name, each in arrays.items() if name in (*names, "offsets")}


def _check(gemm: Gemm, tangents: Arrays, result: Any) -> None:
    for name, each in (tangents | {"the result": result}).items():
        if each.dtype.itemsize < 2:
            raise InvalidType(
                f"A derivative of {name} is wanted, which {each.dtype} is too narrow to hold. "
                "Keep it in 16 or 32 bits, and pass dtype= to multiply it in 8."
            )
    for view, block in zip(gemm.encoded, gemm.options.blocks, strict=True):
        if view and (block or view.encoding == "sparse"):
            raise Unsupported(
                "There is no derivative through a Sparse24, or through a Packed or Quantized that "
                "has a BlockScale. Pass a plain array."
            )


def _linear(gemm: Gemm, problem: Problem, out: Any) -> Gemm:
    """The GEMM that takes a tangent in an operand's place."""
    given = gemm.options
    fed, acc, is_same = gradient_types(problem.types[:2], problem.types.acc, problem.out.dtype)
    if any(given.blocks) and fed is DType.F16:  # scaled values may be beyond its range
        fed, is_same = DType.F32, False
    options = given if is_same else Options(
        device=given.device, reproducible=given.reproducible, fallback=given.fallback,
        via=given.via,
    )  # fmt: skip
    return gemm._replace(options=options, beta=1).with_options(
        dtype=(fed, fed), acc=acc, out_dtype=array_type(out.name), activation=None,
        fast_accum=False, blocks=(None, None),
    )  # fmt: skip


def _scaled_by_blocks(block: Block, wide: Any, operand: Any, scale: Any) -> Any:
    rows, columns = (
        jnp.arange(size) // min(step, max(size, 1))
        for size, step in zip(operand.shape[-2:], block, strict=True)
    )
    return operand.astype(wide) * scale.astype(wide)[..., rows, :][..., columns]


def _without_blocks(
    gemm: Gemm, arrays: Arrays, tangents: Arrays, wide: Any
) -> tuple[Arrays, Arrays]:
    """With each block scale multiplied into its operand."""
    arrays, tangents = dict(arrays), dict(tangents)
    for name, scale, block in zip("ab", _SCALES, gemm.options.blocks, strict=True):
        if block:
            scaled, operand, values = (
                partial(_scaled_by_blocks, block, wide),
                arrays[name],
                arrays.pop(scale),
            )
            terms = [scaled(tangents.pop(name), values)] if name in tangents else []
            terms += [scaled(operand, tangents.pop(scale))] if scale in tangents else []
            arrays[name] = scaled(operand, values)
            if terms:
                tangents[name] = reduce(jnp.add, terms)
    return arrays, tangents


def _by_row(gemm: Gemm, offsets: Any, rows: int, values: Any) -> Any:
    """`c` or a scale, where it has a value for each group, with one for each row instead."""
    if values.ndim < 3 or len(values) == 1:
        return values.reshape(values.shape[-2:])
    if values.shape[1] != 1:
        every = jnp.arange(rows)
        groups = jnp.searchsorted(offsets, every, side="right")
        return values[jnp.minimum(groups, len(values) - 1), every]
    # A product with ones, so that its transpose sums each group in order, with no atomics.
    options = Options(
        device=gemm.options.device, reproducible=gemm.options.reproducible, fallback=True
    )
    ones = jnp.ones((rows, 1), values.dtype)
    return multiply(Gemm(options), {"a": ones, "b": values, "offsets": offsets})


def _tangent_of_sums(
    gemm: Gemm, problem: Problem, arrays: Arrays, tangents: Arrays, shape: tuple[int, ...]
) -> list[Any]:
    """The terms of the tangent of `alpha * scale_a * scale_b * (a @ b) + beta * c`."""
    wide = jnp.promote_types(problem.epilogue.numpy, jnp.float32)
    wide = jnp.promote_types(wide, jnp.complex64) if problem.types.is_complex else wide
    is_plain = not (problem.activation or arrays.keys() & {*_SCALES})
    linear = _linear(gemm, problem, problem.out.dtype.numpy if is_plain else wide)
    divides_rows = problem.groups is not None and problem.groups.axis == "m"

    def spread(values: Any) -> Any:
        values = values.astype(wide)
        return _by_row(gemm, arrays["offsets"], problem.m, values) if divides_rows else values

    scaled, of_scaled = _without_blocks(gemm, arrays, tangents, wide)
    scales = [spread(scaled[name]) for name in _SCALES if name in scaled]
    terms = [
        reduce(
            jnp.multiply,
            scales,
            multiply(linear, _only(scaled, "a", "b") | {name: of_scaled[name]}),
        )
        for name in "ab"
        if name in of_scaled
    ]
    unfused = gemm.with_options(activation=None, out_dtype=array_type(wide.name))
    for name, other in (_SCALES, _SCALES[::-1]):
        if name in of_scaled:
            terms.append(multiply(unfused, _only(arrays, "a", "b", other)) * spread(tangents[name]))
    if "c" in tangents:
        term = jnp.broadcast_to(gemm.beta * spread(tangents["c"]), shape)
        if divides_rows:  # rows past the last group are zero
            term = jnp.where(
                jnp.arange(problem.m)[:, None] < arrays["offsets"].max(initial=0), term, 0
            )
        terms.append(term.astype(problem.out.dtype.numpy) if is_plain else term)
    return terms


def _jvp(
    values: Sequence[Any], given: Sequence[Any], *, gemm: Gemm, slots: tuple[str, ...]
) -> tuple[Any, Any]:
    arrays = by_slot(slots, values)
    tangents = {
        name: each
        for name, each in by_slot(slots, given).items()
        if type(each) is not ad.Zero and jnp.issubdtype(each.dtype, jnp.inexact)
    }
    result = multiply(gemm, arrays)
    if not tangents or not jnp.issubdtype(result.dtype, jnp.inexact):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    _check(gemm, tangents, result)
    problem = gemm.request(gemm.views(arrays)).problem
    epilogue = problem.fusion
    shape = (*result.shape[:-1], result.shape[-1] * (1 + epilogue.is_gated))
    tangent = reduce(jnp.add, _tangent_of_sums(gemm, problem, arrays, tangents, shape))
    if epilogue.activation == "relu":
        tangent = jnp.where(result > 0, tangent, 0)
    elif epilogue.activation:  # the sums are computed again, so the result keeps its fused bits
        unfused = gemm.with_options(activation=None, out_dtype=array_type(tangent.dtype.name))
        sums = multiply(unfused, arrays)
        tangent = jax.jvp(partial(_activated, epilogue), (sums,), (tangent,))[1]
    return result, tangent.astype(result.dtype)


def _fed(cotangent: Any, dtype: DType) -> tuple[Any, Arrays]:
    """A cotangent as the MMA takes it, and a scale if the type's range calls for one."""
    if dtype.bits > 16:
        return cotangent, {}
    if dtype is not DType.F16 or cotangent.dtype == jnp.float16:
        return cotangent.astype(dtype.numpy), {}
    # Gradients are often too small for f16. A power of two moves them into its range exactly.
    sizes = jnp.abs(jax.lax.stop_gradient(cotangent)).astype(jnp.float32)
    _, exponent = jnp.frexp(sizes.max(initial=0, where=jnp.isfinite(sizes)))
    scale = jnp.ldexp(jnp.float32(1), jnp.maximum(exponent - 1, -100) - F16_TOP_EXPONENT)
    return (cotangent / scale).astype(jnp.float16), {"scale_a": scale}


def _turned(view: View | None) -> View | None:
    axes = range(len(view.shape) if view else 0)
    return view and view.transposed([*axes[:-2], axes[-1], axes[-2]])


def _batches_folded(left: Any, right: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The operands, with the batch axes that `shape` lacks moved into K for the GEMM to sum."""
    rank = max(left.ndim, right.ndim)
    left, right = (jax.lax.broadcast_to_rank(each, rank) for each in (left, right))
    wanted = (1,) * (rank - len(shape)) + shape
    summed = [axis for axis in range(rank - 2) if wanted[axis] == 1]
    kept = [axis for axis in range(rank - 2) if axis not in summed]
    k = math.prod(left.shape[axis] for axis in (*summed, -1))
    left = left.transpose(*kept, rank - 2, *summed, rank - 1)
    right = right.transpose(*kept, *summed, rank - 2, rank - 1)
    return (
        left.reshape(*left.shape[: len(kept) + 1], k),
        right.reshape(*right.shape[: len(kept)], k, right.shape[-1]),
    )


def _summed_to(values: Any, shape: tuple[int, ...]) -> Any:
    wanted = (1,) * (values.ndim - len(shape)) + shape
    return values.sum([axis for axis, size in enumerate(wanted) if size == 1]).reshape(shape)


def _transposed(cotangent: Any, *values: Any, gemm: Gemm, slots: tuple[str, ...]) -> list[Any]:
    """Of a bare GEMM, which is linear in the operand that has no value."""
    arrays = by_slot(slots, values)
    name = "a" if ad.is_undefined_primal(arrays["a"]) else "b"
    wanted, other = arrays[name].aval, arrays["b" if name == "a" else "a"]
    if type(cotangent) is ad.Zero:
        return [None] * len(slots)
    cotangent, rest = _fed(
        cotangent, gemm.request(gemm.views(arrays | {name: wanted})).problem.types.a
    )
    rest |= _only(arrays)
    encoded = tuple(map(_turned, gemm.encoded))
    own = array_type(wanted.dtype.name)
    written = own.complex if jnp.iscomplexobj(cotangent) else own
    backward = gemm._replace(encoded=encoded).with_options(out_dtype=written)  # type: ignore[arg-type]
    turned = other if any(encoded) else other.mT
    left, right = (cotangent, turned) if name == "a" else (turned, cotangent)
    if "offsets" in arrays and name == "a" and cotangent.ndim == 3:  # the groups divided K
        found = multiply(backward, {"a": other, "b": cotangent.mT} | rest).mT
    elif "offsets" in arrays or cotangent.shape[:-2] == wanted.shape[:-2]:
        found = multiply(backward, {"a": left, "b": right} | rest)
    elif any(encoded):  # whose matrices cannot be joined along K
        found = multiply(backward.with_options(out_dtype=None), {"a": left, "b": right} | rest)
        found = _summed_to(found, wanted.shape).astype(wanted.dtype)
    else:
        left, right = _batches_folded(left, right, wanted.shape)
        found = multiply(backward, {"a": left, "b": right} | rest).reshape(wanted.shape)
    if written is not own:  # a real operand moves only along the real axis
        found = found.real.astype(wanted.dtype)
    return [found if each == name else None for each in slots]


def register() -> None:
    ad.primitive_jvps[gemm_p] = _jvp
    ad.primitive_transposes[gemm_p] = _transposed
