"""The direct GEMM kernel, which reads operands where they lie, and the fix-ups on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from matrixcore._dtypes import DType
from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.preparation import Prepared, has_contiguous_axis
from matrixcore._gemm.problem import Operand, Problem, Types
from matrixcore._gemm.recipe import Feed, Kernel, Recipe, Route, Step, Tile
from matrixcore._gemm.routes import f32_widener, splits_f32
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._kernels import split_k
from matrixcore._kernels.atoms import MmaAtom, atom_source
from matrixcore._kernels.family import KernelFamily
from matrixcore._kernels.params import EpilogueParams, TensorRef, TileSchedulerParams
from matrixcore._kernels.portable import Portable, spreading_bytes
from matrixcore._kernels.recipes import STAGE_BYTES, stage_k, wave_splits
from matrixcore._kernels.sources import assemble, constants
from matrixcore._kernels.structs import I32
from matrixcore._table import Architecture, Instruction
from matrixcore._table.devices import Device, architecture_of, dense_instructions
from matrixcore._util import ceil_div

_STORED = {2: "u16", 4: "float", 8: "double"}
# By the element's size, the bytes after a K-major and an MN-major row of a stage. They hold any
# skew of the row, and spread a fragment over the banks.
_PADDINGS = {2: (16, 16), 4: (16, 32), 8: (32, 32)}
# What one copy moves. Single elements need no skew, which costs bank conflicts and instructions.
_CHUNK_BYTES = {2: 16, 4: 4, 8: 8}  # no asynchronous copy is as small as 2
_REPAYS_A_PASS = 1024  # M, N and K from which a pass over the operands costs little
_MOST_SINGLY = 16  # rejected outputs of a tile; with more, the whole tile is the quicker way
_REJECTED_BYTES = 768


class _Shape(NamedTuple):
    m: int
    n: int
    stages: int
    warps_m: int
    warps_n: int
    blocks_per_unit: int

    def tile(self, arch: Architecture, stored: DType) -> Tile:
        """With no CTAs for an SM if it does not fit."""
        tile = Tile(k=stage_k(stored), **self._asdict())
        fitting = arch.shared_bytes // _pipeline_bytes(tile, stored)
        return replace(tile, blocks_per_unit=min(tile.blocks_per_unit, fitting))


_SQUARE = _Shape(64, 64, 3, 2, 2, 3)
_SMALL_SHAPES = (_Shape(32, 32, 4, 2, 2, 4), _Shape(64, 32, 4, 2, 2, 3))
_WIDE_TYPES_SHAPES = (*_SMALL_SHAPES, _Shape(64, 16, 4, 4, 1, 4), _SQUARE)
# By the element's size.
_SHAPES = {
    2: (*_SMALL_SHAPES, _SQUARE._replace(blocks_per_unit=4), _Shape(128, 64, 4, 4, 2, 2)),
    4: _WIDE_TYPES_SHAPES,
    8: _WIDE_TYPES_SHAPES,
}


@dataclass(frozen=True)
class DirectParams:
    a: TensorRef  # MN × K
    b: TensorRef
    epilogue: EpilogueParams
    scheduler: TileSchedulerParams
    k: I32

    @classmethod
    def of(cls, tiles: TileSchedule, epilogue: EpilogueParams) -> "DirectParams":
        gemm = tiles.gemm
        a, b = _lines(gemm.a), _lines(gemm.b.transposed())
        return cls(a, b, epilogue, TileSchedulerParams.of(tiles), gemm.k)


def _lines(operand: Operand) -> TensorRef:
    """The kernel knows a K-major operand by its stride along K, which is 0 where K is 1."""
    return TensorRef.of(replace(operand, column_stride=1) if operand.columns == 1 else operand)


@lru_cache(maxsize=64)
def _instructions(arch: Architecture) -> dict[DType, Instruction]:
    """What the kernel multiplies each type with."""
    found = {DType.F32: row} if (row := f32_widener(arch)) else {}
    for row in arch.instructions:
        is_16_bit = (row.shape, row.a.bits, row.acc) == ((16, 8, 16), 16, DType.F32)
        is_plain = row.family == "mma" and row.native and not row.sparse
        if is_plain and (is_16_bit or row.a is DType.F64):
            found.setdefault(row.a, row)
    return found


@lru_cache(maxsize=64)
def _tiles(arch: Architecture, stored: DType) -> list[Tile]:
    tiles = (shape.tile(arch, stored) for shape in _SHAPES[stored.itemsize])
    return [tile for tile in tiles if tile.blocks_per_unit]


def _is_throttled(device: Device, row: Instruction) -> bool:
    """Whether this card runs the instruction more slowly than its SIMT cores run f32."""
    rates = (each.rate for each in dense_instructions(device) if each.name == row.name)
    return any(rate and rate < machine_of(device).rate(None) for rate in rates)


def _may_pay(problem: Problem) -> bool:
    """Whether it is worth weighing against the kernels that need aligned rows, or slices."""
    if problem.types.a.bits == 16 and all(map(_is_aligned, (problem.a, problem.b))):
        return False
    return min(problem.m, problem.n, problem.k) < _REPAYS_A_PASS


def _feed(lines: Operand) -> Feed:
    if not has_contiguous_axis(lines):
        return Feed("repack")
    return Feed(k_major=lines.column_stride == 1 or lines.columns == 1)


def _split_counts(problem: Problem, tile: Tile, units: int) -> list[int]:
    """Those that give each SM a few CTAs. Empty if a small tile has nothing to offer."""
    tiles = problem.count * ceil_div(problem.m, tile.m) * ceil_div(problem.n, tile.n)
    if tile.n < _SQUARE.n and tiles > 16 * units and min(problem.m, problem.n) > 4 * tile.n:
        return []
    stages = ceil_div(problem.k, tile.k)
    wanted = [units * blocks // tiles for blocks in (1, 2, tile.blocks_per_unit, 6)]
    wanted += wave_splits(tiles, stages, units * tile.blocks_per_unit)
    counts = {ceil_div(stages, ceil_div(stages, parts)) for parts in wanted if parts}
    return sorted(counts | {1})


class Direct(KernelFamily):
    """It uses the portable kernel's atoms."""

    name = "direct"

    def __init__(self, portable: Portable) -> None:
        self._portable = portable

    def plans(self, device: Device, problem: Problem, route: Route) -> list[Recipe]:
        stored, asked = problem.types.a, route.instruction
        row = _instructions(architecture_of(device)).get(stored)
        if not (row and asked and problem.k) or problem.is_empty:
            return []
        # Whether it pays depends on M and N, and so would the bits.
        if problem.reproducible or problem.convolution or problem.has_block_scales:
            return []
        if any(x.dtype != stored or x.encoding != "plain" for x in (problem.a, problem.b)):
            return []
        if route.kind == "split" and asked.family == row.family and not route.pinned_width:
            if _is_throttled(device, row):
                return []
            route = Route("widened", row)
        elif route.kind != "native" or asked.name != row.name:
            return []
        if not _may_pay(problem):
            return []
        recipes, units = [], machine_of(device).units
        for tile in _tiles(architecture_of(device), stored):
            swapped = tile.n < tile.m and problem.m < problem.n
            oriented = problem.transposed() if swapped else problem
            feeds = _feed(oriented.a), _feed(oriented.b.transposed())
            recipes += [
                Recipe(self.name, route, tile, swapped, *feeds, split_k=parts)
                for parts in _split_counts(oriented, tile, units)
            ]
        return recipes

    def tile_schedule(self, problem: Problem, recipe: Recipe, sms: int) -> TileSchedule:
        return TileSchedule.of(problem, recipe, sms, "direct")

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        for stored, row in _instructions(arch).items():
            for tile in _tiles(arch, stored):
                yield _kernel(self._portable, arch, row, stored, tile), row
        if f32_widener(arch):
            yield split_k.reduce_kernel(self._portable.folder, DType.F64, DType.F32), None

    def launch(self, arch: Architecture, tiles: TileSchedule, epilogue: EpilogueParams) -> Step:
        tile, stored = tiles.tile, tiles.gemm.types.a
        return Step(
            f"multiply: {tiles.recipe}",
            _kernel(self._portable, arch, tiles.recipe.instruction, stored, tile),
            tiles.ctas,
            tile.warps_m * tile.warps_n * arch.lanes,
            spreading_bytes(arch, tiles, _pipeline_bytes(tile, stored)),
            arguments=DirectParams.of(tiles, epilogue),
        )


class Fixup:
    """On the f64 MMA where that is fast, and otherwise on SIMT cores."""

    def __init__(self, portable: Portable) -> None:
        self._portable, self.folder = portable, portable.folder

    def instruction(self, arch: Architecture) -> Instruction | None:
        return f32_widener(arch)

    def _tile(self, arch: Architecture, stored: DType) -> Tile:
        shape = _SQUARE if f32_widener(arch) else _SQUARE._replace(stages=2, blocks_per_unit=2)
        return shape.tile(arch, stored)

    def config(self, arch: Architecture, stored: DType) -> str:
        """What a fix-up's source needs, for operands of f32 or f64."""
        row, tile = f32_widener(arch), self._tile(arch, stored)
        sizes = {"kMostSingly": _MOST_SINGLY, "kRejectedBytes": _REJECTED_BYTES}
        return _config(self._portable, arch, row, stored, tile)[0] + constants(sizes)

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        if splits_f32(arch):
            yield _split_f32_fixup(self, arch), f32_widener(arch)

    def step(
        self, arch: Architecture, prepared: Prepared, problem: Problem, sms: int,
        epilogue: EpilogueParams,
    ) -> Step:  # fmt: skip
        """A fix-up's launch over `problem`, which is `prepared`'s or a part, less its kernel."""
        tile = self._tile(arch, problem.types.a)
        down, across = ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n)
        stages = ceil_div(problem.k, tile.k)
        tiles = TileSchedule(
            *(Recipe(Direct.name, Route("vector"), tile), tile, prepared, problem, 0),
            *(down, across, stages, stages, problem.count * down * across, sms),
            *("direct", False),
        )
        return Step(
            "",
            None,
            tiles.ctas,
            tile.warps_m * tile.warps_n * arch.lanes,
            _pipeline_bytes(tile, problem.types.a) + _REJECTED_BYTES,
            arguments=DirectParams.of(tiles, epilogue),
        )

    def launch(self, arch: Architecture, split: TileSchedule, epilogue: EpilogueParams) -> Step:
        how = "in f64" if f32_widener(arch) else "on ordinary cores"
        return replace(
            self.step(arch, split.prepared, split.prepared.problem, split.sms, epilogue),
            description=f"recompute, {how}, any results for which f16 pieces were too coarse",
            kernel=_split_f32_fixup(self, arch),
        )


@lru_cache(maxsize=64)
def _split_f32_fixup(fixup: Fixup, arch: Architecture) -> Kernel:
    config = fixup.config(arch, DType.F32)
    return assemble(fixup.folder, "split_f32_fixup.cu", "mc_patch", DirectParams, config)


def _is_aligned(operand: Operand) -> bool:
    return operand.has_aligned_rows() or operand.transposed().has_aligned_rows()


def _pipeline_bytes(tile: Tile, stored: DType) -> int:
    along_k, along_mn = _PADDINGS[stored.itemsize]
    padding = sum(max(lines * along_k, tile.k * along_mn) for lines in (tile.m, tile.n))
    return tile.stages * ((tile.m + tile.n) * STAGE_BYTES + padding)


def _config(
    portable: Portable, arch: Architecture, row: Instruction | None, stored: DType, tile: Tile
) -> tuple[str, str]:
    """With its atom's label."""
    types = Types(stored, stored, stored)
    atom = portable.atom(arch, row, (True, True)) if row else portable.simt_atom(arch, types)
    assert isinstance(atom, MmaAtom)
    values = {
        "kTileM": tile.m,
        "kTileN": tile.n,
        "kWarpsM": tile.warps_m,
        "kWarpsN": tile.warps_n,
        "kStages": tile.stages,
        "kBlocksPerUnit": tile.blocks_per_unit,
        "kStageBytes": STAGE_BYTES,
        "kChunkBytes": _CHUNK_BYTES[stored.itemsize],
        "kPaddingK": _PADDINGS[stored.itemsize][0],
        "kPaddingMN": _PADDINGS[stored.itemsize][1],
        "kPipelineBytes": _pipeline_bytes(tile, stored),
        "kUnrolledSteps": 4 if row else 1,
    }
    copy = "async_chunk_copy.cuh" if portable.copies_asynchronously(arch) else "chunk_copy.cuh"
    config = (
        f'#include "{copy}"\n{constants(values)}{atom_source(atom)}'
        f"using Stored = {_STORED[stored.itemsize]};\n"
        f"constexpr Type kStoredType = k{stored.upper()};\n"
    )
    return config, atom.label


@lru_cache(maxsize=128)
def _kernel(
    portable: Portable, arch: Architecture, row: Instruction | None, stored: DType, tile: Tile
) -> Kernel:
    config, label = _config(portable, arch, row, stored, tile)
    name = f"mc_{label}_{tile.m}x{tile.n}x{tile.stages}_direct_{stored}"
    return assemble(portable.folder, "gemm_direct.cu", name, DirectParams, config)
