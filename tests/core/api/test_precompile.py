"""After `precompile`, no call that was promised finds its kernel missing. NVRTC is a stub."""

import itertools
import random
import threading

import pytest

import matrixcore as mc
from matrixcore import _cli
from matrixcore._gemm.lower import problem_of
from matrixcore._planner import self_test
from matrixcore._planner.search import decide
from matrixcore._runtime import kernel_cache
from matrixcore._runtime.registry import backend_of
from matrixcore._table.devices import architecture_of
from matrixcore_backends.cuda import nvrtc

ORDERS = ("row", "col")
LINEAR = ("row", "col")
WIDTHS = [384, 1000, 4096, 11008]


def install_nvrtc(monkeypatch, release):
    stub = nvrtc._Compiler(None, release, frozenset({70, 75, 80, 89, 90, 100, 120}))
    monkeypatch.setattr(nvrtc, "_installed", lambda: iter([stub]))


@pytest.fixture
def built(monkeypatch, tmp_path):
    """The names of the kernels that reach the compiler."""
    names = []

    def build(kernel, arch):
        names.append(kernel.name)
        return nvrtc.Build(kernel.name.encode(), "")

    monkeypatch.setenv("MATRIXCORE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(nvrtc, "build", build)
    install_nvrtc(monkeypatch, (12, 9))
    return names


def random_op(draw, dtype, widths=None, layout=None, fused=True, reproducible=False, **given):
    def size(least=1):
        return max(least, draw.choice([1, 2, 8, 16, 32, 64, 128]) * round(2 ** draw.uniform(0, 7)))

    def width(least):
        return (
            draw.choice(widths) if widths else draw.choice([size(least), draw.randint(least, 32)])
        )

    options = {
        "acc": given.get("acc"),
        "out_dtype": draw.choice([None, "f16", "bf16", "f32", "e4m3"]),
        "reproducible": reproducible or draw.random() < 0.2,
        "fast_accum": draw.random() < 0.3,
        "activation": draw.choice([None, None, "relu", "gelu"]) if fused else None,
    }
    if not given.get("sparse") and draw.random() < 0.15:
        channels, stride = draw.choice([3, 64, 200]), draw.choice([1, 2, 9])
        x, w = (draw.randint(1, 9), channels, 30, 31), (draw.choice([8, 64, 300]), channels, 3, 3)
        return mc.Conv2dOp(
            x, w, dtype, stride=stride, layout=draw.choice(["nchw", "nhwc"]), **options
        )
    scales = [(None, None), (None, None), ("row", "column"), ((1, 128), (128, 128))]
    scale_a, scale_b = draw.choice(scales) if fused else scales[0]
    if "weights" in given:
        gate, groups = draw.choice([None, "swiglu"]), draw.choice([None, 8])
        layer = {"weights": draw.choice([None, *given["weights"]]), "groups": groups}
        shape = (size(), 2 * width(1), width(1))
        return mc.Op(shape, dtype, layout=LINEAR, **options | layer | {"activation": gate})
    return mc.Op(
        (draw.choice([size(), draw.randint(1, 40)]), width(1), width(2 if layout else 0)),
        dtype,
        batch=draw.choice([1, 1, 1, 7]),
        layout=layout or (draw.choice(ORDERS), draw.choice(ORDERS)),
        sparse=given.get("sparse", False),
        scale_a=scale_a,
        scale_b=scale_b,
        **options,
    )


def kernels_for(device, op, fallback):
    """Those of every candidate, since another card or another cost model may pick any."""
    problem, backend = problem_of(op, device), backend_of(device)
    candidates = decide(device, problem, None, fallback).candidates
    trials = [(problem, each.recipe) for each in candidates]
    if problem.k:
        small = self_test.small_recipe(trials[0][1])
        trials.append((self_test.small_problem(problem, small), small))
    return {step.kernel for each in trials for step in backend.schedule(device, *each).steps}


@pytest.mark.parametrize(
    ("name", "dtype", "promises"),
    [
        ("H100", "bf16", {}),
        ("H100", "bf16", {"layout": LINEAR, "widths": WIDTHS, "fused": False}),
        ("H100", "f16", {"layout": ("row", "row"), "widths": [24, 4096]}),
        ("H100", "f16", {"layout": LINEAR, "widths": [1, 8, 512]}),
        ("H100", "bf16", {"reproducible": True, "widths": WIDTHS}),
        ("H100", "f16", {"acc": "f16", "layout": ("col", "col")}),
        ("H100", "e4m3", {"layout": LINEAR}),
        ("H100", ("e4m3", "e5m2"), {}),
        ("H100", "f32", {}),
        ("H100", "f32", {"widths": WIDTHS, "reproducible": True}),
        ("H100", "f64", {"layout": LINEAR}),
        ("H100", "tf32", {"fused": False}),
        ("H100", "i8", {"sparse": True}),
        ("A100", "bf16", {"layout": LINEAR}),
        ("A100", "bf16", {"weights": ["int4", "nvfp4"]}),
        ("H100", "f16", {"weights": ["fp8"], "reproducible": True, "widths": WIDTHS}),
        ("A100", "e4m3", {"fallback": True}),
        ("T4", "i4", {}),
        ("T4", "f64", {"fallback": True}),
        ("V100", "f32", {"widths": [64, 100]}),
        ("RTX 5090", "e2m1", {}),
        ("B200", "bf16", {}),
        ("B200", "f32", {"widths": WIDTHS}),
        ("B200", ("e4m3", "e5m2"), {"fused": False}),
    ],
    ids=str,
)
def test_random_calls_compile_nothing_afterwards(built, name, dtype, promises):
    done = mc.precompile(dtype, device=name, progress=False, **promises)
    assert done.compiled == len(built) == len(done.kernels)
    built.clear()

    draw, needed, served = random.Random(f"{name} {dtype} {promises}"), set(), 0
    for _ in range(40):
        try:
            op = random_op(draw, dtype, **promises)
            needed |= kernels_for(done.device, op, promises.get("fallback", False))
            served += 1
        except mc.Unsupported:
            continue
    assert served >= 15
    for kernel in needed:
        nvrtc.cubin(kernel, architecture_of(done.device))  # as the runtime loads one
    assert built == []


def listed(*dtypes, **promises):
    return set(mc.precompile(*dtypes, device="H100", dry_run=True, **promises).kernels)


def test_each_promise_spares_kernels():
    every, wide = listed("bf16"), listed("bf16", widths=WIDTHS)
    assert listed("bf16", widths=WIDTHS, reproducible=True) < wide < every
    assert listed("bf16", layout=LINEAR) < listed("bf16", layout=("row", "row")) < every
    assert listed("bf16", fused=False) < every < listed("bf16", fallback=True)
    assert listed("f32", widths=4096) < listed("f32", widths={64, 4096})


def test_types_get_their_own_kernels_alone():
    bf16, e4m3 = listed("bf16"), listed("e4m3")
    assert listed("bf16", "e4m3") == bf16 | e4m3
    assert not any("e4m3" in name or "split" in name or "quantize" in name for name in bf16)
    assert any("quantize" in name for name in e4m3)
    assert not any("gmma" in name for name in listed("f16") & listed("f32"))


def test_a_second_run_compiles_nothing_even_for_another_card(built, tmp_path):
    first = mc.precompile("f64", device="A100")
    second = mc.precompile("f64", device="A30")
    assert (first.compiled, second.compiled) == (len(built), 0)
    assert (second.compiler, second.folder) == ("NVRTC 12.9", tmp_path / "kernels")


def test_an_old_nvrtc_is_not_given_instructions_that_it_lacks(built, monkeypatch):
    recent = mc.precompile("e4m3", device="L4").kernels
    install_nvrtc(monkeypatch, (12, 4))
    left_out = set(recent) - set(mc.precompile("e4m3", device="L4").kernels)
    assert left_out
    assert all("m16n8k16" in name for name in left_out)


def test_kernels_compile_side_by_side(built, monkeypatch):
    both, turns = threading.Barrier(2, timeout=30), itertools.count()

    def build(kernel, arch):
        if next(turns) < 2:
            both.wait()
        return nvrtc.Build(b"code", "")

    monkeypatch.setattr(nvrtc, "build", build)
    assert mc.precompile("f64", device="A100", jobs=2).compiled > 2


def test_a_cache_that_cannot_keep_them_is_an_error(built, monkeypatch, tmp_path):
    def write(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(kernel_cache, "_write_atomically", write)
    with pytest.raises(mc.CompileError, match=r"No space left.*MATRIXCORE_CACHE_DIR"):
        mc.precompile("f64", device="A100")
    (tmp_path / "kernels").chmod(0o777)
    with pytest.raises(mc.CompileError, match="writable by nobody else"):
        mc.precompile("f64", device="A100")


def test_a_missing_compiler_is_named(built, monkeypatch, tmp_path):
    monkeypatch.setattr(nvrtc, "_installed", lambda: iter([]))
    with pytest.raises(mc.DeviceUnavailable, match="NVRTC is not installed"):
        mc.precompile("f16", device="A100")
    monkeypatch.setenv("MATRIXCORE_ROCM", str(tmp_path))
    with pytest.raises(mc.DeviceUnavailable, match=r"Cannot compile for .*MI300X.*libamdhip64"):
        mc.precompile("f16", device="MI300X")


@pytest.mark.parametrize(
    ("dtypes", "options", "message"),
    [
        ((), {}, "an argument of its own"),
        ((["e4m3", "e5m2"],), {}, "an argument of its own"),
        (("f16", "bf61"), {}, "bf16"),
        (("f16", "bf16"), {"device": "T4"}, "no bf16 instruction"),
        (("f16",), {"device": "cpu"}, "Name the GPU"),
        (("f16",), {"device": "emulated:A100"}, "Name the GPU"),
        (("f16",), {"device": "Arc B580"}, "OpenCL driver"),
        (("f16",), {"device": "sm_999"}, "capability table|Unknown"),
        (("e2m3",), {"device": "B200"}, "no kernel"),
        (("f16",), {"widths": "4096"}, "such as"),
        (("f16",), {"widths": [(4096, 4096)]}, "N and K"),
        (("f16",), {"widths": 4096.0}, "N and K"),
        (("f16",), {"widths": []}, "leave it out"),
        (("f16",), {"widths": [0]}, "from 1"),
        (("f16",), {"widths": itertools.count(1)}, "1 to 1024"),
        (("f16",), {"layout": "row"}, "each of A and B"),
        (("f16",), {"fused": "false"}, "fused"),
        (("f16",), {"jobs": 0}, "threads"),
        (("f16",), {"jobs": "2"}, "not an integer"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(built, dtypes, options, message):
    with pytest.raises(mc.MatrixCoreError, match=message):
        mc.precompile(*dtypes, **{"device": "A100"} | options)
    assert built == []


def test_the_command(built, capsys, tmp_path):
    line = "precompile bf16 e4m3,e5m2 -d H100 --layout row,col --widths 512,768 --no-fused"
    words = line.split()
    wanted = listed("bf16", ("e4m3", "e5m2"), layout=LINEAR, widths=[512, 768], fused=False)
    assert _cli.main([*words, "--dry-run"]) == 0
    assert (set(capsys.readouterr().out.split()), built) == (wanted, [])
    assert _cli.main(words) == 0
    out, err = capsys.readouterr()
    assert set(built) == wanted
    assert "NVRTC 12.9" in " ".join(out.split())
    assert str(tmp_path) in out
    assert f"[{len(built)}/{len(built)}]" in err
    assert _cli.main([*words, "--widths", "4k"]) == 2
    assert "such as 4096,11008" in capsys.readouterr().err


def test_nvfp4_gets_the_kernels_that_scale_its_sums():
    names = listed("bf16", weights="nvfp4", fused=False, layout=LINEAR)
    op = mc.Op((8192, 4096, 4096), "bf16", weights="nvfp4", layout=LINEAR)
    assert {step.kernel.name for step in mc.plan(op, "H100").steps} <= names
