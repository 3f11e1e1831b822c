"""The kernels, and the parameters that they take."""

from dataclasses import dataclass
from functools import lru_cache

from matrixcore.backend import DType, Instruction, Kernel
from matrixcore.backend._toolkit import (
    GROUPED_LABEL,
    I32,
    I64,
    STAGE_BYTES,
    U32,
    WeightParams,
    assemble,
    constants,
    terms_source,
)
from matrixcore_backends.cuda.atoms import FOLDER, label_of, operands, register_lists
from matrixcore_backends.cuda.hopper.decoding.stages import (
    CONSUMER_ROWS,
    SCALE_BOX_ROWS,
    GroupValues,
)
from matrixcore_backends.cuda.hopper.grouped import GroupedWgmmaParams
from matrixcore_backends.cuda.hopper.shared_memory import STAGING_AT

WIDTHS = (16, 32, 48, 64, 80, 96, 128)  # of the instruction
_USED = ("kKMajorA", "kKMajorB", "kFuses", "kMayHalve", "kMayStream", "kMayTranspose")
_UNUSED = ("kPromotes", "kBlockScaled", "kIsSparse")


@dataclass(frozen=True)
class StageParams:
    scales: GroupValues
    zeros: GroupValues
    scale_type: I32
    group_runs_log2: U32  # the runs of a stage that share a scale
    weight_bytes: U32
    token_bytes: U32
    token_box_room: U32
    scale_policy: I64
    is_reproducible: I32


@dataclass(frozen=True)
class DecodingParams(GroupedWgmmaParams):
    weights: WeightParams
    stage: StageParams


def widths_for(code: DType) -> tuple[int, ...]:
    """The widest has no registers to spare for 8-bit codes."""
    return WIDTHS if code.bits == 4 else WIDTHS[:-1]


def may_run_single(width: int) -> bool:
    """Whether a CTA may take half an SM. It then starts with 128 registers for each thread, and
    ptxas serialises wgmmas that do not fit in those together."""
    return width <= 64


def _instruction_source(row: Instruction) -> str:
    words = row.shape[1] // 2
    d, a = register_lists(words, 4)
    return (
        "struct Instruction {\n"
        f"  static constexpr int element_bytes = 2, d_words = {words};\n"
        "  static constexpr Type acc_type = kF32;\n"
        "  using Word = float;\n"
        "};\n"
        "DEVICE void wgmma(float* d, const u32* a, u64 b, int accumulates) {\n"
        f'  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{words + 5}, 0;"\n'
        f'      "{row.spelling} {d}, {a}, %{words + 4}, p, 1, 1, 0; }}"\n'
        f"      : {operands('+f', 'd', words)}\n"
        f'      : {operands("r", "a", 4)}, "l"(b), "r"(accumulates));\n'
        "}\n"
    )


@lru_cache(maxsize=64)
def kernel(row: Instruction, code: DType) -> Kernel:
    """The type and the group of the scales are parameters, which choose among its mainloops."""
    width = row.shape[1]
    values = {
        "kTileM": 2 * CONSUMER_ROWS,
        "kTileN": width,
        "kLeastTileN": width,
        "kTileNStep": WIDTHS[0],
        "kScaleBoxRows": SCALE_BOX_ROWS,
        "kMostWarpGroups": 3 + may_run_single(width),
        "kStagingAt": STAGING_AT,
    }
    config = constants(values | dict.fromkeys(_USED, True) | dict.fromkeys(_UNUSED, False))
    config += f"constexpr Type kCode = k{code.upper()}, kOperandType = k{row.a.upper()};\n"
    config += terms_source(None, STAGE_BYTES // 2, row.shape[2]) + _instruction_source(row)
    name = f"mc_{label_of(row)}{GROUPED_LABEL}_{code}"
    return assemble(FOLDER, "gemm_sm90_decoding.cu", name, DecodingParams, config)
