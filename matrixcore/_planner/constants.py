"""The cost model's constants, fitted on Hopper by benchmarks/fit_model.py. Clocks are an SM's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The portable kernel's, and those of the passes around every kernel."""

    launch_microseconds: float = 0.45
    further_launch_microseconds: float = 1.68
    # With PDL a kernel starts under the end of the one before only on SMs which that leaves free.
    crowded_microseconds: float = 0.0799
    crowded_split_microseconds: float = 0.00916
    # How sharply the slowest resource decides: the order of a norm over their times.
    stage_overlap: float = 45.5
    kernel_overlap: float = 0.75
    # Memory, as shares of the published bandwidth.
    read_efficiency: float = 2.76
    write_efficiency: float = 3.6
    scattered_write_efficiency: float = 1.4  # of rows that are not aligned
    straddling_write: float = 1.67  # what aligned rows that start inside a cache line add
    tail_share: float = 0.453  # of the last wave's writing, which nothing overlaps
    repack_efficiency: float = 0.747
    transpose_efficiency: float = 0.662
    convert_efficiency: float = 0.49
    split_efficiency: float = 0.738
    split_across_efficiency: float = 0.506  # where the operand is MN-major
    split_block_bytes_per_clock: float = 9.54  # one CTA takes whole rows, however long
    split_microseconds: float = 5.28  # of the pre-pass and the fix-up, beyond their launches
    fixup_tile_clocks: float = 41.9  # to find that 64×64 outputs need nothing
    partials_efficiency: float = 1.11  # they mostly stay in L2
    part_microseconds: float = 0.00118
    cache_megabytes: float = 62.5  # operands of this size are half read again by each wave
    l2_bytes_per_clock: float = 15000  # for each SM, when all ask
    duplicate_share: float = 0.0336  # what each doubling of an operand's readers costs
    streamed_share: float = 0.0105  # where K is split, and so every reader waits for memory
    # One stage of the mainloop.
    load_bytes_per_clock: float = 37.5
    straddling_load: float = 0.948  # what a row across two cache lines adds, for the SM
    straddling_fetch: float = 0.583  # and for L2
    absent_row_clocks: float = 0.953  # for the TMA to fill a row past the edge with zeros
    absent_column: float = 0.239  # the same for a column, as a share of that
    promotion_clocks_per_sum: float = 0.00234
    sustained_clock: float = 1.92  # under load, as a share of the published clock
    energy_per_product: float = 0.156  # the time that the power limit allows, over the peak's
    # Over milliseconds of full load, the clock falls further.
    throttled_share: float = 0.125
    throttling_seconds: float = 0.000356
    energy_per_loaded_byte: float = 7.05e-05
    # The portable kernel, whose warps load and multiply in turn.
    warp_overlap: float = 11.8
    warp_shared: float = 0.56
    warp_stage_clocks: float = 3.97
    warp_latency_clocks: float = 360
    wide_shared: float = 1.2  # the same two for 8-byte elements, which take ordinary loads
    wide_latency_clocks: float = 292
    warp_tail_share: float = 3.7  # of all its writing, which its mainloops do not overlap
    wide_tail_share: float = 0.455  # the same for 8-byte results
    # A tile's epilogue.
    promotion_tile_clocks: float = 19.6
    tile_clocks: float = 5550  # with the wait for its first loads, which no other tile hides
    scattered_clocks_per_sum: float = 0.132
    unscaling_clocks_per_sum: float = 2.51
    tiny_microseconds: float = 2.33  # its first loads, which nothing overlaps
    tiny_clocks: float = 20.6
    tiny_clocks_per_sum: float = 0.177


@dataclass(frozen=True)
class WgmmaConstants:
    """The warp-specialised kernel's. "Lone" is for a tile that one consumer has to itself."""

    launch_clocks: float = 1500
    first_row_clocks: float = 2.62  # for each row of the first stage
    cluster_clocks: float = 99.8
    crowded_clocks: float = 795  # where the CTAs take over half of the SMs
    crowded_single_clocks: float = 243  # the same, where each takes half an SM
    # One stage of the mainloop. A row is 128 bytes of an operand's tile.
    mma_share: float = 1.13  # of the time at the published peak
    promotion_clocks: float = 6.1e-05  # for each accumulator
    lone_promotion_clocks: float = 0.0206
    promotion_stage_clocks: float = 104
    shared_bytes_per_clock: float = 102
    row_clocks: float = 1.59
    multicast_row_clocks: float = 0.288  # the part that a cluster's CTAs divide among them
    straddling_load: float = 0.0312  # what a row across two cache lines adds
    ragged_box_straddles: float = 0.386  # their share in an MN-major B that is no whole boxes
    latency_clocks: float = 1280
    multicast_latency_clocks: float = 209
    stage_clocks: float = 183
    box_clocks: float = 8.83  # for each box of an MN-major operand
    # A tile's epilogue.
    tile_clocks: float = 1210
    row_block_clocks: float = 425
    stored_byte_clocks: float = 0.0306
    transposed_byte_clocks: float = 0.00332
    direct_clocks: float = 0.104  # for each output that the TMA cannot store
    unscaling_clocks: float = 0.536  # the same, more for split f32
    hidden_share: float = 0.754  # in ping-pong
    # Stream-K's fix-up, and split-K's reduction.
    fixup_clocks: float = 387
    skewed_fixup_clocks: float = 781
    peer_clocks: float = 503
    partial_clocks: float = 0.0825  # for each accumulator of each peer
    early_fixup_share: float = 1.28  # where whole tiles follow
    reduction_clocks: float = 3130
    reduced_clocks: float = 0.00185  # for each partial
    # L2 and the power limit, for each SM when all are busy.
    l2_row_clocks: float = 1.88
    skewed_fetch: float = 0.595
    straddling_fetch: float = 1.53
    energy_per_product: float = 0.644
    energy_per_issued_product: float = 0.229  # padding included
    # These two are set, not fitted. A sweep's bursts are too short for the power limit, under which
    # the tiles that move the fewest bytes are fastest.
    energy_per_staged_row: float = 0.25
    energy_per_fetched_row: float = 0.35
    # Memory.
    read_efficiency: float = 0.892
    write_efficiency: float = 0.805
    straddling_write: float = 0.458
    direct_write: float = 1.63
    tail_share: float = 0.138
    cache_megabytes: float = 83.7
    duplicate_share: float = 0.208  # what each further reader of an operand costs
    skewed_share: float = 0.148
    reread_share: float = 0.28
    rows_in_flight: float = 2840


@dataclass(frozen=True)
class DirectConstants:
    """The direct kernel's, fitted by benchmarks/direct.py."""

    launch_microseconds: float = 0.793
    # Orders of norms: over a stage's resources, an SM's work and one CTA's waits, and the chip's.
    stage_overlap: float = 5
    block_overlap: float = 1.5
    kernel_overlap: float = 4.95
    tail_share: float = 1.17  # what the last CTAs' writing adds, over its time at full speed
    product_share: float = 1.12  # an MMA's time, over the peak's
    load_16_clocks: float = 0.877  # for a warp to fetch one element of a fragment, by its bits
    load_32_clocks: float = 0.938
    load_64_clocks: float = 0.00797
    row_clocks: float = 2.89  # to copy 128 bytes
    stage_clocks: float = 85.5
    line_clocks: float = 2.52
    last_wave_share: float = 0.767  # of what filling it would cost
    last_turn_share: float = 0.977  # the same for an SM's last set of resident CTAs
    tile_clocks: float = 371
    sum_clocks: float = 0.0611
    # A CTA that has an SM to itself.
    lone_share: float = 0.812
    stage_latency_clocks: float = 265
    tile_latency_clocks: float = 8.86
    skewed_tile_clocks: float = 2930  # more for 16-bit operands, whose edges are slow to copy
    lone_epilogue_share: float = 1.52
    read_efficiency: float = 0.648
    piece_bytes: float = 3.03  # what each row of an MN-major stage costs beyond its own
    skewed_piece_bytes: float = 119  # the same for 16-bit operands
    write_efficiency: float = 0.66
    narrow_write: float = 0.348  # what storing 16 bits at a time adds
    scattered_write_efficiency: float = 0.415  # of rows that are not aligned
    partials_efficiency: float = 0.509
    reduction_microseconds: float = 0.728
    parts_microseconds: float = 0.569  # for each 16, which are in flight together


@dataclass(frozen=True)
class DecodingConstants:
    """Those of Hopper's kernel for quantised weights, fitted by benchmarks/weight_kernels.py."""

    launch_microseconds: float = 3.02
    stage_overlap: float = 1.76
    issued_per_clock: float = 106  # instructions of an SM's threads, with two consumers on it
    lone_issued_per_clock: float = 88.6
    waiting_instructions: float = 0.79  # what a weight's waits cost, in instructions
    loaded_bytes_per_clock: float = 275  # from L2, while all SMs load
    mma_efficiency: float = 0.807
    memory_efficiency: float = 0.827
    tile_clocks: float = 628
    tma_store_clocks: float = 0.0207  # for each output
    direct_store_clocks: float = 0.4
    fixup_clocks: float = 2760
    skewed_fixup_clocks: float = 3010  # where ranges of K cross from tile to tile
    partial_clocks: float = 0.0523


FITTED = Constants()
FITTED_DECODING = DecodingConstants()
FITTED_DIRECT = DirectConstants()
FITTED_WGMMA = WgmmaConstants()
VALIDATED_ON = ("NVIDIA H100 80GB HBM3", "NVIDIA H200")
