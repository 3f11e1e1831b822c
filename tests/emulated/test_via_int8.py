"""The accuracy of f64 through int8, and what its guard lets through."""

import numpy as np
import pytest

import matrixcore as mc
from matrixcore.testing._via_int8 import errors_of, hard_operands
from matrixcore_backends.emulated import residues

DEVICE = "emulated:H100"
ORDINARY = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "uniform": lambda random, shape: random.random(shape),
    "log-normal": lambda random, shape: random.normal(size=shape) * random.lognormal(0, 0.5, shape),
}


@pytest.fixture
def recomputed(monkeypatch):
    """The sizes of the products that the fix-up ran."""
    sizes, run = [], residues.mainloop_accumulators

    def noted(*arguments):
        sizes.append((len(arguments[-2]), arguments[-1].shape[1]))
        return run(*arguments)

    monkeypatch.setattr(residues, "mainloop_accumulators", noted)
    return sizes


@pytest.mark.parametrize("k", [200, 1000, 8192])
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_errs_less_than_by_the_f64_unit_and_is_not_recomputed(recomputed, name, k):
    random = np.random.default_rng(k)
    a, b = ORDINARY[name](random, (40, k)), ORDINARY[name](random, (k, 40))
    ours = mc.mma(a, b, via="i8", device=DEVICE)[:4, :6]
    assert not recomputed
    a, b = a[:4], b[:, :6]
    theirs = mc.mma(a, b, device=DEVICE, reproducible=True)
    assert np.linalg.norm(errors_of(ours, a, b)) < np.linalg.norm(errors_of(theirs, a, b))


def test_only_the_results_in_doubt_are_recomputed(recomputed):
    mc.mma(*hard_operands(9, 7, 200)["spike"], via="i8", device=DEVICE)
    assert recomputed == [(1, 2)]


def test_whole_numbers_and_zeros_are_exact_with_no_help(recomputed):
    random = np.random.default_rng(0)
    a, b = np.tril(random.integers(-(2**22), 2**22, (2, 200, 200)))
    assert (mc.mma(a, b, dtype="f64", via="i8", device=DEVICE) == a @ b).all()
    wide = hard_operands(3, 5, 200)["log-normal"][1]
    assert not mc.mma(np.zeros((3, 200)), wide, via="i8", device=DEVICE).any()
    assert not recomputed


@pytest.mark.parametrize("k", [1, 2, 3, 127, 2**14])
def test_parallel_lines_of_any_norm_do_not_wrap(k):
    a = np.outer(np.linspace(1, 2, 300), np.ones(k))
    found = mc.mma(a, np.stack([a[0], -a[0], a[-2]], 1), via="i8", device=DEVICE)
    np.testing.assert_allclose(found, np.outer(a[:, 0], [k, -k, k * a[-2, 0]]), rtol=2**-48)


@pytest.mark.parametrize("k", [2, 16, 300])
def test_the_bound_holds_wherever_the_guard_draws_its_line(k):
    random = np.random.default_rng(k)
    for spread in range(0, 40, 3):
        diagonal = 2.0 ** random.integers(0, spread + 1, k)
        a, b = random.standard_normal((6, k)) * diagonal, random.random((k, 5)) / diagonal[:, None]
        assert errors_of(mc.mma(a, b, via="i8", device=DEVICE), a, b).max() <= k + 2
