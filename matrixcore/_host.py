"""Host memory as NumPy arrays."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore import _sparse_format
from matrixcore._dtypes import DType
from matrixcore._errors import OutOfMemory
from matrixcore._rounding import convert
from matrixcore._views import View


def host_array(
    address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int]
) -> NDArray[Any]:
    """A view of memory that the caller keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    interface = {
        "data": (address, False),
        "typestr": f"=u{dtype.itemsize}",
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype.numpy)


def values_of(view: View, address: int) -> NDArray[Any]:
    """The elements: a view of the memory if they are plain, and otherwise a decoded copy."""
    if view.encoding == "plain" or 0 in view.shape:
        return host_array(address, view.dtype, view.shape, view.strides)
    once = [n if step else 1 for n, step in zip(view.shape, view.strides, strict=True)]
    if view.encoding == "sparse":
        rows, columns = view.shape[-2:]
        size = _sparse_format.matrix_bytes(rows, columns, view.dtype)
        steps = [step * view.dtype.itemsize for step in view.strides[:-2]]
        data = host_array(address, DType.U8, (*once[:-2], size), (*steps, 1))
        return np.broadcast_to(_sparse_format.decode(data, rows, columns, view.dtype), view.shape)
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
