"""Time scales, activations, 2:4 matrices and convolutions beside their peers, on an NVIDIA GPU.

    python benchmarks/workloads.py > benchmarks/results/workloads-h200.json

The method is that of `matrixcore bench`. Each result is first held against float32.
"""

import datetime
import json
import math
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.nn import functional

import matrixcore as mc
from matrixcore._tools.bench.graphs import ROUNDS, in_turns, set_count

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
# The result is rounded to bf16, which moves it by 2**-9 of its size at most.
MOST_ERROR = 2**-8
# Images, channels and side; the filters are 3×3, and as many as the channels.
LAYERS = ((64, 64, 56), (64, 256, 14), (16, 320, 64))


class Workload(NamedTuple):
    name: str
    sizes: str
    operations: int
    make: Callable  # one set of inputs
    ours: Callable
    exact: Callable
    peers: dict[str, Callable]


def normal(*shape, dtype=BF16):
    return torch.randn(shape, device="cuda").to(dtype)


def factors(*shape):
    return torch.rand(shape, device="cuda") + 0.5


def product(name, shape, make, ours, exact, peers):
    return Workload(name, "×".join(map(str, shape)), 2 * math.prod(shape), make, ours, exact, peers)


def row_scaled(side, fast):
    def make():
        a, b = normal(side, side, dtype=FP8), normal(side, side, dtype=FP8).T
        return SimpleNamespace(a=a, b=b, rows=factors(side, 1), columns=factors(1, side))

    def ours(x):
        return mc.mma(x.a, x.b, scale_a=x.rows, scale_b=x.columns, out_dtype=BF16, fast_accum=fast)

    def theirs(x):
        return torch._scaled_mm(x.a, x.b, x.rows, x.columns, out_dtype=BF16, use_fast_accum=fast)

    def exact(x):
        return (x.a.float() * x.rows) @ (x.b.float() * x.columns)

    name = "fp8, scaled by row and column" + ", fast_accum" * fast
    return product(name, (side,) * 3, make, ours, exact, {"torch._scaled_mm": theirs})


def block_scaled(side, columns, order="columns"):
    def make():
        a, b = normal(side, side, dtype=FP8), normal(side, side, dtype=FP8).T
        of_a, of_b = factors(side, side // 128), factors(side // columns, side // 128).T
        # The peer takes A's scales by columns alone.
        by_columns = of_a.T.contiguous().T
        of_a = of_a if order == "rows" else by_columns
        return SimpleNamespace(a=a, b=b, of_a=of_a, of_b=of_b, by_columns=by_columns)

    def ours(x):
        of_a, of_b = mc.BlockScale(x.of_a, (1, 128)), mc.BlockScale(x.of_b, (128, columns))
        return mc.mma(x.a, x.b, scale_a=of_a, scale_b=of_b, out_dtype=BF16)

    def theirs(x):
        return torch._scaled_mm(x.a, x.b, x.by_columns, x.of_b, out_dtype=BF16)

    def exact(x):
        of_b = x.of_b.repeat_interleave(128, 0).repeat_interleave(columns, 1)
        return (x.a.float() * x.of_a.repeat_interleave(128, 1)) @ (x.b.float() * of_b)

    peers = {"torch._scaled_mm": theirs} if columns > 1 else {}
    name = f"fp8, scaled by blocks of 1×128 and 128×{columns}, stored by {order}"
    return product(name, (side,) * 3, make, ours, exact, peers)


def bias_and_gelu(m, n, k):
    def make():
        return SimpleNamespace(x=normal(m, k), w=normal(n, k) / math.sqrt(k), bias=normal(n))

    def ours(x):
        return mc.mma(x.x, x.w.T, x.bias, activation="gelu", out_dtype=BF16)

    def theirs(x):
        return functional.gelu(functional.linear(x.x, x.w, x.bias))

    def exact(x):
        return functional.gelu(functional.linear(x.x.float(), x.w.float(), x.bias.float()))

    peers = {"linear, then gelu": theirs}
    return product("bf16 with bias and GELU", (m, n, k), make, ours, exact, peers)


def sparse(side):
    compressed = mc.sparse24(normal(side, side), prune=True)
    pruned = compressed.dense()
    peers = {"our dense product": lambda x: mc.mma(x.dense, x.b, out_dtype=BF16)}
    if torch.backends.cusparselt.is_available():
        theirs = torch._cslt_compress(pruned)
        peers["cuSPARSELt"] = lambda x: torch._cslt_sparse_mm(theirs, x.b)

    def make():
        a = mc.Sparse24(compressed.data.clone(), compressed.dtype, compressed.shape)
        return SimpleNamespace(a=a, dense=normal(side, side), b=normal(side, side).T)

    def ours(x):
        return mc.mma(x.a, x.b, out_dtype=BF16)

    def exact(x):
        return pruned.float() @ x.b.float()

    return product("2:4 bf16", (side,) * 3, make, ours, exact, peers)


def convolution(images, channels, side, layout):
    order = torch.channels_last if layout == "NHWC" else torch.contiguous_format

    def make():
        x, w = normal(images, channels, side, side), normal(channels, channels, 3, 3)
        return SimpleNamespace(x=x.to(memory_format=order), w=w.to(memory_format=order))

    return Workload(
        f"bf16 conv2d 3×3, {layout}",
        f"{images}×{channels}×{side}×{side}",
        2 * images * side**2 * channels**2 * 9,
        make,
        lambda x: mc.conv2d(x.x, x.w, padding=1, out_dtype=BF16),
        lambda x: functional.conv2d(x.x.float(), x.w.float(), padding=1),
        {"cuDNN": lambda x: functional.conv2d(x.x, x.w, padding=1)},
    )


WORKLOADS = (
    partial(row_scaled, 4096, fast=False),
    partial(row_scaled, 4096, fast=True),
    partial(block_scaled, 8192, 128),
    partial(block_scaled, 8192, 128, order="rows"),
    partial(block_scaled, 8192, 1, order="rows"),
    partial(bias_and_gelu, 4096, 4096, 4096),
    partial(bias_and_gelu, 8192, 3072, 768),
    partial(sparse, 8192),
    *(partial(convolution, *layer, layout) for layout in ("NHWC", "NCHW") for layer in LAYERS),
)


def input_sets(workload):
    first = workload.make()
    size = sum(x.numel() * x.element_size() for x in vars(first).values() if torch.is_tensor(x))
    return [first, *(workload.make() for _ in range(set_count(size) - 1))]


def error_of(found, exact):
    return ((found.float() - exact).norm() / exact.norm()).item()


def usable_peers(workload, inputs):
    usable = {}
    for name, peer in workload.peers.items():
        try:
            peer(inputs)
            usable[name] = peer
        except (RuntimeError, ValueError) as error:
            print(f"{name} cannot do {workload.name}: {error}", file=sys.stderr)
    return usable


def measure(workload):
    sets = input_sets(workload)
    error = error_of(workload.ours(sets[0]), workload.exact(sets[0]))
    if not error < MOST_ERROR:
        sys.exit(f"{workload.name} is wrong: its relative error is {error}.")
    peers = usable_peers(workload, sets[0])
    calls = [workload.ours, *peers.values()]
    ours, *theirs = in_turns(calls, sets, ROUNDS, workload.operations / 8e14)
    ratios = (median(peer / own for peer, own in zip(x, ours, strict=True)) for x in theirs)
    return {
        "name": workload.name,
        "sizes": workload.sizes,
        "seconds": median(ours),
        "least_seconds": min(ours),
        "operations": workload.operations,
        "error": error,
        "ratios": dict(zip(peers, ratios, strict=True)),
    }


def main():
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True  # cuDNN tries its kernels, and keeps the fastest
    results = {
        "device": mc.device("cuda").name,
        "date": datetime.date.today().isoformat(),
        "versions": {"PyTorch": torch.__version__, "cuDNN": torch.backends.cudnn.version()},
        "workloads": [measure(make()) for make in WORKLOADS],
    }
    print(json.dumps(results, indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
