"""PyTorch tensors."""

import contextlib
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch

from matrixcore._arrays.library import Borrowed, Recogniser, StreamLibrary
from matrixcore._arrays.torch_modes import may_be_active, refuse_modes
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, InvalidValue, OutOfMemory
from matrixcore._places import HOST, Place, torch_place
from matrixcore._protocol import Allocation
from matrixcore._spellings import array_type
from matrixcore._views import View

_is_grad_enabled = torch.is_grad_enabled
# `torch.cuda.current_stream()` builds an object, which costs more than a launch.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def _version_counter() -> Callable[[tuple[Any]], None]:
    """The private function is quicker, but not every PyTorch has one that takes a tuple."""
    try:
        increment: Callable[[tuple[Any, ...]], None] = torch._C._increment_version
        increment(())
    except (AttributeError, TypeError):
        return lambda tensors: torch.autograd.graph.increment_version(*tensors)
    return increment


_increment_versions = _version_counter()


@cache
def torch_type(dtype: DType) -> Any:
    found = getattr(torch, dtype.number_format.array_name, None) if dtype.bits >= 8 else None
    if found is None:
        raise InvalidType(f"PyTorch has no {dtype} tensors. Choose another out_dtype.")
    return found


@cache
def _torch_device(place: Place) -> Any:
    return torch.device("cpu") if place == HOST else torch.device("cuda", place.ordinal)


def _address(tensor: Any) -> int:
    with contextlib.suppress(RuntimeError):
        storage = tensor.untyped_storage()
        if not tensor.numel() or (storage.device.type != "meta" and storage.data_ptr()):
            return int(tensor.data_ptr())
    raise InvalidType(
        "A tensor has no memory of its own, as under vmap or tracing, or once its storage is "
        "freed. Pass a plain tensor."
    )


class TorchLibrary(StreamLibrary):
    lowest_address = 2**32  # once its storage is freed, a view gives its offset as its address

    def peek(self, array: Any) -> tuple[Hashable, int]:
        refuse_modes(array)
        needs_grad = array.requires_grad and _is_grad_enabled()
        key = array.dtype, array.shape, array.stride(), array.device, array.is_neg(), needs_grad
        return key, array.data_ptr()

    def recogniser(self, a: Any, b: Any, c: Any, out: Any) -> Recogniser | None:
        """torch.compile's guards compare type, device, shape, strides and flags in one C call."""
        given = [each for each in (a, b, c, out) if each is not None]
        # They do not see whether gradients are being recorded.
        if any(not isinstance(each, torch.Tensor) or each.requires_grad for each in given):
            return None
        try:
            guards = torch._C._dynamo.guards.TensorGuards
            same = guards(*given, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        except (AttributeError, TypeError):
            return None  # they are private, so another PyTorch may lack them

        def recognise(a: Any, b: Any, c: Any, out: Any) -> tuple[int, int, int, int] | None:
            if may_be_active():
                return None
            if c is None:
                if out is None:
                    return (a.data_ptr(), b.data_ptr(), 0, 0) if same(a, b) else None
                return (a.data_ptr(), b.data_ptr(), 0, out.data_ptr()) if same(a, b, out) else None
            if not (same(a, b, c) if out is None else same(a, b, c, out)):
                return None
            return a.data_ptr(), b.data_ptr(), c.data_ptr(), 0 if out is None else out.data_ptr()

        return recognise

    def borrow(self, array: Any, *, for_writing: bool = False) -> Borrowed:
        if array.layout != torch.strided or array.is_nested or array.is_quantized:
            raise InvalidType("matrixcore takes plain dense tensors. Convert this one first.")
        if array.requires_grad and _is_grad_enabled():
            raise InvalidValue(
                "A tensor requires gradients, and only mc.mma has a backward pass. "
                "Make this call under torch.no_grad(), or pass `tensor.detach()`."
            )
        refuse_modes(array)
        place = torch_place(array.device)
        dtype = array_type(str(array.dtype).removeprefix("torch."))
        if dtype.bits < 8:
            raise InvalidType(
                f"PyTorch gives no values to {array.dtype}. Label its bytes with "
                f"mc.Packed(tensor.view(torch.uint8), '{dtype}')."
            )
        if for_writing and (array.is_neg() or array.dtype == torch.bool):
            raise InvalidValue("`out` is a negated view, or holds bool. Pass a plain tensor.")
        if array.is_neg():
            array = array.resolve_neg()
        view = View(dtype, tuple(array.shape), array.stride(), place)
        return Borrowed(view, _address(array), array, self)

    def empty(self, shape: tuple[int, ...], dtype: DType, place: Place) -> Allocation:
        try:
            tensor = torch.empty(shape, dtype=torch_type(dtype), device=_torch_device(place))
        except RuntimeError as error:
            if not any(word in str(error) for word in ("memory", "overflow")):
                raise
            raise OutOfMemory.of(shape, dtype, f"the memory of {place}") from None
        return Allocation(tensor, tensor.data_ptr())

    def transposed(self, array: Any, axes: tuple[int, ...]) -> Any:
        return array.permute(axes)

    def stream(self, place: Place) -> int:
        if _raw_stream is None:
            return int(torch.cuda.current_stream(place.ordinal).cuda_stream)
        handle: int = _raw_stream(place.ordinal)
        return handle

    def mark_written(self, out: Any) -> None:
        _increment_versions((out,))
