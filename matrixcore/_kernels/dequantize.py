"""The passes that quantised weights can need, and what any kernel that decodes them is told."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from matrixcore._dtypes import DType
from matrixcore._gemm.preparation import Copy
from matrixcore._gemm.quantized_format import RUN, WEIGHT_FORMATS, QuantizedLayout
from matrixcore._gemm.recipe import Kernel, Step
from matrixcore._kernels.copies import COPY_THREADS, CopyParams, copy_job
from matrixcore._kernels.params import Divisor
from matrixcore._kernels.sources import assemble, constants
from matrixcore._kernels.structs import F32, I32, I64, U32, Address, Pointer
from matrixcore._util import ceil_div, replace

CODE_TYPES = tuple(dict.fromkeys(each.code for each in WEIGHT_FORMATS.values()))
_OWN_ROWS = 4  # of each thread that decodes


@dataclass(frozen=True)
class ScaleFormat:
    """How a scale at the top of a word becomes an f32: shifted with its sign, and masked."""

    size: U32
    shift: U32
    mask: U32
    rebias: F32
    least: U32 = 0  # e8m0 has no zero
    first_special: U32 = 2**31  # the least magnitude that is not finite, where f32 differs
    special_bits: U32 = 0x7F800000


_SCALE_FORMATS = {
    DType.F32: ScaleFormat(4, 0, 0xFFFFFFFF, 1),
    DType.BF16: ScaleFormat(2, 0, 0xFFFF0000, 1),
    DType.F16: ScaleFormat(2, 3, 0x8FFFE000, 2.0**112, first_special=0x7C00 << 13),
    DType.E4M3: ScaleFormat(1, 4, 0x87F00000, 2.0**120, first_special=0x7F << 20),
    DType.E8M0: ScaleFormat(1, 1, 0x7F800000, 1, 1 << 22, 0xFF << 23, 0x7FC00000),
}


@dataclass(frozen=True)
class WeightParams:
    """A `QuantizedLayout`. A section that it lacks has the offset 0."""

    scales: I64
    zeros: I64
    factors: I64
    group: Divisor
    row_bytes: U32
    scale_pitch: U32
    scale: ScaleFormat
    # The bits of 2**23. As a literal it would cost an instruction for each weight, beside the mask.
    unit_exponent: U32 = 150 << 23

    @classmethod
    def of(cls, layout: QuantizedLayout) -> "WeightParams":
        sections = layout.sections
        zeros, factors = (
            x.offset if x else 0 for x in (sections.get("zeros"), sections.get("factors"))
        )
        codes, scales = sections["codes"], sections["scales"]
        group = Divisor.of(min(layout.group or 2**31, 2**31))
        pitches = codes.pitch, scales.pitch
        return cls(scales.offset, zeros, factors, group, *pitches, _SCALE_FORMATS[layout.scale])


@dataclass(frozen=True)
class DequantizeParams(CopyParams):
    weights: WeightParams
    columns: I64  # the offset of that section, or 0
    rows: U32
    k: I32


@cache
def dequantize_kernel(folder: Path, code: DType) -> Kernel:
    config = constants({"kThreads": COPY_THREADS, "kOwnRows": _OWN_ROWS})
    config += f"constexpr Type kCode = k{code.upper()};\n"
    return assemble(folder, "dequantize.cu", f"mc_dequantize_{code}", DequantizeParams, config)


def dequantize_step(folder: Path, copy: Copy) -> Step:
    layout, target = copy.source.quantized, copy.target
    assert layout
    start = replace(copy.source, row_stride=0, column_stride=0, encoding="plain")
    bands, stride = ceil_div(target.rows, _OWN_ROWS), target.row_stride * _OWN_ROWS
    stored = replace(target, rows=bands, columns=layout.reordered_k or layout.k, row_stride=stride)
    job = copy_job(copy._replace(source=start, target=stored), RUN // 2)
    columns, blocks = layout.sections.get("columns"), ceil_div(job.count, COPY_THREADS)
    own = WeightParams.of(layout), columns.offset if columns else 0, target.rows, layout.k
    kernel, arguments = (
        dequantize_kernel(folder, layout.code),
        DequantizeParams((job,), blocks, *own),
    )
    return Step(copy.label, kernel, blocks, COPY_THREADS, arguments=arguments)


@dataclass(frozen=True)
class GatherParams(CopyParams):
    columns: Pointer
    step: I64  # between the source's columns
    k: I32


@cache
def gather_kernel(folder: Path) -> Kernel:
    config = constants({"kThreads": COPY_THREADS})
    return assemble(folder, "gather_columns.cu", "mc_gather_columns", GatherParams, config)


def gather_step(folder: Path, copy: Copy) -> Step:
    source, order = copy.source, copy.columns
    assert order
    job = copy_job(copy._replace(source=replace(source, column_stride=0)), 8)
    blocks, step = ceil_div(job.count, COPY_THREADS), source.column_stride * source.dtype.itemsize
    arguments = GatherParams(
        (job,), blocks, Address(order.buffer, order.offset), step, source.columns
    )
    return Step(copy.label, gather_kernel(folder), blocks, COPY_THREADS, arguments=arguments)
