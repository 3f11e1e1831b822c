"""A GEMM as backends see it: sizes, types and strides, but no addresses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

from matrixcore._dtypes import BlockFormatName, DType
from matrixcore._gemm.conv import Convolution
from matrixcore._gemm.epilogue import Activation, Epilogue
from matrixcore._gemm.formats import FEATURES, AnyFeature, Encoding, OperandFormat
from matrixcore._gemm.quantized_format import QuantizedLayout
from matrixcore._gemm.slots import Buffer
from matrixcore._util import replace

FULL_ALIGNMENT = 16  # bytes; no kernel gains from more
_MOST_FOLDED_ROWS = 2**30  # kernels count rows in 32 bits
_MIRRORED: dict[str, Any] = {"m": "n", "n": "m", "k": "k"}


class Types(NamedTuple):
    """The MMA's input types, and its accumulator's.

    >>> from matrixcore.backend import DType, Types
    >>> Types(DType.E4M3, DType.E5M2, DType.F32).inputs
    'e4m3 × e5m2'
    """

    a: DType
    b: DType
    acc: DType

    @property
    def is_complex(self) -> bool:
        """Whether one operand is, or both."""
        return self.acc.is_complex

    @property
    def real(self) -> "Types":
        """Those of the real GEMM that computes a complex one."""
        return Types(self.a.real, self.b.real, self.acc.real)

    @property
    def inputs(self) -> str:
        return self.a if self.a == self.b else f"{self.a} × {self.b}"


@dataclass(frozen=True)
class Operand:
    """A batch of matrices in one buffer. Strides count elements, and are 0 where the size is 1.

    >>> from matrixcore.backend import DType, Operand
    >>> Operand("a", DType.F16, 4, 8, 8, 1, ()).transposed().is_column_major
    True
    """

    buffer: Buffer
    dtype: DType
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    batch_strides: tuple[int, ...]
    alignment: int = FULL_ALIGNMENT  # of the first element's address, in bytes
    offset: int = 0  # of the first element in the buffer, in bytes
    encoding: Encoding = "plain"
    quantized: QuantizedLayout | None = None  # with that encoding; `dtype` is then the codes'
    is_conjugated: bool = False  # complex values that stand for their conjugates

    def transposed(self) -> "Operand":
        return replace(
            self,
            rows=self.columns,
            columns=self.rows,
            row_stride=self.column_stride,
            column_stride=self.row_stride,
        )

    @property
    def element_bits(self) -> int:
        """The room that an element takes."""
        is_packed = self.encoding in ("packed", "quantized")
        return self.dtype.bits if is_packed else 8 * self.dtype.itemsize

    @property
    def stride_bits(self) -> int:
        """What a stride of 1 moves."""
        return 1 if self.encoding == "packed" else 8 * self.dtype.itemsize

    @property
    def is_column_major(self) -> bool:
        """Whether a step down a column moves less in memory than a step along a row."""
        return (abs(self.row_stride) or math.inf) < (abs(self.column_stride) or math.inf)

    def has_aligned_rows(self, alignment: int = FULL_ALIGNMENT) -> bool:
        """Whether each row is contiguous and starts at a multiple of `alignment` bytes."""
        unit, strides = self.stride_bits, (self.row_stride, *self.batch_strides)
        return (
            (self.column_stride * unit == self.element_bits or self.columns == 1)
            and self.alignment % alignment == 0
            and min(strides) >= 0
            and math.gcd(*strides) * unit % (8 * alignment) == 0
        )

    def stored_matrices(self, batch: Sequence[int]) -> int:
        """How many matrices of the batch are not repeats."""
        return math.prod(compress(batch, self.batch_strides))


@dataclass(frozen=True)
class Scale:
    """The scales of A's rows or of B's columns.

    `values` has a row for each MN extent of `lines`, and a column for each K block of `depth`.

    >>> from matrixcore.backend import DType, Operand, Scale
    >>> Scale(Operand("scale_a", DType.F32, 4, 1, 1, 0, ())).lines  # a factor for each of 4 rows
    1
    """

    values: Operand
    lines: int = 1
    depth: int | None = None  # None: one scale per row or column, applied in the epilogue


@dataclass(frozen=True)
class Groups:
    """The ranges of M, or of K, that the matrices of a problem's one batch axis have.

    Along M, every group has the same `a` and `out`, and rows past the last group are zero. Along K,
    every group has the same `a` and `b`.

    >>> from matrixcore.backend import DType, Groups, Operand
    >>> Groups(Operand("offsets", DType.I32, 1, 8, 0, 1, ()), "m").count
    8
    """

    ends: Operand  # one row. A value under the one before, or past the axis, is clamped
    axis: Literal["m", "n", "k"]  # N only in a transposed problem

    @property
    def count(self) -> int:
        return self.ends.columns


class _HashedOnce:
    """The hash lies outside `vars`, so that no copy or pickle has it: a string's differs between
    processes."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:
        if not hasattr(self, "_hash"):
            object.__setattr__(self, "_hash", hash(tuple(vars(self).values())))
        return self._hash

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True)
class Problem(_HashedOnce):
    """`out = activation(alpha * scale_a * scale_b * (a @ b) + beta * c)` over a batch, with `a`
    and `b` converted to `types`.

    >>> from matrixcore.backend import DType, Operand, Problem, Types
    >>> a, b, out = (Operand(x, DType.F32, 1, 1, 0, 0, ()) for x in ("a", "b", "out"))
    >>> problem = Problem((), a, b, None, out, Types(*[DType.F32] * 3), DType.F32)
    >>> problem.m, problem.n, problem.k, problem.features
    (1, 1, 1, [])
    """

    batch: tuple[int, ...]
    a: Operand
    b: Operand
    c: Operand | None
    out: Operand
    types: Types
    epilogue: DType  # the type of the epilogue's arithmetic. Complex only if alpha or beta is
    reproducible: bool = False  # the order of accumulation may depend on K, but on no other size
    fast_accum: bool = False
    out_overlaps: bool = False  # writing `out` could change an input that is yet to be read
    scale_a: Scale | None = None
    scale_b: Scale | None = None
    activation: Activation | None = None
    # Implicit GEMM: `a` has a row for each output pixel and `b` a column for each filter. Neither
    # lies in memory as a matrix, so the strides that count are the convolution's.
    convolution: Convolution | None = None
    # The axis whose two halves a gated activation joins. `out` alone has half of that size.
    gate: Literal["m", "n"] | None = None
    groups: Groups | None = None
    # Both operands are of this block-scaled format: `Quantized`, or plain with scales of one.
    block_format: BlockFormatName | None = None
    via: DType | None = None  # I8: the f64 sums are to be built from int8 products

    __hash__ = _HashedOnce.__hash__  # or `dataclass` would write its own

    @classmethod
    def of(cls, fusion: Epilogue, *batch_and_operands: Any, **fields: Any) -> "Problem":
        """With the epilogue as one value."""
        fields |= {"epilogue": fusion.dtype, "activation": fusion.activation}
        fields["gate"] = "n" if fusion.is_gated else None
        return cls(*batch_and_operands, **fields)

    @property
    def m(self) -> int:
        return self.a.rows if self.gate else self.out.rows

    @property
    def n(self) -> int:
        return self.b.columns if self.gate else self.out.columns

    @property
    def k(self) -> int:
        return self.a.columns

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    @property
    def is_empty(self) -> bool:
        return 0 in (self.out.rows, self.out.columns, *self.batch)

    @property
    def is_sparse(self) -> bool:
        return self.a.encoding == "sparse"

    @property
    def needs_block_format(self) -> bool:
        """Only an MMA that applies the scales will do. For scales of one, any gives the sums."""
        return bool(self.a.quantized and self.b.quantized)

    @property
    def defers_factors(self) -> bool:
        """Whether a layer's `tensor_scale` takes the place of `scale_b`, and so goes on the sums.

        That is for nvfp4, whose codes times their scales are exact in f16 and in bf16. They
        reach 2688, so sums of 16 bits would overflow.
        """
        layout = self.b.quantized
        if not (layout and layout.format == "nvfp4" and layout.has_factors and self.k):
            return False
        is_layer = self.b.is_column_major and (layout.k, layout.n) == (self.k, self.n)
        is_taken = self.scale_b or self.has_block_scales or self.a.quantized
        return is_layer and self.types.acc.bits >= 32 and not is_taken

    @property
    def scales(self) -> list[Scale]:
        return list(filter(None, (self.scale_a, self.scale_b)))

    @property
    def has_block_scales(self) -> bool:
        return bool((self.scale_a and self.scale_a.depth) or (self.scale_b and self.scale_b.depth))

    @property
    def fusion(self) -> Epilogue:
        """The epilogue, as one value."""
        has_scales = bool(self.scale_a or self.scale_b) and not self.has_block_scales
        flags = bool(self.c), has_scales, bool(self.gate)
        return Epilogue(self.epilogue, self.out.dtype, self.activation, *flags)

    @property
    def formats(self) -> tuple[OperandFormat, OperandFormat]:
        """A's and B's."""
        a, b = self.types[:2]
        return _format(self.a, a, self.scale_a), _format(self.b, b, self.scale_b)

    @property
    def features(self) -> list[AnyFeature]:
        via: list[AnyFeature] = ["f64 via int8"] if self.via else []
        if self.types.acc.is_complex:
            return ["complex types", *via]
        is_plain = self.a.encoding == self.b.encoding == "plain" and not self.groups
        if is_plain and not (self.scale_a or self.scale_b or self.activation or self.convolution):
            return via
        a, b = self.formats
        others = {
            "activations": self.activation,
            "convolutions": self.convolution,
            "gates": self.gate,
            "groups": self.groups,
        }
        asked = a.features | b.features | {name for name, value in others.items() if value}
        if self.needs_block_format:
            asked = asked - {"quantised weights"} | {"block formats"}
        return [feature for feature in FEATURES if feature in asked] + via

    @property
    def operands(self) -> list[Operand]:
        """Those of all its arrays but the offsets, in the order of `Addresses`."""
        given = (self.a, self.b, self.c, self.out, *(scale.values for scale in self.scales))
        return [operand for operand in given if operand]

    def map_operands(self, change: Callable[[Operand], Operand], **fields: Any) -> "Problem":
        """The problem with `change` applied to each of `operands` in turn, and other `fields`."""
        return replace(
            self,
            a=change(self.a),
            b=change(self.b),
            c=self.c and change(self.c),
            out=change(self.out),
            scale_a=self.scale_a and replace(self.scale_a, values=change(self.scale_a.values)),
            scale_b=self.scale_b and replace(self.scale_b, values=change(self.scale_b.values)),
            **fields,
        )

    def bare(self, out: Operand) -> "Problem":
        """The problem that stores its accumulators in `out`, with nothing but block scales."""
        kept = self if self.has_block_scales else replace(self, scale_a=None, scale_b=None)
        return replace(kept, c=None, out=out, epilogue=out.dtype, activation=None, gate=None)

    def stored_elements(self, operand: Operand) -> int:
        """How many elements one of the operands has in memory, repeats aside."""
        if self.convolution and operand.buffer in ("a", "b"):
            return math.prod(self.convolution.grid(operand.buffer).shape)
        return operand.stored_matrices(self.batch) * operand.rows * operand.columns

    def group(self, index: int, span: range) -> "Problem":
        """The GEMM of one group, which has this range of M or of K."""
        assert self.groups
        along_m = self.groups.axis == "m"
        by_rows = ("a", "c", "out", "scale_a") if along_m else ("b",)

        def part(operand: Operand) -> Operand:
            start = index * operand.batch_strides[0]
            if operand.buffer in by_rows:
                start += span.start * operand.row_stride
                operand = replace(operand, rows=len(span))
            elif operand.buffer == "a":
                start += span.start * operand.column_stride
                operand = replace(operand, columns=len(span))
            offset = operand.offset + start * operand.dtype.itemsize
            return replace(operand, offset=offset, batch_strides=())

        return self.map_operands(part, batch=(), groups=None)

    def transposed(self) -> "Problem":
        """The same results, computed as `out.T = b.T @ a.T`."""
        return replace(
            self,
            a=self.b.transposed(),
            b=self.a.transposed(),
            c=self.c and self.c.transposed(),
            out=self.out.transposed(),
            types=Types(self.types.b, self.types.a, self.types.acc),
            scale_a=self.scale_b,
            scale_b=self.scale_a,
            gate=self.gate and _MIRRORED[self.gate],
            groups=self.groups and replace(self.groups, axis=_MIRRORED[self.groups.axis]),
        )


def _format(operand: Operand, dtype: DType, scale: Scale | None) -> OperandFormat:
    block = (scale.lines, scale.depth) if scale else None
    return OperandFormat(operand.dtype, dtype, operand.encoding, block)


def simplified(problem: Problem) -> Problem:
    """The same problem with the fewest batch axes, which become rows of `a` where they can."""
    if not problem.batch or problem.is_empty or problem.groups:
        return problem
    operands = problem.operands
    has_rows = [operand.buffer not in ("b", "scale_b") for operand in operands]
    axes = [
        (size, tuple(operand.batch_strides[axis] for operand in operands))
        for axis, size in enumerate(problem.batch)
    ]
    rows = (problem.m, tuple(x.row_stride * has for x, has in zip(operands, has_rows, strict=True)))
    *batch, last = merge_axes([*axes, rows]) or [rows]
    is_stored_whole = problem.a.encoding in ("sparse", "quantized")
    rows_are_grouped = is_stored_whole or (problem.scale_a and problem.scale_a.lines > 1)
    moves_b = any(stride for stride, has in zip(last[1], has_rows, strict=True) if not has)
    folds = not (rows_are_grouped or moves_b or last[0] > _MOST_FOLDED_ROWS)
    if not folds:
        batch = merge_axes(axes)

    def rebuilt(operand: Operand) -> Operand:
        index = operands.index(operand)
        operand = replace(operand, batch_strides=tuple(strides[index] for _, strides in batch))
        is_folded = folds and has_rows[index]
        return replace(operand, rows=last[0], row_stride=last[1][index]) if is_folded else operand

    return problem.map_operands(rebuilt, batch=tuple(size for size, _ in batch))


def merge_axes(axes: Sequence[tuple[int, tuple[int, ...]]]) -> list[tuple[int, tuple[int, ...]]]:
    """Join neighbouring (size, strides) axes that every operand walks as one."""
    merged: list[tuple[int, tuple[int, ...]]] = []
    for size, strides in axes:
        if size == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * size for stride in strides):
            merged[-1] = (merged[-1][0] * size, strides)
        else:
            merged.append((size, strides))
    return merged


def compact_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Row-major strides, with 0 on an axis of size 1."""
    return tuple(0 if n == 1 else math.prod(shape[axis + 1 :]) for axis, n in enumerate(shape))


def two_axes(values: tuple[int, ...], fill: int) -> tuple[int, int]:
    """Batch sizes or strides as (outer, inner), which is all that a GEMM kernel walks."""
    outer, inner = (fill, fill, *values)[-2:]
    return outer, inner
