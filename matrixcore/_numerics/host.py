"""Host memory as NumPy arrays."""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from itertools import combinations
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore._dtypes import DType
from matrixcore._errors import InvalidValue, OutOfMemory
from matrixcore._gemm import quantized_format, sparse_format
from matrixcore._gemm.views import View
from matrixcore._numerics.rounding import convert

_LEAST_HUGE_BYTES = 4 << 20


def host_array(
    address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int]
) -> NDArray[Any]:
    """A view of memory that the caller keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    interface = {
        "data": (address, False),
        "typestr": dtype.numpy.str if dtype.is_complex else f"=u{dtype.itemsize}",
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype.numpy)


def values_of(view: View, address: int) -> NDArray[Any]:
    """The elements: a view of the memory if they are plain, and otherwise a decoded copy.

    Quantised weights come as f32.
    """
    if view.encoding == "plain" or 0 in view.shape:
        dtype = DType.F32 if view.quantized else view.dtype
        return host_array(address, dtype, view.shape, view.strides)
    once = [n if step else 1 for n, step in zip(view.shape, view.strides, strict=True)]
    if layout := view.quantized:
        shape, strides = (*once[:-2], layout.matrix_bytes), (*view.strides[:-2], 1)
        weights = quantized_format.decode(layout, host_array(address, DType.U8, shape, strides))
        is_transposed = view.strides[-2] == 1
        return np.broadcast_to(weights.swapaxes(-1, -2) if is_transposed else weights, view.shape)
    if view.encoding == "sparse":
        rows, columns = view.shape[-2:]
        size = sparse_format.matrix_bytes(rows, columns, view.dtype)
        steps = [step * view.dtype.itemsize for step in view.strides[:-2]]
        data = host_array(address, DType.U8, (*once[:-2], size), (*steps, 1))
        return np.broadcast_to(sparse_format.decode(data, rows, columns, view.dtype), view.shape)
    low, high = view.span()
    data = np.append(host_array(address + low, DType.U8, (high - low,), (1,)), np.uint8(0))
    grids = np.ix_(*(np.arange(n) * step for n, step in zip(once, view.strides, strict=True)))
    byte, bit = np.divmod(sum(grids, np.int64(-8 * low)), 8)
    pairs = data[byte] | data[byte + 1].astype(np.uint16) << 8
    bits = (pairs >> bit & (1 << view.dtype.bits) - 1).astype(np.uint8)
    return np.broadcast_to(bits.view(view.dtype.numpy), view.shape)


def packed_rows(values: NDArray[Any], dtype: DType, spare: int = 0) -> NDArray[np.uint8]:
    """Values of under 8 bits, packed along the last axis. `spare` is the bit that ends a row."""
    bits = np.unpackbits(values.view(np.uint8)[..., None], -1, dtype.bits, "little")
    rows = bits.reshape(*values.shape[:-1], values.shape[-1] * dtype.bits)
    ending = np.full((*rows.shape[:-1], -rows.shape[-1] % 8), spare, np.uint8)
    return np.packbits(np.concatenate([rows, ending], axis=-1), -1, "little")


def without_repeats(array: NDArray[Any]) -> NDArray[Any]:
    """The array with each broadcast axis cut to size 1."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def converted(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """`convert`, without spelling out the broadcast axes."""
    return np.broadcast_to(convert(without_repeats(array), dtype), array.shape)


def empty(shape: Sequence[int], dtype: DType) -> NDArray[Any]:
    try:
        return np.empty(shape, dtype.numpy)
    except (MemoryError, ValueError):
        raise OutOfMemory.of(shape, dtype, "host memory") from None


def prefer_huge_pages(address: int, size: int) -> None:
    """For a new array, as NumPy does. Faulting small pages in can take as long as AMX's GEMM."""
    if size >= _LEAST_HUGE_BYTES and sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


def compressed(values: NDArray[Any], dtype: DType, *, prune: bool = False) -> NDArray[np.uint8]:
    """The bytes of host matrices, indexed [..., byte]."""
    *batch, rows, columns = values.shape
    data = empty((*batch, sparse_format.matrix_bytes(rows, columns, dtype)), DType.U8)
    for index in np.ndindex(*batch) if data.size else ():
        padded = np.zeros(sparse_format.padded_shape(rows, columns, dtype), values.dtype)
        padded[:rows, :columns] = values[index]
        groups = padded.reshape(len(padded), -1, 4)
        if not prune:
            _check_pattern(groups, index, columns)
        positions = _two_largest(groups)
        data[index] = sparse_format.encode(np.take_along_axis(groups, positions, 2), positions)
    return data


def _magnitudes(groups: NDArray[Any]) -> NDArray[Any]:
    """Numbers in the order of the values' sizes, with NaN the largest."""
    if groups.dtype == np.float64:
        return groups.view(np.uint64) << 1
    return groups.astype(np.float32).view(np.uint32) << 1


def _check_pattern(groups: NDArray[Any], matrix: tuple[int, ...], columns: int) -> None:
    counts = np.count_nonzero(_magnitudes(groups), axis=2)
    if (counts > 2).any():
        row, group = np.unravel_index(np.argmax(counts > 2), counts.shape)
        where = ", ".join(map(str, (*matrix, row, f"{4 * group}:{min(4 * group + 4, columns)}")))
        raise InvalidValue(
            f"a[{where}] holds {counts[row, group]} non-zeros, and a 2:4 group may hold two. "
            "Pass prune=True to keep each group's two largest."
        )


def _two_largest(groups: NDArray[Any]) -> NDArray[np.uint8]:
    """The positions of each group's two largest values, in order. Ties go to the earlier."""
    sizes = _magnitudes(groups)
    beaten_by = np.zeros((4, *groups.shape[:2]), np.uint8)
    for earlier, later in combinations(range(4), 2):
        holds = sizes[..., earlier] >= sizes[..., later]
        beaten_by[later] += holds
        beaten_by[earlier] += ~holds
    w, x, y, z = beaten_by < 2
    number = np.uint8
    first = np.where(w, number(0), np.where(x, number(1), number(2)))
    return np.stack([first, np.where(z, number(3), np.where(y, number(2), number(1)))], axis=2)
