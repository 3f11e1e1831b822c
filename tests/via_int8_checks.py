"""Checks of f64 through int8 that hold a device's kernels against its emulated twin."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

import matrixcore as mc
from matrixcore._api.call import checked_call
from matrixcore._gemm import residue_product
from matrixcore._planner.search import decide
from matrixcore.backend import DType
from matrixcore.testing._samples import usual_types
from matrixcore.testing._trial import Trial
from matrixcore.testing._via_int8 import hard_operands

ORDERS = {"row": np.ascontiguousarray, "col": np.asfortranarray}


def assert_emulated_bits(device, twin, shape, a_order, b_order, names=None, **options):
    """The guard's verdicts are in the bits too, since the fix-up rounds otherwise."""
    for name, (a, b) in hard_operands(*shape).items():
        if names is None or name in names:
            arrays = ORDERS[a_order](a), ORDERS[b_order](b)
            found, expected = (
                mc.mma(*arrays, via="i8", device=x, **options).view(np.int64)
                for x in (device, f"emulated:{twin}")
            )
            np.testing.assert_array_equal(found, expected, name)


@contextmanager
def workspace_of_at_most(size):
    def forget():
        for cached in (checked_call, decide, residue_product.as_residues):
            cached.cache_clear()

    forget()
    try:
        with mock.patch.object(residue_product, "MOST_BYTES", size):
            yield
    finally:
        forget()


def run_in_several_rounds(device, **options):
    """Blocks of M and N, and then of each batch axis, all with a ragged last one."""
    base = Trial(device, usual_types(DType.F64), (45, 70, 19), via=DType.I8, **options)
    fused = replace(base, c="out", beta=2, scale_a="row", scale_b="column", small_values=False)
    batched = replace(base, shape=(5, 6, 19), c="matrix")
    for trial in (
        fused,
        replace(fused, out="col", c="bias"),
        replace(batched, a_batch=(2, 1), b_batch=(11,)),
        replace(batched, a_batch=(7, 1), b_batch=(2,)),
    ):
        with workspace_of_at_most(140_000):
            steps = mc.plan(trial.op, device).steps
            assert sum("rebuild" in str(step) for step in steps) > 2
            trial.run()
    a, b = hard_operands(45, 70, 19)["diagonal"]
    whole = mc.mma(a, b, via="i8", device=device, **options)
    with workspace_of_at_most(140_000):
        np.testing.assert_array_equal(mc.mma(a, b, via="i8", device=device, **options), whole)
