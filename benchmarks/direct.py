"""Time the candidates for products of any size, and fit the direct kernel's constants to them.

python benchmarks/direct.py time > benchmarks/results/direct-h200.json  # on an NVIDIA GPU
python benchmarks/direct.py fit  # needs SciPy
"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from calibration import microseconds, predicted, print_fit

import matrixcore as mc
from matrixcore._gemm.machine import machine_of
from matrixcore._planner import search
from matrixcore._planner.constants import FITTED_DIRECT
from matrixcore._planner.direct_cost import direct_times
from matrixcore._runtime.registry import backend_of
from matrixcore._tools.bench.compiling import compile_in_parallel
from matrixcore._tools.bench.random_suite import drawn
from matrixcore._tools.bench.sweeps import key_of, read_sweep

SEEDS = (101, 102, 103, 104)
CLASSES = ("f32-any", "f64-any", "f16-any")
HOPELESS = 1.45  # a candidate predicted to be this many times slower than the pick is not timed
MOST_OTHERS = 2  # candidates of the other kernels


def products():
    return drawn(0, ["gram"]) + [each for seed in SEEDS for each in drawn(seed, CLASSES)]


def candidates(each, device):
    """The direct kernel's and the others', cheapest first."""
    decision = mc.plan(each.op, device)._decision
    options = [search.with_recipe(decision, x.recipe) for x in decision.candidates]
    direct = [x for x in options if x.recipe.kernel == "direct"]
    return direct, [x for x in options if x.recipe.kernel != "direct"]


def worth_timing(each, device):
    direct, others = candidates(each, device)
    limit = HOPELESS * min(map(predicted, direct + others))
    return [x for x in direct if predicted(x) <= limit] + others[:MOST_OTHERS]


def record():
    device = mc.device("cuda")
    options = [(each, worth_timing(each, device)) for each in products()]
    steps = (step for _, some in options for x in some for step in x.schedule.steps)
    compile_in_parallel(device, list({step.kernel for step in steps}))
    names, rows = {}, []
    for each, some in options:
        times = microseconds(each, some, device, turns=3, graph_seconds=2e-4, with_peer=True)
        timed = [[names.setdefault(key, len(names)), time] for key, time in times.items()]
        rows.append(json.dumps([each.op.dtype, each.op.shape, timed], separators=(",", ":")))
    print(f'{{"device": "{device.name}",\n"products": [')
    print(",\n".join(rows) + f'],\n"recipes": {json.dumps(list(names))}}}')


def fit():
    results = Path(__file__).with_name("results")
    stored = json.loads((results / "direct-h200.json").read_bytes())
    device, sweep, ratios = mc.device(stored["device"]), [], {}
    for each, (dtype, _, timed) in zip(products(), stored["products"], strict=True):
        times = {stored["recipes"][index]: time / 1e6 for index, time in timed}
        direct, others = (
            {x: times[key_of(x.recipe)] for x in some if key_of(x.recipe) in times}
            for some in candidates(each, device)
        )
        if not direct:
            continue
        best = min((direct | others).values())
        pick = (direct | others)[min(direct | others, key=predicted)]
        ratios.setdefault(dtype, []).append((times["cuBLAS"] / pick, times["cuBLAS"] / best))
        seconds = np.array(list(direct.values()))
        sweep.append(([x.schedule.tiles for x in direct], seconds, (best / seconds) ** 2))
    # The general sweep adds batches, and aligned sizes.
    for each in read_sweep(results / "sweep-h200.json", "fit"):
        if own := {x: time for x, time in each.seconds.items() if x.kernel == "direct"}:
            tiles = [backend_of(device).tile_schedule(device, each.problem, x) for x in own]
            seconds = np.array(list(own.values()))
            sweep.append((tiles, seconds, (min(each.seconds.values()) / seconds) ** 2))
    for dtype, pairs in ratios.items():
        picks, bests = zip(*pairs, strict=True)
        print(f"# {dtype}: the picks' ratio is {geometric_mean(picks):.2f}, at worst", end=" ")
        print(f"{min(picks):.2f}; the best candidates' is {geometric_mean(bests):.2f}")

    machine = machine_of(device)

    def residuals(constants):
        parts = []
        for schedules, seconds, weights in sweep:
            times = [direct_times(machine, x, constants).seconds for x in schedules]
            errors = np.log(times / seconds)
            bias = np.average(errors, weights=weights)
            parts += [[bias * weights.max()], weights * (errors - bias)]
        return np.concatenate(parts)

    print_fit(FITTED_DIRECT, residuals, outlier=0.1)


if __name__ == "__main__":
    {"time": record, "fit": fit}[sys.argv[1]]()
