"""Running a contraction: views of the operands, and a GEMM for each pair."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from matrixcore import _arrays
from matrixcore._api.axes import BORROWED, axes_of
from matrixcore._api.mma import mma
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, InvalidValue
from matrixcore._gemm.contraction import ONE, Arrangement, Contraction, contraction_of
from matrixcore._gemm.request import result_view
from matrixcore._gemm.subscripts import Notation
from matrixcore._parsing import parse_exact_type, parse_flag, parse_pair

_remembered = lru_cache(maxsize=512)(contraction_of)
_OF_THE_RESULT = ("alpha", "out_dtype")


def _arranged(array: Any, how: Arrangement | None) -> Any:
    return array if how is None else axes_of(array).arranged(array, how)


def _intermediate_options(
    arrays: Sequence[Any], options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The options that write an intermediate and that read one, or None for integers.

    Intermediates keep the operands' float type, but under 16 bits they would lose their range.
    """
    if (dtype := options.get("dtype")) is None:
        names: set[Any] = {axes_of(each).dtype(each) for each in arrays} - {None}
    elif len(names := set(parse_pair(dtype))) > 1 and len(arrays) > 2:
        raise InvalidValue(
            f"dtype names two types, but there are {len(arrays)} operands. Give one."
        )
    types = {each if isinstance(each, DType) else DType.E4M3 for each in names}  # or "fp8"
    if not all(each.is_float for each in types):
        return None
    wide = {each for each in types if each.bits >= 16} or {DType.BF16}
    (carried,) = wide if len(wide) == 1 else (None,)
    writing = {"out_dtype": carried} if carried and carried.bits == 16 else {}
    return writing, {"dtype": carried} if dtype is not None and types != wide else {}


def _are_fed_apart(options: dict[str, Any]) -> bool:
    return options.get("dtype") is not None and len(set(parse_pair(options["dtype"]))) > 1


def _stays_as_it_is(array: Any, options: dict[str, Any]) -> bool:
    """Whether a product with 1 would give back the array's own type and values."""
    axes = axes_of(array)
    if axes is BORROWED or any(
        options.get(x) is not None for x in ("dtype", "acc", "via", *_OF_THE_RESULT)
    ):
        return False
    dtype = axes.dtype(array)
    return dtype is not None and dtype.bits >= 32


def _writable(out: Any) -> Any:
    axes = axes_of(out)
    if not axes.is_writable:
        raise InvalidType(
            f"`out` is a {type(out).__name__}, which cannot be written to. Use the result."
        )
    if axes is BORROWED:
        _arrays.borrow(out, for_writing=True, takes_complex=True)  # refuses what is no array
    return axes.adopted(out, ())


def _out_type(out: Any, options: dict[str, Any]) -> DType:
    """For an `out` that `mma` will not see, and so cannot check."""
    view = _arrays.borrow(out, for_writing=True, takes_complex=True).view
    asked = options.get("out_dtype")
    result_view(view.shape, view, view.dtype)
    if asked is not None and (asked := parse_exact_type(asked, storage=True)) != view.dtype:
        raise InvalidValue(f"`out` holds {view.dtype}, but out_dtype is {asked}. Leave one out.")
    return view.dtype


def _write(out: Any, result: Any) -> None:
    axes = axes_of(out)
    (axes if axes is axes_of(result) else BORROWED).write(out, result)


def contract(
    notation: Notation, operands: Sequence[Any], out: Any, optimize: Any, options: dict[str, Any],
    multiply: Callable[..., Any] = mma, plan: Callable[..., Contraction] = _remembered,
) -> Any:  # fmt: skip
    """`multiply` takes `mma`'s arguments, and `plan` those of `contraction_of`."""
    arrays, layouts = [], []
    for each in operands:
        array = axes_of(each).adopted(each, operands)
        arrays.append(array)
        layouts.append(axes_of(array).layout(array))
    target = None if out is None else _writable(out)
    given = notation, (*layouts,), None if out is None else axes_of(target).layout(target)
    reproducible = "reproducible" in options and parse_flag("reproducible", options["reproducible"])
    steps = plan(*given, optimize, True, reproducible)
    if steps.as_view and out is None and _stays_as_it_is(operands[0], options):
        return axes_of(operands[0]).finished(operands[0], steps.as_view)

    writing: dict[str, Any] = {}
    reading: dict[str, Any] = {}
    if len(steps.products) > 1:
        carrying = _intermediate_options(arrays, options)
        if carrying is None and len(arrays) > 2:
            raise InvalidType(
                "With three or more operands the intermediates of integers would be i32, which no "
                "matrix unit takes. Pass dtype='f64', whose sums are exact up to 2**53."
            )
        if len(arrays) == 2 and (carrying is None or _are_fed_apart(options)):
            steps = plan(*given, optimize, False, reproducible)
        writing, reading = carrying or ({}, {})

    last = steps.products[-1]
    is_direct = out is not None and not (steps.out and steps.out.copies)
    for product in steps.products:
        left, right, to_a, to_b = product
        a, own = arrays[left], options
        b = axes_of(a).one(a) if right == ONE else arrays[right]
        if product is not last:
            own = {name: x for name, x in options.items() if name not in _OF_THE_RESULT} | writing
        elif is_direct:
            own = options | {"out": _arranged(target, steps.out)}
        elif out is not None:
            own = options | {"out_dtype": _out_type(target, options)}
        if right == ONE:
            if own.get("dtype") is None and axes_of(a) is BORROWED:
                own = own | {"dtype": BORROWED.dtype(a)}
        elif reading and max(left, right) >= len(operands):
            own = own | reading
        elif left > right and own.get("dtype") is not None:
            own = own | {"dtype": parse_pair(own["dtype"])[::-1]}
        result = multiply(_arranged(a, to_a), _arranged(b, to_b), **own)
        if product is not last:
            arrays.append(axes_of(result).adopted(result, operands))
            arrays[left] = None  # frees an intermediate
            if right != ONE:
                arrays[right] = None
    if is_direct:
        return out
    if steps.finish:
        result = axes_of(result).finished(result, steps.finish)
    if out is None:
        return result
    _write(target, result)
    return out
