"""CuPy arrays."""

from collections.abc import Hashable
from typing import Any

import cupy

from matrixcore._arrays.library import Borrowed, StreamLibrary
from matrixcore._arrays.packed import Packed
from matrixcore._dtypes import DType
from matrixcore._errors import DeviceError, InvalidType, InvalidValue, OutOfMemory
from matrixcore._places import Place, cupy_place
from matrixcore._protocol import Allocation
from matrixcore._spellings import array_type
from matrixcore._views import View


class CuPyLibrary(StreamLibrary):
    def peek(self, array: Any) -> tuple[Hashable, int]:
        memory = array.data
        address = memory.ptr
        whole_elements = address % array.itemsize == 0
        return (array.dtype, array.shape, array.strides, memory.device_id, whole_elements), address

    def borrow(self, array: Any, *, for_writing: bool = False) -> Borrowed:
        dtype = array_type(array.dtype.name)
        if for_writing and array.dtype.kind == "b":
            raise InvalidType("`out` holds bool, which cannot hold sums. Pass an int32 array.")
        if any(value % array.itemsize for value in (array.data.ptr, *array.strides)):
            raise InvalidValue("A CuPy array's elements are misaligned. Copy its bytes first.")
        strides = tuple(stride // array.itemsize for stride in array.strides)
        view = View(dtype, array.shape, strides, cupy_place(array.device))
        return Borrowed(view, array.data.ptr, array, self)

    def empty(self, shape: tuple[int, ...], dtype: DType, place: Place) -> Allocation:
        try:
            current = cupy.cuda.runtime.getDevice()
        except RuntimeError as error:
            raise DeviceError(
                f"CuPy cannot use {place}: {error}. If this process was forked after the GPU was "
                "first used, start workers with 'spawn'."
            ) from error
        if current != place.ordinal:
            with cupy.cuda.Device(place.ordinal):
                return self.empty(shape, dtype, place)
        if dtype.bits < 8:
            raise InvalidType(f"CuPy has no {dtype} arrays. Choose another out_dtype.")
        is_fp8 = dtype.is_float and dtype.bits == 8
        try:
            array = cupy.empty(shape, cupy.uint8 if is_fp8 else dtype.numpy)
        except (MemoryError, OverflowError, ValueError):
            raise OutOfMemory.of(shape, dtype, f"the memory of {place}") from None
        return Allocation(Packed(array, dtype) if is_fp8 else array, array.data.ptr)

    def transposed(self, array: Any, axes: tuple[int, ...]) -> Any:
        if isinstance(array, Packed):
            return Packed(array.data.transpose(axes), array.dtype)
        return array.transpose(axes)

    def stream(self, place: Place) -> int:
        handle: int = cupy.cuda.get_current_stream(place.ordinal).ptr
        return handle
