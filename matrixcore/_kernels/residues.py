"""The launches of f64 through int8: residues, the int8 GEMM, reconstruction and the fix-up."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated

from matrixcore._dtypes import DType
from matrixcore._gemm import residues
from matrixcore._gemm.problem import Operand, Problem
from matrixcore._gemm.recipe import Kernel, Schedule, Step
from matrixcore._gemm.residue_product import RUN, THREADS, ResidueProduct, Round
from matrixcore._gemm.residues import MODULI
from matrixcore._gemm.routes import INT8, types_of
from matrixcore._kernels.copies import copy_steps
from matrixcore._kernels.direct import DirectParams, Fixup
from matrixcore._kernels.params import ABSENT, Divisor, EpilogueParams, TensorRef
from matrixcore._kernels.sources import assemble, constants
from matrixcore._kernels.structs import F32, F64, I32, I64, U32, Staged
from matrixcore._table import Architecture, Instruction
from matrixcore._util import ceil_div

_DIGIT_PLACES = (20, 33, 46)  # as residues.cu cuts an integer
_REBUILDING_THREADS = 128  # few, so that some CTAs of an SM load while others compute


@dataclass(frozen=True)
class Modulus:
    powers: Annotated[tuple[F32, ...], len(_DIGIT_PLACES)]  # of two, as residues
    reciprocal: F32
    negated: I32


# The first modulus is 256, whose residue is an integer's last byte.
ODD_MODULI = tuple(
    Modulus(tuple(residues.centred(2**place, p) for place in _DIGIT_PLACES), 1 / p, -p)
    for p in MODULI[1:]
)


@dataclass(frozen=True)
class ResidueParams:
    source: TensorRef  # MN × K
    residues: TensorRef
    facts: TensorRef
    plane: I64  # the bytes from one modulus's residues to the next's
    line_blocks: Divisor
    inner: Divisor
    lines: I32
    k: I32
    depth: I32  # K with its padding
    shares_log2: I32  # of the threads on one line
    lines_first: I32
    is_aligned: I32
    missed_below: U32  # these two are the high words of f64
    large_from: U32
    moduli: Annotated[tuple[Modulus, ...], len(ODD_MODULI)] = ODD_MODULI


@dataclass(frozen=True)
class ReconstructParams:
    epilogue: EpilogueParams
    earlier: TensorRef
    marks: TensorRef
    sums: TensorRef
    row_facts: TensorRef
    column_facts: TensorRef
    plane: I64
    least_per_loss: F64
    large_term: F64
    k: I32
    count: U32
    runs: Divisor
    rows: Divisor
    inner: Divisor


@dataclass(frozen=True)
class ResidueFixupParams(DirectParams):
    earlier: TensorRef
    marks: TensorRef


def _table(name: str, values: Iterable[int]) -> str:
    return (
        f"DEVICE constexpr int {name}(int index) {{\n"
        f"  constexpr int values[] = {{{', '.join(map(str, values))}}};\n"
        "  return values[index];\n}\n"
    )


def _doubles(**values: float) -> str:
    return "".join(f"constexpr double {name} = {value.hex()};\n" for name, value in values.items())


@cache
def residue_kernel(folder: Path) -> Kernel:
    sizes = {"kThreads": THREADS, "kSpan": residues.SPAN, "kGroup": residues.GROUP}
    scaling = {"kNormBits": residues.NORM_BITS, "kMostExponent": residues.MOST_EXPONENT}
    config = constants({"kOddModuli": len(ODD_MODULI), **sizes, **scaling})
    config += _doubles(kNormFactor=residues.NORM_FACTOR, kLeastBound=residues.LEAST_BOUND)
    return assemble(folder, "residues.cu", "mc_residues", ResidueParams, config)


@cache
def reconstruct_kernel(folder: Path) -> Kernel:
    limbs = {"kModuli": len(MODULI), "kLimbs": residues.LIMBS, "kLimbBits": residues.LIMB_BITS}
    config = constants({"kThreads": _REBUILDING_THREADS, "kRun": RUN, **limbs})
    rows = map(residues.limbs_of, (*residues.WEIGHTS, residues.PRODUCT))
    config += _table("weight_limb", (limb for row in rows for limb in row))
    config += _doubles(kMultiplesPerTopLimb=residues.MULTIPLES_PER_TOP_LIMB)
    return assemble(folder, "reconstruct.cu", "mc_reconstruct", ReconstructParams, config)


@lru_cache(maxsize=64)
def _fixup_kernel(fixup: Fixup, arch: Architecture) -> Kernel:
    config = fixup.config(arch, DType.F64) + constants({"kMarksPerByte": RUN})
    return assemble(fixup.folder, "residue_fixup.cu", "mc_patch_f64", ResidueFixupParams, config)


def residue_kernels(fixup: Fixup, arch: Architecture) -> list[tuple[Kernel, Instruction | None]]:
    """All but the int8 GEMM's, each with the matrix instruction that it must hold."""
    if not any(row.native and types_of(row) == INT8 for row in arch.instructions):
        return []
    passes = [(make(fixup.folder), None) for make in (residue_kernel, reconstruct_kernel)]
    return [*passes, (_fixup_kernel(fixup, arch), fixup.instruction(arch))]


def _high_word(value: float) -> int:
    return int.from_bytes(struct.pack(">d", value)[:4])


def _first_plane(planes: Operand) -> tuple[TensorRef, int]:
    *batch, plane = planes.batch_strides
    return TensorRef.of(replace(planes, batch_strides=(*batch,))), plane * planes.dtype.itemsize


def _residue_step(folder: Path, product: ResidueProduct, share: Problem, side: int) -> Step:
    whole = product.prepared.problem
    lines = (share.a, share.b.transposed())[side]
    shares = product.threads_per_line((whole.a, whole.b.transposed())[side])
    line_blocks = ceil_div(lines.rows, THREADS // shares)
    target, plane = _first_plane(product.rooms.residues[side])
    arguments = ResidueParams(
        TensorRef.of(lines), target, TensorRef.of(product.rooms.facts[side]), plane,
        Divisor.of(line_blocks), Divisor.of(share.batch[1]), lines.rows, share.k, product.block.k,
        shares.bit_length() - 1, lines.is_column_major, lines.has_aligned_rows(),
        _high_word(residues.missed_below(share.k)), _high_word(residues.large_from(share.k)),
    )  # fmt: skip
    given = product.prepared.given
    name = (given.a, given.b)[side].buffer
    label = f"scale {name} to integers, and write their residues for {len(MODULI)} moduli"
    blocks = line_blocks * share.count
    return Step(label, residue_kernel(folder), blocks, THREADS, 16 * THREADS, arguments=arguments)


def _ending_steps(
    fixup: Fixup, arch: Architecture, sms: int, product: ResidueProduct, turn: Round
) -> Iterator[Step]:
    share, rooms = turn.problem, product.rooms
    total = rooms.total and replace(rooms.total, rows=share.m, columns=share.n)
    earlier = TensorRef.of(total) if total and turn.start.k else ABSENT
    if total and not turn.is_last:
        epilogue = EpilogueParams.of(share.bare(total), alpha="one")
    else:
        epilogue = EpilogueParams.of(share)
    (sums, plane), marks = _first_plane(rooms.sums), TensorRef.of(rooms.marks)
    runs = ceil_div(share.n, RUN)
    count = share.count * share.m * runs
    arguments = ReconstructParams(
        epilogue, earlier, marks, sums, TensorRef.of(rooms.facts[0]), TensorRef.of(rooms.facts[1]),
        plane, residues.least_per_loss(share.k), residues.large_from(share.k) ** 2, share.k, count,
        Divisor.of(runs), Divisor.of(share.m), Divisor.of(share.batch[1]),
    )  # fmt: skip
    label = "rebuild the sums by the Chinese remainder theorem" + ", for a part of K" * bool(total)
    kernel, blocks = reconstruct_kernel(fixup.folder), ceil_div(count, _REBUILDING_THREADS)
    yield Step(label, kernel, blocks, _REBUILDING_THREADS, arguments=arguments)
    if share.k:
        step = fixup.step(arch, product.prepared, share, sms, epilogue)
        yield replace(
            step,
            description="recompute in f64 any results for which the integers were too coarse",
            kernel=_fixup_kernel(fixup, arch),
            arguments=ResidueFixupParams(**vars(step.arguments), earlier=earlier, marks=marks),
        )


def residue_schedule(
    fixup: Fixup, arch: Architecture, sms: int, product: ResidueProduct, gemm: Schedule
) -> Schedule:
    """`gemm` is the schedule of `product.gemm`."""
    rooms, folder = product.rooms, fixup.folder
    starts = (*(each.offset for each in rooms.residues), rooms.sums.offset, rooms.size)
    multiplying = [replace(x, arguments=Staged(x.arguments, *starts)) for x in gemm.steps]
    steps = copy_steps(folder, product.prepared.before)
    for turn in product.rounds():
        sides = (side for side, is_new in enumerate(turn.has_new_lines) if is_new)
        steps += [_residue_step(folder, product, turn.problem, side) for side in sides]
        steps += [*multiplying, *_ending_steps(fixup, arch, sms, product, turn)]
    steps += copy_steps(folder, product.prepared.after)
    return Schedule(tuple(steps), rooms.size + gemm.workspace_bytes, gemm.tiles)
