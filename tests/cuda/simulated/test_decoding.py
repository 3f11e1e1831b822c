"""Hopper's kernel for quantised weights gives right results, run from its own source."""

from dataclasses import replace

import pytest

import matrixcore as mc
from matrixcore.backend import DType
from matrixcore.testing._layer_trial import LayerTrial, Weights
from matrixcore.testing._samples import usual_types
from tests.cuda.decoding_cases import (
    DECODERS,
    KERNEL,
    LAYERS,
    check_change_of_decoder,
    check_every_weight,
    check_order_of_k,
    is_own,
    taking,
)
from tests.cuda.simulated.marks import exhaustive
from tests.cuda.simulated.simulated_gpu import HOPPER_LAGGARDS, SimulatedFaultError
from tests.forcing import forced, run_every_candidate

INT4 = Weights("int4", 128, DType.BF16, has_zeros=True)
WRONG = "elements are wrong"


def trial(shape, **options):
    return LayerTrial(mc.device("cuda"), usual_types(DType.BF16), shape, INT4, **options)


def is_streamed(recipe):
    return any(recipe.stream_k)


@pytest.mark.parametrize(
    "name", [x if x.startswith("bf16-int4") else exhaustive(x) for x in DECODERS]
)
def test_each_weight_is_what_dequantize_gives(h100, name):
    check_every_weight(mc.device("cuda"), *DECODERS[name])
    assert h100.loaded[-1].kernel == KERNEL


@pytest.mark.parametrize(
    "name", [x if x in ("few", "few-experts") else exhaustive(x) for x in LAYERS]
)
def test_every_recipe(h100, name):
    run_every_candidate(replace(LAYERS[name], device=mc.device("cuda")), is_own)


@pytest.mark.parametrize("laggard", [*HOPPER_LAGGARDS[:2], *map(exhaustive, HOPPER_LAGGARDS[2::2])])
def test_any_role_may_lag(h100, laggard):
    """Each CTA goes round its stages more than once, and a range of K crosses from tile to tile."""
    h100.laggard = laggard
    with taking(lambda x: is_streamed(x) and x.tile.m == (128 if laggard == "stores" else 256)):
        trial((20, 600, 1536), out_type=DType.BF16).run()


# Each has the change, what is held back, and the complaint.
MISTAKES = {
    "fragments written early": (("wgmma_wait<1>();", "wgmma_wait<2>();"), "loads", "register of A"),
    "a stage released early": (
        (
            "if (!i && !skipped && in_use) mbarrier_arrive(in_use);",
            "if (!i) mbarrier_arrive(pipeline.empty());",
        ),
        *("second 2", f"{WRONG}|hangs"),
    ),
    "no swizzle": (("+ g / 2 * 16", ""), "loads", WRONG),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_fails(h100, name):
    given = trial((20, 256, 1536))
    with taking(lambda x: x.tile.m == 256 and not is_streamed(x)):
        given.run()
        h100.mistake, h100.laggard, complaint = MISTAKES[name]
        with pytest.raises((AssertionError, SimulatedFaultError), match=complaint):
            given.run()


@pytest.mark.parametrize("activation", [None, exhaustive("swiglu")])
def test_reproducible_calls_have_the_bits_of_the_dense_kernel(h100, activation):
    given = trial((7, 2 * 80, 1024), reproducible=True, activation=activation, alpha=2**-4)
    with taking():
        found = given.run()
    with forced(lambda recipes: next(x for x in recipes if x.a.preparation == "decode")):
        assert given.run().tobytes() == found.tobytes()


@pytest.mark.parametrize("activation", [exhaustive(None), "swiglu"])
def test_the_emulator_follows_its_order_of_k(h100, activation):
    check_order_of_k(mc.device("cuda"), activation)


@pytest.mark.parametrize("name", ["int4", exhaustive("mxfp4")])
def test_a_large_scale_changes_the_decoder(h100, name):
    check_change_of_decoder(mc.device("cuda"), name)
