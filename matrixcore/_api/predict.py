"""`peak` and `predict`: a device's published speed, and the cost model's estimate."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from matrixcore import _table
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, InvalidValue, Unsupported, did_you_mean, shown
from matrixcore._gemm.block_formats import check_formats, judge_named
from matrixcore._gemm.lower import problem_of
from matrixcore._gemm.ops import Conv2dOp, Op
from matrixcore._gemm.problem import Problem, Types
from matrixcore._gemm.routes import refuse_complex
from matrixcore._gemm.type_rules import types_on
from matrixcore._planner.constants import VALIDATED_ON
from matrixcore._planner.cost import Bound
from matrixcore._planner.search import decide
from matrixcore._runtime.selection import resolve_device
from matrixcore._table import Instruction, Product
from matrixcore._table.devices import REFERENCE_ARCH, Device, architecture_of, product_of, title

_UNITS = ("matrix", "vector")


class UnknownRate(Unsupported):
    """The hardware may well do it, but the table cannot say how fast."""


class Peak(NamedTuple):
    """The factors of a peak."""

    units: int  # SMs or CUs
    megahertz: int
    rate: int  # operations per SM or CU per clock
    instruction: Instruction | None  # None on the SIMT cores

    @property
    def operations_per_second(self) -> float:
        """The peak itself."""
        return self.units * self.megahertz * 1e6 * self.rate


def peak(
    dtype: object,
    *,
    acc: object = None,
    device: object = None,
    unit: Literal["matrix", "vector"] = "matrix",
) -> float:
    """Dense operations per second, with a multiply-add as two. "vector" is the SIMT cores.

    Raises:
        Unsupported: the device has no such instruction, or no source gives one of the factors.

    >>> import matrixcore as mc
    >>> round(mc.peak("bf16", device="A100") / 1e12)
    312
    """
    if not isinstance(unit, str) or unit not in _UNITS:
        hint = did_you_mean(unit, _UNITS) if isinstance(unit, str) else ""
        raise InvalidValue(f"Unknown unit {shown(unit)}.{hint} Use 'matrix' or 'vector'.")
    target = resolve_device(device)
    types = types_on(target, dtype, acc)
    found = matrix_peak(target, types, dtype) if unit == "matrix" else vector_peak(target, types)
    return found.operations_per_second


def matrix_peak(device: Device, types: Types, dtype: object = None) -> Peak:
    """The fastest instruction's peak. `dtype` is how the types were named, perhaps as "mxfp4"."""
    check_described(device)
    refuse_complex(types)
    verdict = judge_named(device, dtype or types[:2], types)
    if verdict.status == "split":
        raise Unsupported(
            f"No matrix instruction of {title(device)} takes f32, so it has no matrix peak. "
            'Ask for "f16", from which mma builds f32, or pass unit="vector".'
        )
    if verdict.status == "unknown":
        raise UnknownRate(f"The matrix peak is unknown: {verdict.reason}.")
    if verdict.status != "native":
        raise Unsupported(f"There is no matrix peak: {verdict.reason}.")
    product = _product(device)
    rows = [route.instruction for route in verdict.routes if route.instruction]
    best = max(rows, key=lambda row: row.rate or 0)
    if best.rate is None:
        raise UnknownRate(
            f"No source gives the rate of {types.inputs} with {types.acc} sums on "
            f"{title(device)}. `matrixcore compare` shows which of its rates are known."
        )
    return _at_clock(device, product.clock_mhz(best.a), best.rate, best)


def vector_peak(device: Device, types: Types) -> Peak:
    """The peak of the SIMT cores."""
    check_described(device)
    arch = architecture_of(device)
    sourced = arch.vector_rate(types.a) if types.a == types.b == types.acc else None
    if sourced is None:
        known = " or ".join(repr(each.value) for each in DType if arch.vector_rate(each))
        raise UnknownRate(
            f"No source gives the rate of {types.inputs} with {types.acc} sums on the ordinary "
            f"cores of {title(device)}. " + (f"Ask for {known}." if known else "None is known.")
        )
    # Only the matrix unit draws enough power to be rated below the boost clock.
    return _at_clock(device, _product(device).boost_mhz, sourced[0], None)


def bandwidth(device: Device) -> float | None:
    """In bytes per second. A part of a product, such as a MIG slice, has an unknown share."""
    product = product_of(device)
    if product is None or not product.bandwidth_gb_s or device.units not in (None, product.units):
        return None
    return product.bandwidth_gb_s * 1e9


def check_described(device: Device) -> None:
    """Raise unless the table has the device's architecture."""
    if device.arch == REFERENCE_ARCH:
        raise Unsupported(
            "The CPU reference has no peak. Name a GPU, such as 'H100'. It need not be present."
        )
    if _table.architecture(device.arch) is None:
        raise UnknownRate(
            f"The capability table lacks {title(device)}, so it has no peak. "
            "A newer matrixcore may know it."
        )


def _product(device: Device) -> Product:
    product = product_of(device)
    if product and not product.is_variant:
        return product
    typical = _table.product_named(architecture_of(device).typical or "")
    which = ", a slice or variant" if product else ""
    raise UnknownRate(
        f"A peak needs a product's units and clock, which the table lacks for {title(device)}"
        f"{which}. Name a product, such as {typical.short_name if typical else 'H100'!r}."
    )


def _at_clock(device: Device, megahertz: int | None, rate: int, row: Instruction | None) -> Peak:
    units = device.units or _product(device).units
    if not (units and megahertz):
        lacking = "clock" if units else "number of units"
        raise UnknownRate(
            f"No source gives the {lacking} of {title(device)}, so its peak is unknown. "
            "The manual's page on capabilities lists the products that have one."
        )
    return Peak(units, megahertz, rate, row)


@dataclass(frozen=True)
class Prediction:
    """The GPU time of a GEMM whose operands are not in the cache. Host time is left out.

    >>> import matrixcore as mc
    >>> print(mc.Prediction(12e-6, "memory", validated=False))
    12.0 µs, bound by memory (unvalidated)
    """

    seconds: float
    bound: Bound
    validated: bool  # whether the model has been held against this card and kind of op

    def __str__(self) -> str:
        caveat = "" if self.validated else " (unvalidated)"
        return f"{self.seconds * 1e6:,.1f} µs, bound by {self.bound}{caveat}"


def is_validated(device: Device, problem: Problem) -> bool:
    """The recorded sweeps hold plain GEMMs of 8 bits or more."""
    is_plain = not problem.features and problem.types.a.bits >= 8
    return device.name in VALIDATED_ON and device.backend != "opencl" and is_plain


def has_figures(device: Device) -> bool:
    """Whether the table has what a time needs. With stand-ins the model can only rank."""
    product = product_of(device)
    return bool(product and product.peak_mhz and product.bandwidth_gb_s and device.units)


def predict(op: Op | Conv2dOp, *, device: object = None) -> Prediction:
    """How long `op` takes through matrixcore's kernels. The device may be only described.

    >>> import matrixcore as mc
    >>> mc.predict(mc.Op((8192, 8192, 8192), "bf16"), device="H100").bound
    'compute'
    """
    if not isinstance(op, Op | Conv2dOp):
        raise InvalidType(f"predict takes an Op, not {shown(op)}. Write mc.Op((m, n, k), 'bf16').")
    target = resolve_device(device)
    if not has_figures(target):
        raise Unsupported(
            f"The capability table lacks the units, clock or bandwidth of {target}, so no time "
            "can be predicted. Name a product that has them, such as 'H100' or 'T4'."
        )
    check_formats(target, op)
    problem = problem_of(op, target)
    cost = decide(target, problem, None, False).priced[0].estimate
    return Prediction(cost.seconds, cost.bound, is_validated(target, problem))
