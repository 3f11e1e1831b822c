"""The cost of Hopper's kernel for quantised weights."""

from matrixcore._gemm.machine import Machine
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._planner.constants import DecodingConstants
from matrixcore._planner.cost_terms import fused_clocks, norm
from matrixcore._planner.wgmma_cost import Times
from matrixcore._util import ceil_div

# For each weight, counted in the mainloops' machine code, with each format's usual scales.
INSTRUCTIONS = {"int4": 2.2, "mxfp4": 3.2, "nvfp4": 3.4, "int8": 5.4, "fp8": 4.8, "mxfp8": 6.5}


def decoding_times(machine: Machine, tiles: TileSchedule, fitted: DecodingConstants) -> Times:
    gemm, tile, layout = tiles.gemm, tiles.tile, tiles.gemm.a.quantized
    row, (streamed, sharers) = tiles.recipe.instruction, tiles.recipe.stream_k
    assert layout
    assert row
    # Groups are taken to be of one size, and there are no more of them than tokens.
    matrices = max(1, min(gemm.count, gemm.n))
    tokens = ceil_div(gemm.n, matrices)
    whole = matrices * tiles.tiles_m * ceil_div(tokens, tile.n) - streamed
    together = min(
        ceil_div(max(whole, sharers), machine.units), tile.blocks_per_unit
    )  # CTAs on an SM
    turns = ceil_div(whole, machine.units)
    blocks = turns * tiles.k_blocks + together * ceil_div(streamed * tiles.k_blocks, sharers or 1)

    weights, columns = tile.m * tile.k, min(tile.n, gemm.n)
    mma = 2 * weights * row.shape[1] / machine.rate(row) / fitted.mma_efficiency
    issued = (
        fitted.issued_per_clock if together * tile.warps_m > 1 else fitted.lone_issued_per_clock
    )
    decoding = weights * (INSTRUCTIONS[layout.format] + fitted.waiting_instructions) / issued
    loading = (
        weights * layout.code.bits / 8 + 2 * columns * tile.k
    ) / fitted.loaded_bytes_per_clock
    mainloop = blocks * norm(fitted.stage_overlap, mma, decoding, loading)
    store = fitted.tma_store_clocks if tiles.uses_tma_store else fitted.direct_store_clocks
    epilogue = fitted.tile_clocks + tile.m * columns * (store + fused_clocks(gemm.fusion))
    ends = max(1, turns + bool(streamed)) * epilogue
    if streamed:
        ends += fitted.fixup_clocks + fitted.skewed_fixup_clocks * bool(sharers % streamed)
        ends += ceil_div(sharers, streamed) * tile.m * columns * fitted.partial_clocks

    moved = matrices * layout.matrix_bytes + gemm.n * (
        2 * gemm.k + gemm.m * gemm.out.dtype.itemsize
    )
    compute, memory = (
        mainloop / machine.hertz,
        moved / fitted.memory_efficiency / machine.bytes_per_second,
    )
    latency = fitted.launch_microseconds / 1e6 + ends / machine.hertz
    return Times(latency + (compute**4 + memory**4) ** 0.25, compute, memory, latency)
