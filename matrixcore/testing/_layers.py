"""The cases for a model's layers: quantised weights, groups and gates."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from matrixcore._api.grouped_mma import grouped_mma
from matrixcore._api.mma import mma
from matrixcore._arrays import Quantized
from matrixcore._dtypes import DType
from matrixcore._gemm.ops import Op
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS, WeightFormat
from matrixcore._runtime.registry import backend_of
from matrixcore._table.devices import Device, default_fp8
from matrixcore.testing._guarded import Guarded
from matrixcore.testing._layer_trial import LayerTrial, Weights
from matrixcore.testing._reproducibility import compare_bits
from matrixcore.testing._samples import drawn, usual_types
from matrixcore.testing._trial import compare

_F16, _BF16 = usual_types(DType.F16), usual_types(DType.BF16)
_ENDS = (0, 3, 3, 140, 141, 150)  # empty groups, one of more than a tile, and rows past the last
_Trials = Iterator[tuple[str, LayerTrial]]


def _weights(device: Device) -> _Trials:
    base = LayerTrial(device, _F16, (5, 141, 304), Weights("int4", scale=DType.F16))
    for name in WEIGHT_FORMATS:
        yield name, replace(base, weights=Weights(name, has_tensor_scale=name == "nvfp4"))
    gptq, small = Weights("int4", 32, DType.F16, has_zeros=True), replace(base, shape=(19, 24, 80))
    yield "bf16", replace(base, types=_BF16, weights=replace(gptq, scale=DType.BF16), c="bias")
    yield "int8-zeros", replace(small, weights=Weights("int8", 64, has_zeros=True), out="col")
    yield "fp8-groups", replace(small, weights=Weights("fp8", 32), a="col")
    yield "int4-tensor-scale", replace(small, weights=replace(gptq, has_tensor_scale=True))
    ragged = replace(small, shape=(19, 24, 75))
    for name in ("int8", "mxfp4", "mxfp8"):
        yield f"{name}-ragged", replace(ragged, weights=Weights(name))
    yield "act-order", replace(ragged, weights=replace(gptq, is_shuffled=True))
    yield "many-rows", replace(base, shape=(150, 70, 96), is_scaled=True, activation="gelu")
    yield "long-k", replace(base, shape=(2, 40, 2112), weights=gptq, out_type=DType.BF16)
    yield "along-n", replace(small, quantized="b", weights=gptq)
    yield "as-a", replace(small, quantized="a", c="matrix")
    yield "batch", replace(small, batch=(2, 3), c="each")
    yield "misaligned", replace(small, a="offset", b="offset")
    yield "1x1x1", replace(base, shape=(1, 1, 1))
    yield "no-k", replace(base, shape=(5, 7, 0), c="matrix")


def _gates(device: Device) -> _Trials:
    base = LayerTrial(device, _F16, (45, 2 * 77, 83), alpha=0.25, activation="swiglu")
    yield "swiglu", replace(base, c="bias", out_type=DType.BF16)
    yield "geglu", replace(base, activation="geglu", shape=(40, 2 * 72, 80), b="row", c="matrix")
    yield "scaled", replace(base, is_scaled=True, out="col", b="row")
    yield "one-column", replace(base, shape=(3, 2, 16), out="stepped")
    yield "long-k", replace(base, shape=(3, 2 * 21, 2100), alpha=2**-5, c="bias")
    yield "batch", replace(base, shape=(9, 2 * 12, 48), batch=(2, 1, 3), c="each")
    yield "no-k", replace(base, shape=(5, 6, 0), c="matrix")
    yield "int4", replace(base, shape=(5, 2 * 77, 160), weights=Weights("int4"), c="bias")
    yield "mxfp4-long-k", replace(base, shape=(1, 2 * 21, 2112), weights=Weights("mxfp4"))
    yield "out-e4m3", replace(base, shape=(9, 2 * 12, 48), out_type=DType.E4M3)
    for dtype in (default_fp8(device), DType.I8, DType.F32, DType.F64):
        alpha = 2**-15 if dtype is DType.I8 else 0.25
        yield dtype, replace(base, types=usual_types(dtype), shape=(19, 2 * 21, 83), alpha=alpha)


def _groups(device: Device) -> _Trials:
    base = LayerTrial(device, _F16, (170, 42, 83), ends=_ENDS)
    few = replace(base, shape=(9, 2 * 24, 48), ends=(1, 1, 2, 9))
    yield "f16", replace(base, c="each", activation="silu", out_type=DType.F16)
    yield "b-by-rows", replace(base, shape=(170, 48, 80), types=_BF16, b="row", c="matrix")
    yield "strided", replace(few, a="col", b="stepped", out="col", c="bias")
    yield "swiglu", replace(few, activation="swiglu", c="each", is_scaled=True, ends=(2, 7))
    yield "geglu-b-by-rows", replace(few, activation="geglu", b="row")
    yield "int4", replace(base, shape=(170, 42, 96), weights=Weights("int4", 32), c="each")
    yield "mxfp4-swiglu", replace(few, weights=Weights("mxfp4"), activation="swiglu", c="each")
    yield "int4-along-n", replace(few, weights=Weights("int4"), quantized="b")
    yield "one", replace(few, ends=(8,), c="bias")
    yield "none", replace(few, ends=(), c="bias")
    yield "no-k", replace(few, shape=(9, 5, 0), ends=(3, 8), c="each")
    for dtype in (default_fp8(device), DType.I8, DType.TF32, DType.F32, DType.F64):
        yield dtype, replace(few, types=usual_types(dtype), is_scaled=True)
    along_k = replace(base, shape=(40, 24, 170), axis="k", a="col", b="row")
    yield "along-k", along_k
    yield "along-k-copied", replace(along_k, shape=(21, 19, 150), a="row", b="col", c="each")


def _run(trial: LayerTrial, fallback: bool) -> None:
    replace(trial, fallback=fallback).run()


def _every_code_is_decoded(device: Device, name: WeightFormat, fallback: bool) -> None:
    """Times a one, each weight comes out as it is: under extreme scales and NaN too."""
    code, group, scale_type, _ = WEIGHT_FORMATS[name]
    codes = np.arange(1 << code.bits, dtype=np.uint8).view(code.numpy)
    scales = np.array([0, 1, 8, 100, 113, 126, 127, 129, 254, 255], np.uint8)
    scales = scales[(scales < 128) | (scale_type is DType.E8M0)]
    by_code, by_scale = (each.reshape(-1, 1) for each in np.meshgrid(codes, scales))
    padded = np.pad(by_code.view(np.uint8), ((0, 0), (0, 15))).view(code.numpy)
    q: Quantized = Quantized(padded, by_scale, name, group=group)
    one = Guarded(np.eye(1, 16), DType.F16, "row", device).array
    found = mma(one, Guarded.quantized(q.T, "row", device).array, device=device, fallback=fallback)
    expected = q.T.dequantize("f16")[:1].astype(np.float64)
    # Some units take subnormal inputs as zero.
    allowance = np.where(np.abs(expected) < 2.0**-14, 2.0**-14, np.abs(expected) * 2.0**-22)
    compare(np.asarray(found), expected, allowance, f"every code of {name}")


def _rows_have_their_own_bits(device: Device, op: Op, fallback: bool) -> None:
    """Whatever other rows there are, and however they are grouped."""
    (m, n, k), random = op.shape, np.random.default_rng(0)
    x = drawn(random, (m, k), DType.F16, DType.F16, small=False)
    q, *_ = Weights("int4").drawn(random, (op.groups or 1, n, k))
    b = Guarded.quantized(q.mT, "row", device).array

    def multiply(rows: slice, ends: tuple[int, ...]) -> np.ndarray:
        a = Guarded(x[rows], DType.F16, "row", device).array
        offsets = Guarded(np.array(ends), DType.I32, "row", device).array
        call = partial(grouped_mma, a, b, offsets) if op.groups else partial(mma, a, b)
        result = call(activation="swiglu", reproducible=True, device=device, fallback=fallback)
        return np.asarray(result).reshape(-1, n // 2)

    whole, part = multiply(slice(None), (63, m)), multiply(slice(61, 66), (2, 5))
    compare_bits(part, whole[61:66], f"part of {op!r}")


def _bad_offsets_are_clamped(device: Device, fallback: bool) -> None:
    a = Guarded(np.ones((6, 8)), DType.F16, "row", device)
    b = Guarded(np.arange(1, 6).reshape(5, 1, 1) * np.ones((8, 8)), DType.F16, "col", device)
    ends = Guarded(np.array([-7, 2, 1, 2**40, 3]), DType.I64, "row", device)
    out = Guarded(np.full((6, 8), 101), DType.F32, "row", device)
    grouped_mma(a.array, b.array, ends.array, out=out.array, device=device, fallback=fallback)
    expected = np.repeat([16.0, 32.0], [2, 4])[:, None] * np.ones(8)
    compare(out.read(), expected, 2.0**-10, "offsets that fall and pass the end")


def checks(device: Device) -> Iterator[tuple[str, Op, Callable[[bool], None]]]:
    """A name, the op that must be supported, and the check, which takes `fallback`."""
    for family, trials in {"weights": _weights, "gate": _gates, "groups": _groups}.items():
        for label, trial in trials(device):
            yield f"{family}-{label}", trial.op, partial(_run, trial)
    name: WeightFormat
    for name in ("mxfp4", "mxfp8", "nvfp4"):
        op = Op((1, 64, 16), "f16", weights=name)
        yield f"weights-{name}-every-code", op, partial(_every_code_is_decoded, device, name)
    layer = partial(
        Op, (70, 48, 1104), "f16", activation="swiglu", weights="int4", reproducible=True
    )
    for family, op in {"weights": layer(), "groups": layer(groups=2)}.items():
        yield f"{family}-reproducible", op, partial(_rows_have_their_own_bits, device, op)
    if not backend_of(device).uses_host_memory:  # the host's are refused instead
        op = Op((6, 8, 8), "f16", groups=5)
        yield "groups-clamped", op, partial(_bad_offsets_are_clamped, device)
