"""What every tiled recipe decides alike: orientation, preparation, promotion and split K."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from matrixcore._codegen import splitting
from matrixcore._codegen.copies import MOST_BATCH_AXES
from matrixcore._codegen.structs import Packer
from matrixcore._dtypes import DType, fed_bits
from matrixcore._hardware import Device, dense_instructions
from matrixcore._machine import machine_of
from matrixcore._problem import FULL_ALIGNMENT, Operand, Problem, Types, ceil_div, merge_axes
from matrixcore._recipe import Feed, Recipe, Refusal, Route, Schedule, Tile
from matrixcore._routes import types_of
from matrixcore._table import Architecture, Instruction
from matrixcore._windows import Grid

STAGE_BYTES = 128  # of K, in every row of a stage
_LARGEST_SIZE = 2**30  # indices are 32 bits wide, and split f32 doubles K; offsets are 64
_MOST_ELEMENTS = 2**33
_LEAST_STAGES_PER_SPLIT = 4
_FEW_ROWS = 128
_MOST_PADDING = 64


@dataclass(frozen=True)
class Appetite:
    """What a kernel can read in place."""

    any_major: bool  # M or N may be the contiguous axis, as well as K
    whole_chunks: bool  # the contiguous axis must be a multiple of 16 bytes long
    rounds_tf32: bool = False
    channel_bytes: int = 16  # a convolution's channels are walked in multiples of this


def beyond_limits(problem: Problem) -> Refusal | None:
    m, n, k = problem.m, problem.n, problem.k
    if problem.is_empty:
        return None
    if max(m, n, k + 1, problem.count) > 2 * _LARGEST_SIZE - 2**16 or (
        k >= _LARGEST_SIZE - 2**16 and DType.F32 in problem.types[:2]
    ):
        return Refusal("M, N, K and the batch must each be under 2**31 − 2**16, and f32's K half")
    operands = (problem.a, problem.b, problem.out)
    if any(problem.stored_elements(each) > _MOST_ELEMENTS for each in operands):
        return Refusal("an operand or the result has more than 2**33 elements")
    if problem.convolution and problem.count * m > _LARGEST_SIZE:
        return Refusal("a convolution may have 2**30 output pixels")
    if len(problem.batch) > MOST_BATCH_AXES:
        return Refusal(f"more than {MOST_BATCH_AXES} batch axes remain after merging")
    return None


def countable(
    recipes: Sequence[Recipe] | Refusal, problem: Problem, schedule: Callable[[Recipe], Schedule]
) -> Sequence[Recipe] | Refusal:
    """The recipes whose blocks and threads can be counted in 32 bits. Within the other limits,
    only copies of billions of very short rows, which are padded, cannot."""
    m, n, k = (size + _MOST_PADDING for size in (problem.m, problem.n, problem.k))
    if isinstance(recipes, Refusal) or problem.is_empty:
        return recipes
    if problem.count * max(m * k, k * n, m * n) < 2**31 and not problem.convolution:
        return recipes

    def fits(recipe: Recipe) -> bool:
        try:
            return all(
                step.blocks < 2**31 and Packer(step.arguments) for step in schedule(recipe).steps
            )
        except struct.error:
            return False

    return list(filter(fits, recipes)) or Refusal("the copies it needs have over 2**32 pieces")


def vector_types(types: Types) -> Types:
    """What ordinary cores multiply in."""
    each = DType.F64 if DType.F64 in types else DType.F32 if types.acc.is_float else DType.I32
    return Types(each, each, each)


def unit_types(route: Route, types: Types) -> Types:
    return types_of(route.instruction) if route.instruction else vector_types(types)


def base_recipe(problem: Problem, route: Route) -> Recipe:
    """The arithmetic that every kernel shares: the pieces of split f32, and promotion."""
    pieces = splitting.pieces_for(problem.k) if route.kind == "split" else 1
    every = _promotion(problem, route, pieces)
    return Recipe(
        "", route, pieces=pieces, promote_every=every, block_scaled=problem.has_block_scales
    )


def has_variants(types: Types) -> bool:
    """Whether sparse, convolving and block-scaling kernels exist for the unit's types. The rarer
    types go without, which keeps the set of kernels small."""
    return min(types.a.bits, types.b.bits) >= 8 and types.acc.bits >= 32


def has_sparse_kernels(types: Types) -> bool:
    return has_variants(types) and types.a.bits <= 16


def scales_blocks(route: Route, types: Types) -> bool:
    widest = 32 if route.kind == "vector" else 16
    return has_variants(types) and types.a.bits <= widest and route.kind != "split"


def lacks_variant(problem: Problem, route: Route) -> Refusal | None:
    """Why no tiled kernel does what the problem asks beyond the plain product."""
    types = unit_types(route, problem.types)
    if problem.is_sparse and not has_sparse_kernels(types):
        return Refusal("the 2:4 kernels take 8-bit and 16-bit types, with 32-bit sums")
    if problem.convolution and route.kind == "split":
        return Refusal("convolutions have none that builds f32 from pieces")
    if problem.convolution and not has_variants(types):
        return Refusal("convolutions take types of 8 bits or more, with sums of 32 or more")
    if not problem.has_block_scales:
        return None
    if problem.is_sparse or not scales_blocks(route, types):
        return Refusal("block scales go with dense 8-bit and 16-bit types, and 32-bit sums")
    stage = stage_k(types.a, 1)
    for depth in (scale.depth for scale in problem.scales):
        if depth and depth % stage and depth < problem.k:
            return Refusal(f"a scale's block spans {depth} of K, not a multiple of {stage}")
    return None


def orientations(
    device: Device, problem: Problem, route: Route
) -> Iterator[tuple[Problem, Recipe]]:
    """The problem, or its transpose, or both, each with the start of a recipe.

    Kernels write rows fastest. The other way round is worth weighing only for few rows, since
    tiles can be narrow but not short.
    """
    base = base_recipe(problem, route)
    mirrored = _mirrored(device, route)
    # Swapping would reorder the products of the pieces, and only A can be sparse or gathered.
    is_fixed = (
        (problem.reproducible and base.pieces > 1) or problem.is_sparse or problem.convolution
    )
    if mirrored is None or is_fixed:
        yield problem, base
        return
    both = [(problem, base), (problem.transposed(), replace(base, route=mirrored, swapped=True))]
    if problem.out.is_column_major and problem.n > 1:
        both.reverse()
    by_rows = both[0][0]
    yield from both[: 2 if by_rows.m < min(by_rows.n, _FEW_ROWS) else 1]


def _mirrored(device: Device, route: Route) -> Route | None:
    """The route with the types of A and B exchanged."""
    row = route.instruction
    if row is None or row.a == row.b:
        return route
    if route.pinned_width:
        return None  # it must stay the instruction that the user named
    twins = (
        replace(route, instruction=each)
        for each in dense_instructions(device)
        if (each.family, each.shape, each.block_scaled) == (row.family, row.shape, False)
        and types_of(each) == (row.b, row.a, row.acc)
    )
    return next(twins, None)


def _promotion(problem: Problem, route: Route, pieces: int) -> int | None:
    if pieces > 1:
        return splitting.VALUES_PER_STAGE[pieces]
    if problem.has_block_scales:
        return stage_k(unit_types(route, problem.types).a, 1)
    promotes = route.instruction and _is_short(route.instruction) and not problem.fast_accum
    return STAGE_BYTES if promotes else None


def _is_short(row: Instruction) -> bool:
    return row.acc is DType.F32 and row.numerics.short_accumulator


def bases(arch: Architecture, row: Instruction) -> Iterator[Recipe]:
    """The start of a recipe for each way in which `orientations` can use an instruction."""
    yield Recipe("", Route("native", row))
    if _is_short(row):
        yield Recipe("", Route("native", row), promote_every=STAGE_BYTES)
    if row.sparse:
        return
    is_piece = row.native and types_of(row) == (DType.F16, DType.F16, DType.F32)
    if is_piece and not any(each.a is DType.F32 for each in arch.instructions):
        for pieces, width in splitting.VALUES_PER_STAGE.items():
            if width % row.shape[2] == 0:
                yield Recipe("", Route("split", row), pieces=pieces, promote_every=width)


def with_variants(base: Recipe, types: Types) -> Iterator[Recipe]:
    """A base, and those of its kernels that convolve and that scale blocks."""
    yield base
    if base.pieces == 1 and not base.is_sparse and has_variants(types):
        yield replace(base, channel_step=16 // types.a.itemsize)
        if base.promote_every is None and scales_blocks(base.route, types):
            yield replace(base, block_scaled=True, promote_every=stage_k(types.a, 1))


def stage_k(element: DType, pieces: int) -> int:
    """How much of K one stage holds."""
    return splitting.VALUES_PER_STAGE.get(pieces, STAGE_BYTES * 8 // fed_bits(element))


def _feed(lines: Operand, asked: DType, fed: DType, appetite: Appetite) -> Feed:
    """`lines` is A, or B transposed. `asked` is the user's type and `fed` the instruction's."""
    natural = not (appetite.any_major and lines.is_column_major)
    rounds = asked is DType.TF32 and not (fed is DType.TF32 and appetite.rounds_tf32)
    if lines.encoding == "sparse":
        return Feed() if lines.alignment == FULL_ALIGNMENT else Feed("repack")
    is_as_fed = lines.element_bits == fed_bits(fed) == fed.bits
    if rounds or not (is_as_fed and lines.dtype == asked.stored_as == fed.stored_as):
        return Feed("convert", natural)

    def in_place(rows: Operand) -> bool:
        return (
            rows.has_aligned_rows()
            and (rows.rows == 1 or 0 < rows.row_stride < 2**36)
            and rows.columns * fed.bits % (128 if appetite.whole_chunks else 8) == 0
        )

    if in_place(lines):
        return Feed()
    if appetite.any_major and in_place(lines.transposed()):
        return Feed(k_major=False)
    return Feed("repack" if fed.bits >= 8 else "convert", natural)


def _grid_feed(operand: Operand, grid: Grid, asked: DType, fed: DType, appetite: Appetite) -> Feed:
    """Kernels read channels-last, in whole chunks. A filter must have no gaps."""
    (count, channels, height, width), (which, channel, row, column) = grid
    pixels = replace(operand, rows=count, columns=channels, row_stride=which * (count > 1))
    steps = [step for size, step in ((height, row), (width, column)) if size > 1]
    pixels = replace(pixels, column_stride=channel, batch_strides=tuple(steps))
    feed = _feed(pixels, asked, fed, Appetite(False, True, appetite.rounds_tf32))
    walked = merge_axes([(height, (row,)), (width, (column,)), (channels, (channel,))])
    has_gaps = len(walked) > 1 if operand.buffer == "b" else 0 in steps
    return Feed("repack") if feed.preparation == "none" and has_gaps else feed


def with_feeds(recipe: Recipe, problem: Problem, appetite: Appetite) -> Recipe:
    """`problem` is oriented as the recipe has it."""
    if recipe.pieces > 1:
        return replace(recipe, a=Feed("split"), b=Feed("split"))
    fed = unit_types(recipe.route, problem.types)
    if convolution := problem.convolution:
        a = _grid_feed(problem.a, convolution.images, problem.types.a, fed.a, appetite)
        b = _grid_feed(problem.b, convolution.filters, problem.types.b, fed.b, appetite)
        step = appetite.channel_bytes // fed.a.itemsize
        return replace(recipe, a=a, b=b, channel_step=step)
    a = _feed(problem.a, problem.types.a, fed.a, appetite)
    b = _feed(problem.b.transposed(), problem.types.b, fed.b, appetite)
    return replace(recipe, a=a, b=b)


def split_counts(problem: Problem, recipe: Recipe, tile: Tile, units: int) -> list[int]:
    """Numbers of parts to cut K into, so that a product of few tiles fills the chip."""
    tiles = problem.count * ceil_div(problem.m, tile.m) * ceil_div(problem.n, tile.n)
    stages = ceil_div(recipe.padded_k(problem), tile.k)
    counts = {1}
    if (
        tiles
        and not problem.reproducible
        and unit_types(recipe.route, problem.types).acc.bits >= 32
    ):
        for blocks in (units // 2, units) if 2 * tiles <= units else (2 * units,):
            parts = min(blocks // tiles, stages // _LEAST_STAGES_PER_SPLIT)
            if parts > 1:
                counts.add(ceil_div(stages, ceil_div(stages, parts)))  # no part is empty
    return sorted(counts)


def unit_count(device: Device) -> int:
    """The device's SMs or CUs, or a typical product's where only the architecture is known."""
    return machine_of(device).units
