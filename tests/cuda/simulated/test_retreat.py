"""A tcgen05 kernel that is wrong, or would hang, on a user's chip."""

import json
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import matrixcore as mc
from matrixcore._cli import check, main
from matrixcore._tools.checking import check_gemm
from matrixcore.backend import DType, Types
from matrixcore.testing._block_formats import BlockFormatTrial, check_plain_values
from matrixcore_backends.cuda import CudaBackend, driver

A = np.ones((512, 512), np.float16)
ACCUMULATES_AT_FIRST = ("sums, !is_first)", "sums, true)")
# The sums are right and in place, but nothing ever says so.
NEVER_ANNOUNCED = ("tcgen05_commit(sums.full()), ", "")
# It is right for as long as no CTA has a third tile.
NEVER_RELEASED = ("mbarrier_arrive(sums.empty());", "")
# Harmless while all the scales are ones.
MISPLACES_SCALES = ("line % 32 * 16 + line / 32 * 4", "line * 4")


def multiply(**options):
    return mc.mma(A, A.T, device="cuda", **options)


def test_a_sound_kernel_is_tried_once_for_each_type(b200):
    for dtype in ("f16", "f16", "bf16"):
        assert (multiply(dtype=dtype) == 512).all()
    assert [(x.kernel, x.instruction.a) for x in b200.loaded] == [
        ("tcgen05", dtype) for dtype in ("f16", "f16", "bf16", "bf16")
    ]


@pytest.mark.parametrize("mistake", [ACCUMULATES_AT_FIRST, NEVER_ANNOUNCED, NEVER_RELEASED])
def test_the_older_instruction_takes_over_with_one_warning(b200, mistake):
    b200.mistake = mistake
    told = r"(?s)tcgen05\S+ failed its self-test on .* uses mma\..*recipe +tcgen05.*are wrong"
    with pytest.warns(RuntimeWarning, match=told):
        assert (multiply() == 512).all()
    with warnings.catch_warnings(action="error"):
        assert (mc.mma(A[:256], A.T, device="cuda") == 512).all()
    assert [x.kernel for x in b200.loaded].count("tcgen05") == 1
    assert mc.explain(A, A.T, device="cuda").instruction.family == "mma"
    assert mc.explain(A, A.T, device="B200").instruction.family == "tcgen05"


def test_a_named_instruction_is_not_replaced(b200):
    b200.mistake = NEVER_ANNOUNCED
    with pytest.raises(mc.DeviceError, match="failed its self-test"):
        multiply(instruction="tcgen05")


def test_a_type_with_no_older_instruction_fails_until_fallback_allows_widening(b200):
    b200.mistake = ACCUMULATES_AT_FIRST
    with pytest.raises(mc.DeviceError, match="your product was not computed"):
        multiply(dtype="e4m3")
    with pytest.raises(mc.Unsupported, match=r"failed its self-test.*fallback=True"):
        multiply(dtype="e4m3", alpha=2, out_dtype="f16")
    b200.mistake = None
    assert (multiply(dtype="e4m3", fallback=True) == 512).all()
    assert b200.loaded[-1].route.kind == "widened"


def test_check_reports_a_kernel_that_was_replaced_as_a_failure(b200):
    b200.mistake = ACCUMULATES_AT_FIRST
    outcome = check_gemm(mc.device("cuda"), Types(DType.F16, DType.F16, DType.F32), 512)
    for fact in ("failed its self-test", "B200", "mc_tcgen05_f16", "are wrong", "matrixcore"):
        assert fact in outcome.failure


def test_scales_of_one_do_not_vouch_for_real_ones(b200):
    b200.mistake, device, shape = MISPLACES_SCALES, mc.device("cuda"), (96, 96, 256)
    check_plain_values(device, "nvfp4", shape, ("row", "col"), packed=True)
    with pytest.raises(mc.DeviceError, match="failed its self-test"):
        BlockFormatTrial(device, "nvfp4", shape).run()


@pytest.mark.exhaustive
def test_check_tries_real_block_scales(b200, capsys):
    b200.mistake = MISPLACES_SCALES
    assert main(["check", "cuda", "--size", "96", "--json"]) == 1
    (device,) = json.loads(capsys.readouterr().out)["devices"]
    assert {x["dtype"] for x in device["results"] if x["failure"]} == {"mxfp8", "mxfp4", "nvfp4"}


def test_check_still_lists_a_format_whose_kernel_an_earlier_type_found_wrong(b200, monkeypatch):
    b200.mistake, device = ACCUMULATES_AT_FIRST, mc.device("cuda")
    monkeypatch.setattr(check, "survey", lambda _: {Types(DType.E2M1, DType.E2M1, DType.F32): True})
    monkeypatch.setattr(check, "BLOCK_FORMATS", ["mxfp4"])
    outcomes = list(check._outcomes(device, 96))
    assert [x.dtype for x in outcomes] == ["e2m1", "mxfp4"]
    assert all("failed its self-test" in x.failure for x in outcomes)


def test_the_report_names_the_cuda_of_the_driver(b200, monkeypatch):
    def get_version(version):
        version._obj.value = 12080

    monkeypatch.setattr(driver, "driver", lambda: SimpleNamespace(cuDriverGetVersion=get_version))
    assert CudaBackend().software(mc.device("cuda")).startswith("a driver for CUDA 12.8")
