"""Hopper's kernel for groups and gates: its recipes, source and launch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from matrixcore.backend import (
    Device,
    DType,
    Feed,
    Instruction,
    Kernel,
    Problem,
    Recipe,
    Route,
    Step,
    TileSchedule,
)
from matrixcore.backend._toolkit import (
    GROUPED_LABEL,
    I32,
    STAGE_BYTES,
    U32,
    Architecture,
    Divisor,
    EpilogueParams,
    GroupParams,
    KernelFamily,
    LoadConstraints,
    architecture_of,
    as_major,
    ceil_div,
    grouped_description,
    has_reduced_accumulator,
    orientations,
    replace,
    round_up,
    with_feeds,
)
from matrixcore_backends.cuda.hopper import launches, recipes, sources
from matrixcore_backends.cuda.hopper.shared_memory import BOX_LINES, Consumers, fitted_tile

_TILE_M, _THREADS = 256, 384
_WIDTHS = range(32, 129, 32)  # with 160, the epilogue spills registers
_BAND_TOKENS = 1280  # about as many as the weights that the other SMs read at the same time


@dataclass(frozen=True)
class GroupedWgmmaParams(sources.WgmmaParams):
    by_tokens: EpilogueParams  # `epilogue`, transposed back
    groups: GroupParams
    is_gated: I32
    cluster_tokens: Divisor
    weight_tiles: U32
    band_width: U32  # in the clusters' tiles
    band_tiles: Divisor


def _serves(row: Instruction | None) -> bool:
    """`mma.sync` takes the integers and tf32."""
    if not (row and row.family == recipes.NAME and not row.sparse):
        return False
    return row.a.is_float and row.a.bits <= 16 and row.acc is DType.F32


def uses_tma_store(gemm: Problem, recipe: Recipe) -> bool:
    is_bias = gemm.c is None or gemm.c.column_stride == 0
    return is_bias and gemm.out.is_column_major and launches.uses_tma_store(gemm, recipe)


@lru_cache(maxsize=64)
def _kernel(row: Instruction, k_major: bool, promote_every: int | None) -> Kernel:
    recipe = Recipe("", Route("native", row), a=Feed(k_major=k_major), promote_every=promote_every)
    own = sources.Own("gemm_sm90_grouped.cu", GroupedWgmmaParams, GROUPED_LABEL)
    return sources.assembled(recipe, _TILE_M, _WIDTHS, True, own)


def _kernel_of(recipe: Recipe) -> Kernel:
    assert recipe.instruction
    row = recipe.instruction.with_width(_WIDTHS[-1])
    return _kernel(row, recipe.a.k_major, recipe.promote_every)


def own_params(tiles: TileSchedule, epilogue: EpilogueParams) -> tuple[Any, ...]:
    """The fields that `GroupedWgmmaParams` adds."""
    gemm, tile = tiles.gemm, tiles.tile
    span = tile.n * tiles.cluster_size
    band = ceil_div(_BAND_TOKENS, span)
    by_tokens = replace(EpilogueParams.of(gemm.transposed()), alpha=epilogue.alpha)
    own = by_tokens, GroupParams.of(gemm.groups), bool(gemm.gate)
    order = Divisor.of(span), tiles.tiles_m, band, Divisor.of(band * tiles.tiles_m)
    return *own, *order


class HopperGrouped(KernelFamily):
    name = "wgmma-grouped"
    takes_groups = True

    def plans(self, device: Device, problem: Problem, route: Route) -> list[Recipe]:
        is_wanted = (
            problem.groups.axis == "m" if problem.groups else problem.gate and not problem.batch
        )
        is_special = problem.is_sparse or problem.has_block_scales or route.pinned_width
        if not (is_wanted and route.kind == "native" and _serves(route.instruction)) or is_special:
            return []
        sides = orientations(device, problem, route, always_both=True)
        oriented, base = next(each for each in sides if each[1].swapped)
        base = replace(base, kernel=self.name, fuses_gate=bool(problem.gate))
        # An MN-major box starts at a multiple of 16 bytes, and so must a gate's second half.
        mn_major = problem.types.b.bits == 16 and not (problem.gate and problem.n % 16)
        base = with_feeds(base, oriented, LoadConstraints(mn_major, False))
        base = replace(base, b=as_major(base.b, True))

        # Groups are uneven, so tiles are wider than the mean needs. Each uses only what it has.
        tokens = ceil_div(problem.m, max(1, min(problem.count, problem.m)))
        widest = min(problem.m, 2 * tokens if problem.groups else tokens)
        width = min(round_up(max(widest, 1), _WIDTHS.step), _WIDTHS[-1])
        uses: list[tuple[int, Consumers]] = [(_TILE_M, "cooperative")]
        uses += [] if base.promote_every else [(_TILE_M // 2, "ping-pong")]
        arch = architecture_of(device)
        return [
            replace(recipes.with_tile(base, fitted_tile(arch, base, m, width, use)), cluster=(1, n))
            for m, use in uses
            for n in (1, 2)[: 1 + (tokens > width)]
        ]

    def tile_schedule(self, problem: Problem, recipe: Recipe, sms: int) -> TileSchedule:
        return TileSchedule.of(problem, recipe, sms, "warp-specialised", uses_tma_store)

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        for row in filter(_serves, arch.instructions):
            for every in (None, STAGE_BYTES)[: 1 + has_reduced_accumulator(row)]:
                for k_major in (True, False)[: 1 + (row.a.bits == 16)]:
                    yield _kernel(row.with_width(_WIDTHS[-1]), k_major, every), row

    def launch(self, arch: Architecture, tiles: TileSchedule, epilogue: EpilogueParams) -> Step:
        recipe, tile, gemm, row = tiles.recipe, tiles.tile, tiles.gemm, tiles.recipe.instruction
        assert row
        cta, shared_bytes = launches.cta_params(arch, recipe, tile, tiles.uses_tma_store)
        maps: tuple[launches.Maps, launches.Maps] = (None, None), (None, None)
        if gemm.k:
            tokens = min(tile.n, gemm.n)
            weights = launches.whole_boxes(gemm.a, gemm.batch, row, recipe.a, BOX_LINES)
            maps = (
                (weights, None),
                (
                    launches.whole_boxes(gemm.b.transposed(), gemm.batch, row, recipe.b, tokens),
                    None,
                ),
            )
        values = launches.common_params(tiles, cta, epilogue, maps)
        values += own_params(tiles, epilogue)
        clusters = min(tiles.resident_clusters, tiles.work_tiles // tiles.cluster_size)
        return Step(
            grouped_description(tiles),
            *(_kernel_of(recipe), clusters * tiles.cluster_size, _THREADS, shared_bytes),
            tiles.cluster_size,
            GroupedWgmmaParams(*values),
        )
