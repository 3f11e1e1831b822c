"""Whatever is passed for a name or a size gets an answer, or a short error of our own."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import matrixcore as mc
import matrixcore_backends
from tests.odd_input import OBJECTS, QUICK, TEXTS, objects, texts

ONES = np.ones((2, 2), np.float16)
IMAGES = (1, 8, 4, 4)


def plan(shape=(8, 8, 8), dtype="f16", **options):
    return mc.plan(mc.Op(shape, dtype, **options), "H100")


def conv(x=IMAGES, **options):
    return mc.supports(mc.Conv2dOp(x, IMAGES, "f16", **options), device="H100")


def mma(**options):
    return mc.mma(ONES, ONES, ONES, **{"device": "cpu"} | options)


PARSERS = {
    "dtype": lambda x: mc.supports(x, device="T4"),
    "acc": lambda x: plan(acc=x),
    "out_dtype": lambda x: plan(out_dtype=x),
    "shape": lambda x: mc.supports("f16", x, device="T4"),
    "exact-shape": lambda x: mc.supports("f16", x, device="H100", exact=True),
    "op-shape": lambda x: mc.plan(mc.Op(x, "f16"), "cpu"),
    "batch": lambda x: plan(batch=x),
    "layout": lambda x: plan(layout=x),
    "one-layout": lambda x: plan(layout=("row", x)),
    "scale": lambda x: plan(scale_a=x),
    "activation": lambda x: plan(activation=x),
    "device": lambda x: mc.supports("f16", device=x),
    "family": lambda x: mc.instructions("H100", family=x),
    "instruction": lambda x: mc.header("f16", device="A100", instruction=x),
    "conv-shape": conv,
    "conv-layout": lambda x: conv(layout=x),
    "packed-type": lambda x: mc.Packed(ONES.view(np.uint16), x),
    "packed-shape": lambda x: mc.mma(mc.Packed(ONES.view(np.uint16), "f16", x), ONES, device="cpu"),
    "block": lambda x: mc.BlockScale(ONES, x),
    "mma-dtype": lambda x: mma(dtype=x),
    "mma-instruction": lambda x: mma(instruction=x),
    "stride": lambda x: conv(stride=x),
    "mma-alpha": lambda x: mma(alpha=x),
    "flag": lambda x: mma(fallback=x),
    "groups": lambda x: mc.conv2d(ONES[None], ONES[None, None], groups=x, device="cpu"),
    "unit": lambda x: mc.peak("f16", device="T4", unit=x),
    "operand": lambda x: mc.instructions("A100", family="mma")[0].layout(x),
    "op": lambda x: mc.plan(x, "T4"),
    "predicted-op": lambda x: mc.predict(x, device="H100"),
}


def complaint(parser, value):
    """What is wrong with the way that the parser took the value, if anything is."""
    try:
        str(parser(value))
    except mc.MatrixCoreError as error:
        return None if 20 < len(str(error)) < 1000 else f"a message of {len(str(error))} characters"
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]
    return None


@pytest.mark.parametrize("parser", PARSERS.values(), ids=list(PARSERS))
def test_the_oddest_values(parser):
    complaints = {n: complaint(parser, value) for n, value in enumerate([*TEXTS, *OBJECTS])}
    assert not {n: each for n, each in complaints.items() if each}


@QUICK
@given(texts | objects)
def test_any_value(value):
    complaints = {name: complaint(parser, value) for name, parser in PARSERS.items()}
    assert not {name: each for name, each in complaints.items() if each}


@pytest.mark.parametrize("kind", [set, dict.fromkeys, bytes])
@pytest.mark.parametrize(
    ("parser", "sizes"),
    [("shape", (3, 2, 1)), ("block", (128, 1)), ("conv-shape", (1, 8, 9, 10))],
)
def test_sizes_need_an_order(parser, sizes, kind):
    PARSERS[parser](sizes)
    with pytest.raises(mc.MatrixCoreError, match="Give"):
        PARSERS[parser](kind(sizes))


def test_any_matrixcore_device_is_used_or_named_in_the_error(monkeypatch):
    for text in [*TEXTS, "cuda:99", "cpu:-1", "CPU", " T4 ", "0", "none", "cuda:0,1"]:
        with contextlib.suppress(ValueError):  # no environment holds a NUL
            monkeypatch.setenv("MATRIXCORE_DEVICE", text)
        assert complaint(lambda _: mc.current_device(), None) is None
        try:
            mc.current_device()
        except mc.MatrixCoreError as error:
            assert str(error).startswith("MATRIXCORE_DEVICE=")  # noqa: PT017 (it may also answer)
        assert mma()[0, 0] == 3


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("H100", "NVIDIA */ ; $(H100) `#`"),
        ("gfx942", "GFX942:payload+:xnack-"),
        ("Arc B580", 'Intel(R) "Arc" \\ B580\n//'),
    ],
)
def test_a_spelling_leaves_no_trace_in_kernel_source(usual, odd):
    def source(device, dtype, activation, family):
        op = mc.Op((64, 64, 64), dtype, activation=activation)
        return mc.plan(op, device, instruction=family).source

    family = mc.instructions(usual, dtype="f16")[0].family
    expected = source(usual, "f16", "relu", family)
    assert expected
    assert source(odd, "\ttorch.HALF\n", " ReLU\r", f"\n{family.upper()} ") == expected
    if family != "dpas":
        assert mc.header(" np.Half", device=odd) == mc.header("f16", device=usual)


def test_no_source_file_can_start_a_shell():
    shell = re.compile(r"shell\s*=|os\.(system|popen)\b|get(status)?output|subprocess_shell")
    folders = [Path(package.__file__).parent for package in (mc, matrixcore_backends)]
    files = [path for folder in folders for path in folder.rglob("*.py")]
    assert len(files) > 100
    assert not [path for path in files if shell.search(path.read_text(encoding="utf-8"))]
