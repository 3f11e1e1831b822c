import copy
import io
import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import matrixcore as mc
from tests.processes import environment

# Each release adds its own file, and none is ever changed.
STORED = sorted(Path(__file__).with_name("pickles").glob("*.json"))


def whole(*shape, dtype="f2"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


A, B = whole(24, 64), whole(64, 16)
ROWS, BLOCKS = whole(24, 1, dtype="f4"), mc.BlockScale(whole(1, 2, dtype="f4"), (64, 8))
NIBBLES = mc.Packed(whole(24, 32, dtype="u1"), "i4"), mc.Packed(whole(16, 32, dtype="u1"), "i4").T
# The arrays, what a plan's call takes again, and what only `explain` takes.
CALLS = {
    "plain": ((A, B), {}, {}),
    "converted": ((A.astype("f8"), B.astype("i8")), {}, {"dtype": "bf16", "out_dtype": "f16"}),
    "strided": ((whole(3, 1, 24, 129)[..., 1::2], whole(16, 64).T), {}, {}),
    "vector": ((A[0], B, whole(16)), {"beta": 2}, {"activation": "relu"}),
    "out": ((A, B), {"out": np.empty((16, 24), "f2").T}, {"instruction": None}),
    "integers": ((A.astype("i1"), B.astype("i1"), whole(16, dtype="i4")), {"alpha": 3}, {}),
    "integers to floats": ((A.astype("i1"), B.astype("i1")), {"alpha": 0.5}, {}),
    "scales": ((A, B), {"scale_a": ROWS, "scale_b": BLOCKS}, {"reproducible": True}),
    "packed": (NIBBLES, {}, {"fallback": True}),
    "sparse": ((mc.sparse24(A, prune=True), B), {}, {}),
    "conv2d": ((whole(8, 6, 6), whole(4, 8, 3, 3), whole(4)), {}, {"padding": "same"}),
}
OP = mc.Op(
    (24, 16, 64), ("e4m3", "e5m2"), acc="f32", out_dtype="bf16", batch=3, layout=("row", "col"),
    scale_a="row", scale_b=(128, 128), activation="silu", reproducible=True, fast_accum=True,
)  # fmt: skip
CONV = mc.Conv2dOp((2, 8, 6, 6), (4, 8, 3, 3), "f16", stride=(1, 2), padding=1, layout="nhwc")


def explained(name, device):
    arrays, again, options = CALLS[name]
    return mc.explain(*arrays, **again, **options, device=device)


def examples():
    sparse = mc.Op((24, 16, 64), "f16", sparse=True)
    return {
        "op": OP,
        "open op": mc.Op("2x3x4", "fp8"),
        "conv2d op": CONV,
        **{spec: mc.device(spec) for spec in ("cpu", "T4", "sm_999", "emulated:MI300X")},
        "plan": mc.plan(sparse, "emulated:A100", instruction="mma"),
        "fallback plan": mc.plan(mc.Op((8, 8, 8), "bf16"), "T4", fallback=True),
        "conv2d plan": mc.plan(CONV, "cpu"),
        **{f"explained {name}": explained(name, "A100") for name in ("scales", "packed", "conv2d")},
        "explained on the host": explained("out", "cpu"),
    }


def facts(thing):
    if not isinstance(thing, mc.Plan):
        return thing
    return thing.op, thing.device, str(thing), thing.source


class LoaderOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) == ("matrixcore._pickling", "load")
        return super().find_class(module, name)


def test_pickles_name_the_loader_and_nothing_else():
    for thing in examples().values():
        for protocol in (2, pickle.HIGHEST_PROTOCOL):
            loaded = LoaderOnly(io.BytesIO(pickle.dumps(thing, protocol))).load()
            assert facts(loaded) == facts(thing)
        assert facts(copy.deepcopy(loaded)) == facts(thing)


def test_every_releases_pickles_load():
    assert STORED
    wanted = examples()
    for path in STORED:
        for name, text in json.loads(path.read_text()).items():
            assert facts(pickle.loads(text.encode())) == facts(wanted[name]), (path.name, name)


@pytest.mark.parametrize("device", ["A100", "emulated:A100", "cpu"])
@pytest.mark.parametrize("name", CALLS)
def test_an_explained_plan_comes_back_with_the_same_steps(name, device):
    plan = explained(name, device)
    assert facts(pickle.loads(pickle.dumps(plan))) == facts(plan)


def test_used_plans_run_in_another_process():
    plans = {name: explained(name, "cpu") for name in CALLS}
    calls = [(plans[name], *CALLS[name][:2]) for name in CALLS]
    calls.append((mc.plan(mc.Op((24, 16, 64), "f16"), "emulated:V100"), (A / 3, B / 7), {}))
    unused = pickle.dumps(plans)
    wanted = [plan(*arrays, **again).copy() for plan, arrays, again in calls]
    assert pickle.dumps(plans) == unused
    code = (
        "import pickle, sys; calls, things = pickle.load(sys.stdin.buffer);"
        "results = [plan(*arrays, **again) for plan, arrays, again in calls];"
        "pickle.dump((results, things), sys.stdout.buffer)"
    )
    things = list(examples().values())
    child = subprocess.run(
        [sys.executable, "-c", code],
        input=pickle.dumps((calls, things)),
        stdout=subprocess.PIPE,
        env=environment(MATRIXCORE_DEVICE="T4"),  # a plan keeps its own
        check=True,
    )
    results, returned = pickle.loads(child.stdout)
    assert list(map(facts, returned)) == list(map(facts, things))
    for found, each in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(found, each, strict=True)


def test_a_loaded_plan_still_refuses_other_arrays():
    plan = pickle.loads(pickle.dumps(explained("converted", "cpu")))
    with pytest.raises(ValueError, match="The plan is for the types"):
        plan(A, B)


def test_a_present_device_stands_for_its_place(mock):
    here = mc.device("mock:1")
    assert pickle.loads(pickle.dumps(replace(here, name="Other GPU", arch="sm_75"))) == here


def test_a_missing_device_loads_but_does_not_compute():
    elsewhere = mc.Device("NVIDIA H100 80GB HBM3", "present", "nvidia", "sm_90", "cuda", 99, 132)
    loaded = pickle.loads(pickle.dumps(elsewhere))
    assert loaded == elsewhere
    with pytest.raises(mc.DeviceUnavailable):
        mc.mma(A, B, device=loaded)
