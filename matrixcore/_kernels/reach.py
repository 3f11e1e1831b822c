"""Which of a backend's kernels some calls can reach.

It starts from the list of all, and drops a kernel only for a reason that holds at every size. So
it knows nothing of tiles, and a new kind of kernel is kept until a rule here drops it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from matrixcore._dtypes import DType
from matrixcore._gemm.decomposition import DECOMPOSITIONS, Decomposition
from matrixcore._gemm.problem import Types
from matrixcore._gemm.recipe import Kernel, Route
from matrixcore._kernels import grouped, passes, quantize, split_f32, split_k
from matrixcore._kernels.complex_pass import ARITHMETIC_TYPES, complex_kernel
from matrixcore._kernels.dequantize import CODE_TYPES, dequantize_kernel, gather_kernel
from matrixcore._kernels.direct import Fixup
from matrixcore._kernels.family import KernelFamilies
from matrixcore._kernels.portable import Portable
from matrixcore._kernels.residues import residue_kernels
from matrixcore._kernels.tiny import LARGEST_SIDE, Tiny
from matrixcore._kernels.variants import BLOCK_SCALED, IMPLICIT_GEMM
from matrixcore._table import Architecture, Instruction

# The parts of a kernel's name that `variant_label` writes, and Hopper's mark of its fused form.
_OF_LAYER = re.compile(rf"(?:{grouped.GROUPED_LABEL}|_skinny\d+)(?:_(\w+))?$")  # with its codes
_MAJORS = re.compile(r"_([km][kn])(?:_|$)")
_SLICES = re.compile(r"_split(\d+)")
_FUSED = "_fused"
_WIDENED = "_direct_f32"


class Calls(NamedTuple):
    """What is known of the calls on one type."""

    types: Types
    routes: tuple[Route, ...]
    widths: tuple[int, ...]  # that N and K are among, or none for any
    mn_major: int  # the most operands of a call that are not K-major
    fused: bool
    families: frozenset[str] | None  # of the instructions that plain GEMMs get, where known
    codes: frozenset[DType] = frozenset()  # of the quantised weights
    is_complex: bool = False  # `types` and `widths` are then the real GEMM's
    is_via_int8: bool = False  # and then the int8 GEMM's

    @property
    def cuts(self) -> set[Decomposition]:
        if all(route.kind != "split" for route in self.routes):
            return set()
        return set(
            map(Decomposition.for_k, self.widths) if self.widths else DECOMPOSITIONS.values()
        )


def _kind(row: Instruction) -> tuple[object, ...]:
    """The same at any width, and with the operands swapped."""
    return row.family, row.shape[::2], frozenset((row.a, row.b)), row.acc, row.sparse


def _suits(calls: Calls, name: str, row: Instruction | None) -> bool:
    majors, slices = _MAJORS.search(name), _SLICES.search(name)
    is_scaled, is_conv = BLOCK_SCALED.label in name, IMPLICIT_GEMM.label in name
    of_layer = _OF_LAYER.search(name)
    if of_layer and not (DType(of_layer[1]) in calls.codes if of_layer[1] else calls.fused):
        return False
    if majors and 2 - majors[1].count("k") > calls.mn_major:
        return False
    has_factors = DType.E2M1 in calls.codes  # nvfp4's go on the sums
    if not calls.fused and (is_scaled or (_FUSED in name and not has_factors)):
        return False
    if slices and DECOMPOSITIONS[int(slices[1])] not in calls.cuts:
        return False
    if row is None:
        return True
    if name.endswith(_WIDENED):  # whose instruction is in no route of f32's
        return calls.types.a is DType.F32 and not calls.families
    is_variant = is_scaled or is_conv or of_layer
    if calls.families and row.family not in calls.families and not is_variant:
        return False
    return any(
        x.instruction and _kind(x.instruction) == _kind(row) and (x.kind == "split") == bool(slices)
        for x in calls.routes
    )


def _gemm_kernels(
    backend: KernelFamilies, arch: Architecture, every: list[Calls]
) -> Iterator[Kernel]:
    on_simt = [x for x in every if any(route.kind == "vector" for route in x.routes)]
    small = [x for x in every if min(x.widths, default=0) <= LARGEST_SIDE]
    for family in backend.families:
        for kernel, row in family.kernels(arch):
            is_simt = row is None and isinstance(family, Portable)
            users = on_simt if is_simt else small if isinstance(family, Tiny) else every
            if any(_suits(calls, kernel.name, row) for calls in users):
                yield kernel


def reachable(backend: KernelFamilies, arch: Architecture, every: list[Calls]) -> list[Kernel]:
    """Copies and reductions follow an array's strides and address, so all of them are kept."""
    folder, cuts = backend.folder, {cut for calls in every for cut in calls.cuts}
    unused = {split_f32.split_kernel(folder, x) for x in DECOMPOSITIONS.values() if x not in cuts}
    fixup = [kernel for kernel, _ in backend.fixup.kernels(arch)] if cuts else []
    if all(min(calls.types.a.bits, calls.types.b.bits) > 8 for calls in every):
        unused.update(quantize.kernels(folder))
    codes = {code for calls in every for code in calls.codes}
    unused.update(dequantize_kernel(folder, code) for code in CODE_TYPES if code not in codes)
    if not codes:
        unused.add(gather_kernel(folder))
    if any(calls.is_via_int8 for calls in every):
        assert isinstance(backend.fixup, Fixup)
        fixup += [kernel for kernel, _ in residue_kernels(backend.fixup, arch)]
    parts = {DType.F64 if x.is_via_int8 else x.types.a for x in every if x.is_complex}
    unused.update(complex_kernel(folder, part) for part in ARITHMETIC_TYPES if part not in parts)
    if not any(calls.fused for calls in every):
        unused.update(split_k.gate_kernels(folder))
    companions = (each for each in passes.companion_kernels(folder) if each not in unused)
    return list(dict.fromkeys((*_gemm_kernels(backend, arch, every), *fixup, *companions)))
