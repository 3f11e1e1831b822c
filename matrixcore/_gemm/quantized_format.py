"""How a quantised N×K matrix is stored: one run of bytes, the same on every device.

A weight is `(code − zero) × scale × factor`, with each product rounded to f32. A layer in
nvfp4 leaves the factor to its sums: see `Problem.defers_factors`. The sections are:

- codes: row by row. Integers are unsigned, and the default zero point is the middle of their range.
  Within each run of 16 columns, column i + 8 follows column i. For 8-bit codes i goes 0, 1, 2, 3,
  and for 4-bit ones 0, 2, 1, 3, and then likewise from 4. So neighbouring columns lie 16 bits
  apart, and a mask gives both. No scale's block is shorter than a run, so two matrices can meet in
  a block-scaled MMA as they lie.
- scales, and zero points if there are any: group by group, each with a value for every row.
- factors, if there are any: an f32 for each row.
- columns, if K was reordered so that each group's members lie together: an i32 for each stored
  column, which says where it belongs, or is −1 for padding.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matrixcore._dtypes import DType
from matrixcore._errors import InvalidValue, did_you_mean, shown
from matrixcore._util import ceil_div, round_up

WeightFormat: TypeAlias = Literal["int4", "int8", "fp8", "mxfp4", "mxfp8", "nvfp4"]
SectionName: TypeAlias = Literal["codes", "scales", "zeros", "factors", "columns"]
RUN = 16  # columns; every group is a whole number of runs
SCALE_TYPES = (DType.F32, DType.F16, DType.BF16, DType.E4M3, DType.E8M0)
_K_STEP = 32  # so that rows of 4-bit codes are aligned to 16 bytes
_N_STEP = 16  # and rows of 8-bit scales
SECTION_ALIGNMENT = 128


class FormatFacts(NamedTuple):
    code: DType  # as it is stored
    group: int | None  # by default. None is the whole row
    scale: DType | None = None  # where the format fixes it
    has_factor: bool = False


WEIGHT_FORMATS: dict[WeightFormat, FormatFacts] = {
    "int4": FormatFacts(DType.U4, 128),
    "int8": FormatFacts(DType.U8, None),
    "fp8": FormatFacts(DType.E4M3, None),
    "mxfp4": FormatFacts(DType.E2M1, 32, DType.E8M0),
    "mxfp8": FormatFacts(DType.E4M3, 32, DType.E8M0),
    "nvfp4": FormatFacts(DType.E2M1, 16, DType.E4M3, has_factor=True),
}


def parse_weight_format(name: object) -> WeightFormat:
    folded = name.strip().lower() if isinstance(name, str) else ""
    folded = {"i4": "int4", "i8": "int8", "e4m3": "fp8"}.get(folded, folded)
    for each in WEIGHT_FORMATS:
        if each == folded:
            return each
    raise InvalidValue(
        f"Unknown weight format {shown(name)}.{did_you_mean(folded, WEIGHT_FORMATS)} "
        f"Formats: {', '.join(WEIGHT_FORMATS)}."
    )


class Section(NamedTuple):
    """A row-major matrix within the bytes."""

    offset: int
    dtype: DType
    rows: int
    pitch: int  # elements in a row, with its padding

    @property
    def end(self) -> int:
        return self.offset + self.rows * self.pitch * self.dtype.itemsize

    def within(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        """A view of it, in bytes that are indexed [..., byte]."""
        values = data[..., self.offset : self.end].view(self.dtype.numpy)
        return values.reshape(*data.shape[:-1], self.rows, self.pitch)


class QuantizedLayout(NamedTuple):
    """Where the parts of one quantised matrix lie. It holds no array.

    >>> from matrixcore.backend import QuantizedLayout
    >>> layout = QuantizedLayout.usual("int4", 4096, 4096)
    >>> layout.groups, layout.matrix_bytes / 4096**2
    (32, 0.515625)
    """

    format: WeightFormat
    n: int
    k: int
    group: int | None  # the stored columns that share a scale. None is all of them
    scale: DType
    has_zeros: bool = False
    has_factors: bool = False
    reordered_k: int = 0  # the stored columns, padding included, if K was reordered

    @classmethod
    def usual(cls, name: WeightFormat, n: int, k: int) -> "QuantizedLayout":
        """With the format's defaults, for questions and plans."""
        _, group, scale, has_factor = WEIGHT_FORMATS[name]
        return cls(
            name, n, k, group, scale or (DType.BF16 if group else DType.F32), False, has_factor
        )

    @property
    def code(self) -> DType:
        return WEIGHT_FORMATS[self.format].code

    @property
    def default_zero(self) -> int:
        return 0 if self.code.is_float else 1 << self.code.bits - 1

    @property
    def stored_k(self) -> int:
        return round_up(self.reordered_k or self.k, _K_STEP)

    @property
    def groups(self) -> int:
        return ceil_div(self.reordered_k or self.k, self.group) if self.group else 1

    @property
    def sections(self) -> dict[SectionName, Section]:
        """Those that it has. Codes are counted in bytes."""
        rows = round_up(self.n, _N_STEP)
        # Some writers' zero points are one past the codes' range.
        zero = DType.U8 if self.code.bits == 4 else DType.I16
        parts: tuple[tuple[SectionName, object, DType, int, int], ...] = (
            ("codes", True, DType.U8, self.n, self.stored_k * self.code.bits // 8),
            ("scales", True, self.scale, self.groups, rows),
            ("zeros", self.has_zeros, zero, self.groups, rows),
            ("factors", self.has_factors, DType.F32, 1, rows),
            ("columns", self.reordered_k, DType.I32, 1, self.stored_k),
        )
        found, end = {}, 0
        for name, is_present, dtype, count, pitch in parts:
            if is_present:
                found[name] = Section(round_up(end, SECTION_ALIGNMENT), dtype, count, pitch)
                end = found[name].end
        return found

    @property
    def matrix_bytes(self) -> int:
        return round_up(max(each.end for each in self.sections.values()), SECTION_ALIGNMENT)


def interleaved(codes: Any, bits: int) -> Any:
    """The bytes of uint8 codes whose rows are whole runs long. Any library's array will do."""
    *rows, k = codes.shape
    halves = codes.reshape(*rows, k // RUN, 2, RUN // 2)
    if bits == 8:
        return halves.swapaxes(-1, -2).reshape(*rows, k)
    words = (halves[..., 0, :] | halves[..., 1, :] << 4).reshape(*rows, k // 8, 2, 2)
    return words.swapaxes(-1, -2).reshape(*rows, k // 2)


def deinterleaved(stored: Any, bits: int, xp: Any = np) -> Any:
    """The inverse. `xp` is the array's library."""
    *rows, size = stored.shape
    k = size * 8 // bits
    if bits == 8:
        return stored.reshape(*rows, k // RUN, RUN // 2, 2).swapaxes(-1, -2).reshape(*rows, k)
    runs = stored.reshape(*rows, k // 8, 2, 2).swapaxes(-1, -2).reshape(*rows, k // RUN, RUN // 2)
    return xp.concatenate([runs & 15, runs >> 4], -1).reshape(*rows, k)


def encode(layout: QuantizedLayout, parts: Mapping[SectionName, NDArray[Any]]) -> NDArray[np.uint8]:
    """The bytes, indexed [..., byte].

    Codes are [..., row, stored column], a byte each. Scales and zeros are [..., row, group],
    factors [..., row, 1], and columns [..., stored column]. All but the codes broadcast.
    """
    codes = parts["codes"].view(np.uint8)
    data = np.zeros((*codes.shape[:-2], layout.matrix_bytes), np.uint8)
    for name, section in layout.sections.items():
        room = section.within(data)
        if name == "codes":
            padding = [(0, 0)] * (codes.ndim - 1) + [(0, layout.stored_k - codes.shape[-1])]
            room[...] = interleaved(np.pad(codes, padding), layout.code.bits)
        elif name == "columns":
            room[...] = -1
            room[..., 0, : layout.reordered_k] = parts[name]
        else:
            room[..., : layout.n].swapaxes(-1, -2)[...] = parts[name]
    return data


def parts_of(layout: QuantizedLayout, data: NDArray[np.uint8]) -> dict[SectionName, NDArray[Any]]:
    """The inverse of `encode`."""
    parts: dict[SectionName, NDArray[Any]] = {}
    k = layout.reordered_k or layout.k
    for name, section in layout.sections.items():
        stored = section.within(data)
        if name == "codes":
            parts[name] = deinterleaved(stored, layout.code.bits)[..., :k]
        elif name == "columns":
            parts[name] = stored[..., 0, :k]
        else:
            parts[name] = stored[..., : layout.n].swapaxes(-1, -2)
    return parts


def decode(layout: QuantizedLayout, data: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The weights, indexed [..., row, column]."""
    parts = parts_of(layout, data)
    every_code = np.arange(1 << layout.code.bits, dtype=np.uint8).view(layout.code.numpy)
    weights: NDArray[np.float32] = every_code.astype(np.float32)[parts["codes"]]
    k = weights.shape[-1]

    def by_column(values: NDArray[Any]) -> NDArray[np.float32]:
        wide = values.astype(np.float32)
        return wide.repeat(layout.group, axis=-1)[..., :k] if layout.group else wide

    with np.errstate(all="ignore"):
        if not layout.code.is_float:
            weights -= by_column(parts["zeros"]) if layout.has_zeros else layout.default_zero
        weights *= by_column(parts["scales"])
        if layout.has_factors:
            weights *= parts["factors"]
    if not layout.reordered_k:
        return weights
    # Padding, and any column that damaged data names outside the matrix, goes to a spare one.
    columns = np.minimum(parts["columns"].view(np.uint32), layout.k)
    restored = np.zeros((*weights.shape[:-1], layout.k + 1), np.float32)
    np.put_along_axis(restored, columns[..., None, :], weights, axis=-1)
    return restored[..., :-1]
