"""Writing and reading the bytes of a stack of quantised matrices, a chunk at a time."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from matrixcore._arrays.weights.floats import nearest, widened
from matrixcore._arrays.weights.toolkit import Toolkit, held_as
from matrixcore._dtypes import DType
from matrixcore._gemm.quantized_format import (
    QuantizedLayout,
    SectionName,
    deinterleaved,
    interleaved,
)
from matrixcore._util import ceil_div

Chunk: TypeAlias = tuple[slice, slice]  # matrices, and their rows


def chunks(kit: Toolkit, count: int, n: int, k: int) -> Iterator[Chunk]:
    rows = max(1, kit.chunk // max(k, 1))
    matrices = max(1, rows // max(n, 1))
    for first in range(0, count if k else 0, matrices):
        for row in range(0, n, rows):
            yield slice(first, first + matrices), slice(row, row + rows)


def resized(kit: Toolkit, array: Any, size: int) -> Any:
    """The array with its last axis cut, or padded with zeros, to this size."""
    if size <= array.shape[-1]:
        return array[..., :size]
    padding = kit.zeros((*array.shape[:-1], size - array.shape[-1]), DType.U8)
    return kit.xp.concatenate([array, padding], -1)  # uint8 takes the other's type


def in_groups(kit: Toolkit, array: Any, group: int | None) -> Any:
    """Indexed [..., group, member]. The last group is padded with zeros."""
    size = group or array.shape[-1]
    count = ceil_div(array.shape[-1], size)
    return resized(kit, array, count * size).reshape(*array.shape[:-1], count, size)


def joined(groups: Any, k: int) -> Any:
    """The inverse of `in_groups`."""
    *rest, count, size = groups.shape
    return groups.reshape(*rest, count * size)[..., :k]


def unpaired(kit: Toolkit, pairs: Any, k: int) -> Any:
    """A byte for each nibble, the low one first."""
    return joined(kit.xp.stack([pairs & 15, pairs >> 4], -1), k)


class Storage:
    """Views of `data`'s sections. All have the matrices as their first axis.

    Codes are unsigned, a byte each. f16 and bf16 scales are moved as int16.
    """

    def __init__(self, kit: Toolkit, layout: QuantizedLayout, data: Any) -> None:
        self.kit, self.layout, self.data = kit, layout, data
        self.count: int = len(data)

    @classmethod
    def blank(cls, kit: Toolkit, layout: QuantizedLayout, count: int) -> "Storage":
        return cls(kit, layout, kit.zeros((count, layout.matrix_bytes), DType.U8))

    def delivered(self, batch: tuple[int, ...]) -> Any:
        """The bytes, as a `Quantized` holds them."""
        return self.kit.deliver(self.data.reshape(*batch, self.layout.matrix_bytes), DType.U8)

    def chunks(self) -> Iterator[Chunk]:
        return chunks(self.kit, self.count, self.layout.n, self.layout.stored_k)

    def _section(self, name: SectionName) -> Any:
        section = self.layout.sections[name]
        dtype, shape = held_as(section.dtype), (self.count, section.rows, section.pitch)
        if 0 in shape:
            return self.kit.zeros(shape, dtype)
        values = self.kit.view(self.data, dtype)
        start, end = section.offset // dtype.itemsize, section.end // dtype.itemsize
        return values[:, start:end].reshape(shape)

    def by_row(self, name: SectionName) -> Any:
        """Scales, zeros or factors, indexed [matrix, row, group]."""
        return self._section(name)[:, :, : self.layout.n].swapaxes(1, 2)

    def write(self, name: SectionName, values: Any) -> None:
        """Scales, zeros or factors of the section's type, which broadcast."""
        room = self.by_row(name)
        if room.itemsize == 2:
            room, values = self.kit.view(room, DType.I16), self.kit.view(values, DType.I16)
        room[...] = values

    @property
    def columns(self) -> Any:
        """Indexed [matrix, 1, stored column]."""
        return self._section("columns")

    def write_codes(self, codes_of: Callable[[Chunk], Any]) -> None:
        """`codes_of` gives columns in the caller's order. Write `columns` first."""
        kit, layout, room = self.kit, self.layout, self._section("codes")
        for chunk in self.chunks():
            codes = codes_of(chunk)
            if layout.reordered_k:
                columns = kit.cast(self.columns[chunk[0]], DType.I64)
                codes = kit.gather(codes, kit.xp.clip(columns, 0, None)) * (columns >= 0)
            room[chunk] = interleaved(resized(kit, codes, layout.stored_k), layout.code.bits)

    def _stored_codes(self, chunk: Chunk) -> Any:
        stored, layout = self._section("codes")[chunk], self.layout
        codes = deinterleaved(stored, layout.code.bits, self.kit.xp)
        return codes[..., : layout.reordered_k or layout.k]

    def places(self) -> Any | None:
        """Where each column is stored, indexed [matrix, 1, column], if K was reordered."""
        if not self.layout.reordered_k:
            return None
        # The padding, which is -1, sorts first.
        return self.kit.xp.argsort(self.columns, -1)[..., self.layout.stored_k - self.layout.k :]

    def _restored(self, stored: Callable[[Chunk], Any]) -> Iterator[tuple[Chunk, Any]]:
        places = self.places()
        for chunk in self.chunks():
            values = stored(chunk)
            yield chunk, values if places is None else self.kit.gather(values, places[chunk[0]])

    def codes(self) -> Iterator[tuple[Chunk, Any]]:
        """With the columns in the caller's order."""
        return self._restored(self._stored_codes)

    def _stored_weights(self, chunk: Chunk) -> Any:
        kit, layout, codes = self.kit, self.layout, self._stored_codes(chunk)
        weights = in_groups(kit, widened(kit, codes, layout.code), layout.group)
        if layout.has_zeros:
            weights -= kit.cast(self.by_row("zeros")[chunk], DType.F32)[..., None]
        elif layout.default_zero:
            weights -= layout.default_zero
        weights *= widened(kit, self.by_row("scales")[chunk], layout.scale)[..., None]
        if layout.has_factors:
            weights *= self.by_row("factors")[chunk][..., None]
        return joined(weights, codes.shape[-1])

    def weights(self, dtype: DType) -> Any:
        """Decoded in f32, and then rounded once."""
        kit = self.kit
        moved_as = DType.I16 if dtype.bits == 16 else dtype
        result = kit.zeros((self.count, self.layout.n, self.layout.k), moved_as)
        for chunk, weights in self._restored(self._stored_weights):
            result[chunk] = kit.view(nearest(kit, weights, dtype), moved_as)
        return kit.view(result, dtype)
