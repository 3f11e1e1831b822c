"""Hopper's kernel in the simulator. It is right on an H100, so this tests the simulator too."""

from dataclasses import replace

import pytest

import matrixcore as mc
from matrixcore.backend import DType
from matrixcore.testing._samples import usual_types
from matrixcore.testing._trial import Trial
from tests.cuda.schedules import decision_of, first_schedule, run_recipes, run_schedules
from tests.cuda.simulated.marks import exhaustive
from tests.cuda.simulated.simulated_gpu import HOPPER_LAGGARDS, SimulatedFaultError

WRONG = "elements are wrong"


def trial(dtype="bf16", shape=(300, 140, 700), **options):
    return Trial(
        mc.device("cuda"), usual_types(DType(dtype)), shape, instruction="wgmma", **options
    )


def run_narrow(given, use="cooperative", swapped=False, **changes):
    """With tiles 64 wide, so that the tests share few kernels."""
    shape = {"cooperative": (128, False), "ping-pong": (64, True), "single": (64, False)}[use]

    def is_wanted(x):
        return (x.tile.m, x.tile.pingpong, x.tile.n, x.swapped) == (*shape, 64, swapped)

    found = first_schedule(decision_of(given), is_wanted)
    plain = {"cluster": (1, 1), "split_k": 1, "stream_k": (0, 0)}
    run_recipes(given, [replace(found, **plain | changes)])


@pytest.mark.parametrize("laggard", HOPPER_LAGGARDS)
def test_any_role_may_lag(h100, laggard):
    h100.laggard, turn = laggard, HOPPER_LAGGARDS.index(laggard)
    use, cluster = (
        ("cooperative", "ping-pong", "single")[turn % 3],
        (1 + turn % 2, 1 + turn // 2 % 2),
    )
    run_narrow(trial(out_type=DType.BF16), use, turn % 5 < 2, cluster=cluster)


@pytest.mark.parametrize("changes", [{"split_k": 3}, {"stream_k": (2, 4)}], ids=str)
def test_k_is_divided(h100, changes):
    run_narrow(trial(c="matrix", beta=2), **changes)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("e4m3", {"scale_a": "row", "c": "bias", "activation": "relu"}),
        exhaustive("bf16", {"a": "padded_col", "b": "padded_row", "out": "offset"}),
        exhaustive("f16", {"b": "padded_row", "out": "padded_col"}),
        exhaustive("e4m3", {"scale_a": (1, 128), "scale_b": (128, 128)}),
        exhaustive("i8", {}),
        exhaustive("tf32", {}),
    ],
    ids=str,
)
def test_types_layouts_and_epilogues(h100, dtype, options):
    replace(trial(dtype), **options).run()
    assert h100.loaded[-1].kernel == "wgmma"


@pytest.mark.exhaustive
def test_drawn_schedules(h100):
    run_schedules(trial(shape=(300, 280, 330)))


# Each has the change, what is held back, and the complaint.
MISTAKES = {
    "a stage released early": (("wgmma_wait<1>();", "wgmma_wait<2>();"), "tensor core", WRONG),
    "accumulators read early": (
        ("(passer);\n    wgmma_wait<0>();", "(passer);"),
        *("loads", "before wgmma.wait_group"),
    ),
    "an accumulator written early": (
        ("wgmma_wait<1>();", "acc[0][3] = 0, wgmma_wait<1>();"),
        *("loads", "accumulator is written"),
    ),
    "no fence": (("row);\n      wgmma_fence();", "row);"), "loads", "no wgmma.fence"),
    "another stride": (("0x40000040", "0x40000020"), "loads", WRONG),
    "a CTA that leaves its cluster": (
        ("cluster.size() > 1 && first <", "false && first <"),
        *("second 3", "has ended"),
    ),
}


@pytest.mark.parametrize("name", [next(iter(MISTAKES)), *map(exhaustive, list(MISTAKES)[1:])])
def test_a_mistake_fails(h100, name):
    h100.mistake, h100.laggard, complaint = MISTAKES[name]
    with pytest.raises((AssertionError, SimulatedFaultError), match=complaint):
        run_narrow(trial(), cluster=(2, 1))
