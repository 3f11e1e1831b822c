"""`via="i8"`: questions, plans and refusals. The conformance suite has the results."""

import math
import pickle
from itertools import combinations, product

import numpy as np
import pytest

import matrixcore as mc
from matrixcore._gemm.residue_product import MOST_BYTES
from matrixcore._gemm.residues import MODULI
from matrixcore._kernels.residues import ODD_MODULI

ONES = np.ones((4, 4))


def test_it_is_split_wherever_int8_is_native():
    assert mc.find_devices("f64", via="i8") == mc.find_devices("i8")
    for device in ("H100", "RTX 4090", "T4", "MI300X", "gfx1100", "B200"):
        answer = mc.supports("f64", via="int8", device=device, runnable=True)
        assert (answer.status, answer.instruction.a) == ("split", "i8")
    assert mc.require("c128", via="i8", device="T4").status == "split"
    assert mc.supports("f64", via="i8", device="V100").status == "no_hardware"
    assert mc.supports("f64", via="i8", device="cpu").status == "reference"


def test_a_backend_must_name_it():
    answer = mc.supports("f64", via="i8", device="A770", runnable=True)
    assert answer.status == "no_kernel"
    assert "none for f64 via int8" in answer.reason


def test_refusals_say_what_would_work():
    with pytest.raises(mc.Unsupported, match='What would work: via="i8"'):
        mc.plan(mc.Op((64, 64, 64), "f64"), "T4")
    with pytest.raises(mc.Unsupported, match=r"no i8 instruction.*fallback=True"):
        mc.plan(mc.Op((64, 64, 64), "f64", via="i8"), "V100")
    assert mc.plan(mc.Op((64, 64, 64), "f64", via="i8"), "V100", fallback=True).instruction is None
    with pytest.raises(mc.Unsupported, match=r"over 4096 rounds.*leaving `via` out"):
        mc.plan(mc.Op((1, 1, 2**30), "f64", via="i8"), "H100")


def test_explain_shows_the_steps_and_a_pickle_keeps_them():
    planned = mc.explain(ONES, ONES, via="i8", device="H100", instruction="mma", activation="relu")
    assert (planned.op.via, planned.instruction.family) == ("i8", "mma")
    for words in ("f64 4×4×4 via i8", "int8 residues", "15 moduli", "remainder", "fused      relu"):
        assert words in str(planned)
    for each in (planned, mc.plan(planned.op, "H100")):
        assert str(pickle.loads(pickle.dumps(each))) == str(each)


@pytest.mark.parametrize(
    ("shape", "batch"),
    [
        ((8192, 8192, 8192), 1),
        ((30000, 20001, 40000), 1),
        ((2**28, 1, 3), 1),
        ((2, 2**27, 9), 1),
        ((3, 3, 3), 10**7),
    ],
)
def test_the_workspace_is_bounded(shape, batch):
    planned = mc.plan(mc.Op(shape, "f64", batch=batch, via="i8"), "H100")
    assert MOST_BYTES / 4 < planned.workspace_bytes < MOST_BYTES + 2**26


def test_precompile_covers_it():
    listed = mc.precompile("c128", via="i8", device="H100", dry_run=True).kernels
    for shape in ((3, 5, 7), (300, 200, 9000), (4096, 4096, 4096)):
        steps = mc.plan(mc.Op(shape, "c128", via="i8"), "H100").steps
        assert {step.kernel.name for step in steps} <= set(listed)
    assert "mc_residues" not in mc.precompile("f64", device="H100", dry_run=True).kernels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"via": "f16"}, "Cannot use via='f16'. Give 'i8'"),
        ({"via": True}, "Cannot use via=True"),
        ({"via": ["i8"]}, "Cannot use via="),
        ({"via": "i8", "dtype": "f32"}, "this is f32 with f32 sums.*pass dtype='f64'"),
        ({"via": "i8", "dtype": "c64"}, "pass dtype='c128'"),
        ({"via": "i8", "acc": "f32"}, "leave `acc` out"),
        ({"via": "i8", "activation": "swiglu"}, "does not go with gates"),
        ({"via": "i8", "scale_a": mc.BlockScale(np.ones((4, 2)), (1, 2))}, "with block scales"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mc.mma(ONES, ONES, device="cpu", **options)


def test_only_plain_products_have_it():
    with pytest.raises(ValueError, match="grouped_mma has no `via`"):
        mc.explain(ONES, ONES[None], offsets=np.array([4]), via="i8", device="cpu")
    with pytest.raises(ValueError, match="groups or `via`"):
        mc.Op((4, 4, 4), "f64", groups=2, via="i8")
    with pytest.raises(ValueError, match="No one instruction"):
        mc.supports("f64", "m16n8k32", via="i8", device="H100")


def test_the_kernels_f32_arithmetic_gives_int8_residues():
    """For every sum that residues.cu's digits can have."""
    assert all(math.gcd(*pair) == 1 for pair in combinations(MODULI, 2))
    whole, digits = 0xC00000, ((0, 2**13), (0, 2**13), (-(2**13), 2**13))
    for modulus in ODD_MODULI:
        ends = [whole + np.dot(modulus.powers, corner) for corner in product(*digits)]
        low, high = min(ends), max(ends) + 2**20
        assert 2**23 <= low < high < 2**24
        # A quotient's error grows with the sum, so the ends are the worst.
        sums = np.r_[low : low + 1000, high - 1000 : high]
        multiples = np.rint(sums * float(np.float32(modulus.reciprocal)))
        found = sums + multiples * modulus.negated
        assert -128 <= found.min() < found.max() <= 127
