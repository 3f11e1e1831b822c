"""A GEMM of tensors as plain data, which autograd and the compiler can keep and run again."""

import os
from typing import Any, NamedTuple

import torch

from matrixcore._api.dispatch import dispatch
from matrixcore._api.quantize import quantize
from matrixcore._arrays import BlockScale, Quantized
from matrixcore._errors import InvalidValue
from matrixcore._gemm.epilogue import with_numbers_in_alpha
from matrixcore._gemm.request import Options
from matrixcore._gemm.slots import Arguments
from matrixcore._parsing import Block
from matrixcore._runtime.selection import ENVIRONMENT_VARIABLE, chosen
from matrixcore.torch._labels import Label, label_of, labelled


class Tensors(NamedTuple):
    a: Any
    b: Any
    c: Any = None
    scale_a: Any = None
    scale_b: Any = None
    offsets: Any = None


class Gemm(NamedTuple):
    """All of a call but its tensors."""

    dtype: Any = None
    acc: Any = None
    out_dtype: Any = None
    activation: Any = None
    device: Any = None
    instruction: Any = None
    reproducible: bool = False
    fast_accum: bool = False
    fallback: bool | None = None
    block_a: Block | None = None
    block_b: Block | None = None
    quantizes: bool = False  # operands that have no scale get one for each row of A and column of B
    label_a: Label | None = None  # where the tensor is the bytes of a `Quantized`
    label_b: Label | None = None
    via: Any = None
    alpha: Any = 1
    beta: Any = 1


def taken_apart(options: Options, given: Arguments) -> tuple[Gemm, Tensors]:
    alpha, scale_a, scale_b = given.alpha, given.scale_a, given.scale_b
    if not (_is_array(scale_a) and _is_array(scale_b)):
        alpha, scale_a, scale_b = with_numbers_in_alpha(alpha, scale_a, scale_b)
    block_a = block_b = None
    if isinstance(scale_a, BlockScale):
        scale_a, block_a = scale_a.values, scale_a.block
    if isinstance(scale_b, BlockScale):
        scale_b, block_b = scale_b.values, scale_b.block
    dtype = tuple(options.dtype) if isinstance(options.dtype, list) else options.dtype
    others = tuple(options)[1:9]  # PyTorch 2.6 to 2.8 cannot compile a named tuple's slice
    a, label_a = label_of(given.a) if isinstance(given.a, Quantized) else (given.a, None)
    b, label_b = label_of(given.b) if isinstance(given.b, Quantized) else (given.b, None)
    formats = block_a, block_b, False, label_a, label_b
    fields: Any = (dtype, *others, *formats, options.via, alpha, given.beta)
    return Gemm(*fields), Tensors(a, b, given.c, scale_a, scale_b, given.offsets)


def _is_array(scale: Any) -> bool:
    return scale is None or isinstance(scale, (torch.Tensor, BlockScale))


def with_scales(gemm: Gemm, tensors: Tensors) -> tuple[Gemm, Tensors]:
    """The same GEMM with its operands quantised, if it `quantizes`."""
    if not gemm.quantizes:
        return gemm, tensors
    a, b, c, _, scale_b, offsets = tensors
    a, scale_a = quantize(a, gemm.dtype, block="row")
    if scale_b is None:
        b, scale_b = quantize(b, gemm.dtype, block="column")
    return gemm._replace(quantizes=False), Tensors(a, b, c, scale_a, scale_b, offsets)


def put_together(gemm: Gemm, tensors: Tensors) -> tuple[Options, Arguments]:
    """The reverse of `taken_apart`."""
    a, b, c, scale_a, scale_b, offsets = tensors
    a = labelled(a, gemm.label_a) if gemm.label_a else a
    b = labelled(b, gemm.label_b) if gemm.label_b else b
    if gemm.block_a:
        scale_a = BlockScale(scale_a, gemm.block_a)
    if gemm.block_b:
        scale_b = BlockScale(scale_b, gemm.block_b)
    given = Arguments(a, b, c, None, scale_a, scale_b, gemm.alpha, gemm.beta, offsets)
    return Options(*gemm[:9], via=gemm.via), given


def call(options: Any, *arguments: Any) -> Any:
    """`mma` or `grouped_mma`, past the point where they hand a call to the compiler."""
    context = options, chosen.get(), os.environ.get(ENVIRONMENT_VARIABLE)
    return dispatch(context, options, *arguments)


def run(gemm: Gemm, tensors: Tensors) -> Any:
    options, given = put_together(*with_scales(gemm, tensors))
    return call(options, *given)


def records_gradients(tensors: tuple[Any, ...]) -> bool:
    if torch.is_grad_enabled():
        for each in tensors:
            if each is not None and each.requires_grad:
                return True
    return False


def refuse_out() -> None:
    raise InvalidValue(
        "`out=` does not support automatic differentiation, but a tensor requires gradients. "
        "Leave `out` out, or call mma under torch.no_grad()."
    )
