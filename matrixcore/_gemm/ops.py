"""`Op` and `Conv2dOp`: a GEMM or a convolution described without arrays."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, SupportsIndex, TypeAlias

from matrixcore import _parsing
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, InvalidValue, shown
from matrixcore._gemm.conv import Grid, Pair, Window, convolution_of, parse_window
from matrixcore._gemm.epilogue import (
    Activation,
    ActivationName,
    Epilogue,
    Gate,
    parse_activation,
    ungated,
)
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.quantized_format import WeightFormat, parse_weight_format
from matrixcore._gemm.via import parse_via
from matrixcore._parsing import Block, OperandName, Shape, parse_exact_type, parse_flag
from matrixcore._pickling import reduced

Lines: TypeAlias = Literal["tensor", "row", "column"]
ScalingName: TypeAlias = Lines | Sequence[SupportsIndex]
Order: TypeAlias = Literal["row", "col"]
OrderName: TypeAlias = Order | Literal["column"]
Scaling: TypeAlias = Lines | Block
_ORDERS: dict[str, Order] = {"row": "row", "col": "col", "column": "col"}


@dataclass(frozen=True, init=False)
class Op:
    """`batch` GEMMs of M×K by K×N. `layout` says whether A's and B's rows or columns are
    contiguous: `("row", "col")` is `x @ w.T`. A scale is `"tensor"`, `"row"` for A, `"column"`
    for B, or the rows and columns of a block. `packed` says that operands of under 8 bits are
    `Packed`, and do not have a byte for each value.

    `dtype` may name a block-scaled format: "mxfp4", "mxfp8" or "nvfp4". Its plan needs an MMA
    that has the format, and takes plain arrays of the format's values, with scales of one.

    With `weights`, B is `q.T` for a `Quantized` of that format. With `groups`, it is `grouped_mma`
    on M rows in all, and so many matrices B. With a gated activation, N counts both halves.
    `via` is as in `mma`.

    >>> import matrixcore as mc
    >>> op = mc.Op((4096, 4096, 1024), "half", layout=("row", "col"))
    >>> print(op)
    f16 4096×4096×1024
    >>> mc.supports(op, device="T4").status
    'native'
    """

    shape: Shape
    dtype: OperandName | tuple[OperandName, OperandName]
    acc: DType | None
    out_dtype: DType | None
    batch: int
    layout: tuple[Order, Order]
    sparse: bool
    packed: bool
    scale_a: Scaling | None
    scale_b: Scaling | None
    activation: Activation | Gate | None
    reproducible: bool
    fast_accum: bool
    weights: WeightFormat | None
    groups: int | None
    via: DType | None

    def __init__(
        self,
        shape: object,
        dtype: object,
        *,
        acc: object = None,
        out_dtype: object = None,
        batch: int = 1,
        layout: tuple[OrderName, OrderName] = ("row", "row"),
        sparse: bool = False,
        packed: bool = False,
        scale_a: ScalingName | None = None,
        scale_b: ScalingName | None = None,
        activation: ActivationName | None = None,
        reproducible: bool = False,
        fast_accum: bool = False,
        weights: WeightFormat | None = None,
        groups: int | None = None,
        via: object = None,
    ) -> None:
        if groups is not None and _parse_count("batch", batch) != 1:
            raise InvalidValue("An Op has a batch or groups, not both. Leave `batch` out.")
        if groups is not None and via is not None:
            raise InvalidValue("An Op has groups or `via`, not both. Leave `via` out.")
        a_order, b_order = parse_layout(layout)
        is_narrow = any(isinstance(x, DType) and x.bits < 8 for x in _parsing.parse_pair(dtype))
        vars(self).update(
            shape=_parsing.parse_shape(shape)[0],
            dtype=_parsing.parse_operands(dtype),
            acc=None if acc is None else parse_exact_type(acc),
            out_dtype=None if out_dtype is None else parse_exact_type(out_dtype, storage=True),
            batch=_parse_count("batch", batch),
            layout=(a_order, b_order if weights is None else "col"),
            sparse=parse_flag("sparse", sparse),
            packed=parse_flag("packed", packed) and is_narrow,
            scale_a=_parse_scaling("scale_a", scale_a, "row"),
            scale_b=_parse_scaling("scale_b", scale_b, "column"),
            activation=parse_activation(activation),
            reproducible=parse_flag("reproducible", reproducible),
            fast_accum=parse_flag("fast_accum", fast_accum),
            weights=None if weights is None else parse_weight_format(weights),
            groups=None if groups is None else _parse_count("groups", groups),
            via=parse_via(via),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("Op", vars(self))

    def __str__(self) -> str:
        types = " × ".join(self.dtype) if isinstance(self.dtype, tuple) else self.dtype
        count = "" if self.batch == 1 else f"{self.batch} of "
        extras = f" with {self.weights} weights" * bool(self.weights)
        extras += f" in {self.groups} groups" * (self.groups is not None)
        extras += f" via {self.via}" * bool(self.via)
        return f"{'2:4 ' * self.sparse}{types} {count}{'×'.join(map(str, self.shape))}{extras}"


def _parse_count(name: str, given: int) -> int:
    try:
        count = operator.index(given)
    except TypeError:
        raise InvalidType(
            f"{name}={shown(given)} is not an integer. Give the number of them."
        ) from None
    if count < 0:
        raise InvalidValue(f"{name}={shown(count)} is negative. Give the number of products.")
    if count >= _parsing.SIZE_LIMIT:
        raise InvalidValue("The batch has 2**63 products or more. Multiply it in smaller blocks.")
    return count


def _parse_scaling(name: str, scaling: object, line: Scaling) -> Scaling | None:
    if not isinstance(scaling, str):
        return None if scaling is None else _parsing.parse_block(scaling)
    if scaling not in ("tensor", line):
        raise InvalidValue(
            f"Cannot read {name}={shown(scaling)}. Give 'tensor', {line!r} or a block."
        )
    return line if scaling == line else "tensor"


def parse_layout(layout: object) -> tuple[Order, Order]:
    if isinstance(layout, tuple | list) and len(layout) == 2:
        a, b = (_ORDERS.get(each.lower()) if isinstance(each, str) else None for each in layout)
        if a and b:
            return a, b
    raise InvalidValue(
        f"Cannot read layout={shown(layout)}. Give 'row' or 'col' for each of A and B."
    )


@dataclass(frozen=True, init=False)
class Conv2dOp:
    """`conv2d` on images of shape `x`, (N, C, H, W), and filters of shape `w`, (filters, C,
    height, width). `layout` says how they lie in memory.

    >>> import matrixcore as mc
    >>> op = mc.Conv2dOp((32, 64, 56, 56), (128, 64, 3, 3), "f16", padding=1)
    >>> mc.supports(op, device="A100").status
    'native'
    """

    x: tuple[int, ...]
    w: tuple[int, ...]
    dtype: OperandName | tuple[OperandName, OperandName]
    stride: Pair
    padding: Pair | str
    dilation: Pair
    layout: Literal["nchw", "nhwc"]
    acc: DType | None
    out_dtype: DType | None
    activation: Activation | None
    reproducible: bool
    fast_accum: bool

    def __init__(
        self,
        x: object,
        w: object,
        dtype: object,
        *,
        stride: object = 1,
        padding: object = 0,
        dilation: object = 1,
        layout: Literal["nchw", "nhwc", "NCHW", "NHWC"] = "nchw",
        acc: object = None,
        out_dtype: object = None,
        activation: ActivationName | None = None,
        reproducible: bool = False,
        fast_accum: bool = False,
    ) -> None:
        if not isinstance(layout, str) or layout.lower() not in ("nchw", "nhwc"):
            raise InvalidValue(f"Cannot read layout={shown(layout)}. Give 'nchw' or 'nhwc'.")
        vars(self).update(
            parse_window(stride, padding, dilation)._asdict(),
            x=_parse_sizes("x", x),
            w=_parse_sizes("w", w),
            dtype=_parsing.parse_operands(dtype),
            layout=layout.lower(),
            acc=None if acc is None else parse_exact_type(acc),
            out_dtype=None if out_dtype is None else parse_exact_type(out_dtype, storage=True),
            activation=parse_conv_activation(activation),
            reproducible=parse_flag("reproducible", reproducible),
            fast_accum=parse_flag("fast_accum", fast_accum),
        )
        convolution_of(Grid(self.x, ()), Grid(self.w, ()), window_of(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("Conv2dOp", vars(self))

    def __str__(self) -> str:
        types = " × ".join(self.dtype) if isinstance(self.dtype, tuple) else self.dtype
        x, w = ("×".join(map(str, shape)) for shape in (self.x, self.w))
        return f"{types} conv2d of {x} ({self.layout.upper()}) by {w}"


def parse_conv_activation(name: object) -> Activation | None:
    parsed = parse_activation(name)
    if (activation := ungated(parsed)) != parsed:
        raise InvalidValue(
            f"conv2d has no gated activations, such as {parsed}. Convolve with each half of the "
            f"filters, the first with activation='{activation}', and multiply the results."
        )
    return activation


def window_of(op: Conv2dOp) -> Window:
    return Window(op.stride, op.padding, op.dilation)


def _parse_sizes(name: str, shape: object) -> tuple[int, ...]:
    with suppress(TypeError):
        if _parsing.are_sizes(sizes := _parsing.integers(shape, 4), 4):
            return sizes
    raise InvalidValue(
        f"Cannot read {name}={shown(shape)}. Give four sizes, as PyTorch orders them."
    )


def arithmetic_of(problem: Problem, epilogue: Epilogue) -> dict[str, Any]:
    """The fields that both kinds of op have."""
    fields = {name: getattr(problem, name) for name in ("reproducible", "fast_accum")}
    fields["activation"] = epilogue.activation_name
    return dict(fields, dtype=problem.types[:2], acc=problem.types.acc, out_dtype=epilogue.out)
