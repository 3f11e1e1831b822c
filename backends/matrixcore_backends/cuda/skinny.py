"""The kernel for a few tokens and quantised weights, which it streams through registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from matrixcore.backend import (
    Device,
    DType,
    Feed,
    Instruction,
    Kernel,
    Problem,
    QuantizedLayout,
    Recipe,
    Route,
    Step,
    Tile,
    TileSchedule,
)
from matrixcore.backend._toolkit import (
    CODE_TYPES,
    I32,
    SKINNY_TOKENS,
    TYPE_CODES,
    U32,
    Address,
    Architecture,
    Divisor,
    EpilogueParams,
    KernelFamily,
    LoadConstraints,
    Pointer,
    WeightParams,
    architecture_of,
    assemble,
    ceil_div,
    constants,
    decodes_in_place,
    grouped_description,
    machine_of,
    replace,
    round_up,
    with_feeds,
)
from matrixcore_backends.cuda.atoms import FOLDER, label_of, operands, register_lists

WIDTHS = (8, 16)  # the tokens of a tile
_WARP_ROWS, _STEP_BITS = 16, 512
_MOST_TEAMS = 16  # more would take longer to add up than they save


@dataclass(frozen=True)
class TurnStrides:
    """From one of a team's steps to its next."""

    codes: U32  # in bytes
    tokens: U32
    scales: U32  # in values

    @classmethod
    def of(cls, layout: QuantizedLayout, columns: int) -> "TurnStrides":
        scales = columns // layout.group * layout.sections["scales"].pitch if layout.group else 0
        return cls(columns * layout.code.bits // 8, 2 * columns, scales)


@dataclass(frozen=True)
class SkinnyParams:
    epilogue: EpilogueParams  # whose rows are the tokens
    is_gated: I32
    tokens: Pointer
    token_bytes: U32
    matrix: Pointer
    weights: WeightParams
    scale_type: I32
    strides: TurnStrides
    k: U32
    teams: I32
    whole_turns: U32
    teams_with_more: I32
    ragged_team: I32  # whose last step passes the end of K, or -1
    team_warps: Divisor
    token_tiles: Divisor


def _serves(row: Instruction) -> bool:
    is_half = row.a == row.b and row.a.bits == 16 and row.acc is DType.F32
    is_plain = row.family == "mma" and row.native and not row.sparse
    return is_half and is_plain and row.shape == (16, 8, 16)


def _codes(arch: Architecture) -> list[DType]:
    """e4m3 needs the conversion that comes with its MMAs."""
    has_e4m3 = any(row.a is DType.E4M3 for row in arch.instructions)
    return [code for code in CODE_TYPES if has_e4m3 or code is not DType.E4M3]


def _most_warps(arch: Architecture, width: int) -> int:
    """That an SM has registers for. Other chips' code needs a few more than Hopper's."""
    return ((28, 24) if arch.name == "sm_90" else (24, 16))[WIDTHS.index(width)]


def _step_columns(layout: QuantizedLayout) -> int:
    return _STEP_BITS // layout.code.bits


def _fits_lanes(layout: QuantizedLayout) -> bool:
    """A lane's 16 bytes lie within K, and within a group but for nvfp4's two."""
    columns = _step_columns(layout) // 4
    is_in_group = (layout.group or 0) % columns == 0 or layout.format == "nvfp4"
    return is_in_group and (layout.reordered_k or layout.k) % columns == 0


def _takes(arch: Architecture, problem: Problem, layout: QuantizedLayout) -> bool:
    # Its order of K depends on M and N, and so would the bits.
    is_special = problem.reproducible or problem.is_sparse or problem.has_block_scales
    is_layer = problem.k and not (problem.batch or problem.is_empty or problem.a.quantized)
    if is_special or not is_layer or problem.m > SKINNY_TOKENS:
        return False
    # A lane's offsets have 32 bits.
    is_near = 2 * problem.m * max(problem.a.row_stride, layout.stored_k) < 2**32
    has_decoder = layout.code in _codes(arch) and _fits_lanes(layout)
    return is_near and has_decoder and decodes_in_place(problem)


def _tiles(device: Device, problem: Problem, layout: QuantizedLayout) -> Iterator[Tile]:
    """Each SM gets an equal share of the rows, in one CTA or a few, and as many warps as it holds.

    A turn of all the teams is whole groups long, so that the scales lie at equal strides.
    """
    width, k = next((x for x in WIDTHS if x >= problem.m), WIDTHS[-1]), _step_columns(layout)
    share = ceil_div(
        ceil_div(problem.n, _WARP_ROWS) * ceil_div(problem.m, width), machine_of(device).units
    )
    steps, warps = (
        ceil_div(layout.reordered_k or layout.k, k),
        _most_warps(architecture_of(device), width),
    )
    fewest, least_teams = ceil_div(share, warps), math.lcm(layout.group or k, k) // k
    for members in sorted({ceil_div(share, ctas) for ctas in range(fewest, fewest + 3)}):
        if most := min(warps // members, _MOST_TEAMS, steps) // least_teams * least_teams:
            # Fewer serve as well, if they need no more turns.
            teams = round_up(ceil_div(steps, ceil_div(steps, most)), least_teams)
            resident = warps // (members * teams)
            yield Tile(members * _WARP_ROWS, width, k, 2, members, 1, False, resident, teams)


@lru_cache(maxsize=64)
def _kernel(arch: Architecture, row: Instruction, code: DType, width: int) -> Kernel:
    d, a, b = register_lists(4, 4, 2)
    config = (
        f"{constants({'kTileN': width, 'kMostWarps': _most_warps(arch, width)})}"
        f"constexpr Type kCode = k{code.upper()}, kOperandType = k{row.a.upper()};\n"
        "DEVICE void mma(float* d, const u32* a, const u32* b) {\n"
        f'  asm("{row.spelling} {d}, {a}, {b}, {d};"\n'
        f"      : {operands('+f', 'd', 4)} : {operands('r', 'a', 4)}, {operands('r', 'b', 2)});\n"
        "}\n"
    )
    name = f"mc_{label_of(row)}_skinny{width}_{code}"
    return assemble(FOLDER, "gemm_skinny.cu", name, SkinnyParams, config)


class Skinny(KernelFamily):
    name = "skinny"

    def plans(self, device: Device, problem: Problem, route: Route) -> list[Recipe]:
        layout, row = problem.b.quantized, route.instruction
        if not (layout and row and _serves(row) and route.kind == "native"):
            return []
        if not _takes(architecture_of(device), problem, layout):
            return []
        # A lane's two rows come from one half.
        fuses_gate = bool(problem.gate) and problem.n % 4 == 0
        base = Recipe(self.name, route, swapped=True, fuses_gate=fuses_gate)
        base = with_feeds(base, problem.transposed(), LoadConstraints(False, False))
        base = replace(base, a=Feed(), b=Feed("gather") if layout.reordered_k else base.b)
        return [replace(base, tile=x) for x in _tiles(device, problem, layout)]

    def tile_schedule(self, problem: Problem, recipe: Recipe, sms: int) -> TileSchedule:
        return TileSchedule.of(problem, recipe, sms, "skinny")

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        for row in filter(_serves, arch.instructions):
            yield from ((_kernel(arch, row, code, x), row) for code in _codes(arch) for x in WIDTHS)

    def launch(self, arch: Architecture, tiles: TileSchedule, epilogue: EpilogueParams) -> Step:
        tile, row, by_tokens = tiles.tile, tiles.recipe.instruction, tiles.gemm.transposed()
        tokens, weights, layout = by_tokens.a, by_tokens.b, by_tokens.b.quantized
        assert row
        assert layout
        teams, whole_steps = tile.warps_k, by_tokens.k // tile.k
        params = SkinnyParams(
            epilogue=replace(EpilogueParams.of(by_tokens), alpha=epilogue.alpha),
            is_gated=bool(by_tokens.gate),
            tokens=Address(tokens.buffer, tokens.offset),
            token_bytes=2 * tokens.row_stride,
            matrix=Address(weights.buffer, weights.offset),
            weights=WeightParams.of(layout),
            scale_type=TYPE_CODES[layout.scale],
            strides=TurnStrides.of(layout, teams * tile.k),
            k=by_tokens.k,
            teams=teams,
            whole_turns=whole_steps // teams,
            teams_with_more=whole_steps % teams,
            ragged_team=whole_steps % teams if by_tokens.k % tile.k else -1,
            team_warps=Divisor.of(tile.warps_m),
            token_tiles=Divisor.of(tiles.tiles_n),
        )
        sums_bytes = teams * min(tile.n, by_tokens.m) * 4 * (tile.m + 4)
        grid = tiles.ctas, tile.warps_m * teams * arch.lanes, sums_bytes, 1
        return Step(
            grouped_description(tiles), _kernel(arch, row, layout.code, tile.n), *grid, params
        )
