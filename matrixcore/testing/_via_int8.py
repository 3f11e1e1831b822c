"""The cases for f64 through int8."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matrixcore._api.mma import mma
from matrixcore._dtypes import DType
from matrixcore._gemm.ops import Conv2dOp, Op
from matrixcore._table.devices import Device
from matrixcore.testing._complex import ComplexTrial
from matrixcore.testing._samples import usual_types
from matrixcore.testing._trial import Trial, compare

Floats: TypeAlias = NDArray[np.float64]
_TERMS_AT_ONCE = 2**14  # of K, in the kernels


def exact_product(a: Floats, b: Floats) -> NDArray[Any]:
    """`a @ b` for finite matrices, as fractions."""

    def whole(x: Floats) -> tuple[NDArray[Any], Fraction]:
        fractions, exponents = np.frexp(x)
        lowest = int(exponents.min())
        integers = np.ldexp(fractions, 53).astype(np.int64).astype(object)
        return integers << (exponents - lowest).astype(object), Fraction(2) ** (lowest - 53)

    (left, left_unit), (right, right_unit) = whole(a), whole(b)
    return np.asarray((left @ right) * (left_unit * right_unit))


def errors_of(found: Floats, a: Floats, b: Floats) -> Floats:
    """Each result's, in units of 2**-53 of the sum of its terms' magnitudes."""
    errors = abs(np.vectorize(Fraction, [object])(found) - exact_product(a, b))
    magnitudes = exact_product(abs(a), abs(b))
    magnitudes[magnitudes == 0] = Fraction(1, 2**1200)  # beside which any error is huge
    return np.asarray(np.minimum(errors * 2**53 / magnitudes, 2**1000), np.float64)


def hard_operands(m: int, n: int, k: int) -> dict[str, tuple[Floats, Floats]]:
    """Finite data, for most of which one scale for each row and column is not enough."""
    random = np.random.default_rng([m, n, k])
    a, b = random.standard_normal((m, k)), random.standard_normal((k, n))
    diagonal = 2.0 ** random.integers(-40, 41, k)
    half = k // 2
    cancelling = a.copy(), b.copy()
    cancelling[0][:, half : 2 * half] = -a[:, :half]
    cancelling[1][half : 2 * half] = b[:half] * (1 + 2.0**-40)
    spiked = a.copy(), b.copy()
    spiked[0][1, 0], spiked[1][0, :2] = 2.0**70, 0
    return {
        "normal": (a, b),
        "cancelling": cancelling,
        "scaled-lines": (a * np.logspace(-100, 100, m)[:, None], b * np.logspace(90, -90, n)),
        "diagonal": (a * diagonal, b / diagonal[:, None]),
        "log-normal": (a * np.exp(4 * a[::-1, ::-1]), b * np.exp(4 * b[::-1, ::-1])),
        "sparse": (a * (random.random(a.shape) < 0.1) * 3**a, b * (random.random(b.shape) < 0.1)),
        "spike": spiked,
        "extreme": (a * 1e-310, b * 1e300),
        "tiny": (a * 1e-153, b * 1e-153),
    }


def _keeps_the_bound(device: Device, shape: tuple[int, int, int], fallback: bool) -> None:
    for name, (a, b) in hard_operands(*shape).items():
        errors = errors_of(mma(a, b, via="i8", device=device, fallback=fallback), a, b)
        compare(errors, np.zeros_like(errors), shape[2] + 2, f"as errors, on {name} data")


def _passes_on_what_is_not_finite(device: Device, fallback: bool) -> None:
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float64) for shape in ((70, 33), (33, 9)))
    a[2, 5], a[66, 32], b[7, 3] = np.inf, np.nan, -np.inf
    c = np.ones((70, 9))
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1) + c
    compare(mma(a, b, c, out=c, via="i8", device=device, fallback=fallback), expected, 0, "via i8")


def _bits_depend_on_the_row_and_column_alone(device: Device, fallback: bool) -> None:
    multiply = partial(mma, via="i8", reproducible=True, device=device, fallback=fallback)
    for name in ("normal", "spike"):
        a, b = hard_operands(11, 7, 1100)[name]
        part = multiply(np.asfortranarray(a[:2]), np.asfortranarray(b[:, 1:4]))
        compare(part, multiply(a, b)[:2, 1:4], 0, f"against the whole product, on {name} data")


def _trials(device: Device) -> Iterator[tuple[str, Trial]]:
    base = Trial(device, usual_types(DType.F64), (37, 29, 147), via=DType.I8)
    small = replace(base, shape=(9, 7, 12))
    yield "random", replace(base, small_values=False, c="matrix", alpha=0.3, beta=-1.7)
    yield "row-row", replace(base, a="row", b="row", out="row", c="out", beta=2)
    for placement in ("col", "offset", "reversed", "stepped"):
        yield placement, replace(small, a=placement, b=placement, out=placement, c="bias")
    yield "batch", replace(small, a_batch=(2, 1, 3), b_batch=(2, 1), c="matrix")
    yield "fused", replace(small, scale_a="row", scale_b="column", activation="relu", out="col")
    yield "converted", replace(small, stored=DType.F32, out_type=DType.F32, small_values=False)
    yield "long-k", replace(base, shape=(3, 2, 2 * _TERMS_AT_ONCE + 5), c="out", alpha=-3)
    for m, n, k in ((1, 1, 1), (0, 5, 7), (5, 7, 0)):
        yield f"{m}x{n}x{k}", replace(base, shape=(m, n, k), c="matrix", beta=2)


def _run(trial: Trial, fallback: bool) -> None:
    replace(trial, fallback=fallback).run()


def checks(device: Device) -> Iterator[tuple[str, Op | Conv2dOp, Callable[[bool], None]]]:
    yield from ((f"via-i8-{label}", x.op, partial(_run, x)) for label, x in _trials(device))
    op = Op((8, 8, 8), DType.F64, via=DType.I8)
    yield "via-i8-hard-data", op, partial(_keeps_the_bound, device, (6, 5, 90))
    yield "via-i8-not-finite", op, partial(_passes_on_what_is_not_finite, device)
    yield "via-i8-reproducible", op, partial(_bits_depend_on_the_row_and_column_alone, device)
    twice = ComplexTrial(device, DType.C128, (9, 7, 12), c="matrix", alpha=1j, via=DType.I8)
    yield "via-i8-c128", twice.op, twice.run
