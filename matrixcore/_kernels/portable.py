"""The portable GEMM kernel: its tiles, recipes, source and launch."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias

from matrixcore._dtypes import DType
from matrixcore._gemm.decomposition import mma_offsets
from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.problem import Problem, Types
from matrixcore._gemm.recipe import Feed, Kernel, Recipe, Refusal, Route, Step, Tile
from matrixcore._gemm.routes import types_of
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._kernels import params, variants
from matrixcore._kernels.atoms import MmaAtom, atom_source, simt_atom
from matrixcore._kernels.family import KernelFamily
from matrixcore._kernels.params import EpilogueParams, TensorRef
from matrixcore._kernels.recipes import (
    STAGE_BYTES,
    LoadConstraints,
    orientations,
    split_counts,
    stage_k,
    with_feeds,
)
from matrixcore._kernels.sources import assemble, constants
from matrixcore._kernels.split_f32 import terms_source
from matrixcore._kernels.structs import I32, I64
from matrixcore._kernels.variants import DENSE, variant_of
from matrixcore._table import Architecture, Instruction
from matrixcore._table.devices import Device, architecture_of
from matrixcore._util import round_up

TileShape: TypeAlias = tuple[int, int, int, int]  # M, N, and the warps along M and N
_LARGE_TILES = ((128, 256, 2, 4), (128, 128, 2, 4), (128, 64, 4, 2))
_SMALL_TILE = (64, 64, 2, 2)
# Stages times outputs. A CTA with less to do gains more by starting early than by an even spread.
_BRIEF_WORK = 12_000


@dataclass(frozen=True)
class PortableParams:
    a: TensorRef  # MN × K
    b: TensorRef
    epilogue: EpilogueParams
    scheduler: params.TileSchedulerParams
    k: I32

    @staticmethod
    def extras(tiles: TileSchedule) -> tuple[Any, ...]:
        """The values of a variant's own fields."""
        return ()


@dataclass(frozen=True)
class ScalingParams(PortableParams):
    scales: Annotated[tuple[params.BlockScales, ...], 2]

    @staticmethod
    def extras(tiles: TileSchedule) -> tuple[Any, ...]:
        return (params.BlockScales.pair(tiles),)


@dataclass(frozen=True)
class ConvolvingParams(PortableParams):
    im2col: params.Im2colParams
    size: Annotated[tuple[I32, ...], 2]  # of an image
    strides: Annotated[tuple[I64, ...], 3]  # in bytes: to the next image, row and column

    @staticmethod
    def extras(tiles: TileSchedule) -> tuple[Any, ...]:
        gemm, convolution = tiles.gemm, tiles.gemm.convolution
        assert convolution
        image, _, row, column = (x * gemm.a.dtype.itemsize for x in convolution.images.strides)
        im2col = params.Im2colParams.of(convolution, gemm.k)
        return im2col, convolution.images.shape[2:], (image, row, column)


class Sources(NamedTuple):
    """Where a kernel gets its operands."""

    parameters: type[PortableParams] = PortableParams
    a: str = "matrix_a.cuh"
    b: str = "matrix_b.cuh"
    kernel: str = "gemm_portable.cu"
    label: str = ""  # ends the kernel's name


class Policies(NamedTuple):
    """The files that a backend chooses for a kernel."""

    copy: str
    mainloop: str = "multistage_mainloop.cuh"
    tile_order: str = "launch_order.cuh"
    store: str = "staged_store.cuh"


_VARIANTS: dict[variants.Variant, Sources] = {
    DENSE: Sources(),
    variants.SPARSE: Sources(a="sparse_a.cuh"),
    variants.IMPLICIT_GEMM: Sources(ConvolvingParams, "im2col_a.cuh"),
    variants.BLOCK_SCALED: Sources(ScalingParams),
}


class Portable(KernelFamily):
    """The kernel for one language. A backend adds its files and its instructions' wrappers."""

    name = "portable"
    folder: ClassVar[Path]
    register_budget = 208  # for accumulators, fragments and copies; addresses need the rest of 255

    @abstractmethod
    def atom(
        self, arch: Architecture, instruction: Instruction, k_major: tuple[bool, bool]
    ) -> MmaAtom | Refusal: ...

    def single_atom(self, arch: Architecture, instruction: Instruction) -> MmaAtom | Refusal:
        """The instruction once, for `mc.header`, where `atom` may string several together."""
        return self.atom(arch, instruction, (True, True))

    def simt_atom(self, arch: Architecture, types: Types) -> MmaAtom:
        """What stands in for an MMA atom on SIMT cores."""
        return simt_atom(types, arch.lanes)

    def copies_asynchronously(self, arch: Architecture) -> bool:
        """Whether loads go straight to shared memory, through the file async_copy.cuh."""
        return False

    def copy_policy(self, arch: Architecture, atom: MmaAtom) -> str:
        """The file that brings a stage from global to shared memory."""
        return "async_copy.cuh" if self.copies_asynchronously(arch) else "register_copy.cuh"

    def policies(self, arch: Architecture, atom: MmaAtom, recipe: Recipe) -> Policies:
        return Policies(self.copy_policy(arch, atom))

    def parameters(self, arch: Architecture, usual: type) -> type:
        """A kernel's parameters, with any that the backend's policies add."""
        return usual

    def large_tiles(self, arch: Architecture) -> tuple[TileShape, ...]:
        """The first of these that fits is used."""
        return _LARGE_TILES

    def small_tile(self, arch: Architecture, atom: MmaAtom) -> TileShape:
        return _SMALL_TILE

    def _atom(
        self, arch: Architecture, route: Route, types: Types, k_major: tuple[bool, bool]
    ) -> MmaAtom | Refusal:
        if route.instruction is None:
            return self.simt_atom(arch, route.mma_types(types))
        if route.instruction.block_scaled:
            return Refusal("block-scaled instructions have none")
        return _cached_atom(self, arch, route.instruction, k_major)

    def _is_first_choice(self, arch: Architecture, route: Route) -> bool:
        """Only these get every tile and layout, which keeps the set of kernels small."""
        if (row := route.instruction) is None:
            return True
        usable = (
            each
            for each in arch.instructions
            if types_of(each) == types_of(row)
            and each.family in ("mma", "wmma", "mfma")
            and each.native
            and each.sparse == row.sparse
            and isinstance(
                self._atom(arch, Route("native", each), types_of(each), (True, True)), MmaAtom
            )
        )
        return getattr(next(usable, None), "name", None) == row.name

    def first_choice_atom(
        self, arch: Architecture, route: Route, types: Types, k_major: tuple[bool, bool]
    ) -> MmaAtom | None:
        """For another family on this mainloop: the atom, unless the types have a better one."""
        if not (arch.has_kernels and _first_choice(self, arch, route)):
            return None
        atom = self._atom(arch, route, types, k_major)
        return atom if isinstance(atom, MmaAtom) else None

    def _registers(
        self, arch: Architecture, atom: MmaAtom, tile: Tile, promotes: bool
    ) -> tuple[int, int]:
        """What a thread needs with one set of fragments, and what a second set adds."""
        down, across = (
            tile.m // tile.warps_m // atom.shape[0],
            tile.n // tile.warps_n // atom.shape[1],
        )
        word = 2 if atom.types.acc is DType.F64 else 1
        sums = down * across * atom.words[2] * word * (1 + promotes)
        fragments = (down * atom.words[0] + across * atom.words[1]) * word
        threads = tile.warps_m * tile.warps_n * arch.lanes
        in_flight = (tile.m + tile.n) * STAGE_BYTES // 4 // threads
        return sums + fragments + in_flight * (not self.copies_asynchronously(arch)), fragments

    def fitted(
        self, arch: Architecture, atom: MmaAtom, recipe: Recipe, shape: TileShape
    ) -> Tile | None:
        m, n, warps_m, warps_n = shape
        tile = Tile(m, n, stage_k(atom.types.a, recipe.decomposition), 2, warps_m, warps_n)
        room = arch.shared_bytes // _stage_bytes(atom, tile, recipe)
        registers, _ = self._registers(arch, atom, tile, recipe.promote_every is not None)
        is_asynchronous = self.copies_asynchronously(arch)
        least = 3 if is_asynchronous and shape != _LARGE_TILES[-1] else 2
        if room < least or registers > self.register_budget:
            return None
        most = 4 if shape == _SMALL_TILE else 3  # a large tile's stage lasts long enough
        return replace(tile, stages=min(room, most) if is_asynchronous else 2)

    def tiles(self, arch: Architecture, atom: MmaAtom, recipe: Recipe) -> list[Tile]:
        fitting = (self.fitted(arch, atom, recipe, shape) for shape in self.large_tiles(arch))
        large = next(filter(None, fitting), None)
        small = self.fitted(arch, atom, recipe, self.small_tile(arch, atom))
        is_rare = min(atom.types.a.bits, atom.types.b.bits) < 8 and atom.types.a != atom.types.b
        if variant_of(recipe) is not DENSE or is_rare:
            chosen = [large if recipe.is_sparse else small]
        elif recipe.route.kind == "vector" or recipe.products_per_term > 3:
            chosen = [large if atom.types.a is DType.F32 else small]
        elif _first_choice(self, arch, recipe.route):
            chosen = [large, small]
        else:
            chosen = [large if _leads_family(arch, recipe.route) else small]
        return [tile for tile in chosen if tile] or [tile for tile in (small, large) if tile][:1]

    def _takes_mn_major(self, arch: Architecture, atom: MmaAtom, route: Route) -> bool:
        return atom.mn_major and _first_choice(self, arch, route)

    def _lacks_variant(self, arch: Architecture, atom: MmaAtom, recipe: Recipe) -> Refusal | None:
        if variant_of(recipe) is not DENSE and not _first_choice(self, arch, recipe.route):
            return Refusal(f"{recipe.instruction} has one for plain products alone")
        if recipe.block_scaled and atom.layouts[2] is None:
            return Refusal(f"block scales need the lane layout, which {recipe.instruction} hides")
        return None

    def plans(self, device: Device, problem: Problem, route: Route) -> list[Recipe] | Refusal:
        arch = architecture_of(device)
        if refusal := variants.lacks_variant(problem, route):
            return refusal
        recipes = []
        for oriented, base in orientations(device, problem, route):
            atom = self._atom(arch, base.route, oriented.types, (True, True))
            if isinstance(atom, Refusal):
                return atom
            if stage_k(atom.types.a, base.decomposition) % atom.shape[2]:
                return Refusal(f"{route.instruction} spans more of K than a stage")
            mn_major = self._takes_mn_major(arch, atom, base.route) and variant_of(base) is DENSE
            constraints = LoadConstraints(mn_major, whole_chunks=True)
            base = with_feeds(replace(base, kernel=self.name), oriented, constraints)
            if refusal := self._lacks_variant(arch, atom, base):
                return refusal
            recipes += [
                replace(base, tile=tile, split_k=parts)
                for tile in _cached_tiles(self, arch, atom, base)
                for parts in split_counts(oriented, base, tile, machine_of(device).units)
            ]
        return recipes

    def recipes(self, arch: Architecture) -> Iterator[Recipe]:
        """One for each kernel that `plans` can ask for on this architecture's instructions."""
        for row in arch.instructions:
            atom = self._atom(arch, Route("native", row), types_of(row), (True, True))
            for base in () if isinstance(atom, Refusal) else variants.base_recipes(arch, row):
                assert isinstance(atom, MmaAtom)
                if self._lacks_variant(arch, atom, base):
                    continue
                is_plain = not base.decomposition and variant_of(base) is DENSE
                mn_major = is_plain and self._takes_mn_major(arch, atom, base.route)
                for a, b in product([True, False][: 1 + mn_major], repeat=2):
                    fed = replace(base, kernel=self.name, a=Feed(k_major=a), b=Feed(k_major=b))
                    yield from (replace(fed, tile=tile) for tile in self.tiles(arch, atom, fed))

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        for recipe in self.recipes(arch):
            assert recipe.instruction
            yield self.kernel(arch, recipe, types_of(recipe.instruction)), recipe.instruction
        for each in (DType.F32, DType.I32, DType.F64):
            types = Types(each, each, each)
            for base in variants.with_variants(Recipe(self.name, Route("vector")), types):
                for tile in self.tiles(arch, self.simt_atom(arch, types), base):
                    yield self.kernel(arch, replace(base, tile=tile), types), None

    def _atom_of(self, arch: Architecture, recipe: Recipe, types: Types) -> MmaAtom:
        atom = self._atom(arch, recipe.route, types, (recipe.a.k_major, recipe.b.k_major))
        assert isinstance(atom, MmaAtom)
        return atom

    def kernel(self, arch: Architecture, recipe: Recipe, types: Types) -> Kernel:
        atom, variant = self._atom_of(arch, recipe, types), variant_of(recipe)
        sources, values = _VARIANTS[variant], variant.constants(atom.types.a)
        return self.assembled(arch, atom, recipe, sources, values)

    def assembled(
        self,
        arch: Architecture,
        atom: MmaAtom,
        recipe: Recipe,
        sources: Sources,
        own_constants: dict[str, int],
    ) -> Kernel:
        tile = recipe.tile
        assert tile
        promotes = recipe.promote_every is not None
        stage = STAGE_BYTES // atom.types.a.itemsize
        term_count = len(mma_offsets(recipe.decomposition, stage, atom.shape[2]))
        prefetches = sum(self._registers(arch, atom, tile, promotes)) <= self.register_budget
        is_lowered = recipe.instruction is not None and not recipe.instruction.native
        values = {
            "kTileM": tile.m,
            "kTileN": tile.n,
            "kWarpsM": tile.warps_m,
            "kWarpsN": tile.warps_n,
            "kStages": _shared_stages(arch, atom, recipe),
            "kStageBytes": STAGE_BYTES,
            "kKMajorA": recipe.a.k_major,
            "kKMajorB": recipe.b.k_major,
            "kRowPadding": atom.row_padding,
            "kPromotes": promotes,
            "kBlockScaled": recipe.block_scaled,
            "kPrefetchesFragments": prefetches and term_count % 2 == 0 and not is_lowered,
            "kIsLowered": is_lowered,
        }
        copy, *others = self.policies(arch, atom, recipe)
        files = (copy, atom.fragments, sources.a, sources.b, *others)
        config = (
            f'#include "numbers.cuh"\n{constants(values | own_constants)}'
            f"{terms_source(recipe.decomposition, stage, atom.shape[2])}{atom_source(atom)}"
        ) + "".join(f'#include "{file}"\n' for file in files)
        name = f"mc_{atom.label}_{variants.variant_label(recipe)}{sources.label}"
        parameters = self.parameters(arch, sources.parameters)
        return _cached_assemble(self.folder, sources.kernel, name, parameters, config)

    def launch(self, arch: Architecture, tiles: TileSchedule, epilogue: EpilogueParams) -> Step:
        recipe, types = tiles.recipe, tiles.gemm.types
        kernel, atom = self.kernel(arch, recipe, types), self._atom_of(arch, recipe, types)
        parameters = _VARIANTS[variant_of(recipe)].parameters
        return self.step(arch, tiles, epilogue, kernel, atom, parameters)

    def step(
        self,
        arch: Architecture,
        tiles: TileSchedule,
        epilogue: EpilogueParams,
        kernel: Kernel,
        atom: MmaAtom,
        parameters: type[PortableParams],
    ) -> Step:
        recipe, tile, gemm = tiles.recipe, tiles.tile, tiles.gemm
        a, b = TensorRef.of(gemm.a), TensorRef.of(gemm.b.transposed())
        scheduler = params.TileSchedulerParams.of(tiles)
        needed = _shared_stages(arch, atom, recipe) * _stage_bytes(atom, tile, recipe)
        return Step(
            f"multiply: {recipe}",
            kernel,
            tiles.ctas,
            tile.warps_m * tile.warps_n * arch.lanes,
            spreading_bytes(arch, tiles, needed),
            arguments=parameters(a, b, epilogue, scheduler, gemm.k, *parameters.extras(tiles)),
        )


def spreading_bytes(arch: Architecture, tiles: TileSchedule, needed: int) -> int:
    """The shared memory to ask for, so that no SM takes more than its share of the CTAs.

    With PDL they are placed while the kernel before still runs, on whichever SMs have room then.
    """
    is_brief = tiles.k_blocks_per_split * tiles.tile.m * tiles.tile.n < _BRIEF_WORK
    if is_brief or "dependent_launch" not in arch.features:
        return needed
    return max(needed, round_up(arch.shared_bytes // (tiles.waves + 1), 128) + 256)


def _leads_family(arch: Architecture, route: Route) -> bool:
    row = route.instruction
    assert row
    peers = (x for x in arch.instructions if (x.family, types_of(x)) == (row.family, types_of(row)))
    return row.native and next(x.name for x in peers if not x.sparse) == row.name


def _stage_bytes(atom: MmaAtom, tile: Tile, recipe: Recipe) -> int:
    k_rows = STAGE_BYTES // atom.types.a.itemsize
    rows = (tile.m if recipe.a.k_major else k_rows) + (tile.n if recipe.b.k_major else k_rows)
    # A sparse A is smaller, but keeps this room. Two stages' scales lie after the pipeline.
    line_bytes = STAGE_BYTES + 4 * recipe.block_scaled + atom.stage_scales
    return (tile.m + tile.n) * line_bytes + rows * atom.row_padding


def _shared_stages(arch: Architecture, atom: MmaAtom, recipe: Recipe) -> int:
    """With ping-pong, a stage for which there is no room waits in registers."""
    tile = recipe.tile
    assert tile
    room = arch.shared_bytes // _stage_bytes(atom, tile, recipe)
    return min(tile.stages, room) if tile.pingpong else tile.stages


_cached_assemble: Callable[..., Kernel] = lru_cache(maxsize=256)(assemble)
_first_choice = lru_cache(maxsize=1024)(Portable._is_first_choice)


@lru_cache(maxsize=1024)
def _cached_atom(
    portable: Portable, arch: Architecture, instruction: Instruction, k_major: tuple[bool, bool]
) -> MmaAtom | Refusal:
    return portable.atom(arch, instruction, k_major)


@lru_cache(maxsize=1024)
def _cached_tiles(
    portable: Portable, arch: Architecture, atom: MmaAtom, base: Recipe
) -> list[Tile]:
    return portable.tiles(arch, atom, base)
