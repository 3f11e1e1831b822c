"""The cases beyond the plain GEMM. Each checks the result, or else that the call is refused."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from matrixcore._api.mma import mma
from matrixcore._api.plan import plan
from matrixcore._api.supports import supports
from matrixcore._dtypes import CANONICAL, DType
from matrixcore._errors import Unsupported
from matrixcore._gemm.epilogue import ACTIVATIONS
from matrixcore._gemm.ops import Conv2dOp, Op
from matrixcore._numerics.error_bounds import activated
from matrixcore._runtime.registry import backend_of
from matrixcore._table.devices import Device, default_fp8
from matrixcore.testing import _complex, _fused_bits, _layers, _via_int8
from matrixcore.testing._case import Case
from matrixcore.testing._conv_trial import ConvTrial
from matrixcore.testing._promises import can_multiply
from matrixcore.testing._samples import usual_types
from matrixcore.testing._trial import Trial, compare

_RAGGED = (45, 37, 83)
_BLOCKS = (133, 136, 300)  # each size ends in a ragged block of 128
_SPREAD = 0.125  # as alpha, it brings small accumulators to where the activations bend
_Trials = Iterator[tuple[str, Trial | ConvTrial]]


def _scales(device: Device) -> _Trials:
    lines = Trial(device, usual_types(DType.F16), _RAGGED, scale_a="row", scale_b="column")
    yield "lines", replace(lines, shape=(72, 48, 80), c="bias", alpha=-3, out_type=DType.F16)
    yield "tensor", replace(lines, scale_a="tensor", scale_b="tensor", out="row", c="out")
    yield "strided", replace(lines, scales="reversed", scale_type=DType.BF16, out="col")
    yield "of-b", replace(lines, scale_a=None, scales="stepped", scale_type=DType.F64)
    yield "batch", replace(lines, shape=(19, 24, 48), a_batch=(3, 1), b_batch=(2,))
    yield "batch-as-rows", replace(lines, shape=(5, 24, 48), a_batch=(3,), a="row", out="row")
    yield "long-k", replace(lines, shape=(9, 5, 2100), c="matrix")
    for dtype in (default_fp8(device), DType.I8, DType.F32, DType.F64):
        yield dtype, replace(lines, types=usual_types(dtype), small_values=False)


def _block_scales(device: Device) -> _Trials:
    fp8 = usual_types(default_fp8(device))
    base = Trial(device, usual_types(DType.F16), _BLOCKS, scale_a=(1, 128), scale_b=(128, 128))
    small = replace(base, shape=(19, 24, 300))
    yield "f16", replace(base, c="bias", alpha=_SPREAD, activation="relu", out_type=DType.F16)
    yield fp8.a, replace(base, types=fp8, scale_a=(128, 128), scale_b=(128, 1), scales="col")
    yield "i8", replace(small, types=usual_types(DType.I8), b="row", scale_type=DType.BF16)
    yield "f32", replace(small, types=usual_types(DType.F32))
    yield "of-a", replace(small, scale_a=(8, 256), scale_b=None, out="col", small_values=False)
    yield "of-b", replace(small, scale_a="row", scale_b=(128, 1), scales="reversed")
    yield "one-block-down", replace(small, scale_a=(2**20, 128), scale_b="tensor")
    yield "batch", replace(small, a_batch=(2, 1), b_batch=(2,))
    yield "long-k", replace(base, shape=(9, 5, 2100), c="matrix")
    yield "no-k", replace(base, shape=(5, 7, 0), c="matrix")
    yield "odd-depth", replace(small, scale_a=(1, 24), scale_b=None)


def _activations(device: Device) -> _Trials:
    base = Trial(device, usual_types(DType.F16), _RAGGED, c="bias", alpha=_SPREAD)
    whole = Trial(device, usual_types(DType.I8), _RAGGED, c="bias", alpha=2, activation="relu")
    yield "relu", replace(base, activation="relu", out="col")
    yield "gelu", replace(base, activation="gelu", shape=(72, 48, 80), out_type=DType.BF16)
    yield "gelu_tanh", replace(base, activation="gelu_tanh", scale_a="row", out="row")
    yield "silu-long-k", replace(base, activation="silu", shape=(9, 5, 2100), alpha=2**-5)
    yield "relu-stays-i32", whole
    yield "gelu-i8", replace(whole, activation="gelu", alpha=1, c=None)
    yield "silu-f32", replace(base, types=usual_types(DType.F32), activation="silu")


def _packed(device: Device) -> _Trials:
    for dtype in (each for each in CANONICAL if each.bits < 8):
        # Integers take their whole range, so that every bit counts.
        base = Trial(device, usual_types(dtype), (21, 19, 384), packed=True, small_values=False)
        if dtype in (DType.I4, DType.B1):
            yield f"{dtype}-in-place", base
            yield f"{dtype}-ragged", replace(base, shape=(21, 19, 147))
        yield f"{dtype}-transposed", replace(base, shape=(21, 19, 147), a="col", b="row")
    base = Trial(device, usual_types(DType.U4), (9, 10, 35), "offset", "col", packed=True)
    yield "u4-batch", replace(base, a_batch=(2, 1), b_batch=(3,), scale_a="row")
    if "packed operands" in backend_of(device).features:  # no op describes converted arrays
        yield "e2m1-as-f16", replace(base, types=usual_types(DType.F16), stored=DType.E2M1)


def _sparse(device: Device) -> _Trials:
    base = Trial(device, usual_types(DType.F16), (77, 53, 147), sparse=True)
    for dtype in (DType.F16, DType.BF16, default_fp8(device), DType.I8, DType.F32):
        yield dtype, replace(base, types=usual_types(dtype), small_values=dtype is DType.F16)
    yield "misaligned", replace(base, a="offset", b="padded_row", out="col")
    yield "batch", replace(base, shape=(19, 24, 48), a_batch=(3, 1), b_batch=(2,))
    yield "long-k", replace(base, shape=(9, 5, 2100), c="matrix")
    yield "fused", replace(base, scale_a="row", c="bias", alpha=_SPREAD, activation="gelu")
    yield "no-k", replace(base, shape=(5, 7, 0), c="matrix")
    yield "block-scaled", replace(base, scale_a=(1, 128))


def _convolutions(device: Device) -> _Trials:
    base = ConvTrial(device, usual_types(DType.F16), (2, 16, 7, 6), (24, 3, 3), padding=(1, 1))
    odd = replace(base, x=(2, 3, 9, 8), w=(5, 3, 2), stride=(2, 1), padding=(1, 2), bias=True)
    yield "nhwc", replace(base, bias=True, alpha=_SPREAD, activation="silu", out_type=DType.F16)
    yield "nchw", replace(odd, layout="nchw", out="nchw")
    yield "same", replace(base, w=(9, 2, 4), padding="same", dilation=(3, 1), out=None)
    yield "gaps", replace(base, x=(2, 72, 5, 4), placement="padded_row", out="nchw")
    yield "reversed", replace(odd, placement="reversed", dilation=(1, 2), out=None)
    yield "one-pixel", replace(base, x=(3, 200, 3, 3), padding=(0, 0))
    yield "far-apart", replace(base, x=(1, 8, 21, 3), w=(8, 1, 1), stride=(9, 2), padding=(0, 3))
    yield "from-f32", replace(odd, stored=DType.F32, layout="nchw", small_values=False)
    for dtype in (default_fp8(device), DType.I8, DType.TF32, DType.F32, DType.F64):
        yield dtype, replace(odd, types=usual_types(dtype), x=(1, 20, 6, 5), small_values=False)
    yield "no-images", replace(odd, x=(0, 3, 9, 8))
    yield "no-channels", replace(odd, x=(2, 0, 9, 8))
    yield "no-filters", replace(odd, w=(0, 3, 2))


def _activations_over_their_range(device: Device, dtype: DType, fallback: bool) -> None:
    """With accumulators of zero, `c` is the argument."""
    huge = [20, 90, 720, 1e10, 1e25, dtype.number_format.largest, 1e-30]
    x = np.concatenate([np.linspace(-12, 12, 481), huge, np.negative(huge)]).astype(dtype.numpy)
    c = np.append(x, np.array([np.inf, -np.inf, np.nan], x.dtype))
    fed = DType.F64 if dtype is DType.F64 else DType.F16
    a, b = np.zeros((1, 8), fed.numpy), np.zeros((8, len(c)), fed.numpy)
    for activation in ACTIVATIONS:
        found = mma(a, b, c, activation=activation, device=device, fallback=fallback)[0]
        expected, bound = activated(x.astype(np.float64), np.zeros(len(x)), activation, dtype)
        compare(found[:-3], expected, bound, f"{activation} in {dtype}")
        compare(found[-3:], np.array([np.inf, 0, np.nan]), 0, f"{activation} of ±inf and NaN")


def _agrees(device: Device, op: Op | Conv2dOp, run: Callable[[bool], None]) -> None:
    """`run(fallback)` must work where `supports` says so, and must otherwise be refused."""
    answer = supports(op, device=device)
    try:
        run(False)
    except Unsupported as error:
        if answer:
            raise AssertionError(f"supports says {answer}, but it is refused: {error}") from None
    else:
        if not answer:
            raise AssertionError(f"supports says {answer}, but it ran")
        return
    try:
        plan(op, device, fallback=True)
    except Unsupported:
        return
    run(True)


def _run(trial: Trial | ConvTrial, fallback: bool) -> None:
    replace(trial, fallback=fallback).run()


def cases(device: Device) -> list[Case]:
    is_silent = supports("f16", device=device).status in ("unknown", "unavailable")
    if is_silent or not any(can_multiply(device, dtype) for dtype in CANONICAL):
        return []
    families = {
        "scales": _scales,
        "block-scales": _block_scales,
        "activation": _activations,
        "packed": _packed,
        "sparse": _sparse,
        "conv": _convolutions,
    }
    checks: list[tuple[str, Op | Conv2dOp, Callable[[bool], None]]] = [
        (f"{family}-{label}", trial.op, partial(_run, trial))
        for family, trials in families.items()
        for label, trial in trials(device)
    ]
    for dtype, fed in ((DType.F32, DType.F16), (DType.F64, DType.F64)):
        check = partial(_activations_over_their_range, device, dtype)
        checks.append((f"activation-range-{dtype}", Op((1, 8, 8), fed, activation="gelu"), check))
    checks += _fused_bits.checks(device)
    checks += _layers.checks(device)
    checks += _complex.checks(device)
    checks += _via_int8.checks(device)
    return [Case(name, partial(_agrees, device, op, check)) for name, op, check in checks]
