"""What the built-in GPU backends and the emulator share with the core, beyond the protocol.

It only re-exports. It is private, so that the kernel generator stays free to change.
"""

from matrixcore._dtypes import BLOCK_FORMATS, BlockFormat, fed_bits
from matrixcore._errors import InvalidValue
from matrixcore._gemm import residues, sparse_format
from matrixcore._gemm.decomposition import STAGE_ELEMENTS, Decomposition, mma_offsets
from matrixcore._gemm.epilogue import ACTIVATION_CODES, ACTIVATIONS
from matrixcore._gemm.k_order import Region, column_order, regions
from matrixcore._gemm.machine import Machine, machine_of
from matrixcore._gemm.places import Place, opencl_address, opencl_devices, split_opencl_address
from matrixcore._gemm.preparation import prepare
from matrixcore._gemm.problem import compact_strides, two_axes
from matrixcore._gemm.quantized_format import RUN, SectionName
from matrixcore._gemm.residue_product import as_residues
from matrixcore._gemm.routes import f32_widener, types_of
from matrixcore._gemm.schedule import resident_clusters
from matrixcore._gemm.slots import Buffer
from matrixcore._kernels import copies
from matrixcore._kernels.atoms import MULTIPLY, MmaAtom, atom_shape, coordinate, in_bytes, words_of
from matrixcore._kernels.block_format import (
    SCALE_OF_ONE,
    BlockFormats,
    block_format_recipes,
    carrying_scales,
    format_stage_k,
)
from matrixcore._kernels.complex_pass import ComplexJob
from matrixcore._kernels.copies import FP4_SHIFT, MOST_BATCH_AXES
from matrixcore._kernels.dequantize import CODE_TYPES, WeightParams
from matrixcore._kernels.direct import Direct, Fixup
from matrixcore._kernels.family import KernelFamily
from matrixcore._kernels.grouped import (
    GROUPED_LABEL,
    Grouped,
    GroupParams,
    as_major,
    decodes_in_place,
    grouped_description,
)
from matrixcore._kernels.limits import beyond_limits
from matrixcore._kernels.params import (
    BlockScales,
    Divisor,
    EpilogueParams,
    Factor,
    Im2colParams,
    TensorRef,
    TileSchedulerParams,
)
from matrixcore._kernels.portable import Policies, Portable, PortableParams, TileShape
from matrixcore._kernels.recipes import (
    FEW_ROWS,
    SKINNY_TOKENS,
    STAGE_BYTES,
    LoadConstraints,
    base_recipe,
    has_reduced_accumulator,
    orientations,
    shortlist_length,
    split_counts,
    stage_k,
    with_feeds,
)
from matrixcore._kernels.sources import TYPE_CODES, assemble, constants
from matrixcore._kernels.split_f32 import terms_source
from matrixcore._kernels.split_k import ACCUMULATOR_TYPES
from matrixcore._kernels.structs import (
    F32,
    I32,
    I64,
    U32,
    Address,
    Bindings,
    BoundLaunches,
    Native,
    Packer,
    Pointer,
    declare,
)
from matrixcore._kernels.tiny import Tiny
from matrixcore._kernels.variants import (
    BLOCK_SCALED,
    DENSE,
    SPARSE,
    base_recipes,
    lacks_variant,
    variant_label,
    variant_of,
)
from matrixcore._numerics.emulator import chain, fma
from matrixcore._numerics.emulator.inexact import warn_once
from matrixcore._numerics.reference import scales_at
from matrixcore._parsing import Shape
from matrixcore._planner.wgmma_cost import Geometry, Workload, wgmma_times
from matrixcore._runtime.binaries import Bytes, Elf, cut_short, elf_images, mapped, positions
from matrixcore._runtime.capture import Capture, refuse_wait, self_test_refusal
from matrixcore._runtime.protocol import Compiler, undeclared_features
from matrixcore._runtime.registry import backend_of, registry
from matrixcore._runtime.selection import device_at
from matrixcore._table import (
    Architecture,
    Layout,
    architecture,
    architectures,
    describe,
    product_named,
)
from matrixcore._table.devices import architecture_of, described, product_of
from matrixcore._table.numerics import Model, Numerics
from matrixcore._util import ceil_div, replace, round_up
from matrixcore.backend._gpu import GpuBackend, GpuRuntime
