"""The errors of f64 through int8 and of complex products, against exact arithmetic.

python benchmarks/exact_accuracy.py [DEVICE]

The device is by default an emulated H100, so no GPU is needed. It prints docs/science.md's tables.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixcore as mc
from matrixcore.testing._via_int8 import errors_of

SIDE, CHECKED, K = 128, 12, 8192
Pair = tuple[NDArray[Any], NDArray[Any]]
RANDOM = np.random.default_rng(0)


def operands(draw: Callable[[tuple[int, int]], NDArray[Any]], reach: int) -> Iterator[Any]:
    """Each kind of data, with its name. Wide diagonals span 2**reach each way."""

    def pair() -> Pair:
        return draw((SIDE, K)), draw((K, SIDE))

    yield "Normal", pair()
    shapes = (SIDE, K), (K, SIDE)
    parts = 1 + 1j * np.iscomplexobj(draw((1, 1)))
    yield "Uniform on [0, 1)", [RANDOM.random(x) + (parts - 1) * RANDOM.random(x) for x in shapes]
    a, b = pair()
    a[:, K // 2 :], b[K // 2 :] = -a[:, : K // 2], b[: K // 2] * (1 + 2.0 ** -(reach // 2))
    yield "Terms that cancel in pairs", (a, b)
    for sigma in (1, 2, 4):
        yield (
            f"Normal × exp({sigma} × normal)",
            [x * RANDOM.lognormal(0, sigma, x.shape) for x in pair()],
        )
    for bits in (2, 4, reach):
        (a, b), diagonal = pair(), 2.0 ** RANDOM.integers(-bits, bits + 1, K)
        yield f"(A D)(D⁻¹ B), D within 2^±{bits}", (a * diagonal, b / diagonal[:, None])


def largest_error(multiply: Callable[..., Any], a: NDArray[Any], b: NDArray[Any]) -> str:
    """In units of the type's rounding, times the sum of the terms' magnitudes."""
    found, a, b = multiply(a, b)[:CHECKED, :CHECKED], a[:CHECKED], b[:, :CHECKED]
    unit = float(np.finfo(found.dtype).eps) / 2**-52
    if np.iscomplexobj(found):
        found = np.hstack([found.real, found.imag])
        a, b = np.hstack([a.real, a.imag]), np.block([[b.real, b.imag], [-b.imag, b.real]])
    errors = errors_of(*(each.astype(np.float64) for each in (found, a, b)))
    return np.format_float_positional(errors.max() / unit, 2, fractional=False, trim="-")


def main(device: str = "emulated:H100") -> None:
    plain = partial(mc.mma, device=device, fallback=True)
    in_order, via = partial(plain, reproducible=True), partial(plain, via="i8")
    print('| Data | `via="i8"` | The f64 unit | NumPy |\n|---|--:|--:|--:|')
    for name, (a, b) in operands(RANDOM.standard_normal, 40):
        errors = (largest_error(each, a, b) for each in (via, in_order, np.matmul))
        print(f"| {name} | {' | '.join(errors)} |")

    print('\n| Data | c64 | NumPy | c128 | `via="i8"` | NumPy |\n|---|--:|--:|--:|--:|--:|')
    for name, (a, b) in operands(lambda x: RANDOM.standard_normal((*x, 2)) @ [1, 1j], 30):
        narrow = a.astype(np.complex64), b.astype(np.complex64)
        row = [largest_error(each, *narrow) for each in (in_order, np.matmul)]
        row += [largest_error(each, a, b) for each in (in_order, via, np.matmul)]
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
