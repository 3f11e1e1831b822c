"""Writes a release's files: `python store.py FOLDER`, with that release's matrixcore on the path.

Each release adds a folder, and none is ever changed. 0.1.0's was written by commit 9988224.
"""

import json
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matrixcore._auditing.auditor import Recording
from matrixcore._bench.results import Results
from transformers.pytorch_utils import Conv1D

import matrixcore as mc

A = np.array([[1, 0, 0, -2, 0, 3, 4, 0], [0, 5, 6, 0, 7, 0, 0, -8]], "f2")
B = np.arange(24, dtype="f2").reshape(8, 3)
SCALE = mc.BlockScale(np.array([[2, 3]], "f4"), (2, 4))


def raised(call):
    try:
        call()
    except mc.MatrixCoreError as error:
        return error
    raise AssertionError("nothing was raised")


def objects():
    (row,) = (x for x in mc.instructions("A100") if x.name == "mma.m16n8k16.f32.f16.f16")
    kernels = (
        mc.AuditedKernel("gemm", 2, 0.75, "matrix", ("f16",), {"HMMA.16816.F32": 8}),
        mc.AuditedKernel("copy", 1, 0.25, "ordinary", hint="It only copies."),
    )
    public = {name: getattr(mc, name) for name in mc.__all__}
    errors = [x for x in public.values() if isinstance(x, type) and issubclass(x, Exception)]
    nibbles = mc.Packed(np.array([[0x21, 0xF3]], "u1"), "i4")
    return {
        "op": mc.Op((2, 3, 8), "bf16", batch=5, layout=("row", "col"), scale_a=(1, 4)),
        "conv2d op": mc.Conv2dOp((1, 2, 5, 5), (3, 2, 3, 3), "f16", padding="same"),
        **{spec: mc.device(spec) for spec in ("cpu", "A100", "emulated:T4")},
        "plan": mc.plan(mc.Op((2, 3, 8), "f16", scale_a="row", activation="relu"), "cpu"),
        "explained": mc.explain(A, B, scale_a=SCALE, out_dtype="f16", device="cpu"),
        "packed": nibbles,
        "packed, transposed": nibbles.T,
        "sparse": mc.sparse24(A),
        "block scale": SCALE,
        "instruction": row,
        "layout": row.fragment("a"),
        "numerics": row.numerics,
        "timing": row.timing,
        "yes": mc.supports("f16", (64, 64, 64), device="A100"),
        "no": mc.supports("bf16", device="T4"),
        "prediction": mc.predict(mc.Op((4096, 4096, 4096), "bf16"), device="H100"),
        "audit": mc.AuditReport(Recording(kernels, ("One process was killed.",))),
        "errors": {kind.__name__: kind("why") for kind in errors},
        "value error": raised(lambda: mc.Op((1, 1, 1), "f17")),
        "type error": raised(lambda: mc.plan("f16")),
        "public names": public,
    }


def sparse_bytes():
    """Two blocks each way, at each width of value."""
    index = np.arange(65 * 132).reshape(65, 132)
    values = index * 37 % 101 - 50
    found = {}
    for kind in ("i1", "f2", "f4", "f8"):
        sparse = mc.sparse24(values.astype(kind), prune=True)
        found |= {f"{sparse.dtype} bytes": sparse.data, f"{sparse.dtype} dense": sparse.dense()}
    return found


def models():
    layer = mc.torch.Linear(
        4, 2, compute_dtype="int8", activation="relu", fallback=True, cache_weights=True
    )
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU(), Conv1D(2, 3))
    with torch.no_grad():
        for each in (*layer.parameters(), *model.parameters()):
            each.copy_(torch.arange(each.numel()).reshape(each.shape) * 5 % 7 - 2)
    report = mc.torch.convert(model, "bf16")
    return {"layer": layer, "model": model, "report": report, "convert": mc.torch.convert}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with mc.use("cpu"):
        each = {name: pickle.dumps(thing, 4) for name, thing in objects().items()}
        (folder / "objects.pickle").write_bytes(pickle.dumps(each, 4))
        np.savez_compressed(folder / "sparse24.npz", **sparse_bytes())
        saved = models()
    torch.save(saved, folder / "models.pt")
    torch.save(saved["model"].state_dict(), folder / "state_dict.pt")
    (recorded,) = Path(mc.__file__).parents[1].glob("benchmarks/results/main-*.json")
    results = Results.read(recorded)
    brief = replace(results, measurements=results.measurements[:2], overheads=results.overheads[:1])
    (folder / "bench.json").write_text(json.dumps(brief.to_json(), indent=2) + "\n")
