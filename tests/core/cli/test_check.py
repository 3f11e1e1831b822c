"""`matrixcore check`."""

import numpy as np
import pytest

import matrixcore as mc
from matrixcore._cli import check
from matrixcore._dtypes import CANONICAL


def results(ran):
    (device,) = ran.json["devices"]
    return {(row["dtype"], row["acc"]): row for row in device["results"]}


def test_the_reference_passes_with_every_type(cli):
    ran = cli("check", "cpu", "--json")
    assert (ran.code, ran.json["passed"]) == (0, True)
    assert [dtype for dtype, _ in results(ran)] == list(CANONICAL)
    assert all(row["operations_per_second"] > 0 for row in results(ran).values())


def test_a_gpu_runs_each_supported_type_and_names_its_instruction(cli, mock):
    mock.arch = "sm_70"
    ran = cli("check", "mock", "--size", "33", "--json")
    assert list(results(ran)) == [("f32", "f32"), ("f16", "f32"), ("f16", "f16")]
    assert ran.code == 0
    assert all(row["instruction"].startswith("wmma.") for row in results(ran).values())


def test_the_table_fits_80_columns(cli, mock):
    mock.arch = "sm_90"
    ran = cli("check", "mock", "--size", "8")
    assert ran.prose.endswith("products passed.")
    assert "wgmma.m64n256k16.f32.bf16.bf16" in ran.out
    assert max(map(len, ran.out.splitlines())) <= 80


def test_a_device_without_a_unit_is_checked_through_fallback(cli, mock):
    mock.arch = "generic"
    ran = cli("check", "mock", "--size", "8", "--json")
    assert (ran.code, {row["route"] for row in results(ran).values()}) == (0, {"vector"})


@pytest.mark.parametrize("size", [40, 600])
@pytest.mark.parametrize("damage", [1, np.nan])
def test_one_wrong_element_fails_the_check(cli, mock, damage, size):
    def spoil(result):
        result[-1, 3] += damage
        return result

    mock.arch, mock.spoil = "gfx1030", spoil
    with np.errstate(invalid="ignore"):
        ran = cli("check", "mock", "--size", str(size), "--json")
    assert (ran.code, ran.json["passed"]) == (1, False)
    for row in results(ran).values():
        assert row["failure"].startswith("1 of ")
        assert f"Row {size - 1}, column 3" in row["failure"]


def test_lost_precision_fails_the_check(cli, mock):
    mock.arch, mock.spoil = "sm_70", lambda result: result.astype(np.float16)
    ran = cli("check", "mock", "--size", "64")
    assert ran.code == 1
    assert "f32 with f32 sums:" in ran.prose
    assert ran.prose.endswith("2 of 3 products FAILED.")


def test_a_kernel_that_does_not_compile_is_a_failure_and_the_rest_still_run(cli, mock):
    def schedule(device, problem, recipe):
        if problem.types.a == "f32":
            raise mc.CompileError("the compiler gave up")
        return usual(device, problem, recipe)

    usual, mock.schedule, mock.arch = mock.schedule, schedule, "sm_70"
    ran = cli("check", "mock", "--size", "8", "--json")
    assert ran.code == 1
    assert [row["failure"] for row in results(ran).values()] == ["the compiler gave up", None, None]


def test_an_unusable_device_is_skipped_unless_it_was_named(cli, mock, monkeypatch):
    mock.lacks = "NVRTC is not installed"
    monkeypatch.setattr(check, "devices", lambda: [mc.device("mock"), mc.device("cpu")])
    ran = cli("check", "--size", "8")
    assert ran.code == 0
    assert "NVRTC is not installed" in ran.prose
    assert cli("check", "mock").code == 2


def test_the_report_names_the_driver_and_keeps_the_lines_of_a_log(cli, mock):
    def schedule(device, problem, recipe):
        raise mc.CompileError("It gave up.\ngemm.cu(7): error\ngemm.cu(9): error")

    mock.arch, mock.schedule, mock.software = "sm_70", schedule, lambda device: "driver 7.1"
    lines = cli("check", "mock", "--size", "8").out.splitlines()
    assert {"  With driver 7.1.", "  gemm.cu(7): error", "  gemm.cu(9): error"} <= set(lines)
    report = cli("check", "mock", "--size", "8", "--json").json
    assert report["devices"][0]["software"] == "driver 7.1"
    assert mc.__version__ in report["software"]
