"""Checking a GEMM's shapes, types and scales, and lowering it to a `Problem`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

from matrixcore._dtypes import BLOCK_FORMATS, BlockFormatName, DType
from matrixcore._errors import InvalidType, InvalidValue
from matrixcore._gemm.complex_rules import check_complex, check_real
from matrixcore._gemm.conv import Window
from matrixcore._gemm.epilogue import Epilogue, keeps_integers, parse_activation, ungated
from matrixcore._gemm.ops import Conv2dOp, Op, Order, Scaling, arithmetic_of
from matrixcore._gemm.places import HOST
from matrixcore._gemm.problem import Operand, Problem, Scale, Types, simplified
from matrixcore._gemm.quantized_pair import check_asked, format_of_pair
from matrixcore._gemm.slots import Buffer, Views
from matrixcore._gemm.type_rules import epilogue_type, types_on
from matrixcore._gemm.via import check_via, parse_via
from matrixcore._gemm.views import View
from matrixcore._parsing import SIZE_LIMIT, Block, parse_exact_type, parse_pair
from matrixcore._table.devices import Device
from matrixcore._util import ceil_div


def grid_of(matrix: tuple[int, int], block: Block) -> tuple[int, int]:
    """How many blocks cover a matrix, along its rows and its columns."""
    return ceil_div(matrix[0], block[0]), ceil_div(matrix[1], block[1])


def scale_of(
    name: Literal["scale_a", "scale_b"],
    view: View,
    block: Block | None,
    batch: tuple[int, ...],
    matrix: tuple[int, int],
) -> Scale:
    """`matrix` is the operand's rows and columns."""
    is_a = name == "scale_a"
    if view.encoding != "plain":
        raise InvalidType(f"`{name}` is {view.encoding}. Pass a plain array of floats.")
    if block:
        grid = grid_of(matrix, block)
        if view.shape[-2:] != grid or not view.broadcasts_to((*batch, *grid)):
            raise InvalidValue(
                f"`{name}` has values of shape {view.shape}, but blocks of {block[0]}×{block[1]} "
                f"cover the {matrix[0]}×{matrix[1]} `{name[-1]}` as {(*batch, *grid)}. "
                "Give one value for each block."
            )
    else:
        grid = (matrix[0], 1) if is_a else (1, matrix[1])
        if len(view.shape) == 1 or not view.broadcasts_to((*batch, *grid)):
            line, index = ("row", "[:, None]") if is_a else ("column", "[None, :]")
            by_blocks = "Use mc.BlockScale to scale blocks"
            hint = f"Index a vector with {index}" if len(view.shape) == 1 else by_blocks
            raise InvalidValue(
                f"`{name}` has shape {view.shape}. It must be a scalar, or {(*batch, *grid)} with "
                f"a value for each {line} of `{name[-1]}`. {hint}."
            )
    values = view.operand(name, (*batch, *grid))
    values = values if is_a else values.transposed()
    if block is None:
        return Scale(values)
    lines, depth = (min(size, sys.maxsize) for size in (block if is_a else block[::-1]))
    return Scale(values) if lines == 1 and values.columns == 1 else Scale(values, lines, depth)


class Options(NamedTuple):
    """A call's keyword arguments, as the user gave them."""

    dtype: object = None
    acc: object = None
    out_dtype: object = None
    activation: object = None
    device: object = None
    instruction: object = None
    reproducible: bool = False
    fast_accum: bool = False
    fallback: bool | None = None
    window: Window | None = None  # makes it a convolution
    blocks: tuple[Block | None, ...] = (None, None)  # of the scales that are `BlockScale`s
    block_format: BlockFormatName | None = None  # that a plan's op named
    has_complex_coefficients: bool = False  # alpha or beta is a `complex`, whatever its value
    via: object = None


@dataclass(frozen=True)
class Request:
    describe: Callable[[], Op | Conv2dOp]  # put off, since a call has no use for it
    problem: Problem
    result: View
    array_types: tuple[DType, DType]
    # Where no matrix describes `out`, `problem` writes to the workspace and this copies from there.
    scatter: Problem | None = None

    @cached_property
    def op(self) -> Op | Conv2dOp:
        return self.describe()


def as_matrices(a: View, b: View) -> tuple[View, View]:
    """`numpy.matmul`'s rule: a vector is a row on the left, and a column on the right."""
    for name, view in (("a", a), ("b", b)):
        if not view.shape:
            raise InvalidValue(f"`{name}` is a scalar. Pass a vector or a matrix, or use `alpha`.")
    left = a.with_new_axis(0) if len(a.shape) == 1 else a
    right = b.with_new_axis(1) if len(b.shape) == 1 else b
    if left.shape[-1] != right.shape[-2]:
        transposes = len(b.shape) > 1 and b.shape[-1] == a.shape[-1]
        a_is, b_is = ("×".join(map(str, x)) if len(x) > 1 else x for x in (a.shape, b.shape))
        raise InvalidValue(
            f"K differs: `a` is {a_is}, with {left.shape[-1]} columns, and `b` is "
            f"{b_is}, with {right.shape[-2]} rows. "
            + ("Did you mean to transpose `b`?" if transposes else "Make the two equal.")
        )
    return left, right


def _batch_shape(left: View, right: View) -> tuple[int, ...]:
    if len(right.shape) == 2:
        return left.shape[:-2]
    rank = max(len(left.shape), len(right.shape)) - 2
    first, second = ((1,) * (rank + 2 - len(v.shape)) + v.shape[:-2] for v in (left, right))
    if any(p != q and 1 not in (p, q) for p, q in zip(first, second, strict=True)):
        raise InvalidValue(
            f"The batch axes of `a`, {left.shape[:-2]}, and of `b`, {right.shape[:-2]}, do not "
            "broadcast. Each pair of sizes must be equal, or one of them 1."
        )
    return tuple(q if p == 1 else p for p, q in zip(first, second, strict=True))


def result_view(shape: tuple[int, ...], out: View | None, dtype: DType) -> View:
    if out is None:
        return View.compact(dtype, shape, HOST)
    if out.encoding != "plain":
        raise InvalidType(f"`out` is {out.encoding}. Pass a plain array, or use mc.quantize.")
    if out.shape != shape:
        raise InvalidValue(f"`out` has shape {out.shape}, but the result needs {shape} exactly.")
    if not out.writable:
        raise InvalidValue("`out` is read-only. Pass a writable array, or leave `out` out.")
    if out.overlaps_itself():
        raise InvalidValue(
            "Elements of `out` share memory, as in a broadcast view. Pass a plain array."
        )
    return out


def epilogue_for(
    types: Types, options: Options, views: Views, whole_coefficients: bool
) -> Epilogue:
    """The keywords that describe the epilogue, parsed and checked against the arrays."""
    c, out, name = views.c, views.out, parse_activation(options.activation)
    activation = ungated(name)
    if c and c.encoding != "plain":
        raise InvalidType(f"`c` is {c.encoding}. Pass a plain array.")
    has_scales = bool(views.scale_a or views.scale_b)
    stays_whole = whole_coefficients and not (has_scales or (c and c.dtype.is_float))
    arithmetic = epilogue_type(types, stays_whole=stays_whole and keeps_integers(activation))
    asked = None if options.out_dtype is None else parse_exact_type(options.out_dtype, storage=True)
    dtype = out.dtype if out else asked or (types.acc if types.acc.is_float else arithmetic)
    if asked and asked != dtype:
        raise InvalidValue(f"`out` holds {dtype}, but out_dtype is {asked}. Leave one out.")
    if dtype in (DType.TF32, DType.B1, DType.E8M0):
        raise InvalidValue(f"No array stores {dtype} results. Use another out_dtype.")
    if arithmetic.is_float and not dtype.is_float:
        why = "" if types.acc.is_float else " (for alpha, beta, c, a scale or the activation)"
        raise InvalidType(f"The result is a float{why}, and {dtype} cannot hold it. Use a float.")
    epilogue = Epilogue(arithmetic, dtype, activation, bool(c), has_scales, name != activation)
    if not types.is_complex:
        check_real(views, types, dtype, options.has_complex_coefficients)
        return epilogue
    check_complex(views, types, epilogue, bool(options.window))
    if options.has_complex_coefficients:
        return epilogue._replace(dtype=arithmetic.complex)
    return epilogue


def _order(operand: Operand) -> Order:
    return "col" if operand.is_column_major else "row"


def _scaling(scale: Scale | None, block: Block | None, line: Scaling) -> Scaling | None:
    return (block or (line if scale.values.row_stride else "tensor")) if scale else None


def _check_sparse(a: View, b: View, types: Types) -> None:
    if b.encoding == "sparse":
        raise InvalidValue("Only `a` can be sparse. Compute the transpose: mma(sparse, x.T).T.")
    if types.is_complex:  # which is refused, for its own reason
        return
    if a.encoding == "sparse" and a.dtype != types.a.stored_as and types.a is not DType.B1:
        raise InvalidValue(
            f"A sparse `a` of {a.dtype} cannot be converted to {types.a}. "
            f"Convert it before mc.sparse24, or pass dtype='{a.dtype}' to convert `b`."
        )


def types_for(device: Device, options: Options, a: View, b: View) -> Types:
    """What the MMA is fed. Quantised weights are decoded to the other operand's type."""
    if a.quantized and b.quantized:
        shared = format_of_pair(a, b)
        check_asked(shared, options.dtype and parse_pair(options.dtype), options.block_format)
        return types_on(device, BLOCK_FORMATS[shared].element, options.acc)
    if not (a.quantized or b.quantized):
        types = types_on(device, options.dtype, options.acc, (a.dtype, b.dtype))
        _check_sparse(a, b, types)
        return types
    name, x = ("b", b) if a.quantized else ("a", a)
    if x.encoding == "sparse":
        raise InvalidValue("Quantised weights do not go with a sparse matrix. Pass its dense().")
    if x.dtype.is_complex:
        raise InvalidType("Quantised weights do not go with complex values. Pass dequantize().")
    fed = (x.dtype, x.dtype) if options.dtype is None else parse_pair(options.dtype)
    if fed not in ((DType.F16, DType.F16), (DType.BF16, DType.BF16)):
        found = f"`{name}` holds {x.dtype}" if options.dtype is None else "dtype is neither"
        raise InvalidType(
            f"Quantised weights are decoded to bf16 or f16, and {found}. "
            "Pass dtype='bf16' or dtype='f16'."
        )
    return types_on(device, fed, options.acc)


def _block_format(options: Options, a: View, b: View) -> BlockFormatName | None:
    if a.quantized and b.quantized:
        return format_of_pair(a, b)
    return None if a.encoding == "sparse" else options.block_format


def result_width(n: int, epilogue: Epilogue) -> int:
    if epilogue.is_gated and n % 2:
        raise InvalidValue(
            f"{epilogue.activation_name} needs an even N, half for the gate and half for what it "
            f"multiplies, but `b` has {n} columns. Put the two sets of weights side by side."
        )
    return n // 2 if epilogue.is_gated else n


def check_addend(c: View | None, shape: tuple[int, ...], epilogue: Epilogue) -> None:
    if c and not c.broadcasts_to(shape):
        whose = "that of the sums before the gate," if epilogue.is_gated else "the result's"
        raise InvalidValue(
            f"`c` has shape {c.shape}, which does not broadcast to {whose} {shape}. "
            "Give it that shape, or one value for each column."
        )


def make_gemm_request(
    device: Device, options: Options, views: Views, whole_coefficients: bool
) -> Request:
    a, b, c, out, scale_a, scale_b, _ = views
    left, right = as_matrices(a, b)
    batch = _batch_shape(left, right)
    m, k, n = *left.shape[-2:], right.shape[-1]
    types = types_for(device, options, a, b)
    epilogue = epilogue_for(types, options, views, whole_coefficients)

    shape = (*batch, *[m] * (len(a.shape) > 1), *[n] * (len(b.shape) > 1))
    width = result_width(n, epilogue)
    result = result_view((*shape[:-1], width) if width != n else shape, out, epilogue.out)
    check_addend(c, shape, epilogue)

    def like_result(buffer: Buffer, view: View, shape: tuple[int, ...], n: int) -> Operand:
        if len(a.shape) == 1 or len(b.shape) == 1:
            view = view.broadcast(shape)
            view = view.with_new_axis(len(batch)) if len(a.shape) == 1 else view
            view = view.with_new_axis(len(batch) + 1) if len(b.shape) == 1 else view
        return view.operand(buffer, (*batch, m, n))

    problem = Problem.of(
        epilogue,
        batch,
        left.operand("a", (*batch, m, k)),
        right.operand("b", (*batch, k, n)),
        like_result("c", c, shape, n) if c else None,
        like_result("out", result, result.shape, width),
        types=types,
        reproducible=bool(options.reproducible),
        fast_accum=bool(options.fast_accum),
        scale_a=scale_a and scale_of("scale_a", scale_a, options.blocks[0], batch, (m, k)),
        scale_b=scale_b and scale_of("scale_b", scale_b, options.blocks[1], batch, (k, n)),
        block_format=_block_format(options, a, b),
        via=parse_via(options.via),
    )
    if problem.via:
        check_via(problem)
    describe = partial(op_of, problem, epilogue, options.blocks)
    if max(m, n, k, problem.count) >= SIZE_LIMIT:
        describe()  # which refuses such sizes
    return Request(describe, simplified(problem), result, (a.dtype, b.dtype))


def op_of(problem: Problem, epilogue: Epilogue, blocks: tuple[Block | None, ...]) -> Op:
    layout, groups = problem.b.quantized or problem.a.quantized, problem.groups
    arithmetic = arithmetic_of(problem, epilogue)
    if problem.block_format:
        arithmetic["dtype"], layout = problem.block_format, None
    return Op(
        (problem.m, problem.n, problem.k),
        batch=1 if groups else problem.count,
        layout=(_order(problem.a), _order(problem.b)),
        sparse=problem.is_sparse,
        packed="packed" in (problem.a.encoding, problem.b.encoding),
        scale_a=_scaling(problem.scale_a, blocks[0], "row"),
        scale_b=_scaling(problem.scale_b, blocks[1], "column"),
        weights=layout.format if layout else None,
        groups=groups.count if groups else None,
        via=problem.via,
        **arithmetic,
    )
