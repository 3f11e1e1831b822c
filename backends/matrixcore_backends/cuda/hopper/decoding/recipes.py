"""The recipes that are on offer."""

from matrixcore.backend import (
    Device,
    DType,
    Feed,
    Instruction,
    Problem,
    QuantizedLayout,
    Recipe,
    Route,
    Tile,
    TileSchedule,
)
from matrixcore.backend._toolkit import (
    LoadConstraints,
    architecture_of,
    ceil_div,
    decodes_in_place,
    machine_of,
    replace,
    with_feeds,
)
from matrixcore_backends.cuda.hopper import grouped, recipes
from matrixcore_backends.cuda.hopper.decoding.sources import (
    WIDTHS,
    may_run_single,
    widths_for,
)
from matrixcore_backends.cuda.hopper.decoding.stages import (
    CONSUMER_ROWS,
    TOKEN_BOX_K,
    Stage,
    columns_per_scale,
    stage_columns,
)

NAME = "wgmma-decoding"
_STEP_COLUMNS = 32  # that the mainloop decodes at a time
_LEAST_STAGES = 3
_LEAST_STREAMED_BLOCKS = 4  # for each CTA
_MOST_STREAMED_WAVES = 8  # beyond which the last one matters little


def serves(row: Instruction) -> bool:
    is_half = row.a == row.b and row.a.bits == 16 and row.acc is DType.F32
    return row.family == recipes.NAME and is_half and not row.sparse


def _has_decoder(layout: QuantizedLayout, operand: DType) -> bool:
    """Whether sm90_decoded_tile.cuh has a loop for such scales."""
    span = columns_per_scale(layout)
    if layout.format == "nvfp4":
        return True
    if span < _STEP_COLUMNS:
        return False
    if layout.code is not DType.U4 or layout.scale is operand:
        return True
    return layout.scale is DType.F16 and span == stage_columns(layout)


def _fits_stages(layout: QuantizedLayout) -> bool:
    """Groups divide a stage, or stages a group. K ends with one of the two, since the TMA then
    gives what lies past it a scale of zero."""
    span, k = columns_per_scale(layout), layout.reordered_k or layout.k
    return stage_columns(layout) % span == (layout.group or span) % span == k % span == 0


def _pads_as_dense(layout: QuantizedLayout) -> bool:
    """Zeros past the end of K turn a sum of -0 into +0, so the bits depend on there being any."""
    return layout.k % TOKEN_BOX_K != 0 or layout.k % stage_columns(layout) == 0


def tile_schedule(problem: Problem, recipe: Recipe, sms: int) -> TileSchedule:
    """A CTA of half an SM counts each half as one."""
    assert recipe.tile
    slots = sms * recipe.tile.blocks_per_unit
    return TileSchedule.of(problem, recipe, slots, "warp-specialised", grouped.uses_tma_store)


def _widths(problem: Problem, layout: QuantizedLayout, operand: DType) -> list[int]:
    """The narrowest for the fewest tiles of tokens, and for twice as many. Groups are uneven."""
    tokens = problem.m
    if problem.groups:
        tokens = min(tokens, 2 * ceil_div(tokens, max(1, problem.count)))
    # The widest kernel lacks the loop for int4 with scales of another type.
    is_mixed = layout.code is DType.U4 and layout.scale is not operand
    every = WIDTHS[:-1] if is_mixed else widths_for(layout.code)
    fewest = ceil_div(tokens, every[-1])
    shares = (ceil_div(tokens, count) for count in (fewest, 2 * fewest))
    return sorted({next(x for x in every if x >= share) for share in shares})


def _stream_k_choices(problem: Problem, tile: Tile, sms: int) -> set[tuple[int, int]]:
    """What is left of the tiles after the whole waves is shared among all the CTAs, or among the
    most that give each tile as many."""
    choices = {(0, 0)}
    tiles = ceil_div(problem.n, tile.m) * ceil_div(problem.m, tile.n)
    if problem.groups or problem.reproducible or tiles > _MOST_STREAMED_WAVES * sms:
        return choices
    for slots in {sms, sms * tile.blocks_per_unit}:
        streamed = tiles % slots
        blocks = streamed * ceil_div(problem.k, tile.k)
        most = min(slots, blocks // _LEAST_STREAMED_BLOCKS)
        # The kernel works its ranges out in 32 bits.
        if 0 < most * blocks < 2**32 and (tiles < slots or slots == sms * tile.blocks_per_unit):
            even = most // streamed * streamed
            choices.update((streamed, ctas) for ctas in (most, even) if ctas > streamed)
    return choices


def _takes(problem: Problem, route: Route) -> bool:
    """Whether it is a layer, or a stack of experts, whose weights the kernel can decode."""
    layout, row = problem.b.quantized, route.instruction
    if not (layout and row and serves(row) and route.kind == "native") or route.pinned_width:
        return False
    is_layer = problem.groups.axis == "m" if problem.groups else not problem.batch
    is_special = problem.is_sparse or problem.has_block_scales or problem.a.quantized
    if is_special or problem.is_empty or not (is_layer and problem.k and decodes_in_place(problem)):
        return False
    is_decodable = _has_decoder(layout, row.a) and _fits_stages(layout)
    return is_decodable and (not problem.reproducible or _pads_as_dense(layout))


def plans(device: Device, problem: Problem, route: Route) -> list[Recipe]:
    layout, row = problem.b.quantized, route.instruction
    if not (layout and row and _takes(problem, route)):
        return []
    # A box of scales starts at a multiple of 16 bytes, and so must a gate's second half.
    fuses_gate = bool(problem.gate) and problem.n // 2 % 16 == 0
    if problem.groups and problem.gate and not fuses_gate:
        return []
    base = Recipe(NAME, route, swapped=True, fuses_gate=fuses_gate)
    base = replace(with_feeds(base, problem.transposed(), LoadConstraints(False, False)), a=Feed())
    base = replace(base, b=Feed("gather")) if layout.reordered_k else base

    arch, sms, found = architecture_of(device), machine_of(device).units, []
    for width in _widths(problem, layout, row.a):
        own = replace(base, route=Route("native", row.with_width(width)))
        for consumers in (2, 1)[: 1 + may_run_single(width)]:
            stage = Stage.of(layout, consumers * CONSUMER_ROWS, width)
            stages = max(stage.most(arch, 2), min(stage.most(arch, 1), _LEAST_STAGES + 1))
            if stages >= _LEAST_STAGES:
                shape = stage.rows, width, stage_columns(layout), stages
                tile = Tile(*shape, consumers, 1, blocks_per_unit=2 // consumers)
                choices = sorted(_stream_k_choices(problem, tile, sms))
                found += [replace(own, tile=tile, stream_k=each) for each in choices]
    return found
