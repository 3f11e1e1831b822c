"""`mma` as an operator, which torch.compile keeps in its graphs without looking inside."""

import json
import operator
import threading
from functools import lru_cache, partial
from typing import Any

import torch

from matrixcore._arrays.torch_arrays import FP4_PAIRS, torch_type
from matrixcore._errors import InvalidValue, Unsupported
from matrixcore._gemm.epilogue import GATES, parse_activation, ungated
from matrixcore._gemm.lower import make_request
from matrixcore._gemm.places import HOST
from matrixcore._gemm.request import Options
from matrixcore._gemm.slots import Arguments, Views
from matrixcore._gemm.via import parse_via
from matrixcore._gemm.views import View
from matrixcore._parsing import parse_exact_type, parse_pair
from matrixcore._runtime.selection import (
    Choice,
    chosen,
    device_at,
    resolve_device,
)
from matrixcore._table import Instruction
from matrixcore._table.devices import Device
from matrixcore._tracing import breaks_graph
from matrixcore.torch import _backward, _gradients
from matrixcore.torch._gemm import (
    Gemm,
    Tensors,
    call,
    records_gradients,
    refuse_out,
    run,
    taken_apart,
)
from matrixcore.torch._labels import shape_of
from matrixcore.torch._linear import check_input, rows_of
from matrixcore.torch._shortcuts import Product

if torch.__version__ < (2, 6):
    raise Unsupported(
        f"matrixcore works under torch.compile from PyTorch 2.6, and this is {torch.__version__}. "
        "Upgrade PyTorch, or make the call outside torch.compile."
    )

# A graph outlives `mc.use`, so it cannot hold the choice. The forward pass looks it up as it
# runs, and hands the backward pass a tensor of one element, whose stride is its place in this
# list. A value on the GPU could not be read without waiting, and CUDA graphs take no CPU tensor.
_choices: list[Choice | None] = [None]
_choices_lock = threading.Lock()
_FIELDS = Gemm._fields


def _note_choice(after: Any) -> Any:
    choice = chosen.get()
    with _choices_lock:
        if choice not in _choices:
            _choices.append(choice)
        return after.new_empty_strided((1,), (_choices.index(choice) + 1,), dtype=torch.int64)


def _encode(
    dtype: Any, acc: Any, out_dtype: Any, activation: Any, device: Any, *others: Any
) -> str:
    """A `Gemm`'s fields as text, but for `alpha` and `beta`, which may change between calls."""
    names = None if dtype is None else parse_pair(dtype)
    return json.dumps(
        [
            names[0] if names and names[0] == names[1] else names,
            None if acc is None else parse_exact_type(acc),
            None if out_dtype is None else parse_exact_type(out_dtype, storage=True),
            parse_activation(activation),
            device if device is None or isinstance(device, str) else resolve_device(device).spec,
            *others[:-1],
            parse_via(others[-1]),
        ]
    )


_encode_once = torch.compiler.assume_constant_result(_encode)


@lru_cache(maxsize=512)
def _decode(text: str) -> tuple[Any, ...]:
    return tuple(tuple(each) if isinstance(each, list) else each for each in json.loads(text))


def _gemm_of(text: str, alpha: Any, beta: Any) -> Gemm:
    return Gemm(*_decode(text))._replace(alpha=alpha, beta=beta)  # release 1 wrote no labels


@lru_cache(maxsize=512, typed=True)
def _product(text: str, alpha: Any, beta: Any) -> Product:
    return Product(_gemm_of(text, alpha, beta))


def _launch(
    a: Any, b: Any, c: Any, scale_a: Any, scale_b: Any, offsets: Any, choice: Any, text: str,
    alpha: Any, beta: Any,
) -> Any:  # fmt: skip
    if choice is not None:
        before = chosen.set(_choices[choice.stride(0) - 1])
        try:
            return _launch(a, b, c, scale_a, scale_b, offsets, None, text, alpha, beta)
        finally:
            chosen.reset(before)
    if alpha == 1 == beta:  # others may change with every call
        return _product(text, alpha, beta).run(a, b, c, scale_a, scale_b, offsets)
    with torch.no_grad():
        return run(_gemm_of(text, alpha, beta), Tensors(a, b, c, scale_a, scale_b, offsets))


def _result_type(gemm: Gemm, tensors: Tensors) -> Any:
    """Asked of a 1×1 GEMM on the reference, since neither sizes nor the device change it."""
    a, b, c, scale_a, scale_b = (
        None if each is None else View.compact(_gradients.type_of(each.dtype), (1, 1), HOST)
        for each in tensors[:5]
    )
    a, b = b if gemm.label_a else a, a if gemm.label_b else b  # weights are decoded to that type
    assert a is not None
    assert b is not None
    c = None if c is None or gemm.beta == 0 else c
    coefficients = [gemm.alpha, gemm.beta] if c else [gemm.alpha]
    whole = not gemm.quantizes and all(isinstance(x, int | torch.SymInt) for x in coefficients)
    views = Views(a, b, c, None, scale_a, scale_b)
    options = Options(*gemm[:3], ungated(gemm.activation))
    request = make_request(device_at(HOST), options, views, whole)
    return torch_type(request.result.dtype)


def _fake(*arguments: Any) -> Any:
    *given, _, text, alpha, beta = arguments
    gemm, tensors = _gemm_of(text, alpha, beta), Tensors(*given)
    a, b = shape_of(tensors.a, gemm.label_a), shape_of(tensors.b, gemm.label_b)
    if tensors.offsets is None:
        batch = torch.broadcast_shapes(a[:-2], b[:-2])
    else:
        batch = tensors.offsets.shape if len(b) == 2 else ()
    width = [b[-1] // 2 if gemm.activation in GATES else b[-1]] if len(b) > 1 else []
    return tensors.a.new_empty((*batch, *a[-2:-1], *width), dtype=_result_type(gemm, tensors))


def _call(choice: Any, gemm: Gemm, tensors: Tensors) -> Any:
    text = _encode_once(*tuple(gemm)[:-2])
    if tensors.offsets is None:
        return torch.ops.matrixcore.mma(*tuple(tensors)[:-1], choice, text, gemm.alpha, gemm.beta)
    return torch.ops.matrixcore.grouped_mma(*tensors, choice, text, gemm.alpha, gemm.beta)


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *given, choice, text, alpha, beta = arguments
        gemm, tensors = _gemm_of(text, alpha, beta), Tensors(*given)
        needs = ctx.needs_input_grad[: len(given)]
        result = torch.ops.matrixcore.launch(*arguments)
        _gradients.check(gemm, tensors, needs, result)
        ctx.save_for_backward(choice, *_gradients.to_keep(gemm, tensors, needs, result))
        ctx.call = gemm, _gradients.forms_of(gemm, tensors), needs
        return result

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        (choice, *kept), (gemm, forms, needs) = ctx.saved_tensors, ctx.call
        found = _backward.gradients(partial(_call, choice), gemm, kept, forms, needs, grad)
        return (*found, None, None, None, None)


def _grouped_mma(*arguments: Any) -> Any:
    if records_gradients(arguments[:-4]):
        return _Recorded.apply(*arguments)
    return torch.ops.matrixcore.launch(*arguments)


def _mma(*arguments: Any) -> Any:
    return _grouped_mma(*arguments[:-4], None, *arguments[-4:])


# `mma` and `grouped_mma` have the gradients, and the compiler traces through them. What is left in
# a graph is `launch`, which has none. So a call enters Python once, where `custom_op` does twice.
_library = torch.library.Library("matrixcore", "FRAGMENT")


def _define_opaque(name: str, schema: str, function: Any, fake: Any) -> None:
    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, function, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"matrixcore::{name}", fake, lib=_library)


def define_composite(name: str, schema: str, function: Any) -> None:
    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, function, "CompositeImplicitAutograd")


_SCHEMA = (
    "(Tensor a, Tensor b, Tensor? c, Tensor? scale_a, Tensor? scale_b, {}Tensor? choice, "
    "str options, Scalar alpha, Scalar beta) -> Tensor"
)
_define_opaque(
    "choice", "(Tensor after) -> Tensor", _note_choice, lambda x: x.new_empty(1, dtype=torch.int64)
)
_define_opaque("launch", _SCHEMA.format("Tensor? offsets, "), _launch, _fake)
define_composite("mma", _SCHEMA.format(""), _mma)
define_composite("grouped_mma", _SCHEMA.format("Tensor offsets, "), _grouped_mma)


def _fixed(values: Any) -> Any:
    """With dynamic shapes a block's or a label's sizes are symbols, until they are indices."""
    if values is None:
        return None
    return tuple(
        [x if x is None or isinstance(x, (str, bool)) else operator.index(x) for x in values]
    )


def _changed(gemm: Gemm, **fields: Any) -> Gemm:
    """`_replace`, which PyTorch 2.6's compiler cannot follow."""
    values: list[Any] = [fields.get(name, gemm[at]) for at, name in enumerate(_FIELDS)]
    return Gemm(*values)


def multiply(gemm: Gemm, tensors: Tensors) -> Any:
    if isinstance(gemm.device, Device):
        gemm = _changed(gemm, device=gemm.device.spec)
    if isinstance(gemm.instruction, Instruction):
        gemm = _changed(gemm, instruction=gemm.instruction.name)
    if gemm.block_a or gemm.block_b:
        gemm = _changed(gemm, block_a=_fixed(gemm.block_a), block_b=_fixed(gemm.block_b))
    if gemm.label_a or gemm.label_b:
        gemm = _changed(gemm, label_a=_fixed(gemm.label_a), label_b=_fixed(gemm.label_b))
    trains = records_gradients(tensors)
    return _call(torch.ops.matrixcore.choice(tensors.a.detach()) if trains else None, gemm, tensors)


def linear(gemm: Gemm, input: Any, matrix: Any, bias: Any) -> Any:
    check_input(input, shape_of(matrix, gemm.label_b)[0])
    result = multiply(gemm, Tensors(rows_of(input), matrix, bias))
    return result if input.ndim == 2 else result.view(*input.shape[:-1], result.shape[-1])


@breaks_graph
def untraced(options: Any, *arguments: Any) -> Any:
    """A call that the operator cannot take."""
    return call(options, *arguments)


def is_plain(array: Any) -> bool:
    return array is None or (isinstance(array, torch.Tensor) and array.dtype != FP4_PAIRS)


def traced_mma(options: Any, *arguments: Any) -> Any:
    """`mma`, as torch.compile sees it. It takes what `dispatch` does, but for the context."""
    given = Arguments(*arguments)
    gemm, tensors = taken_apart(Options(*options), given)
    out = given.out
    arrays = (*tensors, out)
    # The compiler takes NumPy's scalars for arrays, which the operator's coefficients cannot be.
    has_plain_numbers = all(isinstance(x, (int, float)) for x in (gemm.alpha, gemm.beta))
    if not (has_plain_numbers and all(map(is_plain, arrays))):
        return untraced(options, *arguments)
    if out is None:
        return multiply(gemm, tensors)
    if records_gradients(arrays):
        refuse_out()
    if gemm.out_dtype is None:
        gemm = _changed(gemm, out_dtype=out.dtype)
    result = multiply(gemm, tensors)
    if result.shape != out.shape or result.dtype != out.dtype:
        raise InvalidValue("`out` differs from the result in shape or type. Make them the same.")
    return out.copy_(result)
