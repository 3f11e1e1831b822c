"""The kernel for a few tokens and quantised weights: its plans, and its results on a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import matrixcore as mc
from matrixcore._api.plan import recipe_of
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS
from matrixcore._tools.bench.models_suite import MODELS
from tests.cuda.decoding_cases import DECODERS, check_change_of_decoder, check_every_weight
from tests.cuda.skinny_cases import (
    SKINNY,
    SKINNY_LAYERS,
    check_order_of_k,
    found_and_emulated,
    is_skinny,
)
from tests.forcing import run_every_candidate


def plan(shape, weights="int4", device="H100", **options):
    return mc.plan(mc.Op(shape, "bf16", weights=weights, **options), device)


@pytest.mark.parametrize("weights", WEIGHT_FORMATS)
@pytest.mark.parametrize("device", ["H100", "RTX 4090", "B200"])
@pytest.mark.parametrize("activation", [None, "swiglu"])
def test_a_few_tokens_take_one_launch_and_no_workspace(weights, device, activation):
    planned = plan((3, 14336, 4096), weights, device, activation=activation)
    assert is_skinny(recipe_of(planned))
    assert (len(planned.steps), planned.workspace_bytes) == (1, 0)


@pytest.mark.parametrize(("width", "mlp"), MODELS.values())
def test_a_models_layers_fill_most_of_the_chip(width, mlp):
    for n, k in ((mlp, width), (width, mlp), (width, width)):
        (step,) = plan((1, n, k)).steps
        assert step.blocks >= 96
        assert step.threads >= 16 * 32


def test_what_it_leaves_to_other_kernels():
    left = (
        plan((1, 4096, 4096), reproducible=True),
        plan((1, 4096, 4096), groups=4),
        plan((33, 4096, 4096)),
        plan((1, 4096, 4096 + 16)),
        plan((1, 4096, 4096), "fp8", "A100"),
    )
    assert not any(is_skinny(x.recipe) for each in left for x in each._decision.candidates)


@pytest.mark.parametrize("name", DECODERS)
def test_each_weight_is_what_dequantize_gives(hopper, name):
    check_every_weight(hopper, *DECODERS[name], SKINNY)


@pytest.mark.parametrize("name", SKINNY_LAYERS)
def test_every_recipe(hopper, name):
    for units in (hopper.units, 3):
        trial = replace(SKINNY_LAYERS[name], device=replace(hopper, units=units))
        run_every_candidate(trial, is_skinny)


@pytest.mark.parametrize("tokens", [1, 7, 13])
@pytest.mark.parametrize("name", DECODERS)
def test_every_mainloop_at_every_width(hopper, name, tokens):
    dtype, weights = DECODERS[name]
    few = SKINNY_LAYERS["few"]
    trial = replace(few, device=hopper, types=few.types._replace(a=dtype, b=dtype), weights=weights)
    run_every_candidate(replace(trial, shape=(tokens, 70, 128 * 67 + 64)), is_skinny)


@pytest.mark.parametrize("name", ["int4", "mxfp4"])
@pytest.mark.parametrize("tokens", [2, 9])
def test_a_large_scale_changes_the_decoder(hopper, name, tokens):
    check_change_of_decoder(hopper, name, SKINNY, tokens)


def test_the_emulator_follows_its_order_of_k(hopper):
    check_order_of_k(hopper)


@pytest.mark.parametrize("name", WEIGHT_FORMATS)
def test_the_emulator_has_its_bits(hopper, name):
    random = np.random.default_rng(0)
    x, floats = (random.standard_normal((rows, 4128), np.float32) for rows in (5, 48))
    found, expected = found_and_emulated(x, mc.Quantized.from_float(floats, name), hopper)
    np.testing.assert_array_equal(found, expected)
