"""One small product for each kind of kernel, for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.cuda.sanitizer_set
"""

from dataclasses import replace
from functools import partial
from unittest import mock

import matrixcore as mc
from matrixcore._dtypes import DType
from matrixcore._gemm.problem import Types
from matrixcore._planner import retreat
from matrixcore.testing import _guarded, _promises, _via_int8
from matrixcore.testing._conv_trial import ConvTrial
from matrixcore.testing._trial import Trial
from tests.cuda.decoding_cases import LAYERS, is_own
from tests.cuda.schedules import deciding, first_schedule
from tests.cuda.skinny_cases import SKINNY_LAYERS, is_skinny
from tests.layer_recipes import HOPPER_TRIALS, TRIALS
from tests.quantize_cases import assert_same_bits, spread


def types(names):
    return Types(*map(DType, names.split()))


def trials(gpu):
    """Each trial, and what its recipe must be like."""
    few = replace(gpu, units=2)
    bf16 = Trial(few, types("bf16 bf16 f32"), (270, 264, 200), c="matrix", out_type=DType.BF16)
    odd = replace(bf16, shape=(131, 133, 135), a="row", b="row", out="row")
    if gpu.arch == "sm_90":
        for wanted in (
            (128, 256, (2, 1)),
            (128, 160, (1, 1)),
            (128, 128, (2, 1)),
            (64, 64, (1, 1)),
        ):
            yield (
                bf16,
                lambda r, w=wanted: r.kernel == "wgmma" and (r.tile.m, r.tile.n, r.cluster) == w,
            )
        yield odd, lambda r: r.kernel == "wgmma" and r.tile.pingpong
        yield odd, lambda r: r.kernel == "direct"
        ragged = replace(bf16, device=gpu, shape=(150, 328, 4104), c="bias")
        yield ragged, lambda r: any(r.stream_k) and not r.swapped
        yield ragged, lambda r: any(r.stream_k) and r.tile.pingpong and r.swapped
        yield ragged, lambda r: r.swapped and r.cluster == (2, 2)
        yield ragged, lambda r: r.kernel == "wgmma" and r.tile.blocks_per_unit == 2
        yield (
            replace(odd, device=gpu, types=types("f32 f32 f32"), a="col", out_type=DType.F32),
            lambda r: r.kernel == "direct" and r.split_k > 1,
        )
        yield replace(odd, types=types("e4m3 e4m3 f32")), lambda r: r.cluster == (1, 1)
        yield (
            replace(odd, types=types("i8 i8 i32"), out_type=DType.I32),
            lambda r: r.kernel == "wgmma",
        )
        yield (
            replace(bf16, types=types("f32 f32 f32"), shape=(270, 264, 300), out_type=DType.F32),
            lambda r: r.kernel == "wgmma" and r.tile.n == 192 and r.cluster == (2, 1),
        )
    yield replace(bf16, device=gpu, shape=(9, 130, 1100)), lambda r: r.split_k > 1 and r.swapped
    for family in ("mma", "wmma"):
        yield replace(odd, instruction=family), lambda r: r.kernel == "portable"
    yield (
        replace(odd, device=replace(gpu, arch="sm_75"), types=types("f16 f16 f32")),
        lambda r: True,
    )
    yield replace(odd, types=types("f64 f64 f64"), out_type=DType.F64), lambda r: True
    yield (
        replace(odd, types=types("i32 i32 i32"), out_type=DType.I32, fallback=True),
        lambda r: True,
    )
    yield replace(odd, stored=DType.F32, out_type=DType.E4M3), lambda r: True
    for side in (16, 24):
        batch = replace(bf16, shape=(side, side, side), a_batch=(21,), b_batch=(21,))
        yield batch, lambda r: r.kernel == "tiny"


def feature_trials(gpu):
    """The same for scales, packed types, 2:4 matrices and convolutions."""
    few, half, fp8 = replace(gpu, units=2), types("bf16 bf16 f32"), types("e4m3 e4m3 f32")
    plain = Trial(few, half, (131, 136, 300), c="bias", alpha=0.125, out_type=DType.BF16)
    fused = replace(plain, scale_a="row", scale_b="column", activation="gelu")
    blocks = replace(plain, scale_a=(1, 128), scale_b=(128, 1))
    conv = ConvTrial(few, half, (2, 72, 9, 10), (72, 3, 2), (2, 1), (1, 2), bias=True)
    for family in ("wgmma", "mma")[gpu.arch != "sm_90" :]:
        for trial in (
            fused,
            replace(fused, shape=(131, 133, 135), out="row"),
            blocks,
            replace(plain, sparse=True),
            replace(plain, sparse=True, a="offset", types=types("i8 i8 i32")),
            conv,
            replace(conv, x=(2, 3, 9, 10), layout="nchw", out="nchw"),
        ):
            yield replace(trial, instruction=family), lambda r: r.cluster == (1, 1)
    if gpu.arch == "sm_90":
        for trial in (
            replace(blocks, types=fp8, shape=(270, 264, 300), scale_b=(128, 128)),
            replace(blocks, types=fp8, shape=(270, 264, 1024), activation="relu"),
            replace(plain, sparse=True, shape=(270, 264, 300)),
        ):
            for pair in ((2, 1), (1, 2))[: 1 if trial.sparse else 2]:
                yield trial, lambda r, pair=pair: r.cluster == pair
    yield replace(blocks, device=gpu, shape=(9, 130, 1100)), lambda r: r.split_k > 1
    for name, family in (("i4", "mma"), ("b1", "wgmma" if gpu.arch == "sm_90" else "mma")):
        narrow = Trial(few, types(f"{name} {name} i32"), (67, 69, 1280), packed=True)
        narrow = replace(narrow, instruction=family)
        yield narrow, lambda r: True
        yield replace(narrow, shape=(67, 69, 301), a="col", b="row"), lambda r: True


def layer_trials(gpu):
    """The same for quantised weights, groups and gates."""
    on_mma = {name: replace(x, device=gpu, instruction="mma") for name, x in TRIALS.items()}
    for name in ("int4", "int8", "fp8", "nvfp4", "gate", "b-by-rows", "along-k"):
        yield on_mma[f"bf16-{name}"], lambda r: r.kernel == "grouped"
    yield on_mma["bf16-split-k"], lambda r: r.kernel == "grouped" and r.split_k > 1
    yield on_mma["bf16-act-order"], lambda r: r.a.preparation == "gather"
    yield on_mma["bf16-act-order"], lambda r: r.b.preparation == "decode"
    if gpu.arch == "sm_90":
        few = replace(gpu, units=2)
        for name in ("boxes-of-32-bits", "gate-in-boxes", "gate-in-subtiles", "b-by-rows"):
            trial = replace(HOPPER_TRIALS[name], device=few, instruction="wgmma")
            yield trial, lambda r: r.kernel == "wgmma-grouped" and r.cluster == (1, 2)
            yield trial, lambda r: r.kernel == "wgmma-grouped" and r.tile.pingpong
        for name in ("few-ragged", "few-gated", "nvfp4-gated", "fp8-rows", "64-tokens"):
            trial = replace(LAYERS[name], device=replace(gpu, units=5))
            yield trial, lambda r: is_own(r) and any(r.stream_k) and r.tile.m == 128
            yield trial, lambda r: is_own(r) and any(r.stream_k) and r.tile.m == 256
        for name in ("few-experts", "int8-experts", "many-tokens", "ragged-k", "unfused-gate"):
            yield replace(LAYERS[name], device=few), is_own
    for name in ("few-ragged", "one-token", "one-token-ragged-k", "nvfp4-gated", "int8-ragged-k"):
        yield replace(SKINNY_LAYERS[name], device=replace(gpu, units=5)), is_skinny


def every_trial(gpu):
    return *trials(gpu), *feature_trials(gpu), *layer_trials(gpu)


def quantize_each_way(cupy):
    for source, dtype in (("f4", "e4m3"), ("f2", "i8"), ("f8", "e2m3")):
        for shape in ((37, 261), (300, 1024)):
            x = spread(shape, source)
            for block in (None, "row", "column", (1, 128), (128, 128)):
                found = mc.quantize(cupy.asarray(x), dtype, block=block)
                assert_same_bits(found, mc.quantize(x, dtype, block=block))


def via_int8_each_way(gpu):
    """Both ways of reading, several parts of K, and both ways of the fix-up."""
    wanted = ("random", "row-row", "long-k", "hard-data", "not-finite")
    for name, op, check in _via_int8.checks(gpu):
        if name.removeprefix("via-i8-") in wanted and mc.supports(op, device=gpu):
            check(False)


def main():
    import cupy  # the trials are also planned where it is absent

    gpu = mc.device("cuda")
    # With no pool and no margins, the sanitizer knows where each array ends.
    cupy.cuda.set_allocator(None)
    with (
        mock.patch.object(_guarded, "_GUARD_ELEMENTS", 0),
        mock.patch.object(retreat, "self_test"),
    ):
        for trial, is_wanted in every_trial(gpu):
            with deciding(partial(first_schedule, is_wanted=is_wanted)):
                trial.run()
        _promises.f32_keeps_its_whole_range(gpu)
        via_int8_each_way(gpu)
    quantize_each_way(cupy)
    print("All results are right.")


if __name__ == "__main__":
    main()
