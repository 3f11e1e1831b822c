"""What `quantize` computes: the shapes of its results, and the rule that every backend follows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matrixcore._dtypes import DType
from matrixcore._problem import ceil_div
from matrixcore._rounding import convert
from matrixcore._views import View

# A smaller scale would be subnormal, and too coarse to keep the largest value in range.
SMALLEST_SCALE = 2.0**-126
# f32's largest value but one: with the largest, `values * scale` could round up to infinity.
LARGEST_MAGNITUDE = (2 - 2.0**-22) * 2.0**127


class Quantization(NamedTuple):
    """`x` as compact values of `dtype`, and a row-major f32 scale for each block."""

    x: View
    dtype: DType
    block: tuple[int, int] | None  # rows and columns; None for one scale over all axes
    scale_shape: tuple[int, ...]
    by_columns: bool  # the values' matrices are column-major
    packed: bool  # the values share bytes along `packed_axis`

    @property
    def order(self) -> tuple[int, ...]:
        """The values' axes, from the slowest in memory to the fastest."""
        axes = tuple(range(len(self.x.shape)))
        return (*axes[:-2], axes[-1], axes[-2]) if self.by_columns else axes

    @property
    def packed_axis(self) -> int:
        return -2 if self.by_columns else -1

    @property
    def stored(self) -> tuple[tuple[int, ...], DType]:
        """The shape and type of the row-major array that holds the values, its axes in `order`."""
        shape = list(self.x.shape)
        if self.packed:
            shape = shape or [1]
            shape[self.packed_axis] = ceil_div(shape[self.packed_axis] * self.dtype.bits, 8)
        if self.by_columns:
            shape = [shape[axis] for axis in self.order]
        return tuple(shape), DType.U8 if self.packed else self.dtype


def quantized(job: Quantization, x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """The values, not yet packed, and the scales of a host array."""
    dtype, block = job.dtype, job.block
    if not x.size:
        return np.empty(x.shape, dtype.numpy), np.ones(job.scale_shape, np.float32)
    x = convert(x, DType.F32)
    # As unsigned integers, magnitudes keep their order, and infinity and NaN come last.
    largest = np.asarray(x.view(np.uint32) & np.uint32(0x7FFFFFFF))
    axes = () if block is None else tuple(zip((-2, -1), block, strict=True))
    if block is None:
        largest = np.asarray(largest.max())
    for axis, size in axes:
        if size > 1:
            largest = np.maximum.reduceat(largest, np.arange(0, x.shape[axis], size), axis)

    with np.errstate(all="ignore"):
        scale = each = _scales(largest.view(np.float32), dtype)
        for axis, size in axes:
            if 1 < size < x.shape[axis]:
                each = each.take(np.arange(x.shape[axis]) // size, axis)
        quotients = np.where(np.isnan(each), np.float32(0), x / each)
    return convert(quotients, dtype), scale


def _scales(largest: NDArray[np.float32], dtype: DType) -> NDArray[np.float32]:
    magnitude = np.minimum(largest, np.float32(LARGEST_MAGNITUDE))
    scale = np.maximum(magnitude / np.float32(dtype.number_format.largest), SMALLEST_SCALE)
    special = [largest == 0, ~np.isfinite(largest)]
    return np.select(special, [1, np.nan], scale).astype(np.float32)
