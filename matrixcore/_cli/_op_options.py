"""The options with which `supports` and `explain` describe more than a plain GEMM."""

import re
from typing import Annotated, Any

import typer

from matrixcore._errors import InvalidValue, shown
from matrixcore._gemm.epilogue import ACTIVATION_NAMES
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS

DEFAULT_SHAPE = "4096x4096x4096"
SparseFlag = Annotated[bool, typer.Option("--sparse", help="A is a 2:4 matrix.")]
ActivationOption = Annotated[str | None, typer.Option(help=f"{', '.join(ACTIVATION_NAMES)}.")]
ScaleAOption = Annotated[str | None, typer.Option(help="tensor, row, or a block: 1x128.")]
ScaleBOption = Annotated[str | None, typer.Option(help="tensor, column, or a block: 128x128.")]
WeightsOption = Annotated[
    str | None, typer.Option(help=f"B is quantised: {', '.join(WEIGHT_FORMATS)}.")
]
GroupsOption = Annotated[
    int | None, typer.Option(help="So many matrices B share A's rows, as in grouped_mma.")
]
ViaOption = Annotated[str | None, typer.Option(help="i8 builds f64 from int8 products.")]


def scalings(scale_a: str | None, scale_b: str | None) -> tuple[Any, Any]:
    """The two scales, as `Op` takes them."""
    return _scaling("--scale-a", scale_a, "row"), _scaling("--scale-b", scale_b, "column")


def _scaling(option: str, text: str | None, line: str) -> object:
    if text is None or text in ("tensor", line):
        return text
    if block := re.fullmatch(r"([1-9][0-9]{0,17})[x×,]([1-9][0-9]{0,17})", text):
        return tuple(map(int, block.groups()))
    raise InvalidValue(
        f"Cannot read {option} {shown(text)}. Give tensor, {line}, or a block such as 128x128."
    )
