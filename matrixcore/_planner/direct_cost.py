"""The cost of the direct kernel, whose small CTAs share an SM and fill each other's waits."""

import math

from matrixcore._gemm.machine import Machine
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._planner.constants import DirectConstants
from matrixcore._planner.cost_terms import norm
from matrixcore._planner.wgmma_cost import Times
from matrixcore._util import ceil_div


def direct_times(machine: Machine, tiles: TileSchedule, fitted: DirectConstants) -> Times:
    tile, gemm, recipe, parts = tiles.tile, tiles.gemm, tiles.recipe, tiles.recipe.split_k
    size, outputs = gemm.types.a.itemsize, tile.m * tile.n
    stages = min(tiles.k_blocks_per_split, gemm.k / tile.k)
    rows, columns = gemm.m / tiles.tiles_m, gemm.n / tiles.tiles_n  # of an average tile

    arithmetic = 2 * outputs * tile.k / machine.rate(recipe.instruction)
    loads = (tile.m * tile.warps_n + tile.n * tile.warps_m) * tile.k / 32
    loads *= {2: fitted.load_16_clocks, 4: fitted.load_32_clocks, 8: fitted.load_64_clocks}[size]
    issuing = loads + (rows + columns) * fitted.row_clocks + fitted.stage_clocks
    stage = norm(fitted.stage_overlap, arithmetic * fitted.product_share, issuing)
    epilogue = rows * columns * fitted.sum_clocks + (tile.m + tile.n) * fitted.line_clocks
    busy = stages * stage + epilogue + fitted.tile_clocks
    alone = stages * (stage * fitted.lone_share + fitted.stage_latency_clocks)
    alone += epilogue * fitted.lone_epilogue_share + fitted.tile_latency_clocks
    alone += fitted.skewed_tile_clocks * (size == 2)
    # The last wave's CTAs run faster for having fewer neighbours.
    even = max(tiles.work_tiles / machine.units, 1)
    waves = even + fitted.last_wave_share * (tiles.waves - even)
    turns = max(even / tile.blocks_per_unit, 1)
    turns += fitted.last_turn_share * (ceil_div(tiles.waves, tile.blocks_per_unit) - turns)
    compute = norm(fitted.block_overlap, waves * busy, turns * alone) / machine.hertz

    read = 0.0
    for operand, feed, extent in ((gemm.a, recipe.a, tile.m), (gemm.b, recipe.b, tile.n)):
        # Short pieces of rows that lie far apart are slow to fetch.
        piece = fitted.skewed_piece_bytes if size == 2 else fitted.piece_bytes
        scattered = 0 if feed.k_major else piece / (extent * size)
        read += gemm.stored_elements(operand) * size * (1 + scattered) / fitted.read_efficiency
    result = gemm.count * gemm.m * gemm.n
    reading = read / machine.bytes_per_second
    out = tiles.prepared.problem.out
    is_aligned = out.has_aligned_rows() or out.transposed().has_aligned_rows()
    writing = result * out.dtype.itemsize / machine.bytes_per_second
    writing /= fitted.write_efficiency if is_aligned else fitted.scattered_write_efficiency
    writing *= 1 + fitted.narrow_write * (out.dtype.itemsize == 2)

    tail = writing * fitted.tail_share / turns  # which nothing overlaps
    fetched = tiles.work_tiles * stages * (rows + columns) * tile.k * size / machine.units
    cache = fetched / fitted.l2_bytes_per_clock / machine.hertz
    overlapped = norm(fitted.kernel_overlap, compute, reading + writing, cache)
    seconds = fitted.launch_microseconds / 1e6 + overlapped + tail
    if parts > 1:
        partials = result * parts * gemm.out.dtype.itemsize / fitted.partials_efficiency
        waits = fitted.reduction_microseconds + math.ceil(parts / 16) * fitted.parts_microseconds
        seconds += waits / 1e6 + partials / machine.bytes_per_second
    memory = max(reading + writing, cache)
    return Times(seconds, compute, memory, seconds - max(compute, memory))
