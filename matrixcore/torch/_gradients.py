"""The backward pass. It is built of differentiable steps, so it has a backward pass too."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import torch

from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, Unsupported
from matrixcore._gemm.epilogue import parse_activation
from matrixcore._gemm.gradient_types import F16_TOP_EXPONENT, gradient_types
from matrixcore._parsing import Block, array_type, parse_exact_type, parse_pair
from matrixcore.torch._activations import UNFUSED
from matrixcore.torch._gemm import Gemm, Tensors
from matrixcore.torch._labels import Label, shape_of, transposed

Multiply: TypeAlias = Callable[[Gemm, Tensors], Any]


class Form(NamedTuple):
    """What the backward pass must know of a tensor that it may not keep."""

    shape: tuple[int, ...]
    dtype: Any
    by_columns: bool


def type_of(torch_type: Any) -> DType:
    return array_type(str(torch_type).removeprefix("torch."))


def _form_of(tensor: Any, label: Label | None) -> Form | None:
    if tensor is None:
        return None
    if label:
        return Form(shape_of(tensor, label), tensor.dtype, False)
    shape, strides = tensor.shape, tensor.stride()
    by_columns = len(shape) > 1 and strides[-2] == 1 and strides[-1] != 1
    return Form(shape, tensor.dtype, bool(by_columns))


def forms_of(gemm: Gemm, tensors: Tensors) -> tuple[Form | None, ...]:
    return tuple(map(_form_of, tensors[:5], (gemm.label_a, gemm.label_b, None, None, None)))


def check(gemm: Gemm, tensors: Tensors, needs: Sequence[bool], result: Any) -> None:
    """Refuses in the forward pass what the backward pass could not do."""
    if not (result.is_floating_point() or result.is_complex()) or result.itemsize < 2:
        raise InvalidType(
            f"A tensor requires gradients, and a result of {type_of(result.dtype)} cannot carry "
            "them. Pass out_dtype='f32', or call mma under torch.no_grad()."
        )
    for name, tensor, needed in zip(Tensors._fields, tensors, needs, strict=True):
        if needed and tensor.itemsize < 2:
            raise InvalidType(
                f"`{name}` requires gradients, which {type_of(tensor.dtype)} is too narrow to "
                "hold. Keep it in 16 or 32 bits, and pass dtype= to multiply it in 8."
            )
    if (gemm.label_a and gemm.block_a) or (gemm.label_b and gemm.block_b):
        raise Unsupported("There is no backward pass where a Quantized also has a BlockScale.")
    if (needs[3] and gemm.block_a) or (needs[4] and gemm.block_b):
        raise Unsupported("A BlockScale has no gradient. Build it from `values.detach()`.")


def to_keep(gemm: Gemm, tensors: Tensors, needs: Sequence[bool], result: Any) -> tuple[Any, ...]:
    """The tensors and the result, with None for those that `gradients` will not read."""
    a, b, c, scale_a, scale_b, offsets = tensors
    unfused = UNFUSED.get(parse_activation(gemm.activation))
    recomputes = unfused and not unfused.reads_result
    both = recomputes or needs[3] or needs[4]
    return (
        a if both or needs[1] else None,
        b if both or needs[0] else None,
        c if recomputes else None,
        scale_a,
        scale_b,
        offsets,
        result if unfused and unfused.reads_result else None,
    )


@lru_cache(maxsize=256)
def _backward_types(dtype: Any, acc: Any, a: Any, b: Any, result: Any) -> tuple[DType, Any, bool]:
    """The backward GEMMs' input and accumulator types, and whether the forward one has them."""
    names = (type_of(a), type_of(b)) if dtype is None else parse_pair(dtype)
    return gradient_types(names, None if acc is None else parse_exact_type(acc), type_of(result))


def backward_gemm(gemm: Gemm, a: Any, b: Any, result: Any) -> Gemm:
    """The options of the backward GEMMs, from the forward one's and its tensors' types."""
    fed, acc, is_same = _backward_types(gemm.dtype, gemm.acc, a, b, result)
    return Gemm(
        fed, acc, None, None, gemm.device, gemm.instruction if is_same else None,
        gemm.reproducible, False, gemm.fallback, via=gemm.via, alpha=gemm.alpha,
    )  # fmt: skip


def widened(tensor: Any) -> Any:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def fed_as(tensor: Any, fed: DType) -> tuple[Any, Any]:
    """A tensor as the MMA takes it, and a scale if the type's range calls for one."""
    if fed is DType.BF16:
        return tensor if tensor.dtype is torch.bfloat16 else tensor.bfloat16(), None
    if fed is not DType.F16 or tensor.dtype == torch.float16 or not tensor.numel():
        return tensor, None
    # Gradients are often too small for f16. A power of two moves them into its range exactly.
    tensor = widened(tensor)
    largest = tensor.detach().abs().nan_to_num(0.0, 0.0).amax().float()
    scale = (largest.log2().floor().clamp(-100, 127) - F16_TOP_EXPONENT).exp2()
    return (tensor / scale).half(), scale


def before_activation(
    multiply: Multiply, gemm: Gemm, tensors: Tensors, result: Any, grad: Any
) -> Any:
    _, backward, reads_result = UNFUSED[parse_activation(gemm.activation)]
    if reads_result:
        return backward(grad, result)
    grad = widened(grad)
    unactivated = gemm._replace(activation=None, out_dtype=grad.dtype)
    return backward(grad, multiply(unactivated, tensors))


def turned(operand: Any, label: Label | None) -> tuple[Any, Label | None]:
    """An operand's transpose."""
    return (operand, transposed(label)) if label else (operand.mT, None)


def _spread(scale: Any, block: Block, shape: tuple[int, ...]) -> Any:
    """A block scale's value for each element."""
    whole = widened(scale).repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return whole[..., : shape[-2], : shape[-1]]


def _batches_folded(left: Any, right: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The operands, with the batch axes that `shape` lacks moved into K for the GEMM to sum."""
    rank = max(left.ndim, right.ndim)
    left, right = (each[(None,) * (rank - each.ndim)] for each in (left, right))
    wanted = (1,) * (rank - len(shape)) + tuple(shape)
    summed = [axis for axis in range(rank - 2) if wanted[axis] == 1 and left.shape[axis] != 1]
    kept = [axis for axis in range(rank - 2) if axis not in summed]
    return (
        left.permute(*kept, rank - 2, *summed, rank - 1).flatten(len(kept) + 1),
        right.permute(*kept, *summed, rank - 2, rank - 1).flatten(len(kept), -2),
    )


def _quantized_gradient(multiply: Multiply, gemm: Gemm, tensors: Tensors, form: Form) -> Any:
    left, right = shape_of(tensors.a, gemm.label_a), shape_of(tensors.b, gemm.label_b)
    if torch.broadcast_shapes(left[:-2], right[:-2]) == form.shape[:-2]:
        return multiply(gemm._replace(out_dtype=form.dtype), tensors)
    return multiply(gemm, tensors).sum_to_size(form.shape).to(form.dtype)


def operand_gradient(
    multiply: Multiply, gemm: Gemm, tensors: Tensors, form: Form, scales: Any
) -> Any:
    """The GEMM of `tensors`, in the operand's own shape, type and order."""
    left, right, _, left_scale, right_scale, _ = tensors
    if scales is not None:
        dtype = torch.promote_types(form.dtype, torch.float32)
        scaled = Form(torch.broadcast_shapes(form.shape, scales.shape), dtype, form.by_columns)
        found = operand_gradient(multiply, gemm, tensors, scaled, None) * scales
        return found.sum_to_size(form.shape).to(form.dtype)
    if gemm.label_a or gemm.label_b:  # quantised matrices cannot be joined along K
        return _quantized_gradient(multiply, gemm, tensors, form)
    is_batched = left.ndim > 2 or right.ndim > 2
    if is_batched:
        left, right = _batches_folded(left, right, form.shape)
    gemm = gemm._replace(out_dtype=form.dtype)
    if form.by_columns:  # else autograd would copy it into the parameter's order
        found = multiply(gemm, Tensors(right.mT, left.mT, None, right_scale, left_scale)).mT
    else:
        found = multiply(gemm, Tensors(left, right, None, left_scale, right_scale))
    return found.reshape(form.shape) if is_batched else found


def _operand_gradients(
    multiply: Multiply, gemm: Gemm, tensors: Tensors, forms: Sequence[Any],
    needs: Sequence[bool], grad: Any, result_type: Any,
) -> tuple[Any, Any]:  # fmt: skip
    """The gradients of `a` and `b`, which are matrices here, as `grad` is."""
    a, b, _, scale_a, scale_b, _ = tensors
    backward = backward_gemm(gemm, forms[0].dtype, forms[1].dtype, result_type)
    fed = backward.dtype
    a_scales = b_scales = a_range = b_range = None
    if gemm.block_a:
        a_scales = _spread(scale_a, gemm.block_a, forms[0].shape)
        a, a_range = fed_as(widened(a) * a_scales, fed) if needs[1] else (None, None)
    elif scale_a is not None:
        grad = widened(grad) * widened(scale_a)
    if gemm.block_b:
        b_scales = _spread(scale_b, gemm.block_b, forms[1].shape)
        b, b_range = fed_as(widened(b) * b_scales, fed) if needs[0] else (None, None)
    elif scale_b is not None:
        grad = widened(grad) * widened(scale_b)
    grad, grad_range = fed_as(grad, fed)

    of_a = of_b = None
    if needs[0]:
        b, label = turned(b, gemm.label_b)
        operands = Tensors(grad, b, None, grad_range, b_range)
        of_a = operand_gradient(
            multiply, backward._replace(label_b=label), operands, forms[0], a_scales
        )
    if needs[1]:
        a, label = turned(a, gemm.label_a)
        operands = Tensors(a, grad, None, a_range, grad_range)
        of_b = operand_gradient(
            multiply, backward._replace(label_a=label), operands, forms[1], b_scales
        )
    return of_a, of_b


def column_sums(grad: Any, dtype: Any) -> Any:
    return grad.sum(0, dtype=torch.promote_types(grad.dtype, dtype))


def summed_to(grad: Any, form: Form) -> Any:
    if grad.ndim == 2 and len(form.shape) == 1 and form.shape[0] == grad.shape[1]:  # a bias
        return column_sums(grad, form.dtype)
    return widened(grad).sum_to_size(form.shape)


def dense_gradients(
    multiply: Multiply, gemm: Gemm, tensors: Tensors, forms: Sequence[Any],
    needs: Sequence[bool], grad: Any, result_type: Any,
) -> Tensors:  # fmt: skip
    """Of `mma`'s tensors, from the gradient before the activation."""
    a, b, c, scale_a, scale_b, _ = tensors
    of_a = of_b = of_c = of_scale_a = of_scale_b = None
    if needs[2] and gemm.beta != 0:
        of_c = summed_to(grad if gemm.beta == 1 else widened(grad) * gemm.beta, forms[2])
        of_c = of_c.to(forms[2].dtype)

    a_form, b_form = forms[:2]
    a_is_vector, b_is_vector = len(a_form.shape) == 1, len(b_form.shape) == 1
    if b_is_vector:
        grad, b = grad.unsqueeze(-1), None if b is None else b.unsqueeze(-1)
        b_form = b_form._replace(shape=(*b_form.shape, 1))
    if a_is_vector:
        grad, a = grad.unsqueeze(-2), None if a is None else a.unsqueeze(-2)
        a_form = a_form._replace(shape=(1, *a_form.shape))

    if needs[0] or needs[1]:
        matrices = Tensors(a, b, c, scale_a, scale_b)
        of_a, of_b = _operand_gradients(
            multiply, gemm, matrices, (a_form, b_form), needs, grad, result_type
        )
        of_a = of_a.squeeze(0) if needs[0] and a_is_vector else of_a
        of_b = of_b.squeeze(1) if needs[1] and b_is_vector else of_b
    if needs[3] or needs[4]:
        grad = widened(grad)
        bare = gemm._replace(activation=None, out_dtype=grad.dtype)
        if needs[3]:
            unscaled = multiply(bare, Tensors(a, b, None, None, scale_b))
            of_scale_a = summed_to(grad * unscaled, forms[3]).to(scale_a.dtype)
        if needs[4]:
            unscaled = multiply(bare, Tensors(a, b, None, scale_a, None))
            of_scale_b = summed_to(grad * unscaled, forms[4]).to(scale_b.dtype)
    return Tensors(of_a, of_b, of_c, of_scale_a, of_scale_b)
