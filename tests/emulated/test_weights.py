"""Quantised weights on emulated devices."""

import numpy as np
import pytest

import matrixcore as mc
from tests.layer_recipes import run_random_trial

random = np.random.default_rng(0)
X = random.standard_normal((2, 256)).astype("f2")


@pytest.mark.parametrize("name", ["int4", "fp8", "nvfp4"])
@pytest.mark.parametrize("device", ["emulated:A100", "emulated:H100"])
def test_reproducible_bits_are_those_of_the_decoded_weights(name, device):
    q = mc.Quantized.from_float(random.standard_normal((24, 256)), name)
    parts = q.to_tensors()
    scale = parts.pop("tensor_scale").T if name == "nvfp4" else None  # which goes on the sums
    weights = mc.Quantized.from_tensors(parts).dequantize("f16")
    found = mc.mma(X, q.T, device=device, reproducible=True)
    dense = mc.mma(X, weights.T, scale_b=scale, device=device, reproducible=True)
    assert found.tobytes() == dense.tobytes()


def test_reordered_weights_are_summed_in_their_stored_order():
    groups = random.permutation(256) // 32
    codes, scale = random.integers(-8, 8, (8192, 256)), random.random((8192, 8))
    shuffled, order = (
        mc.Quantized(codes, scale, "int4", groups_of=groups),
        groups.argsort(stable=True),
    )
    in_order = mc.Quantized(codes[:, order], scale, "int4", group=32)
    with mc.use("emulated:A100"):
        assert "gather the columns" in str(mc.explain(X, shuffled.T).steps[0])
        found = mc.mma(X, shuffled.T)
        assert found.tobytes() == mc.mma(X[:, order], in_order.T).tobytes()
        assert found.tobytes() != mc.mma(X, shuffled.T, reproducible=True).tobytes()


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.filterwarnings("ignore::matrixcore.InexactEmulation")
def test_a_random_call_with_groups_and_gates(seed):
    run_random_trial(mc.device(f"emulated:{('H100', 'T4', 'MI300X', 'B200')[seed % 4]}"), seed)


def test_a_remedy_for_weights_names_only_types_that_they_decode_to():
    assert mc.supports("bf16", weights="int4", device="T4").alternatives == ("f16",)
    with pytest.raises(TypeError, match="decoded to bf16 or f16, and `a` holds f32"):
        mc.mma(X.astype("f4"), mc.Quantized.from_float(X, "int8").T, device="cpu")


@pytest.mark.parametrize("device", ["cpu", "emulated:H100"])
def test_a_tensor_scale_goes_on_the_sums_unless_scale_b_does(device):
    codes, scales = np.full((16, 32), 1.5, np.float32), np.full((16, 2), 3.0)
    q = mc.Quantized(codes, scales, "nvfp4", tensor_scale=1.001)
    x, options = np.eye(1, 32, dtype=np.float32), {"dtype": "bf16", "device": device}
    assert mc.mma(x, q.T, **options)[0, 0] == np.float32(4.5) * np.float32(1.001)
    assert mc.mma(x, q.T, scale_b=np.ones((1, 16), np.float32), **options)[0, 0] == 4.5


def test_nvfp4s_sums_fit_f16_where_the_results_do():
    q = mc.Quantized.from_float(0.02 * random.standard_normal((8, 4096)), "nvfp4")
    x = random.standard_normal((4, 4096)).astype("f2")
    found = mc.mma(x, q.T, acc="f16", device="emulated:H100")
    np.testing.assert_allclose(found, x @ q.dequantize().T, atol=0.05)
