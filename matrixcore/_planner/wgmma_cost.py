"""The cost of the warp-specialised kernel.

Every field of its arguments may be an array, so that one call weighs hundreds of schedules.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from matrixcore._gemm.decomposition import STAGE_ELEMENTS
from matrixcore._gemm.machine import Machine
from matrixcore._gemm.recipe import Feed, Recipe
from matrixcore._gemm.schedule import TileSchedule, resident_clusters
from matrixcore._kernels.recipes import STAGE_BYTES
from matrixcore._planner.constants import FITTED_WGMMA, WgmmaConstants
from matrixcore._planner.cost_terms import fused_clocks, straddles

Number: TypeAlias = Any  # a float, or an array of them
_STREAM_K_MARGIN = 0.015  # that it must gain, since it needs a workspace


class Workload(NamedTuple):
    """A GEMM as the kernel sees it, whatever the tile."""

    batch: Number
    m: Number
    n: Number
    k_blocks: Number
    mma_clocks: Number  # for one output and one K block
    read_bytes: Number  # of each row of a stage, which slices of f32 have read more than once
    promotes: Number
    density: Number  # of A
    a_bytes: Number
    b_bytes: Number
    a_mn_major: Number
    b_mn_major: Number
    a_straddles: Number
    b_straddles: Number
    out_itemsize: Number
    out_straddles: Number
    out_transposed: Number
    stores_directly: Number
    is_sliced: Number
    fused_clocks: Number  # for each output

    @classmethod
    def of(cls, machine: Machine, tiles: TileSchedule) -> "Workload":
        problem, recipe, k = tiles.prepared.given, tiles.recipe, tiles.tile.k
        out, fusion, cut = tiles.prepared.gemm.out, tiles.prepared.gemm.fusion, recipe.decomposition
        density, element = problem.formats[0].density, STAGE_BYTES / k
        # Groups are taken to be of one size, and there are no more of them than tokens.
        count = min(problem.count, problem.n) if problem.groups else problem.count
        n = problem.n / count if problem.groups else problem.n
        fields = (
            *(count, problem.m, n, tiles.k_blocks),
            2 * k * recipe.products_per_term / machine.rate(recipe.instruction),
            STAGE_BYTES * (k * recipe.products_per_term / STAGE_ELEMENTS if cut else 1),
            *(bool(recipe.promote_every), density),
            problem.stored_elements(problem.a) * element * density * (count / problem.count),
            problem.stored_elements(problem.b) * element,
            *(not recipe.a.k_major, not recipe.b.k_major),
            *(straddles(problem.a, recipe.a), straddles(problem.b, recipe.b)),
            *(out.dtype.itemsize, straddles(out, Feed()), out.is_column_major),
            *(not tiles.uses_tma_store, bool(cut)),
            fused_clocks(fusion),
        )
        return cls._make(map(float, fields))


class Geometry(NamedTuple):
    """What a recipe chooses."""

    tile_m: Number
    tile_n: Number
    stages: Number
    pingpong: Number
    single: Number  # one consumer, in half an SM
    cluster_m: Number
    cluster_n: Number
    resident: Number  # clusters
    split_k: Number
    streamed_tiles: Number
    streaming_clusters: Number

    @classmethod
    def of(cls, recipe: Recipe, sms: int) -> "Geometry":
        tile = recipe.tile
        assert tile
        shape = tile.m, tile.n, tile.stages, tile.pingpong, tile.blocks_per_unit - 1
        resident = resident_clusters(sms, math.prod(recipe.cluster))
        return cls(*shape, *recipe.cluster, resident, recipe.split_k, *recipe.stream_k)


class Times(NamedTuple):
    """The kernel's seconds with the split-K reduction, and those of what may bind it."""

    seconds: Number
    compute: Number
    memory: Number
    latency: Number


def _fourth(x: Number) -> Number:
    x = x * x
    return x * x


def _is_some(x: Number) -> bool:
    """Whether a term that it multiplies has to be worked out."""
    return isinstance(x, np.ndarray) or x != 0


class _Schedules:
    """Clocks are one SM's, at the published peak rate.

    A new size waits for each operation on an array. So a workload's fields, which are mostly single
    numbers, are combined first.
    """

    def __init__(self, machine: Machine, w: Workload, g: Geometry, fitted: WgmmaConstants) -> None:
        self.machine, self.workload, self.geometry, self.fitted = machine, w, g, fitted
        operations: Any = (np.ceil, np.minimum, np.maximum, np.sqrt)
        if not isinstance(g.tile_m, np.ndarray):
            operations = (math.ceil, min, max, math.sqrt)  # which are far quicker on one number
        ceil, least, most, _ = self.ceil, self.least, self.most, self.sqrt = operations
        self.tiles_m, self.tiles_n = ceil(w.m / g.tile_m), ceil(w.n / g.tile_n)
        self.clusters_m = ceil(self.tiles_m / g.cluster_m)
        self.clusters_n = ceil(self.tiles_n / g.cluster_n)
        self.size, self.outputs = g.cluster_m * g.cluster_n, g.tile_m * g.tile_n
        self.results = w.m * w.n
        self.is_multicast = least(self.size - 1.0, 1.0)
        self.work = w.batch * g.split_k * self.clusters_m * self.clusters_n
        self.streamed = g.streamed_tiles / most(g.streaming_clusters, 1.0)  # for each cluster
        self.waves = ceil((self.work - g.streamed_tiles) / g.resident)
        self.ctas = least(most(self.work, g.streaming_clusters), g.resident) * self.size
        self.k_blocks = ceil(w.k_blocks / g.split_k)
        self.is_alone = g.pingpong + g.single
        self.is_streamed, self.is_split = least(g.streamed_tiles, 1.0), least(g.split_k - 1.0, 1.0)
        # Ranges of K that start at different places in each tile share little in L2.
        sharers = g.streaming_clusters / most(g.streamed_tiles, 1.0)
        self.peers = ceil(sharers)
        self.is_skewed = ceil(self.peers - sharers)
        self.skewed = self.is_skewed * g.streamed_tiles / self.work
        self.rows, self.columns = least(g.tile_m, w.m), least(g.tile_n, w.n)
        self.a_rows, self.b_rows, self.b_straddles = self.rows, self.columns, w.b_straddles
        self.is_sparse = w.density < 1
        if _is_some(self.is_sparse):
            self.a_rows = self.rows * w.density
        if _is_some(w.b_mn_major):
            # It comes in whole boxes, which start inside a cache line unless N fills them.
            padding = w.b_mn_major * (64.0 * ceil(g.tile_n / 64.0) - g.tile_n)
            self.b_rows = least(g.tile_n + padding, w.n)
            self.b_straddles = most(w.b_straddles, least(padding, fitted.ragged_box_straddles))

    def stage_clocks(self) -> Number:
        w, g, fitted = self.workload, self.geometry, self.fitted
        mma = self.outputs * (w.mma_clocks * fitted.mma_share)
        if _is_some(self.is_sparse):
            # B takes all of shared memory's bandwidth, so a sparse wgmma waits while it reads A.
            mma += g.tile_m * (32 * self.is_sparse * w.mma_clocks * fitted.mma_share)
        if _is_some(w.promotes):
            each = fitted.promotion_clocks + fitted.lone_promotion_clocks * self.is_alone
            mma += w.promotes * (self.outputs * each + fitted.promotion_stage_clocks)
        read_clocks = w.read_bytes * (w.density == 1) / 64 / fitted.shared_bytes_per_clock
        shared = g.tile_m * (g.tile_n + 64.0) * read_clocks
        load = self.a_rows * (1 + fitted.straddling_load * w.a_straddles)
        load += self.b_rows * (1 + fitted.straddling_load * self.b_straddles)
        load *= fitted.row_clocks + fitted.multicast_row_clocks / self.size
        latency = fitted.latency_clocks + fitted.multicast_latency_clocks * self.is_multicast
        floor = fitted.stage_clocks
        if _is_some(w.a_mn_major) or _is_some(w.b_mn_major):
            floor += fitted.box_clocks / 64 * (w.a_mn_major * g.tile_m + w.b_mn_major * self.b_rows)
        total = _fourth(floor) ** 2
        for clocks in (mma, shared, load, latency / (g.stages - 1.0)):
            total += _fourth(clocks * clocks)
        return total**0.125

    def epilogue_clocks(self) -> Number:
        w, g, fitted = self.workload, self.geometry, self.fitted
        stored = fitted.stored_byte_clocks + fitted.transposed_byte_clocks * w.out_transposed
        each = self.most(w.out_itemsize, 4.0 * self.is_split) * stored
        if _is_some(w.stores_directly) or _is_some(w.fused_clocks):
            direct = fitted.direct_clocks + fitted.unscaling_clocks * w.is_sliced
            direct += fitted.lone_direct_clocks * self.is_alone
            each += (direct * w.stores_directly + w.fused_clocks) * (1.0 - self.is_split)
        # A consumer that is alone has twice the blocks of 64 rows.
        blocks = g.tile_m * (1.0 + self.is_alone) * (fitted.row_block_clocks / 128)
        return fitted.tile_clocks + blocks + each * self.ceil(self.rows / 64.0) * 64.0 * g.tile_n

    def sm_clocks(self) -> tuple[Number, Number]:
        """The busiest SM's up to its last mainloop's end, and after it."""
        g, fitted = self.geometry, self.fitted
        loop, epilogue = self.k_blocks * self.stage_clocks(), self.epilogue_clocks()
        # In ping-pong one consumer's mainloop hides the other's epilogue.
        hidden = g.pingpong * (epilogue + self.least(epilogue, loop)) * (fitted.hidden_share / 2)
        further = self.waves + self.ceil(self.streamed) - 1.0
        partial = self.rows * g.tile_n * fitted.partial_clocks
        fixup = (partial + fitted.peer_clocks) * self.peers + fitted.fixup_clocks * self.is_streamed
        fixup += fitted.skewed_fixup_clocks * self.is_skewed
        busy = (self.waves + self.streamed) * loop + further * (epilogue - hidden)
        early = fixup * self.least(self.waves, 1.0)
        return busy + early * fitted.early_fixup_share, epilogue + (fixup - early)

    def chip_clocks(self) -> tuple[Number, Number]:
        """What L2 and the power limit allow, which idle SMs do not change."""
        w, g, fitted = self.workload, self.geometry, self.fitted
        steps = w.batch * w.k_blocks / self.machine.units
        a_rows = w.m * (steps * w.density * (1 + fitted.straddling_fetch * w.a_straddles))
        b_rows = w.n * (steps * (1 + fitted.straddling_fetch * self.b_straddles))
        if _is_some(w.b_mn_major):
            b_rows *= self.b_rows / self.columns
        fetched = a_rows * self.clusters_n + b_rows * self.clusters_m
        each = self.outputs * (steps * w.mma_clocks * fitted.energy_per_issued_product)
        each += (g.tile_m + g.tile_n) * (steps * fitted.energy_per_staged_row)
        energy = self.results * (steps * w.mma_clocks * fitted.energy_per_product)
        energy += self.tiles_m * self.tiles_n * each + fetched * fitted.energy_per_fetched_row
        row_clocks = fitted.l2_row_clocks + fitted.l2_row_clocks * fitted.skewed_fetch * self.skewed
        return fetched * row_clocks, energy

    def memory_clocks(self) -> tuple[Number, Number]:
        """For reading the operands, and for writing the result."""
        w, g, fitted, least = self.workload, self.geometry, self.fitted, self.least
        once = w.a_bytes + w.b_bytes
        again = w.a_bytes * least(self.clusters_n, 4.0) + w.b_bytes * least(self.clusters_m, 4.0)
        # The larger the operands, the less of them L2 keeps for a later wave or a skewed range.
        missed = once / (once + w.batch * fitted.cache_megabytes * 1e6)
        side = self.sqrt(float(self.machine.units) * self.outputs)
        by_waves = self.work / g.resident * (least(side, w.m) + least(side, w.n)) * self.k_blocks
        share = fitted.duplicate_share + fitted.skewed_share * missed * self.skewed
        reread = self.most(by_waves * float(STAGE_BYTES) - once, 0.0)
        read = once + (again - once) * share + reread * (missed * fitted.reread_share)
        # Few CTAs with few bytes in flight cannot fill the memory's queues.
        rows = self.a_rows / g.cluster_n + self.b_rows / g.cluster_m
        per_byte = self.machine.hertz / self.machine.bytes_per_second
        reading = per_byte / fitted.read_efficiency
        reading += reading * fitted.rows_in_flight / (self.ctas * g.stages * rows)
        # Nor does memory run at full speed through a wave that leaves SMs idle.
        busy = self.work * self.size / (self.waves + self.streamed)
        reading *= 1 + fitted.idle_read - busy * (fitted.idle_read / self.machine.units)
        writing = 1 + fitted.straddling_write * w.out_straddles
        writing += fitted.direct_write * w.stores_directly
        writing *= w.batch * w.out_itemsize * per_byte / fitted.write_efficiency
        return read * reading, self.results * writing

    def fixed_clocks(self) -> Number:
        """The launch, the pipeline's first fill, and the split-K reduction."""
        w, g, fitted = self.workload, self.geometry, self.fitted
        clocks = fitted.launch_clocks + fitted.first_row_clocks * (self.a_rows + self.b_rows)
        clocks += fitted.cluster_clocks * self.is_multicast
        # Under PDL a kernel starts beside the one before only where that leaves room.
        saved = (fitted.crowded_clocks - fitted.crowded_single_clocks) * g.single
        clocks += (self.ctas > self.machine.units / 2) * (fitted.crowded_clocks - saved)
        partials = self.results * (w.batch * fitted.reduced_clocks)
        return clocks + self.is_split * (fitted.reduction_clocks + g.split_k * partials)


def wgmma_times(
    machine: Machine, workload: Workload, geometry: Geometry, fitted: WgmmaConstants = FITTED_WGMMA
) -> Times:
    schedules = _Schedules(machine, workload, geometry, fitted)
    (busy, tail), (cache, power) = schedules.sm_clocks(), schedules.chip_clocks()
    (reading, writing), fixed = schedules.memory_clocks(), schedules.fixed_clocks()
    most, sqrt, second = schedules.most, schedules.sqrt, 1 / machine.hertz
    # Nothing overlaps a part of the last wave's writing.
    unhidden, memory = writing * fitted.tail_share / most(schedules.waves, 1.0), reading + writing
    # The slowest resource decides: by a norm of order 8 between the first two, and else of 4.
    compute = sqrt(_fourth(busy * busy) + _fourth(power * power))
    overlapped = sqrt(sqrt(compute + _fourth(memory - unhidden) + _fourth(cache)))
    clocks = fixed + overlapped + sqrt(sqrt(_fourth(tail) + _fourth(unhidden)))
    seconds = clocks * (second + second * _STREAM_K_MARGIN * schedules.is_streamed)
    parts = most(busy, power), most(memory, cache), fixed + tail
    return Times(seconds, *[each * second for each in parts])
