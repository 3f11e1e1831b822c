"""Tensor maps: the descriptors that tell Hopper's TMA about an operand."""

import ctypes
import struct
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from operator import mul
from typing import Annotated, Any, TypeAlias

from matrixcore.backend import Convolution, Operand
from matrixcore.backend._toolkit import Address, Bindings, Native, two_axes
from matrixcore_backends.cuda.driver import check, driver

_BYTES, _ALIGNMENT = 128, 64
_Room = ctypes.c_char * (_BYTES + _ALIGNMENT)
_RAW_TYPES = {1: 0, 2: 1, 4: 2}  # CUtensorMapDataType, by element size
_TF32_TYPE = 11  # rounds f32 to tf32 while it loads
_SWIZZLES = {0: 0, 64: 2, 128: 3}  # CUtensorMapSwizzle, by its bytes
_PROMOTIONS = {128: 2, 256: 3}  # CUtensorMapL2promotion, by its bytes
_LARGEST_STEP, _LARGEST_CORNER, _LARGEST_OFFSET = 8, 127, 255  # of an im2col map


def _corners(convolution: Convolution) -> tuple[list[int], list[int]]:
    """How far the first and last windows' corners lie beyond the image: in W, and in H."""
    lower = [-each for each in convolution.before]
    upper = [each - reach for each, reach in zip(convolution.after, convolution.reach, strict=True)]
    return lower[::-1], upper[::-1]


def walks(convolution: Convolution) -> bool:
    """Whether the TMA's im2col mode can walk the windows."""
    lower, upper = _corners(convolution)
    return (
        max(convolution.stride) <= _LARGEST_STEP
        and max(map(abs, lower + upper)) <= _LARGEST_CORNER
        and max(convolution.reach) <= _LARGEST_OFFSET
    )


@dataclass(frozen=True, eq=False)
class TensorMapSpec:
    """A batch of matrices with contiguous rows, moved in boxes of one swizzle's width."""

    address: Address
    element_bytes: int
    sizes: tuple[int, int, int, int]  # columns, rows, inner batch, outer batch
    strides: tuple[int, int, int]  # in bytes
    box_bytes: int
    box_rows: int
    rounds_tf32: bool
    # With this, the sizes are an image's channels, columns and rows, and a box has so many pixels.
    convolution: Convolution | None = None
    swizzle_bytes: int | None = None  # by default, a box of 128 bytes has one and others have none

    @classmethod
    def of(
        cls,
        rows: Operand,
        batch: tuple[int, ...],
        box_bytes: int,
        box_rows: int,
        rounds_tf32: bool = False,
    ) -> "TensorMapSpec":
        size = rows.dtype.itemsize
        outer, inner = two_axes(rows.batch_strides, 0)
        # An axis that repeats has one entry, and the kernel asks for entry 0.
        sizes = (rows.columns, rows.rows, batch[1] if inner else 1, batch[0] if outer else 1)
        row, inner, outer = (stride * size or 16 for stride in (rows.row_stride, inner, outer))
        address = Address(rows.buffer, rows.offset)
        return cls(address, size, sizes, (row, inner, outer), box_bytes, box_rows, rounds_tf32)

    @classmethod
    def of_images(
        cls, images: Operand, convolution: Convolution, box_bytes: int, pixels: int, rounds: bool
    ) -> "TensorMapSpec":
        (count, channels, height, width), (image, _, row, column) = convolution.images
        size, sizes = images.dtype.itemsize, (channels, width, height, count)
        column, row, image = (
            stride * size if n > 1 else 16
            for n, stride in zip(sizes[1:], (column, row, image), strict=True)
        )
        address, strides = Address(images.buffer, images.offset), (column, row, image)
        return cls(address, size, sizes, strides, box_bytes, pixels, rounds, convolution)

    @cached_property
    def _settings(self) -> tuple[Any, ...]:
        columns, steps = self.box_bytes // self.element_bytes, (1, 1)
        box: list[Any] = [struct.pack("4I", columns, self.box_rows, 1, 1)]
        if self.convolution:
            corners = (struct.pack("2i", *corner) for corner in _corners(self.convolution))
            box, steps = [*corners, columns, self.box_rows], self.convolution.stride[::-1]
        usual = 128 * (self.box_bytes == 128)
        swizzle = _SWIZZLES[usual if self.swizzle_bytes is None else self.swizzle_bytes]
        return (
            struct.pack("4Q", *self.sizes),
            struct.pack("3Q", *self.strides),
            *box,
            struct.pack("4I", 1, *steps, 1),
            *(0, swizzle, _PROMOTIONS[128 if self.swizzle_bytes == 64 else 256], 0),
        )

    @property
    def _needs_workaround(self) -> bool:
        """Drivers up to 13.1 set a bit that can fault on a tensor under 128 KiB."""
        reach = sum(map(mul, self.sizes[1:], self.strides)) - sum(self.strides)
        span = self.sizes[0] * self.element_bytes + reach
        return span < 128 * 1024 and _driver_version() <= 13010

    def encode(self, bindings: Bindings) -> bytes:
        return _encode(self, self.address.of(bindings))


@cache
def _driver_version() -> int:
    version = ctypes.c_int()
    driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value


@lru_cache(maxsize=2048)
def _encode(spec: TensorMapSpec, address: int) -> bytes:
    room = _Room()
    skip = -ctypes.addressof(room) % _ALIGNMENT
    data_type = _TF32_TYPE if spec.rounds_tf32 else _RAW_TYPES[spec.element_bytes]
    cuda = driver()
    encode = cuda.cuTensorMapEncodeIm2col if spec.convolution else cuda.cuTensorMapEncodeTiled
    code = encode(ctypes.byref(room, skip), data_type, 4, ctypes.c_void_p(address), *spec._settings)
    check(code, "encoding a tensor map")
    encoded = bytearray(room.raw[skip : skip + _BYTES])
    if spec._needs_workaround:
        encoded[10] &= ~(1 << 5)  # bit 21 of the second word
    return bytes(encoded)


_DECLARATION = f"struct alignas({_ALIGNMENT}) TensorMap {{ u64 opaque[{_BYTES // 8}]; }};\n"
TensorMap: TypeAlias = Annotated[
    TensorMapSpec | None, Native("TensorMap", _BYTES, "", _ALIGNMENT, _DECLARATION)
]
