"""Two `Quantized` operands, which meet in an MMA that applies their block scales itself."""

from matrixcore._dtypes import BLOCK_FORMATS, BlockFormatName
from matrixcore._errors import InvalidValue, Unsupported
from matrixcore._gemm.places import HOST
from matrixcore._gemm.problem import Operand, Problem, Scale
from matrixcore._gemm.quantized_format import QuantizedLayout
from matrixcore._gemm.quantized_parts import factors_apart, section
from matrixcore._gemm.slots import Buffer
from matrixcore._gemm.views import View
from matrixcore._util import replace

DEQUANTIZE = 'a.dequantize("bf16") in place of `a`'


def format_of_pair(a: View, b: View) -> BlockFormatName:
    """The format that they share. They must be `p` and `q.T`, with scales along K."""
    first, second = a.quantized, b.quantized
    assert first
    assert second
    name = next((each for each in BLOCK_FORMATS if each == first.format == second.format), None)
    if name is None:
        raise Unsupported(
            f"Both operands are Quantized, as {first.format} and {second.format}. They must then "
            f"share one of {', '.join(BLOCK_FORMATS)}. What would work: {DEQUANTIZE}."
        )
    block = BLOCK_FORMATS[name].block
    for label, layout, k_stride in (("a", first, a.strides[-1]), ("b", second, b.strides[-2])):
        if k_stride != 1 or layout.group != block or layout.reordered_k:
            raise Unsupported(
                f"Two Quantized operands need a scale for each {block} neighbours along K, as in "
                f"mma(p, q.T), and `{label}` has its scales otherwise. "
                f'What would work: {label}.dequantize("bf16") in place of `{label}`.'
            )
    return name


def check_asked(name: BlockFormatName, pair: object, planned: BlockFormatName | None) -> None:
    """`pair` is what `dtype` named, and `planned` the format of a plan's op."""
    if planned not in (None, name):
        raise InvalidValue(f"The plan is for {planned}, but the operands are {name}. Make another.")
    if pair not in (None, (BLOCK_FORMATS[name].element,) * 2):
        raise InvalidValue(
            f"Two Quantized operands are multiplied as {name}, and cannot be converted. "
            f"Leave `dtype` out, or pass {DEQUANTIZE}."
        )


def with_quantized_operands(problem: Problem) -> Problem:
    """The problem of a block-scaled format, as it would be on two `Quantized` operands."""
    name, k = problem.block_format, problem.k
    assert name

    def operand(buffer: Buffer, lines: int) -> Operand:
        view = View.of_quantized(QuantizedLayout.usual(name, lines, k), (), HOST)
        return view.operand(buffer, (*problem.batch, lines, k))

    return replace(problem, a=operand("a", problem.m), b=operand("b", problem.n).transposed())


def _with_factors(operand: Operand, scale: Scale | None) -> Scale | None:
    has_factors = operand.quantized and operand.quantized.has_factors
    return factors_apart(operand)[1] if has_factors else scale


def opened(problem: Problem) -> tuple[Problem, tuple[Operand, ...]]:
    """The problem on the operands' bytes of codes, with their factors as the epilogue's scales.

    Beside it are A's block scales and B's, which have a row for each block of K.
    """
    a, b = problem.a, problem.b
    of_codes = replace(
        problem,
        a=section(a, "codes"),
        b=section(b, "codes").transposed(),
        scale_a=_with_factors(a, problem.scale_a),
        scale_b=_with_factors(b, problem.scale_b),
    )
    return of_codes, (section(a, "scales"), section(b, "scales"))
