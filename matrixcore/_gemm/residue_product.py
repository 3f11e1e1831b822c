"""An f64 GEMM as rounds of one batched int8 GEMM, in a workspace of bounded size."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from matrixcore._dtypes import DType
from matrixcore._gemm.preparation import Prepared, has_contiguous_axis, prepare
from matrixcore._gemm.problem import Operand, Problem
from matrixcore._gemm.recipe import Feed, Recipe, Refusal, Route
from matrixcore._gemm.residues import GROUP, MODULI, MOST_DEPTH, SPAN
from matrixcore._gemm.routes import INT8
from matrixcore._gemm.slots import Buffer
from matrixcore._gemm.workspace import Workspace
from matrixcore._util import ceil_div, replace, round_up

MOST_BYTES = 2**32  # of the workspace, beyond copies of the arrays and the int8 GEMM's own
MOST_ROUNDS = 2**12
RUN = 4  # neighbouring results that a thread rebuilds, and that share a byte of marks
THREADS = 256
_ABREAST = 8  # lines that a CTA reads together where they, and not K, are contiguous
_WHOLE_CHUNKS = 16  # lines, so that a block is aligned as its array is


class Block(NamedTuple):
    """The sizes of a round, or where one starts."""

    outer: int
    inner: int
    n: int
    m: int
    k: int


class Rooms(NamedTuple):
    """A round's arrays in the workspace. Residues and sums have the moduli as a last batch axis."""

    residues: tuple[Operand, Operand]  # MN × K
    facts: tuple[Operand, Operand]  # 8 bytes for each line
    sums: Operand
    marks: Operand  # of the results that the guard rejected
    total: Operand | None  # of the parts of K so far
    size: int


class Round(NamedTuple):
    start: Block
    problem: Problem  # its share of the whole, with the whole's epilogue
    has_new_lines: tuple[bool, bool]  # otherwise the round before left that operand's residues
    is_last: bool  # of the parts of K


class ResidueProduct(NamedTuple):
    prepared: Prepared  # in f64, with a result whose rows are the nearer to contiguous
    block: Block
    rooms: Rooms

    @property
    def round_count(self) -> int:
        return math.prod(map(ceil_div, _sizes(self.prepared.problem), self.block))

    @property
    def gemm(self) -> Problem:
        """Every round has the same. What lies past the problem's edge is not used."""
        count, (a, b) = self.block.outer * self.block.inner * len(MODULI), self.rooms.residues

        def argument(buffer: Buffer, room: Operand) -> Operand:
            return replace(room, buffer=buffer, offset=0, batch_strides=room.batch_strides[-1:])

        sides = argument("a", a), argument("b", b).transposed()
        return Problem((count,), *sides, None, argument("out", self.rooms.sums), INT8, DType.I32)

    def threads_per_line(self, lines: Operand) -> int:
        """It orders the sum behind the line's norm, so with `reproducible` no layout changes it."""
        is_abreast = lines.is_column_major or self.prepared.given.reproducible
        # Two groups each keep enough loads in flight, and few lines stay cached for a second read.
        wanted = 1 << (ceil_div(self.block.k, 2 * GROUP) - 1).bit_length()
        return min(max(wanted, SPAN // GROUP), THREADS // _ABREAST if is_abreast else THREADS)

    def rounds(self) -> Iterator[Round]:
        whole, before = self.prepared.problem, (None, None)
        sizes = _sizes(whole)
        for start in map(Block._make, itertools.product(*map(range, [0] * 5, sizes, self.block))):
            lines = start._replace(n=0), start._replace(m=0)
            is_new = lines[0] != before[0], lines[1] != before[1]
            is_last = start.k + self.block.k >= sizes.k
            yield Round(start, _share(whole, start, self.block), is_new, is_last)
            before = lines  # type: ignore[assignment]


def _sizes(problem: Problem) -> Block:
    outer, inner = problem.batch
    return Block(outer, inner, problem.n, problem.m, max(problem.k, 1))


def _share(whole: Problem, start: Block, block: Block) -> Problem:
    def part(operand: Operand, down: str, across: str | None) -> Operand:
        row, column = getattr(start, down), getattr(start, across) if across else 0
        strides = (*operand.batch_strides, operand.row_stride, operand.column_stride)
        skipped = sum(x * y for x, y in zip((*start[:2], row, column), strides, strict=True))
        offset = operand.offset + skipped * operand.dtype.itemsize
        return replace(
            operand,
            rows=min(getattr(block, down), operand.rows - row),
            columns=min(getattr(block, across or down), operand.columns - column),
            offset=offset,
            alignment=math.gcd(operand.alignment, offset),
        )

    rows, columns = whole.scale_a, whole.scale_b
    return replace(
        whole,
        batch=tuple(min(block[i], whole.batch[i] - start[i]) for i in range(2)),
        a=part(whole.a, "m", "k"),
        b=part(whole.b, "k", "n"),
        c=whole.c and part(whole.c, "m", "n"),
        out=part(whole.out, "m", "n"),
        scale_a=rows and replace(rows, values=part(rows.values, "m", None)),
        scale_b=columns and replace(columns, values=part(columns.values, "n", None)),
    )


def _rooms(block: Block, has_parts: bool, start: int = 0) -> Rooms:
    workspace, batch = Workspace(start), (block.outer, block.inner)

    def room(dtype: DType, rows: int, columns: int, *moduli: int) -> Operand:
        axes = (*batch, *moduli)
        return workspace.matrices(dtype, rows, columns, axes, (True,) * len(axes))

    a, b = (room(DType.I8, lines, block.k, len(MODULI)) for lines in (block.m, block.n))
    return Rooms(
        (a, b),
        (room(DType.F64, 1, round_up(block.m, RUN)), room(DType.F64, 1, round_up(block.n, RUN))),
        room(DType.I32, block.m, block.n, len(MODULI)),
        room(DType.U8, block.m, ceil_div(block.n, RUN)),
        room(DType.F64, block.m, block.n) if has_parts else None,
        round_up(workspace.size, 256),
    )


def _even_share(size: int, most: int, step: int = 1) -> int:
    """Of the fewest parts that have at most so many."""
    return round_up(ceil_div(size, ceil_div(size, most)), step)


def _block(sizes: Block) -> Block:
    """Only K decides how K is cut, so the bits depend on no other size."""
    block = sizes._replace(outer=1, inner=1, k=_even_share(sizes.k, MOST_DEPTH, SPAN))
    has_parts, parts = block.k < sizes.k, {"m": 1, "n": 1}
    while (each := _rooms(block, has_parts).size) > MOST_BYTES:
        # B's residues serve every block of M, so N stays whole for longer.
        axis = "m" if 4 * block.m > block.n and block.m > _WHOLE_CHUNKS else "n"
        parts[axis] += ceil_div(parts[axis], 8)
        share = round_up(ceil_div(getattr(sizes, axis), parts[axis]), _WHOLE_CHUNKS)
        block = block._replace(**{axis: share})
    inner = _even_share(sizes.inner, MOST_BYTES // each)
    return block._replace(outer=_even_share(sizes.outer, MOST_BYTES // each // inner), inner=inner)


def _feed(lines: Operand) -> Feed:
    if lines.dtype is not DType.F64:
        return Feed("convert")
    return Feed("none" if has_contiguous_axis(lines) else "repack")


@lru_cache(maxsize=64)
def as_residues(problem: Problem) -> ResidueProduct:
    """For a problem that is not empty."""
    is_swapped = problem.out.is_column_major
    oriented = problem.transposed() if is_swapped else problem
    feeds = _feed(oriented.a), _feed(oriented.b.transposed())
    prepared = prepare(problem, Recipe("", Route("vector"), None, is_swapped, *feeds))
    block = _block(_sizes(prepared.problem))
    rooms = _rooms(block, block.k < problem.k, prepared.workspace_bytes)
    return ResidueProduct(prepared, block, rooms)


def int8_gemm(problem: Problem) -> Problem:
    """What the matrix unit is asked for."""
    if not problem.is_empty:
        return as_residues(problem).gemm
    a, b, out = (Operand(x, DType.I8, 0, 0, 0, 0, ()) for x in ("a", "b", "out"))
    return Problem((), a, b, None, replace(out, dtype=DType.I32), INT8, DType.I32)


def beyond_rounds(problem: Problem) -> Refusal | None:
    if problem.is_empty or as_residues(problem).round_count <= MOST_ROUNDS:
        return None
    return Refusal(f"via int8 it would take over {MOST_ROUNDS} rounds, of 2**14 of K at most")
