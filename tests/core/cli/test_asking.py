"""`matrixcore supports`, `explain` and `info`."""

import pytest

import matrixcore as mc
from matrixcore._runtime.registry import registry


@pytest.mark.parametrize(
    ("words", "code", "status"),
    [
        (("bf16", "-d", "A100"), 0, "native"),
        (("f32", "64x64x64", "-d", "T4"), 0, "split"),
        (("bf16", "-d", "T4"), 1, "no_hardware"),
        (("f16", "-d", "NVIDIA GeForce GTX 1660 SUPER"), 1, "no_hardware"),
        (("f16", "16x8x16", "--exact", "-d", "T4"), 1, "no_hardware"),
        (("f16", "m16n8k16", "-d", "T4"), 1, "no_hardware"),
        (("bf16", "--acc", "f16", "-d", "A100"), 1, "no_hardware"),
        (("e2m3", "-d", "B200"), 0, "native"),
        (("e2m3", "-d", "B200", "--runnable"), 1, "no_kernel"),
        (("e2m3", "-d", "B200", "--runnable", "--activation", "relu"), 1, "no_kernel"),
        (("F8_E4M3", "-d", "H100", "--runnable"), 0, "native"),
        (("mxfp4", "-d", "MI355X"), 0, "native"),
        (("nvfp4", "-d", "MI355X"), 1, "no_hardware"),
        (("nvfp4", "--activation", "relu", "-d", "MI355X"), 1, "no_hardware"),
        (("f16", "-d", "cpu"), 1, "reference"),
        (("f16", "--sparse", "-d", "A100"), 0, "native"),
        (("f16", "m16n8k32", "--sparse", "-d", "A100"), 0, "native"),
        (("f16", "--sparse", "--activation", "gelu", "-d", "T4"), 1, "no_hardware"),
        (("fp8", "--scale-a", "1x128", "--scale-b", "128x128", "-d", "H100"), 0, "native"),
        (("fp8", "64x64x512", "--scale-a", "1x32", "-d", "emulated:H100"), 1, "no_kernel"),
        (("fp8", "64x64x512", "--scale-b", "32x1", "-d", "emulated:H100"), 1, "no_kernel"),
        (("f16", "--weights", "INT4", "-d", "T4"), 0, "native"),
        (("bf16", "--weights", "int4", "-d", "T4"), 1, "no_hardware"),
        (("bf16", "--weights", "mxfp4", "--groups", "8", "-d", "emulated:H100"), 0, "native"),
        (("f32", "--groups", "8", "-d", "emulated:H100"), 1, "no_kernel"),
    ],
)
def test_supports_follows_require(cli, words, code, status):
    plain, as_json = cli("supports", *words), cli("supports", *words, "--json")
    assert plain.code == as_json.code == code
    assert plain.out.startswith("no: " if code else "yes: ")
    assert (as_json.json["supported"], as_json.json["status"]) == (not code, status)


def test_supports_asks_about_the_current_device(cli, monkeypatch):
    monkeypatch.setenv("MATRIXCORE_DEVICE", "T4")
    answer = cli("supports", "bf16", "--json").json
    assert (answer["device"]["arch"], answer["alternatives"]) == ("sm_75", ["f32", "f16"])


def test_explain_prints_the_plan(cli):
    planned = mc.plan(mc.Op((512, 256, 128), "bf16"), "H100")
    assert cli("explain", "bf16", "512x256x128", "-d", "H100").out == f"{planned}\n"
    assert cli("explain", "bf16", "512x256x128", "-d", "H100", "--source").out == (
        f"{planned.source}\n"
    )


def test_explain_passes_its_options_on(cli):
    options = "--acc f16 --out-dtype f32 --batch 3 --layout col,row --reproducible --fast-accum"
    found = cli("explain", "f16", "8x16x32", "-d", "H100", *options.split(), "--json").json
    assert found["op"] == {
        "shape": [8, 16, 32],
        "dtype": "f16",
        "acc": "f16",
        "out_dtype": "f32",
        "batch": 3,
        "layout": ["col", "row"],
        "sparse": False,
        "packed": False,
        "scale_a": None,
        "scale_b": None,
        "activation": None,
        "reproducible": True,
        "fast_accum": True,
        "weights": None,
        "groups": None,
        "via": None,
    }
    assert "wmma." in cli("explain", "f16", "-d", "H100", "--instruction", "wmma").out
    assert "ordinary cores" in cli("explain", "f64", "-d", "T4", "--fallback").out


def test_explain_takes_sparsity_scales_and_an_activation(cli):
    op = mc.Op((4096,) * 3, "bf16", sparse=True, scale_a="row", scale_b="tensor", activation="silu")
    options = "--sparse --scale-a row --scale-b tensor --activation silu"
    assert cli("explain", "bf16", "-d", "H100", *options.split()).out == f"{mc.plan(op, 'H100')}\n"
    found = cli("explain", "fp8", "-d", "H100", "--scale-a", "1x128", "--json").json
    assert found["op"]["scale_a"] == [1, 128]


def test_explain_takes_weights_and_groups(cli):
    op = mc.Op((16, 512, 256), "f16", weights="nvfp4", groups=8)
    ran = cli("explain", *["f16", "16x512x256", "-d", "T4", "--weights", "nvfp4", "--groups", "8"])
    assert ran.out == f"{mc.plan(op, 'T4')}\n"


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("explain f16 --scale-a column", "Give tensor, row, or a block"),
        ("supports f16 --scale-b 0x128", "Give tensor, column, or a block"),
        ("supports f16 --activation gleu", "relu, gelu, gelu_tanh, silu"),
        ("supports f16 m16n8k16 --activation relu", "not to one instruction"),
        ("supports f16 m16n8k16 --weights int4", "not to one instruction"),
        ("supports f16 --weights int3", "Formats: int4, int8"),
        ("explain f16 --groups 4 --batch 2", "a batch or groups"),
    ],
)
def test_a_bad_option_is_an_error(cli, words, remedy):
    ran = cli(*words.split(), "-d", "H100")
    assert ran.code == 2
    assert remedy in ran.err


def test_explain_shows_machine_code(cli, mock):
    mock.schedule = lambda *arguments: mc.plan(mc.Op((64, 64, 64), "f16"), "T4")._decision.schedule
    mock.disassemble = lambda device, kernel: "HMMA\nHMMA"
    mock.count_opcodes = lambda assembly: {"HMMA": assembly.count("HMMA")}
    assert cli("explain", "f16", "-d", "mock", "--assembly").out == "HMMA\nHMMA\n"
    assert cli("explain", "f16", "-d", "mock", "--opcodes").prose.endswith("opcodes 2 HMMA")
    assert cli("explain", "f16", "-d", "mock", "--opcodes", "--json").json["opcodes"] == {"HMMA": 2}


def test_info_describes_a_named_device(cli):
    prose = cli("info", "T4").prose
    assert "Tesla T4 (sm_75) Backend: cuda, compiled only." in prose
    assert "f16 f32 native mma.m16n8k8.f32.f16.f16" in prose
    assert "i4 i32 native mma.m8n8k32" in prose
    assert mc.supports("f16", device="T4").instruction.numerics.describe() in prose
    assert "bf16" not in prose


@pytest.mark.parametrize(
    ("device", "words"),
    [("GTX 1660", "has no matrix unit"), ("sm_999", "not in the capability table")],
)
def test_info_says_why_nothing_is_supported(cli, device, words):
    assert words in cli("info", device).prose


@pytest.mark.parametrize("words", [(), ("H100",), ("gfx950",), ("sm_120",), ("emulated:T4",)])
def test_info_fits_80_columns(cli, words):
    assert max(map(len, cli("info", *words).out.splitlines())) <= 80


def test_info_json_agrees_with_supports(cli):
    (device,) = cli("info", "RTX 4090", "--json").json["devices"]
    found = {(row["dtype"], row["acc"]): row["status"] for row in device["types"]}
    assert (found["f16", "f16"], found["f64", "f64"]) == ("native", "not_native")


def test_info_says_what_is_wrong_with_the_machine(cli, mock, monkeypatch):
    def no_devices():
        raise mc.DeviceUnavailable("the cable is loose")

    monkeypatch.setattr(registry().backends["cuda"], "devices", no_devices)
    monkeypatch.setitem(registry().failures, "acme", "ImportError: no libacme")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    monkeypatch.setenv("MATRIXCORE_DEVICE", "toaster")
    mock.lacks = "NVRTC is not installed"
    ran = cli("info")
    assert ran.code == 0
    for words in (
        "cuda: the cable is loose.",
        "acme failed to load: ImportError: no libacme.",
        "HSA_OVERRIDE_GFX_VERSION=11.0.0",
        "Unknown device 'toaster'",
        "cannot compute: NVRTC is not installed",
    ):
        assert words in ran.prose
    assert cli("info", "--json").json["failed_plugins"]["acme"] == "ImportError: no libacme"


def test_info_marks_the_current_device(cli, mock):
    with mc.use("mock:1"):
        (line,) = (line for line in cli("info").out.splitlines() if "the current device" in line)
    assert line.startswith("mock:1")


@pytest.mark.parametrize("device", ["NVIDIA GeForce GTX 1660 SUPER", "nvidia t1200"])
def test_a_turing_card_without_a_unit_is_a_no(cli, device):
    ran = cli("supports", "f16", "-d", device)
    assert ran.code == 1
    assert "no matrix unit" in ran.prose
