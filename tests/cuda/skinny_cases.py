"""Cases for the skinny kernel, which a GPU and the simulator both run."""

from dataclasses import replace

import numpy as np

import matrixcore as mc
from matrixcore._api.plan import recipe_of
from matrixcore.testing._layer_trial import Weights
from matrixcore_backends.cuda.skinny import Skinny
from tests.cuda.decoding_cases import BF16, F16, F32, LAYERS, taking
from tests.forcing import forced

SKINNY = Skinny.name
_FEW, _GATED = LAYERS["few"], LAYERS["few-gated"]
SKINNY_LAYERS = {name: x for name, x in LAYERS.items() if x.ends is None and x.shape[0] <= 32} | {
    "one-token": replace(_FEW, shape=(1, 141, 1024), weights=Weights("int4", 128, BF16)),
    "gated-and-scaled": replace(_GATED, shape=(2, 2 * 22, 640), is_scaled=True),
    "one-token-ragged-k": replace(_FEW, shape=(1, 50, 416), weights=Weights("int4", 32, F16)),
    "groups-of-96": replace(_FEW, shape=(6, 70, 1440), weights=Weights("int4", 96, F32)),
    "fp8-blocks": replace(_FEW, shape=(12, 90, 1104), weights=Weights("fp8", 128)),
    "int8-ragged-k": replace(_FEW, shape=(9, 33, 208), weights=Weights("int8", 16, F16, True)),
    "nvfp4-gated": replace(LAYERS["nvfp4-gated"], shape=(16, 2 * 144, 1056)),
    "nvfp4-offset": replace(LAYERS["nvfp4-gated"], shape=(3, 2 * 20, 256), b="offset"),
}


def is_skinny(recipe):
    return recipe.kernel == SKINNY


def found_and_emulated(x, q, device, is_wanted=lambda recipe: True):
    """The kernel's result on the device, and the emulator's for the same recipe."""
    options = {"dtype": "bf16", "out_dtype": "f32"}
    with taking(is_wanted, SKINNY):
        found = mc.mma(x, q.T, device=device, **options)
        recipe = recipe_of(mc.explain(x, q.T, device=device, **options))
    with forced(lambda _: recipe):
        return found, mc.mma(x, q.T, device="emulated:H100", **options)


def check_order_of_k(device):
    """The emulator sums as the device does. Each token has a large term, its negative and a small
    one, which only some orders keep."""
    random, (m, n, k) = np.random.default_rng(0), (32, 16, 128 * 40 + 32)
    x = np.zeros((m, k), np.float32)
    for token in x:
        steps = 128 * random.choice(k // 128, 3, replace=False)
        token[steps + random.integers(0, 128, 3)] = 2**40, -(2**40), 1
    q = mc.Quantized.from_float(np.full((n, k), 7.0), "int4")
    found, expected = found_and_emulated(x, q, device, lambda recipe: recipe.tile.warps_k > 1)
    assert 0 < (found > 0).mean() < 1, "every order gives the same"
    np.testing.assert_array_equal(found > 0, expected > 0)
