"""The skinny kernel gives right results, run from its own source."""

from dataclasses import replace

import pytest

import matrixcore as mc
from tests.cuda.decoding_cases import DECODERS, check_change_of_decoder, check_every_weight, taking
from tests.cuda.simulated.marks import exhaustive
from tests.cuda.skinny_cases import SKINNY, SKINNY_LAYERS, check_order_of_k, is_skinny
from tests.forcing import run_every_candidate


@pytest.mark.parametrize("name", [x if "bf16-nvfp4" in x else exhaustive(x) for x in DECODERS])
def test_each_weight_is_what_dequantize_gives(h100, name):
    check_every_weight(mc.device("cuda"), *DECODERS[name], SKINNY)
    assert is_skinny(h100.loaded[-1])


@pytest.mark.parametrize(
    "name", [x if x in ("few-gated", "one-token") else exhaustive(x) for x in SKINNY_LAYERS]
)
def test_every_recipe(h100, name):
    run_every_candidate(replace(SKINNY_LAYERS[name], device=mc.device("cuda")), is_skinny)


def test_the_emulator_follows_its_order_of_k(h100):
    check_order_of_k(mc.device("cuda"))


@pytest.mark.exhaustive
def test_adding_up_the_teams_without_a_barrier_fails(h100):
    trial = replace(SKINNY_LAYERS["few"], device=mc.device("cuda"), shape=(5, 288, 4096))
    with taking(lambda recipe: recipe.tile.warps_k > 1, SKINNY):
        trial.run()
        h100.mistake = "  block_barrier();\n\n  const int own", "const int own"
        with pytest.raises(AssertionError, match="elements are wrong"):
            trial.run()


@pytest.mark.parametrize("name", ["int4", exhaustive("mxfp4")])
@pytest.mark.parametrize("tokens", [2, exhaustive(9)])
def test_a_large_scale_changes_the_decoder(h100, name, tokens):
    check_change_of_decoder(mc.device("cuda"), name, SKINNY, tokens)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [x for x in DECODERS if x.startswith("bf16") and "8-" not in x])
def test_amperes_arithmetic_gives_the_same_weights(h100, name):
    h100.mistake = "kHasBf16Arithmetic = __CUDA_ARCH__ >= 900", "kHasBf16Arithmetic = false"
    check_every_weight(mc.device("cuda"), *DECODERS[name], SKINNY)
