"""One square GEMM on one device, compared with float64 and timed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore._api.invocation import Invocation
from matrixcore._api.mma import mma
from matrixcore._arrays import to_device
from matrixcore._dtypes import BlockFormatName, DType
from matrixcore._errors import MatrixCoreError
from matrixcore._gemm.places import HOST, Place
from matrixcore._gemm.problem import Types
from matrixcore._gemm.request import Options
from matrixcore._gemm.slots import Arguments
from matrixcore._numerics.error_bounds import expected_and_bound
from matrixcore._numerics.rounding import convert
from matrixcore._planner.retreat import RetreatWarning
from matrixcore._runtime.registry import backend_of, runtime_of
from matrixcore._table.devices import Device, dense_instructions

_SAMPLED_ROWS = 256
_DISTINCT_VALUES = 1 << 16
_TIMED_SECONDS, _MOST_REPEATS = 0.01, 100


@dataclass(frozen=True)
class Outcome:
    dtype: DType | BlockFormatName
    acc: DType
    route: str | None = None
    instruction: str | None = None
    error: float | None = None  # the largest, as a share of the sum of the products' magnitudes
    operations_per_second: float | None = None
    failure: str | None = None


def size_for(device: Device) -> int:
    """A size that fills the device, and still takes a moment."""
    if device.kind == "emulated":
        return 128
    return 2048 if dense_instructions(device) else 256


@lru_cache(maxsize=1)
def _picks(size: int) -> NDArray[np.uint16]:
    return np.random.default_rng(0).integers(_DISTINCT_VALUES, size=(2, size, size), dtype="u2")


def _operands(dtype: DType, size: int) -> NDArray[Any]:
    """A and B, drawn from a pool, since rounding millions of values would take most of the time."""
    random, form = np.random.default_rng(1), dtype.number_format
    pool: NDArray[Any]
    if dtype.is_float:
        pool = random.standard_normal(_DISTINCT_VALUES)
    else:
        low, high = max(int(form.lowest), -128), min(int(form.largest), 255)
        pool = random.integers(low, high + 1, _DISTINCT_VALUES)
    return convert(pool, dtype)[_picks(size)]


def _operations_per_second(invocation: Invocation, operations: int) -> float:
    runtime, launch = runtime_of(invocation.call.device), invocation.launcher()
    once = max(runtime.time(launch), 1e-9)
    repeats = min(int(_TIMED_SECONDS / once), _MOST_REPEATS)

    def repeat() -> None:
        for _ in range(repeats):
            launch()

    return operations * repeats / runtime.time(repeat) if repeats > 1 else operations / once


def _measure(device: Device, types: Types, size: int, fallback: bool) -> Outcome:
    a, b = _operands(types.a, size)
    place = HOST if backend_of(device).uses_host_memory else Place(device.backend, device.index)
    stored = types.a.stored_as
    left, right = (x if place == HOST else to_device(x, stored, place) for x in (a, b))
    out = mma(left, right, dtype=types.a, acc=types.acc, device=device, fallback=fallback)
    options = Options(types.a, types.acc, device=device, fallback=fallback)
    invocation = Invocation.of(options, Arguments(left, right, out=out))
    recipe = invocation.decision().recipe

    # An odd step lands on every position within a tile.
    rows = slice(size - 1, None, -(size // _SAMPLED_ROWS | 1))
    result_type = invocation.call.request.result.dtype
    expected, bound = expected_and_bound(recipe, types, a[rows], b, None, 1, 1, result_type)
    found = np.asarray(out)[rows].astype(np.float64)
    difference = np.abs(found - expected)
    magnitude = np.abs(a[rows].astype(np.float64)) @ np.abs(b.astype(np.float64))
    error = float(np.max(difference / np.where(magnitude, magnitude, 1)))
    name = recipe.instruction.name if recipe.instruction else None
    outcome = Outcome(types.a, types.acc, recipe.route.kind, name, error)
    if len(wrong := np.argwhere(~(difference <= bound))):
        at = tuple(wrong[0])
        failure = (
            f"{len(wrong)} of {found.size} elements are wrong. Row {range(size)[rows][at[0]]}, "
            f"column {at[1]} is {found[at]:.9g}, not {expected[at]:.9g} to within {bound[at]:.2g}."
        )
        return replace(outcome, failure=failure)
    return replace(outcome, operations_per_second=_operations_per_second(invocation, 2 * size**3))


def unless_it_fails(measure: Callable[[], Outcome], failed: Outcome) -> Outcome:
    """A failure to compile or run is an outcome too, so that the other types are still tried."""
    try:
        with warnings.catch_warnings(action="error", category=RetreatWarning):
            return measure()
    except (AssertionError, MatrixCoreError, RetreatWarning) as error:
        return replace(failed, failure=str(error))


def check_gemm(device: Device, types: Types, size: int, *, fallback: bool = False) -> Outcome:
    measure = partial(_measure, device, types, size, fallback)
    return unless_it_fails(measure, Outcome(types.a, types.acc))
