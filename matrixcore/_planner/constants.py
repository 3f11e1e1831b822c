"""The cost model's constants, fitted on Hopper by benchmarks/fit_model.py. Clocks are an SM's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The portable kernel's, and those of the passes around every kernel."""

    launch_microseconds: float = 0.951
    further_launch_microseconds: float = 1.35
    # With PDL a kernel starts under the end of the one before only on SMs which that leaves free.
    crowded_microseconds: float = 0.614
    crowded_split_microseconds: float = 0.0691
    # How sharply the slowest resource decides: the order of a norm over their times.
    stage_overlap: float = 9.12
    kernel_overlap: float = 4.07
    # Memory, as shares of the published bandwidth.
    read_efficiency: float = 0.857
    write_efficiency: float = 0.825
    scattered_write_efficiency: float = 0.371  # of rows that are not aligned
    straddling_write: float = 0.0844  # what aligned rows that start inside a cache line add
    tail_share: float = 0.438  # of the last wave's writing, which nothing overlaps
    repack_efficiency: float = 0.828
    transpose_efficiency: float = 0.689
    convert_efficiency: float = 0.566
    split_efficiency: float = 0.726
    split_across_efficiency: float = 0.473  # where the operand is MN-major
    split_block_bytes_per_clock: float = 6.64  # one CTA takes whole rows, however long
    split_microseconds: float = 3.58  # of the pre-pass and the fix-up, beyond their launches
    fixup_tile_clocks: float = 104  # to find that 64×64 outputs need nothing
    partials_efficiency: float = 0.658  # they mostly stay in L2
    part_microseconds: float = 0.0177
    cache_megabytes: float = 13.1  # operands of this size are half read again by each wave
    l2_bytes_per_clock: float = 44.9  # for each SM, when all ask
    duplicate_share: float = 0.0754  # what each doubling of an operand's readers costs
    streamed_share: float = 0.0403  # where K is split, and so every reader waits for memory
    # One stage of the mainloop.
    load_bytes_per_clock: float = 66
    straddling_load: float = 0.513  # what a row across two cache lines adds, for the SM
    straddling_fetch: float = 0.811  # and for L2
    absent_row_clocks: float = 1.12  # for the TMA to fill a row past the edge with zeros
    absent_column: float = 0.731  # the same for a column, as a share of that
    promotion_clocks_per_sum: float = 0.00727
    sustained_clock: float = 1.12  # under load, as a share of the published clock
    energy_per_product: float = 0.985  # the time that the power limit allows, over the peak's
    # Over milliseconds of full load, the clock falls further.
    throttled_share: float = 0.125
    throttling_seconds: float = 0.00036
    energy_per_loaded_byte: float = 0.00023
    # The portable kernel, whose warps load and multiply in turn.
    warp_overlap: float = 12.2
    warp_shared: float = 2.13
    warp_stage_clocks: float = 6.21
    warp_latency_clocks: float = 42.6
    wide_shared: float = 2.05  # the same two for 8-byte elements, which take ordinary loads
    wide_latency_clocks: float = 275
    warp_tail_share: float = 0.515  # of all its writing, which its mainloops do not overlap
    wide_tail_share: float = 0.17  # the same for 8-byte results
    # A tile's epilogue.
    promotion_tile_clocks: float = 19.3
    tile_clocks: float = 2200  # with the wait for its first loads, which no other tile hides
    scattered_clocks_per_sum: float = 0.276
    unscaling_clocks_per_sum: float = 0.906
    tiny_microseconds: float = 0.808  # its first loads, which nothing overlaps
    tiny_clocks: float = 43.6
    tiny_clocks_per_sum: float = 0.186


@dataclass(frozen=True)
class WgmmaConstants:
    """The warp-specialised kernel's. "Lone" is for a tile that one consumer has to itself."""

    launch_clocks: float = 1620
    first_row_clocks: float = 2.44  # for each row of the first stage
    cluster_clocks: float = 108
    crowded_clocks: float = 803  # where the CTAs take over half of the SMs
    crowded_single_clocks: float = 247  # the same, where each takes half an SM
    # One stage of the mainloop. A row is 128 bytes of an operand's tile.
    mma_share: float = 1.12  # of the time at the published peak
    promotion_clocks: float = 5.22e-05  # for each accumulator
    lone_promotion_clocks: float = 0.0203
    promotion_stage_clocks: float = 110
    shared_bytes_per_clock: float = 102
    row_clocks: float = 1.56
    multicast_row_clocks: float = 0.382  # the part that a cluster's CTAs divide among them
    straddling_load: float = 0.028  # what a row across two cache lines adds
    ragged_box_straddles: float = 0.414  # their share in an MN-major B that is no whole boxes
    latency_clocks: float = 1320
    multicast_latency_clocks: float = 185
    stage_clocks: float = 186
    box_clocks: float = 9.37  # for each box of an MN-major operand
    # A tile's epilogue.
    tile_clocks: float = 1120
    row_block_clocks: float = 383
    stored_byte_clocks: float = 0.0334
    transposed_byte_clocks: float = 0.0032
    direct_clocks: float = 0.208  # for each output that the TMA cannot store
    lone_direct_clocks: float = 0.202
    unscaling_clocks: float = 0.519  # the same, more for split f32
    hidden_share: float = 0.652  # in ping-pong
    # Stream-K's fix-up, and split-K's reduction.
    fixup_clocks: float = 356
    skewed_fixup_clocks: float = 760
    peer_clocks: float = 531
    partial_clocks: float = 0.083  # for each accumulator of each peer
    early_fixup_share: float = 1.23  # where whole tiles follow
    reduction_clocks: float = 3260
    reduced_clocks: float = 0.00186  # for each partial
    # L2 and the power limit, for each SM when all are busy.
    l2_row_clocks: float = 1.9
    skewed_fetch: float = 0.596
    straddling_fetch: float = 1.42
    energy_per_product: float = 0.665
    energy_per_issued_product: float = 0.189  # padding included
    # These two are set, not fitted. A sweep's bursts are too short for the power limit, under which
    # the tiles that move the fewest bytes are fastest.
    energy_per_staged_row: float = 0.25
    energy_per_fetched_row: float = 0.35
    # Memory.
    read_efficiency: float = 0.903
    write_efficiency: float = 0.83
    straddling_write: float = 0.416
    direct_write: float = 0.0314
    tail_share: float = 0.0527
    cache_megabytes: float = 96
    duplicate_share: float = 0.206  # what each further reader of an operand costs
    skewed_share: float = 0.144
    reread_share: float = 0.256
    idle_read: float = 0.13
    rows_in_flight: float = 1480


@dataclass(frozen=True)
class DirectConstants:
    """The direct kernel's, fitted by benchmarks/direct.py."""

    launch_microseconds: float = 0.776
    # Orders of norms: over a stage's resources, an SM's work and one CTA's waits, and the chip's.
    stage_overlap: float = 7.72
    block_overlap: float = 1.5
    kernel_overlap: float = 4.38
    tail_share: float = 1.24  # what the last CTAs' writing adds, over its time at full speed
    product_share: float = 1.08  # an MMA's time, over the peak's
    load_16_clocks: float = 0.951  # for a warp to fetch one element of a fragment, by its bits
    load_32_clocks: float = 1.25
    load_64_clocks: float = 0.00694
    row_clocks: float = 2.03  # to copy 128 bytes
    stage_clocks: float = 83.2
    line_clocks: float = 2.36
    last_wave_share: float = 0.844  # of what filling it would cost
    last_turn_share: float = 0.975  # the same for an SM's last set of resident CTAs
    tile_clocks: float = 412
    sum_clocks: float = 0.0556
    # A CTA that has an SM to itself.
    lone_share: float = 0.814
    stage_latency_clocks: float = 329
    tile_latency_clocks: float = 8.42
    skewed_tile_clocks: float = 2900  # more for 16-bit operands, whose edges are slow to copy
    lone_epilogue_share: float = 1.72
    l2_bytes_per_clock: float = 26.3  # for each SM, when all ask
    read_efficiency: float = 0.662
    piece_bytes: float = 2.23  # what each row of an MN-major stage costs beyond its own
    skewed_piece_bytes: float = 123  # the same for 16-bit operands
    write_efficiency: float = 0.681
    narrow_write: float = 0.325  # what storing 16 bits at a time adds
    scattered_write_efficiency: float = 0.425  # of rows that are not aligned
    partials_efficiency: float = 0.503
    reduction_microseconds: float = 0.729
    parts_microseconds: float = 0.572  # for each 16, which are in flight together


@dataclass(frozen=True)
class DecodingConstants:
    """Those of Hopper's kernel for quantised weights, fitted by benchmarks/weight_kernels.py."""

    launch_microseconds: float = 2.52
    stage_overlap: float = 2.08
    issued_per_clock: float = 117  # instructions of an SM's threads, with two consumers on it
    lone_issued_per_clock: float = 94.7
    waiting_instructions: float = 1.92  # what a weight's waits cost, in instructions
    loaded_bytes_per_clock: float = 373  # from L2, while all SMs load
    mma_efficiency: float = 0.854
    memory_efficiency: float = 0.805
    tile_clocks: float = 324
    tma_store_clocks: float = 0.00867  # for each output
    direct_store_clocks: float = 0.4
    fixup_clocks: float = 2990
    skewed_fixup_clocks: float = 2320  # where ranges of K cross from tile to tile
    partial_clocks: float = 0.0749


@dataclass(frozen=True)
class SkinnyConstants:
    """Those of the kernel for a few tokens, fitted by the same script."""

    launch_microseconds: float = 1.34
    kernel_overlap: float = 4.06
    issued_per_clock: float = 163
    mma_efficiency: float = 0.379
    l1_bytes_per_clock: float = 64
    turn_clocks: float = 736  # of a warp's wait for its weights
    memory_efficiency: float = 0.949
    l2_byte_share: float = 0.217  # of the time that a byte takes from memory
    tile_clocks: float = 2680


FITTED = Constants()
FITTED_DECODING = DecodingConstants()
FITTED_DIRECT = DirectConstants()
FITTED_SKINNY = SkinnyConstants()
FITTED_WGMMA = WgmmaConstants()
VALIDATED_ON = ("NVIDIA H100 80GB HBM3", "NVIDIA H200")
