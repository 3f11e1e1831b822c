"""Time every candidate for quantised weights beside bf16 cuBLAS, and fit the model to them.

python benchmarks/weight_kernels.py time > benchmarks/results/weights-h200.json  # on an NVIDIA GPU
python benchmarks/weight_kernels.py fit  # needs SciPy

A row has the format, the sizes, the recipe, its microseconds, and cuBLAS's time over that.
"""

import json
import sys
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from calibration import predicted, print_fit

import matrixcore as mc
from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS
from matrixcore._planner import search
from matrixcore._planner.constants import FITTED_DECODING, FITTED_SKINNY
from matrixcore._planner.decoding_cost import decoding_times
from matrixcore._planner.skinny_cost import skinny_times
from matrixcore._tools.bench.compiling import compile_in_parallel
from matrixcore._tools.bench.graphs import in_turns, set_count
from matrixcore.backend import Addresses

SIZES = ((14336, 4096), (4096, 14336))  # N and K
TOKENS = (1, 8, 16, 32, 64, 128, 2048)
# For the fit alone, in two formats.
OTHER_SIZES = ((1024, 4096), (4096, 4096), (5120, 13824), (22016, 4096), (34816, 5120))
OTHER_CASES = product(("int4", "fp8"), OTHER_SIZES, [(2, 6, 12, 24, 48, 80, 256, 1024)])
KERNELS = {
    "wgmma-decoding": (FITTED_DECODING, decoding_times),
    "skinny": (FITTED_SKINNY, skinny_times),
}
HOPELESS = 1.6  # a candidate predicted to be this many times slower than the pick is left out
MOST_ERROR = 2**-8
ROUNDS, GRAPH_SECONDS = 5, 3e-4


def candidates(name, shape, device):
    op = mc.Op(shape, "bf16", weights=name, layout=("row", "col"), out_dtype="bf16")
    decision = mc.plan(op, device)._decision
    limit = HOPELESS * decision.candidates[0].estimate.seconds
    worth = [each for each in decision.candidates if each.estimate.seconds < limit]
    others = [each for each in worth if each.recipe.kernel not in KERNELS]
    return [search.with_recipe(decision, x.recipe) for x in worth if x not in others[1:]]


def weight_sets(name, n, k, count):
    floats = (torch.randn(n, k, dtype=torch.bfloat16, device="cuda") for _ in range(count))
    quantized = (mc.Quantized.from_float(each * k**-0.5, name) for each in floats)
    return [(q, q.dequantize("bf16")) for q in quantized]


def caller(option, x, out):
    program, size = option.load(), option.schedule.workspace_bytes
    workspace = torch.empty(size, dtype=torch.uint8, device="cuda")
    return lambda weights: program(
        Addresses(x.data_ptr(), weights[0].data.data_ptr(), 0, out.data_ptr()),
        *(workspace.data_ptr(), 1, 0, torch.cuda.current_stream().cuda_stream),
    )


def measure(name, shape, options, sets):
    m, n, k = shape
    x, out = (torch.randn(m, size, dtype=torch.bfloat16, device="cuda") for size in (k, n))
    calls, exact = [caller(option, x, out) for option in options], x.float() @ sets[0][1].float().T
    for option, call in zip(options, calls, strict=True):
        out.fill_(torch.nan)
        call(sets[0])
        if not (out - exact).norm() < MOST_ERROR * exact.norm():
            sys.exit(f"{option.recipe} is wrong for {name} at {shape}.")
    calls.append(lambda weights: torch.matmul(x, weights[1].T, out=out))
    *ours, peer = map(median, in_turns(calls, sets, ROUNDS, predicted(options[0]), GRAPH_SECONDS))
    for option, seconds in zip(options, ours, strict=True):
        yield name, shape, str(option.recipe), round(seconds * 1e6, 2), round(peer / seconds, 3)


def record():
    device, rows = mc.device("cuda"), []
    cases = [*product(WEIGHT_FORMATS, SIZES, [TOKENS]), *OTHER_CASES]
    shapes = ((name, (m, *size)) for name, size, tokens in cases for m in tokens)
    planned = {case: candidates(*case, device) for case in shapes}
    steps = (step for options in planned.values() for x in options for step in x.schedule.steps)
    compile_in_parallel(device, list({step.kernel for step in steps}))
    for name, (n, k), tokens in cases:
        sets = weight_sets(name, n, k, set_count(n * k // 2))
        for shape in ((m, n, k) for m in tokens):
            rows += measure(name, shape, planned[name, shape], sets)
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows)
    print(f'{{"device": "{device.name}",\n"candidates": [\n' + ",\n".join(lines) + "]}")


def fit():
    stored = json.loads((Path(__file__).with_name("results") / "weights-h200.json").read_bytes())
    device, times, trials, losses = mc.device(stored["device"]), {}, [], []
    for name, shape, recipe, microseconds, _ in stored["candidates"]:
        times.setdefault((name, tuple(shape)), {})[recipe] = microseconds / 1e6
    for case, seconds in times.items():
        options, best = candidates(*case, device), min(seconds.values())
        if picked := seconds.get(str(options[0].recipe)):
            losses.append(picked / best - 1)
        trials += [
            (x.schedule.tiles, time, (best / time) ** 2)
            for x in options
            if (time := seconds.get(str(x.recipe)))
        ]
    print(f"# The picks lose {mean(losses):.1%}, and {max(losses):.0%} at worst.")

    def residuals(kernel, times_of, constants):
        return np.array([
            weight * np.log(times_of(machine_of(device), tiles, constants).seconds / time)
            for tiles, time, weight in trials
            if tiles.recipe.kernel == kernel
        ])  # fmt: skip

    for kernel, (fitted, times_of) in KERNELS.items():
        print(f"# {type(fitted).__name__}")
        print_fit(fitted, partial(residuals, kernel, times_of), outlier=0.05)


if __name__ == "__main__":
    {"time": record, "fit": fit}[sys.argv[1]]()
