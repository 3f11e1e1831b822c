"""The launch of the kernel: its tensor maps, shared memory and grid."""

from matrixcore.backend import Operand, QuantizedLayout, Step, TileSchedule
from matrixcore.backend._toolkit import (
    RUN,
    STAGE_BYTES,
    TYPE_CODES,
    Address,
    Architecture,
    Divisor,
    EpilogueParams,
    SectionName,
    WeightParams,
    grouped_description,
)
from matrixcore_backends.cuda.hopper import grouped, launches
from matrixcore_backends.cuda.hopper.decoding.sources import (
    DecodingParams,
    StageParams,
    kernel,
    may_run_single,
)
from matrixcore_backends.cuda.hopper.decoding.stages import (
    CODE_ROW_BYTES,
    SCALE_BOX_ROWS,
    TOKEN_BOX_K,
    Stage,
    columns_per_scale,
)
from matrixcore_backends.cuda.hopper.shared_memory import STAGING_AT, STAGING_BYTES
from matrixcore_backends.cuda.hopper.sources import CtaParams
from matrixcore_backends.cuda.tma import TensorMapSpec

_WARPGROUP_THREADS = 128


def _section_map(
    weights: Operand, count: int, name: SectionName, box_columns: int, box_rows: int
) -> TensorMapSpec | None:
    assert weights.quantized
    if not (section := weights.quantized.sections.get(name)):
        return None
    size, step = section.dtype.itemsize, weights.batch_strides[1]
    address = Address(weights.buffer, weights.offset + section.offset)
    sizes = section.pitch, section.rows, count if step else 1, 1
    strides, box = (section.pitch * size, step or 16, 16), (box_columns * size, box_rows)
    swizzle = CODE_ROW_BYTES if name == "codes" else 0
    return TensorMapSpec(address, size, sizes, strides, *box, False, swizzle_bytes=swizzle)


def _cta_params(arch: Architecture, tiles: TileSchedule, stage: Stage) -> tuple[CtaParams, int]:
    """With the bytes of shared memory. A direct store needs both staging buffers."""
    tile = tiles.tile
    buffers = 1 if tiles.uses_tma_store and stage.most(arch, 2) < tile.stages else 2
    stages, staging = min(tile.stages, stage.most(arch, buffers)), tile.warps_m * STAGING_BYTES
    stages_at = STAGING_AT + buffers * staging
    ring = stages, Divisor.of(stages), stages_at, stage.size // 16
    cta = CtaParams(
        tile.m, tile.n, False, *ring, stage.codes_at, 0, (buffers - 1) * staging, 0, 0, 1
    )
    return cta, stages_at + stages * stage.size


def _stage_params(layout: QuantizedLayout, tiles: TileSchedule, stage: Stage) -> StageParams:
    tile, runs = tiles.tile, columns_per_scale(layout) // RUN
    token_bytes = tile.k // TOKEN_BOX_K * min(tile.n, tiles.gemm.n) * STAGE_BYTES
    return StageParams(
        *(stage.scales, stage.zeros, TYPE_CODES[layout.scale], runs.bit_length() - 1),
        *(stage.weight_bytes, token_bytes, tile.n * STAGE_BYTES, launches.EVICT_NORMALLY),
        tiles.gemm.reproducible,
    )


def launch(arch: Architecture, tiles: TileSchedule, epilogue: EpilogueParams) -> Step:
    tile, gemm, row, layout = (
        tiles.tile,
        tiles.gemm,
        tiles.recipe.instruction,
        tiles.gemm.a.quantized,
    )
    assert row
    assert layout
    stage, half = Stage.of(layout, tile.m, tile.n), tile.m // 2
    cta, shared_bytes = _cta_params(arch, tiles, stage)
    codes = _section_map(gemm.a, gemm.count, "codes", CODE_ROW_BYTES, half)
    scales = _section_map(gemm.a, gemm.count, "scales", SCALE_BOX_ROWS, stage.groups)
    zeros = _section_map(gemm.a, gemm.count, "zeros", SCALE_BOX_ROWS, stage.groups)
    tokens = TensorMapSpec.of(gemm.b.transposed(), gemm.batch, STAGE_BYTES, min(tile.n, gemm.n))
    values = launches.common_params(tiles, cta, epilogue, ((codes, scales), (tokens, zeros)))
    values += grouped.own_params(tiles, epilogue)
    values += WeightParams.of(layout), _stage_params(layout, tiles, stage)
    ctas = min(tiles.sms, tiles.work_tiles) if gemm.groups else tiles.ctas
    warpgroups = 2 * tile.warps_m if may_run_single(row.shape[1]) else 1 + tile.warps_m
    grid = ctas, warpgroups * _WARPGROUP_THREADS, shared_bytes, 1
    return Step(
        grouped_description(tiles), kernel(row, layout.code), *grid, DecodingParams(*values)
    )
