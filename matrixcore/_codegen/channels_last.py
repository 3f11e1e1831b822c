"""Bringing a convolution's images and filters into the one order that kernels read."""

from dataclasses import replace

from matrixcore._codegen.copies import Copy
from matrixcore._codegen.workspace import Workspace
from matrixcore._dtypes import DType
from matrixcore._problem import Operand, merge_axes, round_up
from matrixcore._windows import Grid


def copy_channels_last(
    workspace: Workspace, operand: Operand, grid: Grid, via: DType | None, dtype: DType
) -> tuple[Copy, Grid]:
    """The copy, and how it will lie: compact, with the channels padded to whole chunks."""
    (count, channels, height, width), (which, channel, row, column) = grid
    axes = merge_axes([(count, (which,)), (height, (row,)), (width, (column,))]) or [(1, (0,))]
    *outer, (rows, (row_stride,)) = axes
    batch = tuple(size for size, _ in outer)
    source = replace(
        operand,
        rows=rows,
        columns=channels,
        row_stride=row_stride,
        column_stride=channel,
        batch_strides=tuple(stride for _, (stride,) in outer),
    )
    target = workspace.matrices(dtype, rows, channels, batch, (True,) * len(batch), gapless=True)

    padded = round_up(channels, 16 // dtype.itemsize)
    name = "x" if operand.buffer == "a" else "w"
    is_ordered = grid.is_channels_last or channels == 1 or height * width == 1
    label = f"repack {name}" if is_ordered else f"transpose {name} to channels-last"
    label += f", from {operand.dtype} to {dtype}" * bool(via)
    label += f", padding {channels} channels to {padded}" * (padded > channels)
    strides = (height * width * padded, 1, width * padded, padded)
    return Copy(source, target, via, label, batch), Grid((count, padded, height, width), strides)
