"""The GEMM for a model's layers: groups, a fused gate, and weights decoded in registers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from matrixcore._dtypes import DType
from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.problem import Groups, Problem, Types
from matrixcore._gemm.quantized_format import RUN
from matrixcore._gemm.recipe import Feed, Kernel, Recipe, Refusal, Route, Step, Tile
from matrixcore._gemm.routes import types_of
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._kernels.atoms import MmaAtom
from matrixcore._kernels.dequantize import CODE_TYPES, WeightParams
from matrixcore._kernels.family import KernelFamily
from matrixcore._kernels.params import ABSENT, EpilogueParams, TensorRef
from matrixcore._kernels.portable import Portable, PortableParams, Sources, TileShape
from matrixcore._kernels.recipes import (
    STAGE_BYTES,
    LoadConstraints,
    base_recipe,
    split_counts,
    stage_k,
    with_feeds,
)
from matrixcore._kernels.sources import TYPE_CODES
from matrixcore._kernels.structs import I32
from matrixcore._kernels.variants import DENSE, IMPLICIT_GEMM, base_recipes, variant_of
from matrixcore._table import Architecture, Instruction
from matrixcore._table.devices import Device, architecture_of

GROUPED_LABEL = "_grouped"
_MEDIUM_TILE, _SQUARE_TILE = (64, 128, 2, 2), (128, 128, 2, 4)
_K_MAJOR, _MN_MAJOR = Feed(), Feed(k_major=False)


@dataclass(frozen=True)
class GroupParams:
    ends: TensorRef
    count: I32
    is_given: I32

    @classmethod
    def of(cls, groups: Groups | None) -> "GroupParams":
        return cls(TensorRef.of(groups.ends), groups.count, True) if groups else cls(ABSENT, 0, 0)


@dataclass(frozen=True)
class GroupedParams(PortableParams):
    groups: GroupParams
    is_gated: I32
    weights: WeightParams

    @staticmethod
    def extras(tiles: TileSchedule) -> tuple[Any, ...]:
        gemm, layout = tiles.gemm, tiles.gemm.b.quantized
        return GroupParams.of(gemm.groups), bool(gemm.gate), layout and WeightParams.of(layout)


def _serves(route: Route, types: Types) -> bool:
    """The types that convolutions take, which leave out the rare ones and split f32."""
    return IMPLICIT_GEMM.serves(route, types)


def _is_half(types: Types) -> bool:
    return types.a == types.b and types.a.bits == 16


def _takes_mn_major(atom: MmaAtom, route: Route) -> bool:
    return atom.mn_major or route.instruction is None


def as_major(feed: Feed, k_major: bool) -> Feed:
    """The feed, or the copy that turns the operand as the kernel needs it."""
    if feed.k_major == k_major:
        return feed
    return Feed("repack" if feed.preparation == "none" else feed.preparation, k_major)


def decodes_in_place(problem: Problem) -> bool:
    """Whether B is weights of the kinds that models have. Others are decoded by a pass."""
    b = problem.b
    if not (layout := b.quantized) or (layout.reordered_k or layout.k) % RUN:
        return False
    # Each matrix has its own order of K, which a pass would not sum in.
    if layout.reordered_k and (any(b.batch_strides) or problem.reproducible or not problem.k):
        return False
    is_usual = problem.defers_factors or not layout.has_factors
    return is_usual and b.is_column_major and layout.matrix_bytes < 2**32


def _fed(base: Recipe, problem: Problem, atom: MmaAtom) -> Recipe:
    """A is K-major, unless groups divide K. Then both operands are MN-major."""
    recipe = with_feeds(base, problem, LoadConstraints(_takes_mn_major(atom, base.route), True))
    is_along_k = bool(problem.groups and problem.groups.axis == "k")
    if decodes_in_place(problem) and _is_half(atom.types) and atom.types == problem.types:
        is_reordered = problem.b.quantized and problem.b.quantized.reordered_k
        a = Feed("gather") if is_reordered else as_major(recipe.a, True)
        return replace(recipe, a=a, b=_K_MAJOR)
    # An MN-major B comes in chunks, so a gate's second half must start one.
    splits_chunk = problem.gate and problem.n // 2 * atom.types.b.itemsize % 16
    may_stay = _is_half(atom.types) and not (splits_chunk or recipe.b.k_major)
    b = as_major(recipe.b, not (is_along_k or may_stay))
    return replace(recipe, a=as_major(recipe.a, not is_along_k), b=b)


@lru_cache(maxsize=256)
def _tiles(
    portable: Portable, arch: Architecture, atom: MmaAtom, recipe: Recipe, decodes: bool
) -> list[Tile]:
    # A thin tile has a row of A for each thread's chunk, and whole ldmatrix loads of it.
    rows = max(16, atom.shape[0], arch.lanes // 2, 64 // min(atom.words[0], 4) * (arch.lanes == 32))
    thin = (min(rows, 32), 128, 1, 4)
    if decodes:
        shapes = (thin, _MEDIUM_TILE, _SQUARE_TILE)
        return [_decoding_tile(arch, atom, shape) for shape in shapes]
    is_common = atom.types.a == atom.types.b and atom.types.a.bits <= 16
    choices: list[tuple[TileShape, ...]] = [(portable.small_tile(arch, atom),)]
    if is_common and recipe.instruction:
        choices = [portable.large_tiles(arch), *[(thin,)] * recipe.a.k_major]
        choices += [(_MEDIUM_TILE,)] * (_is_half(atom.types) and recipe.b.k_major)
    fitting = ((portable.fitted(arch, atom, recipe, x) for x in shapes) for shapes in choices)
    return [tile for tiles in fitting if (tile := next(filter(None, tiles), None))]


def _decoding_tile(arch: Architecture, atom: MmaAtom, shape: TileShape) -> Tile:
    """A stage of codes waits in registers, so two in shared memory are enough, and several CTAs
    share an SM to keep loads in flight."""
    m, n, warps_m, warps_n = shape
    fitting = arch.shared_bytes // (2 * (m + n) * (STAGE_BYTES + atom.row_padding))
    threads = 384 if m <= 32 else 256  # a thin tile's need 168 registers each, and others' all 255
    resident = min(fitting, threads // (warps_m * warps_n * arch.lanes))
    return Tile(m, n, stage_k(atom.types.a), 2, warps_m, warps_n, blocks_per_unit=max(resident, 1))


def grouped_description(tiles: TileSchedule) -> str:
    gemm, layout = tiles.gemm, tiles.gemm.b.quantized or tiles.gemm.a.quantized
    doings = [f"multiply {gemm.groups.count} groups" if gemm.groups else "multiply"]
    doings += [f"decoding {layout.format} in registers"] if layout and gemm.k else []
    doings += [f"with {gemm.fusion.activation_name} in the epilogue"] * bool(gemm.gate)
    return f"{', '.join(doings)}: {tiles.recipe}"


class Grouped(KernelFamily):
    """It runs the portable kernel's mainloop, with other sources of B and another epilogue."""

    name = "grouped"
    takes_groups = True

    def __init__(self, portable: Portable) -> None:
        self._portable = portable

    def _atom(self, arch: Architecture, recipe: Recipe, types: Types) -> MmaAtom | None:
        k_major = recipe.a.k_major, recipe.b.k_major
        atom = self._portable.first_choice_atom(arch, recipe.route, types, k_major)
        return atom if atom and stage_k(atom.types.a) % atom.shape[2] == 0 else None

    def plans(self, device: Device, problem: Problem, route: Route) -> list[Recipe] | Refusal:
        if not (problem.groups or problem.gate or problem.b.quantized):
            return []
        arch, base = architecture_of(device), base_recipe(problem, route)
        if problem.is_sparse or problem.has_block_scales:
            return []
        if not _serves(route, route.mma_types(problem.types)):
            return Refusal(
                "groups take types of 8 bits or more, with sums of 32 or more, and none builds f32"
            )
        if (atom := self._atom(arch, base, problem.types)) is None:
            return []
        recipe = _fed(replace(base, kernel=self.name), problem, atom)
        if not (recipe.a.k_major or _takes_mn_major(atom, route)):
            return Refusal("groups along K take 16-bit types and f64")
        decodes = bool(problem.b.quantized) and recipe.b.preparation == "none"
        if not (decodes or problem.groups or problem.gate):
            return []
        recipes, units = [], machine_of(device).units
        for tile in _tiles(self._portable, arch, atom, recipe, decodes):
            counts = {1}
            for slots in {units, units * tile.blocks_per_unit} if decodes else ():
                counts.update(() if problem.groups else split_counts(problem, recipe, tile, slots))
            recipes += [
                replace(recipe, tile=tile, split_k=x, fuses_gate=bool(problem.gate) and x == 1)
                for x in sorted(counts)
            ]
        return recipes

    def _kernel(
        self, arch: Architecture, recipe: Recipe, types: Types, code: DType | None
    ) -> Kernel:
        atom = self._atom(arch, recipe, types)
        assert atom
        assert recipe.tile
        sources = Sources(
            GroupedParams, b="paired_b.cuh", kernel="gemm_grouped.cu", label=GROUPED_LABEL
        )
        values = {
            "kCtasPerSm": recipe.tile.blocks_per_unit,
            # On ordinary cores the search is a trifle, and AMD has no scalar register to spare.
            "kSearchUnroll": 4 if recipe.instruction else 1,
        }
        if code:
            sources = sources._replace(b="quantized_b.cuh", label=f"{GROUPED_LABEL}_{code}")
            values |= {"kCode": TYPE_CODES[code], "kIsF16": atom.types.a is DType.F16}
            # With few lanes to hold it, a second set of fragments spills beside the zero points.
            is_tight = arch.lanes == 32 and recipe.tile.m <= _MEDIUM_TILE[0]
            if is_tight and code in (DType.U4, DType.U8):
                values["kPrefetchesFragments"] = False
        return self._portable.assembled(arch, atom, recipe, sources, values)

    def _bases(self, arch: Architecture) -> Iterator[tuple[Recipe, Types]]:
        for row in (each for each in arch.instructions if not each.sparse):
            for base in base_recipes(arch, row):
                if variant_of(base) is DENSE and _serves(base.route, types_of(row)):
                    yield replace(base, kernel=self.name), types_of(row)
        for each in (DType.F32, DType.I32, DType.F64):
            yield Recipe(self.name, Route("vector")), Types(each, each, each)

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        for base, types in self._bases(arch):
            if (atom := self._atom(arch, base, types)) is None:
                continue
            kinds: list[tuple[Feed, Feed, DType | None]] = [(_K_MAJOR, _K_MAJOR, None)]
            if _takes_mn_major(atom, base.route):
                kinds.append((_MN_MAJOR, _MN_MAJOR, None))
                kinds += [(_K_MAJOR, _MN_MAJOR, None)] * _is_half(types)
            kinds += [(_K_MAJOR, _K_MAJOR, code) for code in CODE_TYPES if _is_half(types)]
            for a, b, code in kinds:
                recipe = replace(base, a=a, b=b)
                for tile in _tiles(self._portable, arch, atom, recipe, bool(code)):
                    kernel = self._kernel(arch, replace(recipe, tile=tile), types, code)
                    yield kernel, base.instruction

    def launch(self, arch: Architecture, tiles: TileSchedule, epilogue: EpilogueParams) -> Step:
        recipe, gemm, layout = tiles.recipe, tiles.gemm, tiles.prepared.given.b.quantized
        code = layout.code if layout and recipe.b.preparation == "none" else None
        atom, kernel = (
            self._atom(arch, recipe, gemm.types),
            self._kernel(arch, recipe, gemm.types, code),
        )
        assert atom
        step = self._portable.step(arch, tiles, epilogue, kernel, atom, GroupedParams)
        return replace(step, description=grouped_description(tiles))
