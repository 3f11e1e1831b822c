"""What every tiled recipe decides alike: orientation, preparation, promotion and split-K."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from matrixcore._dtypes import DType, fed_bits
from matrixcore._gemm.conv import Grid
from matrixcore._gemm.decomposition import Decomposition
from matrixcore._gemm.formats import OperandFormat
from matrixcore._gemm.problem import FULL_ALIGNMENT, Operand, Problem, merge_axes
from matrixcore._gemm.recipe import Feed, Recipe, Route, Tile
from matrixcore._gemm.routes import types_of
from matrixcore._table import Instruction
from matrixcore._table.devices import Device, dense_instructions
from matrixcore._util import ceil_div, replace

STAGE_BYTES = 128  # of K, in every row of a stage
_LEAST_STAGES_PER_SPLIT = 4
SKINNY_TOKENS = 32  # the most for which a warp-level kernel may decode weights faster
FEW_ROWS = 128
# How many recipes a family offers, if it has too many to price them one by one. None: all.
shortlist_length: ContextVar[int | None] = ContextVar("shortlist_length", default=1)


@dataclass(frozen=True)
class LoadConstraints:
    """What a kernel can read in place."""

    mn_major: bool  # M or N may be the contiguous axis, as well as K
    whole_chunks: bool  # the contiguous axis must be a multiple of 16 bytes long
    rounds_tf32: bool = False
    channel_bytes: int = 16  # a convolution's channels are walked in multiples of this


def base_recipe(problem: Problem, route: Route) -> Recipe:
    """The arithmetic that every kernel shares: the decomposition, and promotion."""
    if route.kind == "split":
        return decomposed(route, Decomposition.for_k(problem.k))
    if problem.has_block_scales:
        every = stage_k(route.mma_types(problem.types).a)
        return Recipe("", route, promote_every=every, block_scaled=True)
    promotes = route.instruction and has_reduced_accumulator(route.instruction)
    return Recipe(
        "", route, promote_every=STAGE_BYTES if promotes and not problem.fast_accum else None
    )


def decomposed(route: Route, cut: Decomposition) -> Recipe:
    feeds = Feed("split"), Feed("split")
    return Recipe("", route, None, False, *feeds, cut.slices, cut.values_per_stage)


def orientations(
    device: Device, problem: Problem, route: Route, always_both: bool = False
) -> Iterator[tuple[Problem, Recipe]]:
    """The problem, or its transpose, or both, each with the start of a recipe.

    The first has the rows of `out` contiguous. Unless a kernel stores columns as fast, the other
    is worth weighing only for few rows, since tiles can be narrow but not short.
    """
    base = base_recipe(problem, route)
    mirrored = _mirrored(device, route)
    # Swapping would reorder the products of the slices, and only A can be sparse or gathered.
    is_fixed = (
        (problem.reproducible and base.decomposition) or problem.is_sparse or problem.convolution
    )
    if mirrored is None or is_fixed:
        yield problem, base
        return
    both = [(problem, base), (problem.transposed(), replace(base, route=mirrored, swapped=True))]
    if problem.out.is_column_major and problem.n > 1:
        both.reverse()
    by_rows = both[0][0]
    yield from both[: 2 if always_both or by_rows.m < min(by_rows.n, FEW_ROWS) else 1]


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


def has_reduced_accumulator(row: Instruction) -> bool:
    return row.acc is DType.F32 and row.numerics.short_accumulator


def stage_k(element: DType, cut: Decomposition | None = None) -> int:
    """The K block: how much of K one stage holds."""
    return cut.values_per_stage if cut else STAGE_BYTES * 8 // fed_bits(element)


def _feed(lines: Operand, form: OperandFormat, fed: DType, constraints: LoadConstraints) -> Feed:
    """`lines` is A, or B transposed. `fed` is the instruction's type."""
    natural = not (constraints.mn_major and lines.is_column_major)
    rounds = form.dtype is DType.TF32 and not (fed is DType.TF32 and constraints.rounds_tf32)
    if form.encoding == "sparse":
        return Feed() if lines.alignment == FULL_ALIGNMENT else Feed("repack")
    if form.encoding == "quantized":
        return Feed("decode", natural)
    is_as_fed = lines.element_bits == fed_bits(fed) == fed.bits
    if rounds or not (is_as_fed and form.stored == form.dtype.stored_as == fed.stored_as):
        return Feed("convert", natural)

    def in_place(rows: Operand) -> bool:
        return (
            rows.has_aligned_rows()
            and (rows.rows == 1 or 0 < rows.row_stride < 2**36)
            and rows.columns * fed.bits % (128 if constraints.whole_chunks else 8) == 0
        )

    if in_place(lines):
        return Feed()
    if constraints.mn_major and in_place(lines.transposed()):
        return Feed(k_major=False)
    return Feed("repack" if fed.bits >= 8 else "convert", natural)


def _grid_feed(
    operand: Operand, grid: Grid, form: OperandFormat, fed: DType, constraints: LoadConstraints
) -> Feed:
    """Kernels read channels-last, in whole chunks. A filter must have no gaps."""
    (count, channels, height, width), (which, channel, row, column) = grid
    pixels = replace(operand, rows=count, columns=channels, row_stride=which * (count > 1))
    steps = [step for size, step in ((height, row), (width, column)) if size > 1]
    pixels = replace(pixels, column_stride=channel, batch_strides=tuple(steps))
    feed = _feed(pixels, form, fed, LoadConstraints(False, True, constraints.rounds_tf32))
    walked = merge_axes([(height, (row,)), (width, (column,)), (channels, (channel,))])
    has_gaps = len(walked) > 1 if operand.buffer == "b" else 0 in steps
    return Feed("repack") if feed.preparation == "none" and has_gaps else feed


def with_feeds(recipe: Recipe, problem: Problem, constraints: LoadConstraints) -> Recipe:
    """`problem` is oriented as the recipe has it."""
    if recipe.decomposition:
        return recipe
    fed, (a_form, b_form) = recipe.route.mma_types(problem.types), problem.formats
    if convolution := problem.convolution:
        a = _grid_feed(problem.a, convolution.images, a_form, fed.a, constraints)
        b = _grid_feed(problem.b, convolution.filters, b_form, fed.b, constraints)
        step = constraints.channel_bytes // fed.a.itemsize
        return replace(recipe, a=a, b=b, channel_step=step)
    a = _feed(problem.a, a_form, fed.a, constraints)
    b = _feed(problem.b.transposed(), b_form, fed.b, constraints)
    return replace(recipe, a=a, b=b)


def wave_splits(tiles: int, stages: int, slots: int) -> list[int]:
    """Split-K counts that shorten a few long waves, so that a part-filled last one matters less."""
    return [2, 3, 4] if slots // 4 < tiles < 4 * slots and stages >= 48 else []


def split_counts(problem: Problem, recipe: Recipe, tile: Tile, units: int) -> list[int]:
    """The split-K counts to try, so that a GEMM of few tiles fills the SMs."""
    tiles = problem.count * ceil_div(problem.m, tile.m) * ceil_div(problem.n, tile.n)
    stages = ceil_div(recipe.padded_k(problem), tile.k)
    counts = {1}
    if tiles and not problem.reproducible and recipe.route.mma_types(problem.types).acc.bits >= 32:
        for blocks in (units // 2, units) if 2 * tiles <= units else (2 * units,):
            parts = min(blocks // tiles, stages // _LEAST_STAGES_PER_SPLIT)
            if parts > 1:
                counts.add(ceil_div(stages, ceil_div(stages, parts)))  # no split is empty
        if problem.types.a is DType.F64:  # whose waves are long enough to repay the partials
            counts.update(wave_splits(tiles, stages, units * tile.blocks_per_unit))
    return sorted(counts)
