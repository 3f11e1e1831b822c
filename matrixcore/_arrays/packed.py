"""`Packed`: raw bytes with a label."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from matrixcore._arrays.labelled import Labelled
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, InvalidValue, shown
from matrixcore._problem import ceil_div, compact_strides
from matrixcore._sizes import SIZE_LIMIT, integers
from matrixcore._spellings import parse_exact_type
from matrixcore._views import View

_MOST_AXES = 64  # as in NumPy


def _parse_shape(shape: object) -> tuple[int, ...]:
    try:
        sizes = integers(shape, _MOST_AXES)
        if len(sizes) <= _MOST_AXES and all(abs(each) < SIZE_LIMIT for each in sizes):
            return sizes
    except TypeError:
        pass
    raise InvalidType(f"shape={shown(shape)} is not a shape. Pass a tuple of sizes.")


class Packed(Labelled):
    """An integer array whose bits are values of `dtype`, for types that its library lacks.

    For types of 8 bits or more, `data` has elements of that width. Narrower types share bytes
    along the axis that is contiguous in memory, low bits first. `shape` counts values: it may
    leave out a row's last few, or reshape a row-major `data`.
    """

    __slots__ = ("_given_shape", "data", "dtype")

    def __init__(self, data: Any, dtype: object, shape: Sequence[int] | None = None) -> None:
        self.dtype = parse_exact_type(dtype)
        if self.dtype is DType.TF32:
            raise InvalidValue("No array stores tf32. Pass f32 values with dtype='tf32' instead.")
        if isinstance(data, Labelled) or not hasattr(data, "shape"):
            raise InvalidType(f"Packed needs an array of integers, not a {type(data).__name__}.")
        self.data = data
        self._given_shape = None if shape is None else _parse_shape(shape)

    @property
    def shape(self) -> tuple[int, ...]:
        if self._given_shape is not None:
            return self._given_shape
        if self.dtype.bits >= 8:
            return tuple(self.data.shape)
        from matrixcore._arrays import borrow

        return borrow(self).view.shape

    @property
    def T(self) -> "Packed":  # noqa: N802 (as NumPy names it)
        """The transpose of a matrix, on the same bytes."""
        if len(self.shape) != 2 or len(self.data.shape) != 2:
            raise InvalidValue(f"{self!r} is not a matrix of 2-D data. Transpose its `data`.")
        return Packed(self.data.T, self.dtype, self.shape[::-1])

    def __repr__(self) -> str:
        return f"Packed({type(self.data).__name__}, '{self.dtype}', shape={self.shape})"

    def _unwrap(self) -> tuple[Any, Hashable]:
        return self.data, (self.dtype, self._given_shape)

    def _label(self, raw: View) -> View:
        is_narrow = self.dtype.bits < 8
        fits = raw.dtype.bits >= 8 if is_narrow else raw.dtype.bits == self.dtype.bits
        if raw.dtype.is_float or not fits:
            raise InvalidType(
                f"Packed {self.dtype} needs uint{max(self.dtype.bits, 8)} data, not {raw.dtype}. "
                f"To convert values, pass the array itself with dtype='{self.dtype}'."
            )
        if is_narrow:
            found = self._along_one_axis(raw)
        else:
            found = raw._replace(dtype=self.dtype) if self.shape == raw.shape else None
        return found or self._reshaped(raw)

    def _along_one_axis(self, raw: View) -> View | None:
        """The view in which one contiguous axis of `data` holds the values, if there is one."""
        bits, word, given = self.dtype.bits, raw.dtype.bits, self._given_shape
        # An empty array's strides mean nothing, and any axis of one element may be contiguous.
        is_dense = [step == 1 or 0 in raw.shape for step in raw.strides]
        contiguous = [axis for axis, n in enumerate(raw.shape) if is_dense[axis] or n == 1]
        for axis in sorted(contiguous, key=lambda each: (not is_dense[each], -each)):
            shape = list(raw.shape)
            shape[axis] = raw.shape[axis] * word // bits
            if given is not None and len(given) == len(shape):
                fills = given[axis] >= 0 and ceil_div(given[axis] * bits, word) == raw.shape[axis]
                shape[axis] = given[axis] if fills else shape[axis]
            if given in (None, tuple(shape)):
                strides = [bits if x == axis else step * word for x, step in enumerate(raw.strides)]
                return View(self.dtype, (*shape,), (*strides,), raw.place, encoding="packed")
        return None

    def _reshaped(self, raw: View) -> View:
        shape, bits, word = self._given_shape, self.dtype.bits, raw.dtype.bits
        if shape is None:
            raise InvalidValue(f"Packed {self.dtype} data has no contiguous axis. Copy it first.")
        row_major = raw.broadcast(raw.shape).strides == compact_strides(raw.shape)
        fills = ceil_div(math.prod(shape) * bits, word) == math.prod(raw.shape)
        if not (row_major and fills) or min(shape, default=0) < 0:
            raise InvalidValue(
                f"Packed data of shape {raw.shape} cannot be read as {shape} of {self.dtype}. "
                "It must hold that many values, and be row-major if they are to be reshaped."
            )
        if bits >= 8:
            return raw._replace(dtype=self.dtype, shape=shape, strides=compact_strides(shape))
        strides = tuple(step * bits for step in compact_strides(shape))
        return View(self.dtype, shape, strides, raw.place, encoding="packed")
