"""Time random products on an NVIDIA GPU, to fit and to test the cost model.

    python benchmarks/sweep.py fit > benchmarks/results/sweep-h200.json
    python benchmarks/sweep.py held-out > benchmarks/results/predictions-h200.json

Each product's pick is timed beside its nearest rivals. Half are of the random suite's classes.
"""

import json
import math
import random
import sys

from calibration import microseconds, predicted

import matrixcore as mc
from matrixcore._planner import search
from matrixcore._tools.bench.compiling import compile_in_parallel
from matrixcore._tools.bench.random_suite import drawn
from matrixcore._tools.bench.suite import item

# For each set: its products, the most candidates timed for each, and the longest predicted time.
SETS = {"fit": (640, 16, 1.5e-3), "held-out": (240, 7, 1e-2)}
HOPELESS = 1.5  # a candidate predicted to be this many times slower than the pick is not timed
CLASSES = ("decode", "mid", "mid", "prefill", "wgrad", "fp8", "batch", "f16-any")
TYPES = ["bf16"] * 4 + ["e4m3", "i8", "i8", "tf32", "f32", "f32", "f64"]
# Ranges of batch, M, N and K.
KINDS = {
    "large": (1, (2048, 9000), (2048, 12000), (2048, 12000)),
    "medium": (1, (256, 3072), (256, 3072), (256, 4096)),
    "short": (1, (1024, 8192), (1024, 32768), (64, 1024)),
    "odd": (1, (300, 6000), (300, 12000), (300, 6000)),
    "skinny": (1, (1, 256), (2048, 28672), (2048, 12288)),
    "deep": (1, (96, 768), (96, 768), (8192, 131072)),
    "batched": ((8, 512), (64, 1024), (64, 1024), (32, 1024)),
    "tiny": ((4096, 131072), (8, 40), (8, 40), (8, 40)),
}


def draw(rng, kind, spans):
    def size(span, step):
        if isinstance(span, int):
            return span
        value = math.exp(rng.uniform(*map(math.log, span)))
        while step > 8 and value < 2 * step:
            step //= 2
        return max(round(value), 1) if value < step else round(value / step) * step

    step = 1 if kind == "odd" else 8 if kind == "tiny" else rng.choice([16, 64, 128, 256, 512])
    batch, *shape = (size(span, step if axis else 1) for axis, span in enumerate(spans))
    dtype = "bf16" if kind == "tiny" else rng.choice(TYPES)
    return item(kind, dtype, rng.choice(["row", "col"]), tuple(shape), batch)


def products(name, device):
    count, _, longest = SETS[name]
    # A set that a change of the model was judged on is spent. Another count draws a new one.
    rng, found, kinds = random.Random(f"{name} {count}"), [], [*CLASSES, *KINDS]
    while len(found) < count:
        kind = kinds[len(found) % len(kinds)]
        if kind in KINDS:
            each = draw(rng, kind, KINDS[kind])
        else:
            each = drawn(rng.randrange(2**40, 2**41), [kind])[0]
        if mc.predict(each.op, device=device).seconds < longest:
            found.append(each)
    return found


def decisions(name, each, device):
    decision = mc.plan(each.op, device)._decision
    limit = HOPELESS * predicted(decision)
    near = [recipe for recipe, cost in decision.candidates if cost.seconds <= limit]
    # The best of each kernel family comes first, since the model is least sure between them.
    leaders = {(x.kernel, x.route.kind): x for x in reversed(near)}.values()
    chosen = list(dict.fromkeys([near[0], *leaders, *near]))[: SETS[name][1]]
    return [search.with_recipe(decision, recipe) for recipe in chosen]


def main():
    device = mc.device("cuda")
    trials = [
        (name, each, decisions(name, each, device))
        for name in sys.argv[1:]
        for each in products(name, device)
    ]
    kernels = {step.kernel for *_, options in trials for x in options for step in x.schedule.steps}
    compile_in_parallel(device, list(kernels))
    names, lines = {}, []
    for name, each, options in trials:
        print(name, each.op, file=sys.stderr)
        times = microseconds(each, options, device, turns=5, graph_seconds=4e-4)
        op = each.op
        timed = [[names.setdefault(key, len(names)), time] for key, time in times.items()]
        lines.append([name, each.group, op.dtype, op.layout, op.shape, op.batch, timed])
    rows = ",\n".join(json.dumps(line, separators=(",", ":")) for line in lines)
    print(f'{{"device": "{device.name}",')
    print('"columns": ["set", "kind", "dtype", "layout", "shape", "batch", "recipe and µs"],')
    print(f'"products": [\n{rows}],\n"recipes": {json.dumps(list(names), indent=0)}}}')


if __name__ == "__main__":
    main()
