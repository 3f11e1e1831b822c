"""From a call's arrays, or from an op that describes them, to a `Request`."""

from matrixcore._dtypes import BLOCK_FORMATS, DType
from matrixcore._gemm import sparse_format
from matrixcore._gemm.conv_request import CHANNELS_LAST, make_conv_request
from matrixcore._gemm.grouped_request import make_grouped_request
from matrixcore._gemm.ops import Conv2dOp, Op, Order, Scaling, window_of
from matrixcore._gemm.places import HOST
from matrixcore._gemm.problem import Problem, Types
from matrixcore._gemm.quantized_format import QuantizedLayout
from matrixcore._gemm.request import Options, Request, grid_of, make_gemm_request
from matrixcore._gemm.slots import Views
from matrixcore._gemm.type_rules import types_on
from matrixcore._gemm.views import View
from matrixcore._parsing import Block
from matrixcore._table.devices import Device
from matrixcore._util import round_up


def make_request(
    device: Device, options: Options, views: Views, whole_coefficients: bool = True
) -> Request:
    make = make_conv_request if options.window else make_gemm_request
    make = make_grouped_request if views.offsets else make
    return make(device, options, views, whole_coefficients)


def options_of(op: Op | Conv2dOp, types: Types) -> Options:
    return Options(
        types[:2],
        types.acc,
        op.out_dtype,
        op.activation,
        reproducible=op.reproducible,
        fast_accum=op.fast_accum,
        window=window_of(op) if isinstance(op, Conv2dOp) else None,
        block_format=next((name for name in BLOCK_FORMATS if name == op.dtype), None),
        via=op.via if isinstance(op, Op) else None,
    )


def stored_type(dtype: DType) -> DType:
    """The type of a plain array of these values."""
    return DType.U8 if dtype is DType.B1 else dtype.stored_as  # a bool array reads as u8


def _matrices(op: Op, dtype: DType, shape: tuple[int, int, int], order: Order) -> View:
    """A compact batch. Where it is packed, each row, or each column, starts a byte."""
    stored, matrix = stored_type(dtype), shape[1:]
    if not (op.packed and dtype.bits < 8):
        return View.compact(stored, shape, HOST, (0, 1, 2) if order == "row" else (0, 2, 1))
    lines, length = matrix if order == "row" else matrix[::-1]
    line = round_up(length * dtype.bits, 8)
    steps = (line, dtype.bits) if order == "row" else (dtype.bits, line)
    return View(dtype, shape, (lines * line, *steps), HOST, encoding="packed")


def _scale(scaling: Scaling | None, matrix: tuple[int, int]) -> tuple[View | None, Block | None]:
    if scaling is None:
        return None, None
    if isinstance(scaling, tuple):
        return View.compact(DType.F32, grid_of(matrix, scaling), HOST), scaling
    shape = {"tensor": (), "row": (matrix[0], 1), "column": (1, matrix[1])}[scaling]
    return View.compact(DType.F32, shape, HOST), None


def request_of(op: Op | Conv2dOp, device: Device) -> Request:
    """The request for compact, aligned arrays of the op's own types."""
    types = types_on(device, op.dtype, op.acc)
    options = options_of(op, types)
    if isinstance(op, Conv2dOp):
        a_type, b_type = map(stored_type, types[:2])
        order = CHANNELS_LAST if op.layout == "nhwc" else None
        x, w = View.compact(a_type, op.x, HOST, order), View.compact(b_type, op.w, HOST, order)
        return make_request(device, options, Views(x, w))

    m, n, k = op.shape
    count = op.batch if op.groups is None else op.groups
    a = _matrices(op, types.a, (op.batch, m, k), op.layout[0])
    b = _matrices(op, types.b, (count, k, n), op.layout[1])
    if op.weights:
        layout = QuantizedLayout.usual(op.weights, n, k)
        b = View.of_quantized(layout, (count,), HOST).transposed((0, 2, 1))
    if op.sparse:
        each = sparse_format.matrix_bytes(m, k, a.dtype) // a.dtype.itemsize
        a = a._replace(strides=(each, 0, 0), encoding="sparse")
    (rows, a_block), (columns, b_block) = _scale(op.scale_a, (m, k)), _scale(op.scale_b, (k, n))
    views = Views(a, b, scale_a=rows, scale_b=columns)
    if op.groups is not None:
        a = a._replace(shape=a.shape[1:], strides=a.strides[1:])
        views = views._replace(a=a, offsets=View.compact(DType.I32, (count,), HOST))
    return make_request(device, options._replace(blocks=(a_block, b_block)), views)


def problem_of(op: Op | Conv2dOp, device: Device) -> Problem:
    return request_of(op, device).problem
