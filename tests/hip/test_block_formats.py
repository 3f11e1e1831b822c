"""gfx950's MFMA with block scales, on a simulated GPU."""

import numpy as np
import pytest

import matrixcore as mc
from matrixcore.testing._block_formats import BlockFormatTrial, check_plain_values
from matrixcore_backends.hip import HipBackend
from tests.forcing import run_every_candidate
from tests.hip.test_simulator import replacing

FORMATS = ["mxfp4", pytest.param("mxfp8", marks=pytest.mark.exhaustive)]


@pytest.mark.usefixtures("ziglang")
@pytest.mark.parametrize("name", FORMATS)
def test_a_plan_holds_the_scaled_instruction(name):
    plan = mc.plan(mc.Op((4096, 4096, 4096), name, layout=("row", "col")), "MI355X")
    assert set(plan.opcodes) == {"v_mfma_scale_f32_16x16x128_f8f6f4"}


@pytest.mark.parametrize("name", FORMATS)
def test_every_recipe(simulated, name):
    device = mc.device(simulated.spec("gfx950"))
    recipes = run_every_candidate(BlockFormatTrial(device, name, (21, 70, 2100), has_bias=True))
    assert {each.tile.m for each in recipes} >= {64, 128}
    assert any(each.split_k > 1 for each in recipes)
    assert any(each.swapped for each in recipes)
    check_plain_values(device, name, (45, 37, 83), ("row", "row"), packed=False)


@pytest.mark.exhaustive
def test_scales_from_the_wrong_lanes_fail_the_self_test(new_rocm):
    with new_rocm("gfx950").installed() as rocm:
        rocm.tamper = replacing(r"(struct ScalesOfB.*?column\(.*?return )(.*?);", r"\1(\2) ^ 1;")
        with pytest.raises(mc.DeviceError, match="failed its self-test"):
            BlockFormatTrial(mc.device("hip"), "mxfp8", (16, 16, 64)).run()


@pytest.mark.exhaustive
def test_the_older_fp8_instruction_takes_over_from_f8f6f4(new_rocm):
    wrong = replacing(r"(struct B \{.*?row\(.*?return )(.*?);", r"\1(\2) ^ 16;")
    a = np.random.default_rng(0).integers(-2, 3, (20, 160)).astype(np.float32)
    with new_rocm("gfx950").installed() as rocm:
        rocm.tamper = lambda source: wrong(source) if "_f8f6f4(" in source else source
        with pytest.warns(RuntimeWarning, match="f8f6f4 failed its self-test") as told:
            found = mc.mma(a, a.T, dtype="e4m3", device="hip")
    assert "uses v_mfma_f32_16x16x32_fp8_fp8 instead" in str(told[-1].message)
    np.testing.assert_array_equal(found, a @ a.T)


def pair(name, k=96):
    random = np.random.default_rng(0)
    return [mc.Quantized.from_float(random.standard_normal((n, k)), name) for n in (20, 36)]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "options",
    [
        {"activation": "swiglu"},
        {"scale_a": np.arange(20, dtype="f4")[:, None], "scale_b": np.float32([[2]])},
        {"out_dtype": "bf16", "activation": "relu"},
    ],
    ids=["gate", "scales", "narrow"],
)
def test_the_epilogue_is_the_references(simulated, options):
    p, q = pair("mxfp4")
    found, expected = (
        mc.mma(p, q.T, device=x, **options) for x in (simulated.spec("gfx950"), "cpu")
    )
    np.testing.assert_allclose(np.float32(found), np.float32(expected), rtol=1e-5, atol=1e-30)


def test_a_report_names_the_rocm_in_use(simulated):
    software = HipBackend().software(mc.device(simulated.spec("gfx950")))
    assert software == f"ROCm 6.3 from {simulated.runtime_path.parent}"
