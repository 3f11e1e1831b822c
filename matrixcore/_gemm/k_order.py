"""In what parts and what order a kernel sums each output's K, where several share it."""

from itertools import accumulate
from typing import NamedTuple

from matrixcore._gemm.recipe import Recipe
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._util import ceil_div


class Region(NamedTuple):
    """Outputs of one matrix that are summed alike, oriented as the kernel has them."""

    rows: slice
    columns: slice
    k_ranges: list[range]  # the K blocks of each partial, in the order that they are added
    starts_at_zero: bool = False  # the first partial is added to +0, which loses a -0


def most_partials(recipe: Recipe) -> int:
    """No output is the sum of more."""
    streamed, clusters = recipe.stream_k
    teams = recipe.tile.warps_k if recipe.tile else 1
    return ceil_div(clusters, streamed) + 1 if streamed else recipe.split_k * teams


def column_order(tiles: TileSchedule) -> list[int] | None:
    """K's columns as the MMAs take them, for a kernel that does not take them in turn.

    Those past its end are zeros. `regions` counts the K blocks of this order.
    """
    if tiles.mainloop != "skinny":
        return None
    k, teams = tiles.tile.k, tiles.tile.warps_k
    # As skinny_mainloop.cuh has it: a lane gives each MMA four neighbours from its quarter.
    in_block = [
        lane * k // 4 + (run + lane // 2 * 16) % (k // 4) + first + pair + second
        for run in range(0, k // 4, 16)
        for first in (0, 8, 4, 12)
        for pair in (0, 2)
        for lane in range(4)
        for second in (0, 1)
    ]
    blocks = (x for team in range(teams) for x in range(team, tiles.k_blocks, teams))
    return [block * k + each for block in blocks for each in in_block]


def regions(tiles: TileSchedule, matrix: int) -> list[Region]:
    """They cover the batch's `matrix`th result. Without stream-K there is only one."""
    recipe, (rows, columns) = tiles.recipe, tiles.cluster_grid
    if (teams := tiles.tile.warps_k) > 1:
        cuts = [0, *accumulate(len(range(x, tiles.k_blocks, teams)) for x in range(teams))]
        return [Region(slice(None), slice(None), list(filter(None, map(range, cuts, cuts[1:]))))]
    first = matrix * rows * columns
    if first >= recipe.stream_k[0]:
        return [Region(slice(None), slice(None), tiles.k_ranges, len(tiles.k_ranges) > 1)]
    height, width = tiles.tile.m * recipe.cluster[0], tiles.tile.n * recipe.cluster[1]
    # A tile that fuses a gate has half of its rows in each half of M.
    parts = 2 if tiles.gemm.gate == "m" else 1
    height, span = height // parts, tiles.gemm.m // parts
    return [
        Region(
            slice(part * span + row * height, part * span + min((row + 1) * height, span)),
            slice(column * width, (column + 1) * width),
            _segments(tiles, index),
        )
        for index, (row, column) in enumerate(_rasterised(tiles), first)
        for part in range(parts)
    ]


def _rasterised(tiles: TileSchedule) -> list[tuple[int, int]]:
    """A matrix's cluster tiles, in the order of tile_scheduler.cuh."""
    (rows, columns), group = tiles.cluster_grid, tiles.raster_group
    return [
        (row, column)
        for top in range(0, rows, group)
        for column in range(columns)[:: -1 if top // group % 2 else 1]
        for row in range(top, min(top + group, rows))
    ]


def _segments(tiles: TileSchedule, index: int) -> list[range]:
    """Each cluster's K blocks of one tile, from the end backwards, as sm90_stream_k.cuh adds."""
    (streamed, clusters), depth = tiles.recipe.stream_k, tiles.k_blocks
    if index >= streamed:
        return [range(depth)]
    starts = (cluster * streamed * depth // clusters - index * depth for cluster in range(clusters))
    cuts = [0, *(start for start in starts if 0 < start < depth), depth]
    return list(map(range, cuts, cuts[1:]))[::-1]
