"""The self-test on first use, on a GPU whose plans are real and whose bits are emulated."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import matrixcore as mc
from matrixcore import _call, _registry, _self_test
from matrixcore.backend import Backend, Recipe, convert
from matrixcore_backends.emulated.runtime import EmulatedRuntime

pytest.importorskip("numba", reason="the emulator needs the emulate extra")

ONES = np.ones((5, 64), np.float16)


class Recorder(EmulatedRuntime):
    def __init__(self, device, backend):
        super().__init__(device)
        self.backend = backend

    def compute(self, problem, recipe, inputs):
        a, b = self.backend.spoil(inputs.a, inputs.b)
        result = super().compute(problem, recipe, inputs._replace(a=a, b=b))
        self.backend.runs.append((problem, recipe, result))
        return result


class Unproven(Backend):
    name = "unproven"

    def __init__(self, arch):
        self.twin = mc.device(arch)
        self.planner = _registry.backend_of(self.twin)
        self.label = "compiled only"
        self.spoil = lambda a, b: (a, b)
        self.runs = []

    def devices(self):
        return [replace(self.twin, kind="present", backend=self.name, index=i) for i in (0, 1)]

    def verification(self, arch):
        return self.label

    def plans(self, device, problem, route):
        return self.planner.plans(self.twin, problem, route)

    def schedule(self, device, problem, recipe):
        return self.planner.schedule(self.twin, problem, recipe)

    def runtime(self, device):
        return Recorder(device, self)


@pytest.fixture
def install(monkeypatch):
    def install(arch="gfx942"):
        backend = Unproven(arch)
        monkeypatch.setitem(_registry.registry().backends, backend.name, backend)
        return backend

    monkeypatch.setattr(_registry, "_runtimes", {})
    monkeypatch.setattr(_self_test, "_passed", set())
    yield install
    _call.checked_call.cache_clear()
    _call.decide.cache_clear()


def multiply(a=ONES, device="unproven", **options):
    return mc.mma(a, a.T, device=device, **options)


def test_the_trial_has_several_ragged_tiles_and_more_stages_than_the_ring(install):
    backend = install()
    assert (multiply() == 64).all()
    (trial, recipe, _), (real, real_recipe, _) = backend.runs
    assert (recipe, real.m) == (real_recipe, 5)
    tile = recipe.tile
    assert trial.k > tile.stages * tile.k
    for size, step in ((trial.m, tile.m), (trial.n, tile.n), (trial.k, tile.k)):
        assert size > step
        assert size % step


def test_each_kernel_is_tried_once_on_each_device(install):
    backend = install()

    def trials(**arguments):
        before = len(backend.runs)
        multiply(**arguments)
        return len(backend.runs) - before - 1

    assert [trials(), trials(), trials(a=ONES[:3]), trials(out_dtype="f16")] == [1, 0, 0, 0]
    assert trials(device="unproven:1") == 1
    assert trials(a=convert(ONES, mc.backend.DType.BF16)) == 1


def test_nothing_is_tried_where_the_kernels_ran_on_hardware(install):
    backend = install()
    backend.label = "run on hardware"
    multiply()
    assert len(backend.runs) == 1


def test_nothing_is_tried_for_a_recipe_without_a_tile(install):
    backend = install()
    backend.plans = lambda device, problem, route: [Recipe("whole", route)]
    backend.schedule = lambda *arguments: Backend.schedule(backend, *arguments)
    runtime = mock.Mock(wraps=Recorder(backend.twin, backend))
    runtime.load.return_value = lambda *call: None
    backend.runtime = lambda device: runtime
    multiply()
    assert runtime.load.call_count == 1


def without_the_last_term(a, b):
    a = a.copy()
    a[-1, -1] = a[-1, -1] == 0
    return a, b


@pytest.mark.parametrize(
    ("arch", "dtype", "acc"),
    [
        ("gfx942", "f16", "f32"),
        ("gfx942", "fp8", "f32"),
        ("gfx942", "tf32", "f32"),
        ("gfx90a", "f64", "f64"),
        ("gfx906", "u4", "i32"),
        ("gfx1100", "f16", "f32"),
        ("gfx1100", "f16", "f16"),
        ("gfx1100", "bf16", "bf16"),
        ("gfx1100", "f32", "f32"),
        ("gfx1201", "bf16", "bf16"),
        ("sm_75", "i8", "i32"),
        ("sm_75", "f32", "f32"),
        ("sm_89", "e4m3", "f32"),
    ],
)
def test_right_arithmetic_passes_and_one_wrong_term_does_not(install, arch, dtype, acc):
    backend = install(arch)
    options = {"a": ONES.astype(np.float32), "dtype": dtype, "acc": acc, "fallback": True}
    np.testing.assert_allclose(multiply(**options).astype(np.float64), 64, rtol=2**-20)
    backend.spoil = without_the_last_term
    with pytest.raises(mc.DeviceError, match="failed its self-test"):
        multiply(device="unproven:1", **options)


def test_rdna3_passes_though_it_is_inexact(install):
    backend = install("gfx1100")
    multiply()
    sums = backend.runs[0][2]
    assert (sums != np.round(sums)).any()


def test_split_f32_must_use_its_low_pieces(install):
    backend = install("gfx1201")
    backend.spoil = lambda a, b: (a.astype(np.float16).astype(np.float32), b)
    with pytest.raises(mc.DeviceError, match="failed its self-test"):
        multiply(ONES.astype(np.float32))


def test_a_failure_is_reported_in_full_every_time_and_writes_nothing(install):
    install().spoil = without_the_last_term
    out = np.full((5, 5), 7, np.float32)
    for _ in range(2):
        with pytest.raises(mc.DeviceError) as failure:
            multiply(out=out)
        for fact in ("gfx942", "compiled only", "v_mfma_f32_16x16x16_f16", "mc_mfma_m16n16k16"):
            assert fact in str(failure.value)
        for fact in ("83×69×200", "in rows 82 to 82", "matrixcore ", 'device="cpu"'):
            assert fact in str(failure.value)
    assert (out == 7).all()
