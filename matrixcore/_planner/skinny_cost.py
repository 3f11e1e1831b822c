"""The cost of the skinny kernel, whose warps share an SM's issue slots and its L1."""

from matrixcore._gemm.machine import Machine
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._planner.constants import SkinnyConstants
from matrixcore._planner.cost_terms import norm
from matrixcore._planner.decoding_cost import INSTRUCTIONS
from matrixcore._planner.wgmma_cost import Times
from matrixcore._util import ceil_div


def skinny_times(machine: Machine, tiles: TileSchedule, fitted: SkinnyConstants) -> Times:
    gemm, tile, layout = tiles.gemm, tiles.tile, tiles.gemm.a.quantized
    assert layout
    tokens, rounds = min(tile.n, gemm.n), ceil_div(tiles.waves, tile.blocks_per_unit)
    steps = tiles.waves * tile.warps_m * tiles.k_blocks  # of all an SM's warps
    weights = 16 * tile.k
    mma = 2 * weights * tile.n / machine.rate(tiles.recipe.instruction) / fitted.mma_efficiency
    issuing = weights * INSTRUCTIONS[layout.format] / fitted.issued_per_clock + mma
    reading = 2 * tokens * tile.k / fitted.l1_bytes_per_clock
    waiting = rounds * ceil_div(tiles.k_blocks, tile.warps_k) * fitted.turn_clocks
    compute = max(steps * issuing, steps * reading, waiting) / machine.hertz

    # Every CTA fetches its tokens from L2, and weights that are read again come from there too.
    rereads = (tiles.tiles_n - 1) * layout.matrix_bytes
    from_l2 = (2 * tiles.work_tiles * tokens * gemm.k + rereads) * fitted.l2_byte_share
    memory = (layout.matrix_bytes / fitted.memory_efficiency + from_l2) / machine.bytes_per_second
    latency = fitted.launch_microseconds / 1e6 + rounds * fitted.tile_clocks / machine.hertz
    return Times(latency + norm(fitted.kernel_overlap, compute, memory), compute, memory, latency)
