"""`TileSchedule`: how a recipe cuts a problem. The launcher, cost model and emulator read it."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from matrixcore._dtypes import DType
from matrixcore._gemm.preparation import Prepared, prepare
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.recipe import Recipe, Tile
from matrixcore._gemm.workspace import Workspace
from matrixcore._util import ceil_div, replace, round_up

# "multistage": every warp loads and multiplies, and a CTA computes one tile. "warp-specialised": a
# producer loads through the TMA, and persistent CTAs walk the tiles. "single-stage": no mainloop.
# "direct": multistage, on operands of any alignment. "skinny": teams of warps share a tile's K.
Mainloop: TypeAlias = Literal["multistage", "warp-specialised", "single-stage", "direct", "skinny"]
PARTIALS_GROUP = 4  # neighbouring split-K partials that move as one vector
_FLAG_BYTES = 64  # for each CTA of stream-K


class TileSchedule(NamedTuple):
    """One GEMM kernel's work and the passes around it, oriented as the kernel sees them.

    >>> from matrixcore.backend import DType, Operand, Problem, Recipe, Route, Tile, TileSchedule
    >>> from matrixcore.backend import Types
    >>> f32 = DType.F32
    >>> a, b, out = (Operand(name, f32, 256, 256, 256, 1, ()) for name in ("a", "b", "out"))
    >>> problem = Problem((), a, b, None, out, Types(f32, f32, f32), f32)
    >>> recipe = Recipe("mine", Route("vector"), Tile(64, 64, 32, 2, 2, 2), split_k=2)
    >>> tiles = TileSchedule.of(problem, recipe, sms=20)
    >>> tiles.work_tiles, tiles.waves, tiles.k_ranges
    (32, 2, [range(0, 4), range(4, 8)])
    """

    recipe: Recipe
    tile: Tile
    prepared: Prepared
    gemm: Problem  # what the kernel computes. With split-K its `out` is the partials, stacked
    workspace_bytes: int
    tiles_m: int  # in one matrix, rounded up to whole clusters
    tiles_n: int
    k_blocks: int  # of `tile.k`, in all of K
    k_blocks_per_split: int
    work_tiles: int  # over the batch and the splits of K
    sms: int
    mainloop: Mainloop
    uses_tma_store: bool

    @classmethod
    def of(
        cls,
        problem: Problem,
        recipe: Recipe,
        sms: int,
        mainloop: Mainloop | None = None,
        uses_tma_store: Callable[[Problem, Recipe], bool] | None = None,
    ) -> "TileSchedule":
        """For a recipe that has a tile, and a problem that is not empty."""
        tile, splits = recipe.tile, recipe.split_k
        assert tile
        untiled = replace(recipe, tile=None, cluster=(1, 1), stream_k=(0, 0))
        prepared, gemm, workspace_bytes = _passes(problem, untiled)
        tiles_m = round_up(ceil_div(gemm.m, tile.m), recipe.cluster[0])
        tiles_n = round_up(ceil_div(gemm.n, tile.n), recipe.cluster[1])
        matrices, groups = gemm.count, gemm.groups
        if groups and groups.axis == "m":
            matrices, tiles_m = 1, _most_tiles(gemm.m, groups.count, tile.m, recipe.cluster[0])
        elif groups and groups.axis == "n":
            matrices, tiles_n = 1, _most_tiles(gemm.n, groups.count, tile.n, recipe.cluster[1])
        k_blocks = ceil_div(recipe.padded_k(problem), tile.k)
        if ctas := recipe.stream_k[1] * recipe.cluster[0] * recipe.cluster[1]:
            workspace_bytes = round_up(workspace_bytes, 256) + ctas * (
                _partial_bytes(tile) + _FLAG_BYTES
            )
        return cls(
            *(recipe, tile, prepared, gemm, workspace_bytes, tiles_m, tiles_n),
            *(k_blocks, ceil_div(k_blocks, splits), matrices * splits * tiles_m * tiles_n, sms),
            mainloop or ("single-stage" if tile.is_whole_product else "multistage"),
            uses_tma_store is not None and uses_tma_store(gemm, recipe),
        )

    @property
    def k_ranges(self) -> list[range]:
        """The K blocks of each split. Their partials are added in this order."""
        step, end = self.k_blocks_per_split, self.k_blocks
        return [range(first, min(first + step, end)) for first in range(0, end, step or 1)]

    @property
    def waves(self) -> int:
        return ceil_div(self.work_tiles, self.sms)

    @property
    def cluster_size(self) -> int:
        return self.recipe.cluster[0] * self.recipe.cluster[1]

    @property
    def resident_clusters(self) -> int:
        return resident_clusters(self.sms, self.cluster_size)

    @property
    def stream_k_room(self) -> tuple[int, int, int]:
        """The offsets of stream-K's flags and partials, and the bytes of one CTA's partial."""
        ctas, each = self.recipe.stream_k[1] * self.cluster_size, _partial_bytes(self.tile)
        flags = self.workspace_bytes - ctas * _FLAG_BYTES
        return flags, flags - ctas * each, each

    @property
    def ctas(self) -> int:
        """The grid. A persistent one has the fewest clusters that need no more waves."""
        if self.mainloop != "warp-specialised":
            return self.work_tiles
        streamed, clusters = self.recipe.stream_k
        if whole := self.work_tiles // self.cluster_size - streamed:
            clusters = max(clusters, ceil_div(whole, ceil_div(whole, self.resident_clusters)))
        return clusters * self.cluster_size

    @property
    def cluster_grid(self) -> tuple[int, int]:
        """How many clusters cover one matrix, along M and N."""
        return self.tiles_m // self.recipe.cluster[0], self.tiles_n // self.recipe.cluster[1]

    @property
    def raster_group(self) -> int:
        """How many clusters along M the rasterisation walks before it steps along N."""
        (rows, columns), (along_m, along_n) = self.cluster_grid, self.recipe.cluster
        # The tiles that run at once read the fewest operand bytes if they form a square. The
        # group's own rows are kept across waves, so somewhat fewer of them measured best.
        square = self.resident_clusters * (self.tile.n * along_n) / (self.tile.m * along_m)
        group = max(1, round(math.sqrt(square / 2)), self.resident_clusters // columns)
        return ceil_div(rows, max(1, round(rows / group)))


def resident_clusters(sms: int, cluster_size: int) -> int:
    """A cluster lies within one GPC, and GPCs differ from card to card. Larger clusters than pairs
    leave up to one SM in eleven over."""
    return max(1, (sms if cluster_size <= 2 else sms * 10 // 11) // cluster_size)


def _most_tiles(length: int, groups: int, tile: int, cluster: int) -> int:
    """That any offsets can need along an axis. What lies past the last end is one more group."""
    span = tile * cluster
    return cluster * min(length, (length + (groups + 1) * (span - 1)) // span)


def _partial_bytes(tile: Tile) -> int:
    return 4 * tile.m * round_up(tile.n, 64)


def accumulator_type(problem: Problem, recipe: Recipe) -> DType:
    """What the mainloop's results are stored as."""
    acc = recipe.route.mma_types(problem.types).acc
    return DType.F32 if (acc.bits == 16 or recipe.block_scaled) and acc is not DType.F64 else acc


def stores_partials_by_columns(problem: Problem, recipe: Recipe) -> bool:
    """They lie as `out` does, so that the reduction reads and writes along the same axis. Split
    f32's do not, since its fix-up reads the reduction's verdicts in the kernel's orientation."""
    return problem.out.is_column_major and not recipe.decomposition


@lru_cache(maxsize=64)
def _passes(problem: Problem, recipe: Recipe) -> tuple[Prepared, Problem, int]:
    """What all the tiles of a recipe share."""
    prepared = prepare(problem, recipe)
    gemm, workspace = prepared.gemm, Workspace(prepared.workspace_bytes)
    if recipe.split_k > 1 and gemm.k:
        stacked = (recipe.split_k * gemm.batch[0], gemm.batch[1])
        by_columns = stores_partials_by_columns(gemm, recipe)
        out = gemm.out.transposed() if by_columns else gemm.out
        shape = (out.rows, round_up(out.columns, PARTIALS_GROUP), stacked, (True, True))
        partials = workspace.matrices(accumulator_type(gemm, recipe), *shape)
        partials = replace(partials, columns=out.columns)
        gemm = gemm.bare(partials.transposed() if by_columns else partials)
    return prepared, gemm, workspace.size
