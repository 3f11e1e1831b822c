"""`quantize`."""

from typing import Any

from matrixcore import _arrays, _transfer
from matrixcore._arrays import OWN, BlockScale, Borrowed, Library, Packed, unlabelled
from matrixcore._arrays.block_scale import Block, parse_block
from matrixcore._arrays.numpy_arrays import NumPyLibrary
from matrixcore._arrays.own_arrays import DLPackLibrary
from matrixcore._dtypes import CANONICAL, DType
from matrixcore._errors import InvalidType, InvalidValue
from matrixcore._hardware import default_fp8
from matrixcore._lazy import refuse_lazy
from matrixcore._places import HOST
from matrixcore._quantization import Quantization, packed_bytes, quantized
from matrixcore._scales import grid_of
from matrixcore._selection import current_device, device_at
from matrixcore._spellings import parse_type
from matrixcore._views import View

_TARGETS = tuple(each for each in CANONICAL if 1 < each.bits <= 8)


def quantize(x: Any, dtype: object, *, block: object = None) -> tuple[Any, Any]:
    """Return `(values, scale)` with `x ≈ values * scale`, for `mma`'s operand and its scale.

    `x` is read as f32. A block's scale is its largest magnitude over the type's largest value,
    in f32 and at least 2**-126. Its values are `x / scale` in f32, converted as `mma` converts.
    A block of zeros has the scale 1. One with an infinity or a NaN has the scale NaN and values
    of 0, so that its products are NaN in every type.

    Both results lie where `x` does, and carry no gradient. The values keep `x`'s row- or
    column-major order, and are a `Packed` if `x`'s library lacks their type.

    Args:
        dtype: a type of 4 to 8 bits. "fp8" is the e4m3 of `x`'s GPU, or of the current device.
        block: what shares a scale: all of `x` (None or "tensor"), each "row", each "column", or
            blocks of so many rows and columns, whose scale is a `BlockScale`.
    """
    if getattr(x, "requires_grad", False):
        x = x.detach()
    refuse_lazy("quantize", x)
    array = _arrays.borrow(x)
    job, scale_shape, label = _stated(array.view, array.library, dtype, block)
    values, scale = _through_host(job, scale_shape, array, unlabelled(x))
    if job.packed:
        values = Packed(values, job.dtype, job.x.shape)
    return values, scale if label is None else BlockScale(scale, label)


def _target(dtype: object, x: View) -> DType:
    target = parse_type(dtype)
    if not isinstance(target, DType):
        return default_fp8(current_device() if x.place == HOST else device_at(x.place))
    if target not in _TARGETS:
        raise InvalidValue(
            f"quantize makes {', '.join(_TARGETS)}, not {target}. "
            f"To convert with no scale, pass dtype='{target}' to mma."
        )
    return target


def _stated(
    x: View, library: Library, dtype: object, block: object
) -> tuple[Quantization, tuple[int, ...], Block | None]:
    """What to compute, the scale's shape, and its label if it is a `BlockScale`."""
    if x.encoding == "sparse":
        raise InvalidType("`x` is a Sparse24. Quantize the dense matrix, then compress its values.")
    target = _target(dtype, x)
    packed = target.bits < 8 and not isinstance(library, NumPyLibrary)
    keeps_order = library is OWN or not isinstance(library, DLPackLibrary)  # JAX does not
    by_columns = keeps_order and len(x.shape) > 1 and _is_column_major(x)
    if block is None or (isinstance(block, str) and block == "tensor"):
        return Quantization(x, target, None, by_columns, packed), (), None

    if isinstance(block, str) and block not in ("row", "column"):
        raise InvalidValue(
            f"Cannot read block={block!r}. Give 'tensor', 'row', 'column', or a block's rows and "
            "columns, such as (1, 128)."
        )
    label = None if isinstance(block, str) else parse_block(block)
    if len(x.shape) < 2:
        raise InvalidValue(
            f"`x` has shape {x.shape}, but block={block!r} needs a matrix. "
            "Index a vector with [None, :] or [:, None]."
        )
    *batch, rows, columns = x.shape
    if label:
        sizes, grid = (min(label[0], rows), min(label[1], columns)), grid_of((rows, columns), label)
    else:
        sizes, grid = ((1, columns), (rows, 1)) if block == "row" else ((rows, 1), (1, columns))
    return Quantization(x, target, sizes, by_columns, packed), (*batch, *grid), label


def _is_column_major(x: View) -> bool:
    return min(x.shape[-2:]) > 1 and 0 < abs(x.strides[-2]) < abs(x.strides[-1])


def _through_host(
    job: Quantization, scale_shape: tuple[int, ...], array: Borrowed, like: Any
) -> tuple[Any, Any]:
    library, place = array.library, job.x.place
    values, scale = quantized(_transfer.fetched(array), job.dtype, job.block, scale_shape)
    if job.packed:
        values = packed_bytes(values, job.dtype.bits, job.packed_axis)
    rows = values.transpose(job.order) if job.by_columns else values
    made = _transfer.delivered(rows, job.values.dtype, library, place, like)
    if job.by_columns:
        made = library.transposed(made, job.order)
    return made, _transfer.delivered(scale, DType.F32, library, place, like)
