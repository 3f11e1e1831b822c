"""The speed of `reproducible=True` as a share of the default's, on an NVIDIA GPU.

python benchmarks/reproducible.py > benchmarks/results/reproducible-h200.json
"""

import json
from statistics import median

import matrixcore as mc
from matrixcore._tools.bench.graphs import in_turns
from matrixcore._tools.bench.suite import item
from matrixcore._tools.bench.torch_rig import TorchRig

LARGE = [(dtype, (4096, 4096, 4096)) for dtype in ("bf16", "e4m3", "i8", "tf32", "f32", "f64")]
PRODUCTS = [*LARGE, ("bf16", (8192, 8192, 8192)), ("bf16", (256, 256, 65536))]


def share(device, dtype, shape):
    rig = TorchRig(device, item("reproducible", dtype, "col", shape))

    def reproducible(x):
        return mc.mma(x.a, x.b, out=x.out, reproducible=True, **rig.options)

    default, fixed = in_turns([rig.ours, reproducible], rig.sets, 15, 2e-4)
    return round(median(one / other for one, other in zip(default, fixed, strict=True)), 3)


if __name__ == "__main__":
    gpu = mc.device("cuda")
    rows = [[dtype, shape, share(gpu, dtype, shape)] for dtype, shape in PRODUCTS]
    print(json.dumps({"device": gpu.name, "shares": rows}))
