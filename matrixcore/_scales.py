"""Checking a scale's shape against its operand's."""

import sys
from typing import Literal

from matrixcore._arrays.block_scale import Block
from matrixcore._errors import InvalidType, InvalidValue
from matrixcore._problem import Scale, ceil_div
from matrixcore._views import View


def grid_of(matrix: tuple[int, int], block: Block) -> tuple[int, int]:
    """How many blocks cover a matrix, down and across."""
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
            hint = f"Index a vector with {index}" if len(view.shape) == 1 else "Use mc.BlockScale"
            raise InvalidValue(
                f"`{name}` has shape {view.shape}. It must be a scalar, or {(*batch, *grid)} with "
                f"a value for each {line} of `{name[-1]}`. "
                + hint
                + ("." if len(view.shape) == 1 else " to scale blocks.")
            )
    values = view.broadcast((*batch, *grid)).operand(name)
    values = values if is_a else values.transposed()
    if block is None:
        return Scale(values)
    lines, depth = (min(size, sys.maxsize) for size in (block if is_a else block[::-1]))
    if lines == 1 and values.columns == 1:
        return Scale(values)
    return Scale(values, lines, depth)
