"""The cost model: how long a recipe takes, from the table's facts and a few fitted constants."""

import math
from typing import Literal, NamedTuple

from matrixcore._dtypes import DType, fed_bits
from matrixcore._gemm.decomposition import STAGE_ELEMENTS
from matrixcore._gemm.machine import Machine, machine_of
from matrixcore._gemm.preparation import Copy
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.recipe import Feed, Recipe
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._planner.constants import (
    FITTED,
    FITTED_DECODING,
    FITTED_DIRECT,
    FITTED_SKINNY,
    Constants,
)
from matrixcore._planner.cost_terms import fused_clocks, norm, straddles
from matrixcore._planner.decoding_cost import decoding_times
from matrixcore._planner.direct_cost import direct_times
from matrixcore._planner.skinny_cost import skinny_times
from matrixcore._planner.tcgen05_cost import tcgen05_times
from matrixcore._planner.wgmma_cost import Geometry, Times, Workload, wgmma_times
from matrixcore._runtime.registry import backend_of
from matrixcore._table.devices import Device
from matrixcore._util import ceil_div, round_up

Bound = Literal["compute", "memory", "latency"]
_DECODING_CLOCKS_PER_WEIGHT = 0.07  # from the times of benchmarks/weight_kernels.py; not fitted


class Estimate(NamedTuple):
    seconds: float
    bound: Bound


class _Gemm:
    """The cost of each part of a tile schedule."""

    def __init__(self, machine: Machine, tiles: TileSchedule, constants: Constants) -> None:
        problem, recipe, tile = tiles.prepared.given, tiles.recipe, tiles.tile
        self.machine, self.problem, self.recipe, self.tile = machine, problem, recipe, tile
        self.schedule, self.constants, self.cut = tiles, constants, recipe.decomposition
        self.a, self.b, self.m, self.n = problem.a, problem.b, problem.m, problem.n
        element = fed_bits(recipe.instruction.a) / 8 if recipe.instruction else 4
        if recipe.route.block_format:
            element = problem.types.a.bits / 8
        self.fed_bytes = element * (STAGE_ELEMENTS // self.cut.values_per_stage if self.cut else 1)
        self.row_bytes = tile.k * self.fed_bytes
        self.down, self.across, self.tiles = tiles.tiles_m, tiles.tiles_n, tiles.work_tiles
        self.waves, self.stages = tiles.waves, tiles.k_blocks_per_split
        self.a_share, self.decodes = problem.formats[0].density, bool(tiles.gemm.b.quantized)
        layout = tiles.gemm.b.quantized
        self.b_share = layout.matrix_bytes / max(layout.n * layout.k, 1) / element if layout else 1
        # Groups are taken to be of one size.
        axis = problem.groups and problem.groups.axis
        self.row_groups = problem.count if axis == "m" else 1
        self.stages = ceil_div(self.stages, problem.count if axis == "k" else 1)
        products = tile.m * tile.n * tile.k * recipe.products_per_term
        self.arithmetic_clocks = 2 * products / machine.rate(recipe.instruction)
        # An MN-major operand comes in whole cache lines.
        self.loaded_n = tile.n if recipe.b.k_major else round_up(tile.n, min(tile.n, 64))
        self.fetched_bytes = self.row_bytes * (
            min(tile.m, self.m) * self.a_share + min(self.loaded_n, self.n) * self.b_share
        )
        read = tiles.gemm if problem.needs_block_format else problem  # whose strides are real
        sides = ((read.a, recipe.a, tile.m), (read.b, recipe.b, tile.n))
        self.straddling = sum(straddles(*side) for side in sides) / 2
        self.fetched_bytes *= 1 + constants.straddling_fetch * self.straddling

    def loading_clocks(self) -> float:
        """For one stage. A tile that overhangs the edge is slower, and one wave waits for it."""
        tile, recipe, fitted = self.tile, self.recipe, self.constants
        sides = ((self.m, tile.m, self.down, recipe.a), (self.n, tile.n, self.across, recipe.b))
        rows, absent = float(self.loaded_n - tile.n), 0.0
        for size, extent, count, feed in sides:
            if size < extent and feed.k_major:
                rows += size
                continue
            rows += extent
            share = max(1 / count, 1 / self.waves) * (1 if feed.k_major else fitted.absent_column)
            absent += (count * extent - size) * share
        rows -= min(tile.m, self.m) * (1 - self.a_share) + min(tile.n, self.n) * (1 - self.b_share)
        clocks = rows * self.row_bytes / fitted.load_bytes_per_clock
        return (
            clocks * (1 + fitted.straddling_load * self.straddling)
            + absent * fitted.absent_row_clocks
        )

    def stage_clocks(self) -> float:
        tile, recipe, fitted = self.tile, self.recipe, self.constants
        read_bytes = 2 * tile.k * recipe.products_per_term if self.cut else self.row_bytes
        promotion = tile.m * tile.n * fitted.promotion_clocks_per_sum * bool(recipe.promote_every)
        arithmetic = self.arithmetic_clocks + promotion
        loading = self.loading_clocks()
        shared = (tile.m * tile.warps_n + tile.n * tile.warps_m) * read_bytes / 128
        is_wide = self.fed_bytes == 8 and not self.cut
        shared *= fitted.wide_shared if is_wide else fitted.warp_shared
        shared += tile.n * tile.k * _DECODING_CLOCKS_PER_WEIGHT * self.decodes
        issuing = norm(fitted.warp_overlap, arithmetic, shared)
        # CTAs that share an SM fill each other's waits.
        waiting = fitted.wide_latency_clocks if is_wide else fitted.warp_latency_clocks
        waiting /= min(self.waves, tile.blocks_per_unit) ** 2
        return norm(fitted.stage_overlap, issuing + fitted.warp_stage_clocks + waiting, loading)

    def epilogue_clocks(self) -> float:
        tile, recipe, fitted = self.tile, self.recipe, self.constants
        epilogue = self.schedule.gemm.fusion
        fixed = fitted.tile_clocks + fitted.promotion_tile_clocks * bool(recipe.promote_every)
        fixed += tile.m * tile.n * fused_clocks(epilogue)
        sums = min(tile.m, round_up(self.m, 64)) * min(round_up(tile.n, 32), round_up(self.n, 32))
        each = fitted.scattered_clocks_per_sum + fitted.unscaling_clocks_per_sum * bool(self.cut)
        return fixed + sums * each

    def compute_seconds(self) -> float:
        tile, fitted = self.tile, self.constants
        hertz = self.machine.hertz * fitted.sustained_clock
        if self.schedule.mainloop == "single-stage":
            each = fitted.tiny_clocks + tile.m * tile.n * fitted.tiny_clocks_per_sum
            return self.waves * each / hertz
        loop, epilogue = self.stages * self.stage_clocks(), self.epilogue_clocks()
        return self.waves * (loop + epilogue / min(self.waves, tile.blocks_per_unit)) / hertz

    def chip_seconds(self) -> tuple[float, float]:
        """What the L2 cache and the power limit allow, which idle SMs do not change."""
        fitted = self.constants
        steps = self.tiles * self.stages / self.machine.units / self.machine.hertz
        energy = self.arithmetic_clocks * fitted.energy_per_product
        energy += self.fetched_bytes * fitted.energy_per_loaded_byte
        return steps * self.fetched_bytes / fitted.l2_bytes_per_clock, steps * energy

    def reading_seconds(self) -> float:
        problem, tile, fitted = self.problem, self.tile, self.constants
        a, b = (problem.stored_elements(each) * self.fed_bytes for each in (self.a, self.b))
        a *= self.a_share
        b *= self.b_share * min(1, self.m / self.row_groups)  # an empty group's is not read
        share = fitted.streamed_share if self.recipe.split_k > 1 else fitted.duplicate_share
        readers = ((a, self.across), (b, ceil_div(self.down, self.row_groups)))
        read = sum(size * (1 + share * math.log2(min(tiles, 4))) for size, tiles in readers)
        if self.down * self.across > self.machine.units and not problem.convolution:
            side = math.sqrt(self.machine.units * tile.m * tile.n)
            again = (
                self.waves * (min(side, self.m) + min(side, self.n)) * problem.k * self.fed_bytes
            )
            one = (self.m + self.n) * problem.k * self.fed_bytes / 1e6
            read += max(again - read, 0) * one / (one + fitted.cache_megabytes)
        return read / fitted.read_efficiency / self.machine.bytes_per_second

    def writing_seconds(self) -> float:
        out, fitted = self.problem.out, self.constants
        is_aligned = out.has_aligned_rows() or out.transposed().has_aligned_rows()
        efficiency = fitted.write_efficiency if is_aligned else fitted.scattered_write_efficiency
        efficiency /= 1 + fitted.straddling_write * is_aligned * straddles(out, Feed())
        written = self.problem.stored_elements(out) * out.dtype.itemsize
        return written / efficiency / self.machine.bytes_per_second

    def _copy_bytes(self, copy: Copy) -> float:
        """What a copy costs, in bytes at the full bandwidth."""
        source, target, fitted = copy.source, copy.target, self.constants
        efficiency = fitted.convert_efficiency if copy.via else fitted.repack_efficiency
        if source.is_column_major and not copy.via:
            efficiency = fitted.transpose_efficiency
        elements = target.stored_matrices(copy.batch) * target.rows * target.columns
        return elements * (source.element_bits + target.element_bits) / 8 / efficiency

    def _slicing_seconds(self) -> float:
        fitted, prepared = self.constants, self.schedule.prepared
        sources = [each.source for each in prepared.slicing]
        moved = sum(
            prepared.problem.stored_elements(each)
            * (each.dtype.itemsize + self.fed_bytes)
            / (fitted.split_across_efficiency if each.is_column_major else fitted.split_efficiency)
            for each in sources
        )
        lines = 16 if any(each.is_column_major for each in sources) else 2
        clocks = 4 * lines * self.problem.k / fitted.split_block_bytes_per_clock
        return norm(2, moved / self.machine.bytes_per_second, clocks / self.machine.hertz)

    def copying_seconds(self) -> float:
        prepared = self.schedule.prepared
        passes = sum(map(bool, (prepared.before, prepared.slicing, prepared.after)))
        moved = sum(map(self._copy_bytes, prepared.before + prepared.after))
        seconds = passes * self.constants.further_launch_microseconds / 1e6
        seconds += moved / self.machine.bytes_per_second
        return seconds + (self._slicing_seconds() if prepared.slicing else 0)

    def fixup_seconds(self) -> float:
        """For split f32."""
        if not self.cut:
            return 0
        tiles, fitted = self.problem.count * self.m * self.n / 64**2, self.constants
        seconds = tiles * fitted.fixup_tile_clocks / self.machine.units / self.machine.hertz
        return seconds + (fitted.further_launch_microseconds + fitted.split_microseconds) / 1e6

    def gate_seconds(self) -> float:
        """For a gate that is a pass of its own. With split-K the reduction applies it."""
        if not self.schedule.prepared.gated or self.recipe.split_k > 1:
            return 0
        moved = 2 * 4 * self.problem.count * self.m * self.n / self.constants.partials_efficiency
        seconds = moved / self.machine.bytes_per_second
        return seconds + self.constants.further_launch_microseconds / 1e6

    def reduction_seconds(self) -> float:
        parts, fitted = self.recipe.split_k, self.constants
        if parts == 1:
            return 0
        partials = self.problem.count * self.m * self.n * parts * 4
        seconds = partials / fitted.partials_efficiency / self.machine.bytes_per_second
        return (
            seconds + (fitted.further_launch_microseconds + parts * fitted.part_microseconds) / 1e6
        )

    def times(self) -> Times:
        fitted, writing = self.constants, self.writing_seconds()
        tail = fitted.tail_share * writing / self.waves
        if self.schedule.mainloop == "multistage":
            is_wide = self.schedule.gemm.out.dtype.itemsize == 8
            tail = writing * (fitted.wide_tail_share if is_wide else fitted.warp_tail_share)
        compute, memory = self.compute_seconds(), self.reading_seconds() + max(writing - tail, 0)
        cache, power = self.chip_seconds()
        fixed = fitted.launch_microseconds
        if self.schedule.mainloop == "single-stage":
            fixed += fitted.tiny_microseconds
        if 2 * self.tiles > self.machine.units:
            fixed += fitted.crowded_microseconds
            fixed += fitted.crowded_split_microseconds * (self.recipe.split_k > 1)
        after = tail + self.reduction_seconds()
        seconds = fixed / 1e6 + norm(fitted.kernel_overlap, compute, memory, cache, power) + after
        return Times(seconds, max(compute, power), max(memory, cache) + after, fixed / 1e6)


def copying_seconds(device: Device, tiles: TileSchedule) -> float:
    """The part of the estimate that converts, repacks or transposes arrays."""
    return _Gemm(machine_of(device), tiles, FITTED).copying_seconds()


def estimate(
    device: Device, problem: Problem, recipe: Recipe, constants: Constants = FITTED
) -> Estimate:
    machine = machine_of(device)
    if recipe.tile is None or problem.is_empty:
        operations = 2 * problem.count * problem.m * problem.n * problem.k
        rate = machine.rate(recipe.instruction) * machine.units * machine.hertz
        return Estimate(operations / rate, "compute")
    tiles = backend_of(device).tile_schedule(device, problem, recipe)
    if tiles.mainloop == "direct":
        times = direct_times(machine, tiles, FITTED_DIRECT)
    elif tiles.mainloop == "skinny":
        times = skinny_times(machine, tiles, FITTED_SKINNY)
    elif recipe.instruction and recipe.instruction.family == "tcgen05":
        times = tcgen05_times(machine, tiles)
    elif tiles.mainloop == "warp-specialised" and tiles.gemm.a.quantized:
        times = decoding_times(machine, tiles, FITTED_DECODING)
    elif tiles.mainloop == "warp-specialised":
        geometry = Geometry.of(recipe, machine.units)
        times = wgmma_times(machine, Workload.of(machine, tiles), geometry)
    else:
        times = _Gemm(machine, tiles, constants).times()
    around, prepared = 0.0, tiles.prepared
    if prepared.before or prepared.slicing or prepared.after or prepared.gated:
        passes = _Gemm(machine, tiles, constants)
        around = passes.copying_seconds() + passes.fixup_seconds() + passes.gate_seconds()
    seconds = times.seconds + around
    # The direct kernel's constants were fitted without this term, and f64 does not slow the clock.
    if tiles.mainloop != "direct" and tiles.gemm.types.a is not DType.F64:
        brevity = (constants.throttling_seconds / seconds) ** 4
        seconds *= 1 + constants.throttled_share / (1 + brevity)
    parts: dict[Bound, float] = {
        "compute": times.compute,
        "memory": times.memory + around,
        "latency": times.latency,
    }
    return Estimate(seconds, max(parts, key=parts.__getitem__))
