"""Cases for Hopper's kernel for quantised weights, which a GPU and the simulator both run."""

from dataclasses import replace

import numpy as np

import matrixcore as mc
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS
from matrixcore.backend import DType
from matrixcore.testing._layer_trial import LayerTrial, Weights
from matrixcore.testing._samples import usual_types
from matrixcore_backends.cuda.hopper.decoding import HopperDecoding
from tests.forcing import forced

KERNEL = HopperDecoding.name
BF16, F16, F32 = DType.BF16, DType.F16, DType.F32


def is_own(recipe):
    return recipe.kernel == KERNEL


def taking(is_wanted=lambda recipe: True, kernel=KERNEL):
    return forced(lambda recipes: next(x for x in recipes if x.kernel == kernel and is_wanted(x)))


def _decoders():
    """Between them they reach each mainloop, with each type of scale."""
    for dtype, other in ((BF16, F16), (F16, BF16)):
        for weights in (
            Weights("int4", 128, dtype),
            Weights("int4", 32, dtype, has_zeros=True),
            Weights("int4", 128, F16, has_zeros=True),
            Weights("int4", 64, dtype),
            Weights("int8", 64, F32),
            Weights("int8", 32, other, has_zeros=True),
            Weights("fp8", 64, dtype),
            Weights("mxfp8"),
            Weights("mxfp4"),
            Weights("nvfp4", has_tensor_scale=True),
        ):
            facts = dtype, weights.format, weights.group, weights.scale, weights.has_zeros
            yield "-".join(map(str, facts)), (dtype, weights)


DECODERS = dict(_decoders())


def _extreme_scales(random, dtype, shape):
    """Any bits at all, among them zero, infinity, NaN and the least and largest numbers."""
    unsigned = np.dtype(f"u{dtype.itemsize}")
    scales = random.integers(0, 1 << dtype.bits, shape, unsigned).view(dtype.numpy)
    if dtype.bits == 8:
        scales.view(unsigned)[:256, 0] = np.arange(256)
        return scales.view(unsigned) & (255 if dtype is DType.E8M0 else 127)
    scales[:8, 0] = [0, -0.0, np.inf, -np.inf, np.nan, 65504, 2**-24, 2**-130]
    scales[8::2] = random.standard_normal(scales[8::2].shape)
    return scales


def _usual_scales(scales, dtype):
    """All the range that a quicker decoder takes, and in the last rows just past its ends."""
    if dtype is DType.E8M0:
        usual = scales & 127
        usual[-1] = 128
    elif dtype is BF16:
        exponents = np.arange(scales.size).reshape(scales.shape) % 112 + 16
        exponents[-1], exponents[-129] = 128, 15
        usual = (
            (scales.view(np.uint16) & 0x807F | exponents << 7).astype(np.uint16).view(dtype.numpy)
        )
    else:
        return None
    return usual


def check_every_weight(device, dtype, weights, kernel=KERNEL, rows=512, k=128):
    """A token with a single one gives a column of weights back, bit for bit.

    Zero times infinity would hide a whole row, so a second matrix has one code in each row.
    """
    code, usual_group, scale_type, _ = WEIGHT_FORMATS[weights.format]
    random, group = np.random.default_rng(0), weights.group or usual_group
    codes = random.integers(0, 1 << code.bits, (rows, k), np.uint8)
    scales = _extreme_scales(random, scale_type or weights.scale, (rows, k // group))
    zero = random.integers(0, 2**code.bits + 1, scales.shape) if weights.has_zeros else None
    factors = random.standard_normal((rows, 1), np.float32) if weights.has_tensor_scale else None

    def check(codes, scales, zero, tokens):
        typed = codes.view(code.numpy)
        if zero is None and not code.is_float:
            typed = (codes.astype(int) - 2 ** (code.bits - 1)).astype(np.int8)
        bare, q = (
            mc.Quantized(typed, scales, weights.format, group=group, zero=zero, tensor_scale=each)
            for each in (None, factors)
        )
        with np.errstate(all="ignore"):
            expected = (tokens[:, None] * bare.dequantize(dtype).astype(np.float64)).sum(-1)
            if factors is not None:
                expected = expected.astype(np.float32) * factors.T
            with taking(lambda recipe: not any(recipe.stream_k), kernel):
                found = mc.mma(tokens, q.T, dtype=dtype, out_dtype="f32", device=device)
            is_exact = ~(np.abs(expected) > 2.0**127)  # sums of many may overflow in any order
        np.testing.assert_array_equal(found[is_exact], expected[is_exact])
        np.testing.assert_array_equal(np.sign(found), np.sign(expected))

    finite = np.where(codes % 128 == 127, codes - 1, codes) if code is DType.E4M3 else codes
    for columns in np.split(np.eye(k, dtype=np.float32), k // 32):
        check(finite, scales, zero, columns)
    if (usual := _usual_scales(scales, scale_type or weights.scale)) is not None:
        check(finite, usual, zero, np.eye(32, k, 40, np.float32))
    codes[::16] = (1 << code.bits) - 1  # which is e4m3's NaN
    codes, scales, zero = (
        x if x is None else x[:, :1].repeat(x.shape[1], 1) for x in (codes, scales, zero)
    )
    check(codes, scales, zero, np.full((1, k), 1, np.float32))


_GPTQ = Weights("int4", 128, BF16, has_zeros=True)
_FEW = LayerTrial(None, usual_types(BF16), (5, 2 * 144, 1024), _GPTQ, out_type=BF16)
_GATED = replace(_FEW, activation="swiglu", c="bias", alpha=2**-4)
_EXPERTS = replace(_FEW, shape=(60, 2 * 80, 256), ends=(0, 3, 3, 50, 51, 57), c="each")
_NVFP4 = Weights("nvfp4", has_tensor_scale=True)
LAYERS = {
    "few": _FEW,
    "few-ragged": replace(_FEW, shape=(19, 141, 1024), c="matrix", out="col", out_type=F32),
    "few-gated": _GATED,
    "few-experts": replace(_EXPERTS, activation="geglu", is_scaled=True, alpha=2**-4),
    "one-of-each": replace(_FEW, shape=(1, 1, 128)),
    "long-k": replace(_FEW, shape=(3, 40, 4096), weights=Weights("int4", None, BF16)),
    "unfused-gate": replace(_GATED, shape=(7, 2 * 21, 1024)),
    "copied": replace(_FEW, shape=(9, 72, 256), a="col", b="offset", out="offset"),
    "act-order": replace(_FEW, shape=(9, 72, 512), weights=replace(_GPTQ, is_shuffled=True)),
    "ragged-k": replace(_FEW, shape=(17, 72, 2880), weights=Weights("mxfp4")),
    "nvfp4-gated": replace(_GATED, shape=(16, 2 * 144, 1040), weights=_NVFP4, out="stepped"),
    "nvfp4-experts": replace(_EXPERTS, weights=_NVFP4, out_type=F32),
    "int8-experts": replace(_EXPERTS, weights=Weights("int8", 32, has_zeros=True), out="col"),
    "fp8-rows": replace(_FEW, types=usual_types(F16), shape=(30, 264, 576), weights=Weights("fp8")),
    "64-tokens": replace(_GATED, shape=(61, 2 * 144, 1024)),
    "many-tokens": replace(_FEW, shape=(150, 264, 1024), is_scaled=True, activation="gelu"),
    "many-experts": replace(
        _EXPERTS, shape=(300, 2 * 80, 256), ends=(140, 290), activation="swiglu"
    ),
}


def check_order_of_k(device, activation):
    """The emulator sums as the device does. Each token has a large term, its negative and a small
    one, which only some orders keep."""
    random, (m, n, k) = np.random.default_rng(0), (16, 640, 1536)
    x = np.zeros((m, k), np.float32)
    for token in x:
        token[16 * random.choice(k // 16, 3, replace=False)] = 2**28, -(2**28), 1
    q = mc.Quantized.from_float(np.full((n, k), 7.0), "int4")

    def unevenly_shared(recipes):
        return replace(next(x for x in recipes if is_own(x) and x.tile.m == 256), stream_k=(3, 4))

    with forced(unevenly_shared):
        found, expected = (
            mc.mma(x, q.T, dtype="bf16", out_dtype="f32", activation=activation, device=each) > 0
            for each in (device, "emulated:H100")
        )
    assert len(np.unique(found, axis=1).T) > 1, "the tiles are all summed alike"
    np.testing.assert_array_equal(found, expected)


def check_change_of_decoder(device, name, kernel=KERNEL, tokens=9):
    """Part of the way along K, some scales pass what the quicker decoder takes."""
    random, (m, n, k) = np.random.default_rng(0), (tokens, 272, 128 * 40)
    floats = random.standard_normal((n, k), np.float32)
    floats[5, 2900] = floats[140, 1000] = floats[271, -1] = 64
    q, x = mc.Quantized.from_float(floats, name), random.integers(-2, 3, (m, k)).astype(np.float32)
    weights = q.dequantize(BF16).astype(np.float64).T
    with taking(kernel=kernel):
        found = mc.mma(x, q.T, dtype="bf16", out_dtype="f32", device=device)
    assert (np.abs(found - x @ weights) <= 2**-20 * np.abs(x) @ np.abs(weights)).all()
