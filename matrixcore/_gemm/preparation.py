"""Operand preparation: the copies around a GEMM kernel, and the problem that the kernel sees."""

from typing import NamedTuple

from matrixcore._dtypes import DType
from matrixcore._gemm import sparse_format
from matrixcore._gemm.conv import Grid
from matrixcore._gemm.decomposition import STAGE_ELEMENTS, Decomposition
from matrixcore._gemm.problem import FULL_ALIGNMENT, Operand, Problem, merge_axes, two_axes
from matrixcore._gemm.quantized_format import SECTION_ALIGNMENT
from matrixcore._gemm.quantized_pair import opened
from matrixcore._gemm.quantized_parts import factors_apart
from matrixcore._gemm.recipe import Feed, Recipe
from matrixcore._gemm.workspace import Workspace
from matrixcore._util import Recent, ceil_div, replace, round_up

# The types of `c` and `out` that each kind of epilogue reads and writes itself.
_DIRECT = {
    DType.F32: (DType.F32, DType.F16, DType.BF16),
    DType.I32: (DType.I32,),
    DType.F64: (DType.F64,),
}


class Copy(NamedTuple):
    """`target = source`, rounded through `via` unless that is None. Rows are written in order."""

    source: Operand
    target: Operand
    via: DType | None
    label: str
    batch: tuple[int, ...]
    columns: Operand | None = None  # for a gather: the source's column for each of the target's


class Slicing(NamedTuple):
    """One operand's share of a decomposition's pre-pass."""

    source: Operand  # MN × K
    slices: Operand
    exponents: Operand  # of the power of two that scales each row


class Prepared(NamedTuple):
    """All but `given` have two batch axes, and types and strides that the kernels take."""

    given: Problem  # the caller's, oriented as the kernel has it
    problem: Problem
    gemm: Problem  # the same, with slices as its operands if it is decomposed
    before: tuple[Copy, ...]
    slicing: tuple[Slicing, ...]
    after: tuple[Copy, ...]
    workspace_bytes: int
    rejections: Operand | None = None  # if decomposed: a bit for each output, in blocks of 8×8
    # If a gate is a pass of its own: the problem that it ends. `problem` then stores bare sums.
    gated: Problem | None = None
    block_scales: tuple[Operand, ...] = ()  # of two quantised operands, whose codes `problem` has


_prepared: Recent[Prepared] = Recent(8)  # all the tiles that are weighed for a problem share a few


def prepare(problem: Problem, recipe: Recipe) -> Prepared:
    """Of the recipe, only the route, the feeds and the orientation count."""
    fed = recipe.route.mma_types(problem.types)
    feeds = recipe.swapped, recipe.a, recipe.b, recipe.pieces, recipe.channel_step
    key = problem, fed, recipe.route.block_format, recipe.fuses_gate, feeds
    if (prepared := _prepared.get(key)) is None:
        _prepared.keep(key, prepared := _Preparer(problem, recipe).prepare())
    return prepared


def has_contiguous_axis(operand: Operand) -> bool:
    return 1 in (operand.row_stride, operand.column_stride, operand.rows, operand.columns)


def _as_bytes(lines: Operand) -> Operand:
    """To the GEMM kernels, packed values are so many bytes along K."""
    if lines.encoding != "packed":
        return lines
    columns = ceil_div(lines.columns * lines.dtype.bits, 8)
    steps = (lines.row_stride // 8, 1, tuple(stride // 8 for stride in lines.batch_strides))
    return Operand(lines.buffer, DType.U8, lines.rows, columns, *steps, offset=lines.offset)


def _has_two_axes(operand: Operand, batch: tuple[int, ...]) -> bool:
    """Whether all the batch axes but the last can be walked as one."""
    if len(batch) <= 2:
        return True
    outer = zip(batch[:-1], operand.batch_strides, strict=False)
    return len(merge_axes([(size, (stride,)) for size, stride in outer])) <= 1


def _kept_axes(operand: Operand) -> tuple[bool, ...]:
    """The batch axes that a copy must have. The outer ones stay or go together, so they merge."""
    *outer, inner = operand.batch_strides or (0,)
    return (*[any(outer)] * len(outer), inner != 0)[: len(operand.batch_strides)]


class _Preparer:
    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        self.recipe = recipe
        self.problem = problem.transposed() if recipe.swapped else problem
        self.fed = recipe.route.mma_types(self.problem.types)
        self.defers_factors = problem.defers_factors
        self.workspace = Workspace()
        self.before: list[Copy] = []
        self.after: list[Copy] = []

    def room_like(self, operand: Operand, dtype: DType, columns: int | None = None) -> Operand:
        shape = (operand.rows, columns or operand.columns)
        kept = self.problem.batch, _kept_axes(operand)
        if dtype is DType.E2M1 and self.recipe.route.block_format and operand.buffer != "out":
            return replace(self.workspace.matrices(DType.U4, *shape, *kept), dtype=dtype)  # packed
        return self.workspace.matrices(dtype, *shape, *kept)

    def copied(self, source: Operand, via: DType | None, dtype: DType) -> Operand:
        target = self.room_like(source, dtype.stored_as)
        if via:
            label = f"convert {source.buffer} from {source.dtype} to {dtype}"
            label = label if source.dtype != dtype else f"pack {source.buffer} as the unit reads it"
        else:
            action = "transpose" if source.is_column_major else "repack"
            label = f"{action} {source.buffer} into aligned rows"
        self.before.append(Copy(source, target, via, label, self.problem.batch))
        return target

    def prepared(self, lines: Operand, feed: Feed, asked: DType, fed: DType) -> Operand:
        """An operand of MN × K, as the next kernel can read it."""
        walkable = _has_two_axes(lines, self.problem.batch)
        if feed.preparation == "split":
            usable = walkable and lines.dtype is DType.F32 and has_contiguous_axis(lines)
            return lines if usable else self.copied(lines, DType.F32, DType.F32)
        if lines.quantized:
            return self.prepared_weights(lines, feed, asked, fed)
        if lines.encoding == "sparse":
            return self.prepared_sparse(lines, feed.preparation == "none" and walkable)
        if feed.preparation == "none" and walkable:
            return _as_bytes(lines)
        if fed is DType.F64 and feed.preparation != "convert":
            fed = asked  # the kernel itself widens f32
        via = asked if feed.preparation == "convert" or fed.bits < 8 else None
        if feed.k_major:
            return _as_bytes(self.copied(lines, via, fed))
        return self.copied(lines.transposed(), via, fed).transposed()

    def prepared_sparse(self, a: Operand, is_in_place: bool) -> Operand:
        """Its rows are now block rows, which makes `row_stride` the step between them."""
        size = a.dtype.itemsize
        if not is_in_place:  # as bytes, since its data may start at any address
            # A row for each block, since one long row could pass 2**31 bytes.
            block = sparse_format.block_bytes(a.dtype)
            count = sparse_format.matrix_bytes(a.rows, a.columns, a.dtype) // block
            steps = tuple(stride * size for stride in a.batch_strides)
            blocks = Operand(a.buffer, DType.U8, count, block, block * (count > 1), 1, steps)
            room = self.copied(blocks, None, DType.U8)
            steps = tuple(stride // size for stride in room.batch_strides)
            a = replace(a, buffer=room.buffer, offset=room.offset, batch_strides=steps)
        return replace(a, row_stride=sparse_format.matrix_bytes(1, a.columns, a.dtype) // size)

    def prepared_weights(self, lines: Operand, feed: Feed, asked: DType, fed: DType) -> Operand:
        """As they lie for a kernel that decodes them itself, and otherwise decoded to `asked`."""
        layout, batch = lines.quantized, self.problem.batch
        assert layout
        is_walked = feed.preparation == "decode" or _has_two_axes(lines, batch)
        if lines.alignment < FULL_ALIGNMENT or not is_walked:
            count = layout.matrix_bytes // SECTION_ALIGNMENT
            steps = SECTION_ALIGNMENT * (count > 1), 1, lines.batch_strides
            data = Operand(lines.buffer, DType.U8, count, SECTION_ALIGNMENT, *steps)
            room = self.copied(data, None, DType.U8)
            lines = replace(
                lines, buffer=room.buffer, offset=room.offset, batch_strides=room.batch_strides
            )
        if self.defers_factors:
            lines, factors = factors_apart(lines)
            if self.recipe.swapped:
                self.problem = replace(self.problem, scale_a=factors)
            else:
                self.problem = replace(self.problem, scale_b=factors)
        if feed.preparation == "none" or self.problem.needs_block_format:
            return lines
        is_k_major = not lines.is_column_major
        stored = lines if is_k_major else lines.transposed()
        decoded = self.room_like(stored, asked)
        label = f"decode the {layout.format} weights to {asked}"
        self.before.append(Copy(stored, decoded, asked, label, batch))
        decoded = decoded if is_k_major else decoded.transposed()
        if fed is asked and feed.k_major == is_k_major:
            return decoded
        then = Feed("repack" if fed is asked else "convert", feed.k_major)
        return self.prepared(decoded, then, asked, fed)

    def gathered(self, lines: Operand, weights: Operand, fed: DType) -> tuple[Operand, Operand]:
        """Both operands as MN × K, in the stored order of one matrix of reordered weights."""
        weights = self.prepared_weights(weights, Feed(), fed, fed)
        layout = weights.quantized
        assert layout
        k, start = layout.reordered_k, weights.offset + layout.sections["columns"].offset
        if lines.dtype is not fed:
            lines = self.copied(lines, fed, fed)
        order = Operand(weights.buffer, DType.I32, 1, k, 0, 1, (), offset=start)
        room, label = self.room_like(lines, fed, k), "gather the columns in the weights' order"
        self.before.append(Copy(lines, room, None, label, self.problem.batch, order))
        return room, replace(weights, columns=k, quantized=layout._replace(k=k, reordered_k=0))

    def staged_sums(self, gated: Problem) -> Operand:
        """Room for the sums before a gate, whose halves lie side by side in each row."""
        is_whole = not (self.fed.acc.is_float or gated.has_block_scales)
        shape = (gated.m, gated.n) if gated.gate == "n" else (gated.n, gated.m)
        kept = gated.batch, (True, True)
        sums = self.workspace.matrices(DType.I32 if is_whole else gated.epilogue, *shape, *kept)
        return sums if gated.gate == "n" else sums.transposed()

    def prepared_convolution(self) -> tuple[Operand, Operand]:
        """The images, whose strides stay with the convolution, and the filters as a matrix."""
        problem, recipe = self.problem, self.recipe
        convolution = problem.convolution
        assert convolution
        sides = []
        for index, (operand, feed) in enumerate(((problem.a, recipe.a), (problem.b, recipe.b))):
            grid, fed = convolution.grid(operand.buffer), self.fed[index].stored_as
            if feed.preparation != "none":
                via = problem.types[index] if feed.preparation == "convert" else None
                copy, grid = _copy_channels_last(self.workspace, operand, grid, via, fed)
                self.before.append(copy)
                operand = replace(operand, buffer="workspace", dtype=fed, offset=copy.target.offset)
            sides.append((operand, grid))
        (a, images), (b, filters) = sides
        convolution = replace(convolution, images=images, filters=filters)
        self.problem = replace(problem, convolution=convolution)
        k = convolution.taps * convolution.channels
        b = replace(b, rows=k, row_stride=1, column_stride=filters.strides[0] * (b.columns > 1))
        return replace(a, columns=recipe.padded_k(self.problem)), b

    def readable(self, operand: Operand, direct: tuple[DType, ...]) -> Operand:
        """`c` or a scale, in a type that the epilogue reads."""
        if operand.dtype in direct and _has_two_axes(operand, self.problem.batch):
            return operand
        epilogue, (rows, columns) = self.problem.epilogue, (operand.rows, operand.columns)
        down, across = rows if operand.row_stride else 1, columns if operand.column_stride else 1
        once = self.copied(replace(operand, rows=down, columns=across), epilogue, epilogue)
        return replace(once, rows=rows, columns=columns, column_stride=int(across > 1))

    def prepared_out(self) -> Operand:
        problem, out = self.problem, self.problem.out
        is_direct = out.dtype in _DIRECT[problem.epilogue]
        if is_direct and not problem.out_overlaps and _has_two_axes(out, problem.batch):
            return out
        staged = self.room_like(out, out.dtype if is_direct else problem.epilogue)
        label = f"copy the result to out, as {out.dtype}"
        self.after.append(Copy(staged, out, out.dtype, label, problem.batch))
        return staged

    def sliced(self, lines: Operand, batch: tuple[int, ...], cut: Decomposition) -> Slicing:
        columns = ceil_div(lines.columns, cut.values_per_stage) * STAGE_ELEMENTS
        room = (batch, _kept_axes(lines))
        slices = self.workspace.matrices(cut.dtype, lines.rows, columns, *room)
        return Slicing(lines, slices, self.workspace.matrices(DType.I32, 1, lines.rows, *room))

    def reads_in_place(self) -> bool:
        """The usual case, in which `prepared` would change neither operand."""
        problem, recipe = self.problem, self.recipe
        return (
            recipe.a.preparation == recipe.b.preparation == "none"
            and problem.a.encoding == problem.b.encoding == "plain"
            and len(problem.batch) <= 2
        )

    def prepare(self) -> Prepared:
        given, recipe = self.problem, self.recipe
        a, b = given.a, given.b
        if given.k and given.convolution:
            a, b = self.prepared_convolution()
        elif recipe.a.preparation == "gather":
            a, weights = self.gathered(a, b.transposed(), self.fed.a)
            b = weights.transposed()
        elif recipe.b.preparation == "gather":
            lines, a = self.gathered(b.transposed(), a, self.fed.b)
            b = lines.transposed()
        elif given.k and not self.reads_in_place():
            a = self.prepared(a, recipe.a, given.types.a, self.fed.a)
            b = self.prepared(b.transposed(), recipe.b, given.types.b, self.fed.b).transposed()
        elif not given.k and given.has_block_scales:
            self.problem = replace(given, scale_a=None, scale_b=None)

        def for_kernel(operand: Operand) -> Operand:
            if operand is given.a or operand is given.b:
                operand = a if operand is given.a else b
            elif operand.buffer == "out":
                operand = self.prepared_out()
            else:
                direct = _DIRECT[given.epilogue] if operand is given.c else (given.epilogue,)
                operand = self.readable(operand, direct)
            return replace(operand, batch_strides=two_axes(operand.batch_strides, 0))

        inner = two_axes(given.batch, 1)[1]
        gemm = problem = self.problem.map_operands(for_kernel, batch=(given.count // inner, inner))
        block_scales: tuple[Operand, ...] = ()
        if given.k and given.needs_block_format:
            problem, block_scales = opened(problem)
            gemm = problem
        gated = problem if problem.gate and not recipe.fuses_gate else None
        if gated:
            gemm = problem = gated.bare(self.staged_sums(gated))
        slicing: tuple[Slicing, ...] = ()
        rejections = None
        if given.k and (cut := recipe.decomposition):
            sides = problem.a, problem.b.transposed()
            slicing = tuple(self.sliced(each, problem.batch, cut) for each in sides)
            gemm = replace(problem, a=slicing[0].slices, b=slicing[1].slices.transposed())
            blocks = ceil_div(problem.m, 8), ceil_div(problem.n, 8)
            rejections = self.workspace.matrices(DType.F64, *blocks, problem.batch, (True, True))
        before, after = tuple(self.before), tuple(self.after)
        return Prepared(
            given,
            problem,
            gemm,
            before,
            slicing,
            after,
            self.workspace.size,
            rejections,
            gated,
            block_scales,
        )


def _copy_channels_last(
    workspace: Workspace, operand: Operand, grid: Grid, via: DType | None, dtype: DType
) -> tuple[Copy, Grid]:
    """The copy, and how it will lie: compact, with the channels padded to whole chunks."""
    (count, channels, height, width), (which, channel, row, column) = grid
    axes = merge_axes([(count, (which,)), (height, (row,)), (width, (column,))]) or [(1, (0,))]
    *outer, (rows, (row_stride,)) = axes
    batch = tuple(size for size, _ in outer)
    source = replace(
        operand,
        rows=rows,
        columns=channels,
        row_stride=row_stride,
        column_stride=channel,
        batch_strides=tuple(stride for _, (stride,) in outer),
    )
    target = workspace.matrices(dtype, rows, channels, batch, (True,) * len(batch), gapless=True)

    padded = round_up(channels, 16 // dtype.itemsize)
    name = "x" if operand.buffer == "a" else "w"
    is_ordered = grid.is_channels_last or channels == 1 or height * width == 1
    label = f"repack {name}" if is_ordered else f"transpose {name} to channels-last"
    label += f", from {operand.dtype} to {dtype}" * bool(via)
    label += f", padding {channels} channels to {padded}" * (padded > channels)
    strides = (height * width * padded, 1, width * padded, padded)
    return Copy(source, target, via, label, batch), Grid((count, padded, height, width), strides)
