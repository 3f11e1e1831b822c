"""f64 through int8, as the pre-pass, the reconstruction and the fix-up compute it."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matrixcore.backend import DType, HostInputs, Problem, Types
from matrixcore.backend._toolkit import Region, as_residues, ceil_div, residues
from matrixcore_backends.emulated.mainloop import mainloop_accumulators, simt_numerics

Floats = NDArray[np.float64]
_F64 = Types(DType.F64, DType.F64, DType.F64)
_FIXUP_STAGE_K = 16


class _Lines(NamedTuple):
    """The rows of A, or the columns of B. All but `integers` have one value for each."""

    integers: NDArray[np.int64]
    exponents: NDArray[np.int64]
    missed: NDArray[np.int64]
    large: NDArray[np.int64]
    bounds: Floats
    is_hopeless: NDArray[np.bool_]


def residue_sums(problem: Problem, inputs: HostInputs) -> Floats:
    product = as_residues(problem)
    read, depth = product.prepared.problem, product.block.k
    shares = [product.threads_per_line(lines) for lines in (read.a, read.b.transposed())]
    if problem.out.is_column_major:  # which the kernels compute transposed
        shares.reverse()
    spans = [slice(k, k + depth) for k in range(0, problem.k, depth)]
    sums = np.zeros((*problem.batch, problem.m, problem.n))
    with np.errstate(all="ignore"):  # infinities and NaNs are ordinary data here
        for index in np.ndindex(problem.batch) if spans else ():
            a, b = inputs.a[index], inputs.b[index]
            sums[index] = reduce(np.add, (_part(a[:, x], b[x], *shares) for x in spans))
    return sums


def _part(a: Floats, b: Floats, row_shares: int, column_shares: int) -> Floats:
    k, rows, columns = len(b), _scaled(a, row_shares), _scaled(b.T, column_shares)
    sums = _rebuilt(rows.integers, columns.integers)
    lost = np.outer(rows.missed, columns.bounds) + np.outer(rows.bounds, columns.missed)
    paired = (np.add.outer(rows.large, columns.large) - k) * residues.large_from(k) ** 2
    is_rejected = lost * residues.least_per_loss(k) > np.maximum(paired, np.abs(sums))
    is_rejected |= rows.is_hopeless[:, None] | columns.is_hopeless
    sums *= np.ldexp(1.0, -np.add.outer(rows.exponents, columns.exponents))
    if is_rejected.any():
        down, across = is_rejected.any(axis=1), is_rejected.any(axis=0)
        whole_k = [Region(slice(None), slice(None), [range(ceil_div(k, _FIXUP_STAGE_K))])]
        walk = simt_numerics(_F64), whole_k, _FIXUP_STAGE_K, None
        chains = mainloop_accumulators(*walk, a[down], b[:, across])
        sums[is_rejected] = chains[is_rejected[down][:, across]]
    return sums


def _magnitude_bits(values: Floats, shift: int) -> NDArray[np.int64]:
    return np.abs(values).view(np.int64) >> shift


def _squared_norms(lines: Floats, shares: int) -> Floats:
    """Each thread adds its own values in order, and then half of the threads take the others'."""
    count, k = lines.shape
    heads = (_magnitude_bits(lines, 32) << 32).view(np.float64)
    squares = np.pad(heads * heads, ((0, 0), (0, -k % (shares * residues.GROUP))))
    per_span = residues.SPAN // residues.GROUP
    pairs = squares.reshape(count, -1, shares // per_span, residues.GROUP // 2, per_span, 2)
    by_thread = pairs.transpose(0, 2, 4, 1, 3, 5).reshape(count, shares, -1)
    sums = np.add.accumulate(by_thread, axis=2)[..., -1]
    while shares := shares // 2:
        sums = sums[:, :shares] + sums[:, shares:]
    return sums[:, 0]


def _scaled(lines: Floats, shares: int) -> _Lines:
    k = lines.shape[1]
    field = _magnitude_bits(_squared_norms(lines, shares) * residues.NORM_FACTOR, 52)
    is_hopeless = field == 0x7FF
    exponents = np.minimum((residues.NORM_BITS + 1022 - field) >> 1, residues.MOST_EXPONENT)
    lines, scales = np.where(is_hopeless[:, None], 0, lines), np.ldexp(1.0, exponents)[:, None]
    exact = lines * scales
    whole, sizes = np.rint(exact), np.abs(exact)
    missed = ((sizes < residues.missed_below(k)) & (whole / scales != lines)).sum(axis=1)
    highest = _magnitude_bits(sizes.max(axis=1), 32)
    bounds = np.maximum(((highest >> 16) + 1 << 48).view(np.float64), residues.LEAST_BOUND)
    bounds[(highest == 0) & (missed == 0)] = 0
    large = (sizes >= residues.large_from(k)).sum(axis=1)
    return _Lines(whole.astype(np.int64), exponents, missed, large, bounds, is_hopeless)


def _rebuilt(rows: NDArray[np.int64], columns: NDArray[np.int64]) -> Floats:
    """The integers' exact sums, rounded as `high * 2**64 + low` is."""
    bits = residues.LIMB_BITS
    limbs: Any = np.zeros((residues.LIMBS, len(rows), len(columns)), np.int64)
    for modulus, weight in zip(residues.MODULI, residues.WEIGHTS, strict=True):
        left, right = (((x + 128) % modulus - 128).astype(np.float64) for x in (rows, columns))
        limbs += np.multiply.outer(residues.limbs_of(weight), (left @ right.T).astype(np.int64))
    multiples = np.rint((limbs[3] + (limbs[2] >> bits)) * residues.MULTIPLES_PER_TOP_LIMB)
    limbs -= np.multiply.outer(residues.limbs_of(residues.PRODUCT), multiples.astype(np.int64))
    second, mask = limbs[1] + (limbs[0] >> bits), 2**bits - 1
    upper = (limbs[3] << bits) + limbs[2] + (second >> bits)
    low = upper << 2 * bits | (second & mask) << bits | limbs[0] & mask
    return np.asarray(((upper >> 64 - 2 * bits) + (low < 0)) * 2.0**64 + low)
