"""The parts of a quantised operand's bytes, as operands of their own."""

from matrixcore._dtypes import DType
from matrixcore._gemm.problem import Operand, Scale
from matrixcore._gemm.quantized_format import SectionName
from matrixcore._util import replace


def section(operand: Operand, name: SectionName) -> Operand:
    """As a plain matrix: of f32 for the factors, and otherwise of bytes."""
    assert operand.quantized
    own = operand.quantized.sections[name]
    dtype = own.dtype if name == "factors" else DType.U8
    steps = own.pitch, 1, tuple(step // dtype.itemsize for step in operand.batch_strides)
    return Operand(
        operand.buffer, dtype, own.rows, own.pitch, *steps, offset=operand.offset + own.offset
    )


def factors_apart(operand: Operand) -> tuple[Operand, Scale]:
    """The weights without their rows' factors, and those as a scale for the epilogue."""
    layout = operand.quantized
    assert layout
    factors = replace(section(operand, "factors"), columns=layout.n, row_stride=0)
    bare = replace(operand, quantized=layout._replace(has_factors=False))
    return bare, Scale(factors.transposed())
