"""The cases for c64 and c128."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from matrixcore._api.mma import mma
from matrixcore._api.plan import explain, recipe_of
from matrixcore._arrays import own_arrays
from matrixcore._dtypes import COMPLEX, DType
from matrixcore._gemm.ops import Conv2dOp, Op
from matrixcore._gemm.problem import Types
from matrixcore._numerics.error_bounds import sum_bound
from matrixcore._parsing import Shape
from matrixcore._table.devices import Device
from matrixcore.testing._guarded import Guarded, Placement
from matrixcore.testing._trial import compare, sums_small_values_exactly

_EPILOGUE_ROUNDINGS = 6  # of a coefficient, a join, a product, two sums and the result


@dataclass(frozen=True)
class ComplexTrial:
    """One GEMM in guarded memory, with each part of each element held against complex128."""

    device: Device
    dtype: DType
    shape: Shape = (37, 29, 45)
    a: Placement = "row"
    b: Placement = "row"
    out: Placement = "row"
    a_batch: tuple[int, ...] = ()
    b_batch: tuple[int, ...] = ()
    c: Literal["matrix", "bias", "out", "a"] | None = None  # "a": `out` is `a`, and `c` its reverse
    conjugated: str = ""  # which of "a", "b" and "c" are lazily conjugated views
    real: str = ""  # and which are real
    alpha: complex = 1
    beta: complex = 1
    small_values: bool = True  # whole numbers, whose sums are exact
    reproducible: bool = False
    via: DType | None = None

    @property
    def op(self) -> Op:
        return Op(self.shape, self.dtype, reproducible=self.reproducible, via=self.via)

    def _values(self, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        random = np.random.default_rng([ord(name), *shape])
        draw = partial(random.integers, -3, 4) if self.small_values else random.standard_normal
        if name in self.real:
            return draw(shape).astype(self.dtype.real.numpy)
        return np.asarray(draw(shape) + 1j * draw(shape), self.dtype.numpy)

    def _placed(self, name: str, values: NDArray[Any], placement: Placement) -> Guarded:
        if name not in self.conjugated:
            dtype = self.dtype.real if name in self.real else self.dtype
            return Guarded(values, dtype, placement, self.device)
        guarded = Guarded(values.conj(), self.dtype, placement, self.device)
        view = guarded.array._view._replace(is_conjugated=True)
        guarded.array = own_arrays.window(guarded.array, view, 0)
        return guarded

    def operands(self) -> tuple[NDArray[Any], NDArray[Any]]:
        m, n, k = self.shape
        return self._values("a", (*self.a_batch, m, k)), self._values("b", (*self.b_batch, k, n))

    def addend(self) -> NDArray[Any]:
        shape = (*np.broadcast_shapes(self.a_batch, self.b_batch), *self.shape[:2])
        return self._values("c", shape[-1:] if self.c == "bias" else shape)

    def multiply(self, a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], fallback: bool) -> Any:
        """The result, and the recipe."""
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        inputs = {"a": self._placed("a", a, self.a), "b": self._placed("b", b, self.b)}
        arrays = [each.array for each in inputs.values()]
        if self.c == "a":
            out = inputs.pop("a")
            view = out.array._view
            last = (shape[0] - 1) * view.strides[0] * self.dtype.itemsize
            reverse = view._replace(strides=(-view.strides[0], view.strides[1]))
            arrays.append(own_arrays.window(out.array, reverse, last))
        elif self.c == "out":
            out = self._placed("c", c, self.out)
            arrays.append(out.array)
        else:
            out = Guarded(np.full(shape, 101), self.dtype, self.out, self.device)
            if self.c:
                inputs["c"] = self._placed("c", c, self.out)
                arrays.append(inputs["c"].array)
        options: dict[str, Any] = {"dtype": self.dtype, "out": out.array, "fallback": fallback}
        options |= {x: getattr(self, x) for x in ("alpha", "beta", "device", "reproducible", "via")}
        mma(*arrays, **options)
        for name, each in inputs.items():
            each.check_unchanged(name)
        return out.read(), recipe_of(explain(*arrays, **options))

    def run(self, fallback: bool = False) -> None:
        a, b = self.operands()
        c = a[::-1] if self.c == "a" else self.addend()
        found, recipe = self.multiply(a, b, c, fallback)
        a, b, c = (each.astype(np.complex128) for each in (a, b, c * bool(self.c)))
        bound: Any = 0
        if not (self.small_values and sums_small_values_exactly(recipe)):
            part, k = self.dtype.real, self.shape[2]
            terms, addend = abs(self.alpha) * (abs(a) @ abs(b)), abs(self.beta * c)
            rounding = _EPILOGUE_ROUNDINGS * np.finfo(part.numpy).eps / 2 * (terms + addend)
            bound = 2**0.5 * sum_bound(recipe, Types(part, part, part), 2 * k) * terms + rounding
        expected = self.alpha * (a @ b) + self.beta * c
        for name in ("real", "imag"):
            context = f"in the {name} parts of {self}\nby {recipe.instruction}: {recipe}"
            compare(getattr(found, name), getattr(expected, name), bound, context)


def _bits_depend_on_the_row_and_column_alone(trial: ComplexTrial, fallback: bool) -> None:
    (a, b), c = trial.operands(), trial.addend()
    whole = trial.multiply(a, b, c, fallback)[0]
    others = (
        (replace(trial, a="col", b="col", out="col"), slice(3), slice(None)),
        (replace(trial, a="stepped", conjugated="ac"), slice(None), slice(2, 4)),
        (replace(trial, conjugated="b"), slice(5, 6), slice(None)),
    )
    for other, rows, columns in others:
        part = other.multiply(a[rows], b[:, columns], c[rows, columns], fallback)[0]
        compare(part, whole[rows, columns], 0, f"against the whole product: {other}")


def _trials(base: ComplexTrial) -> Iterator[tuple[str, ComplexTrial]]:
    yield "random", replace(base, small_values=False, c="matrix", alpha=0.3 - 1.1j, beta=0.7j)
    yield "c-out", replace(base, c="out", alpha=-3, beta=2, b="col", conjugated="a")
    # The larger operand stays in place, so these sizes and layouts reach each way to the real GEMM.
    for (label, shape), a, b in product(
        (("tall", (70, 3, 41)), ("wide", (3, 70, 41))), ("row", "col"), ("row", "col")
    ):
        conjugated = {"row": "b", "col": "ab"}[b] if a == "col" else {"row": "", "col": "a"}[b]
        laid_out = replace(base, shape=shape, a=a, b=b)  # type: ignore[arg-type]
        yield f"{label}-{a}-{b}", replace(laid_out, conjugated=conjugated, alpha=1j)
    for placement in ("offset", "reversed", "stepped", "padded_col"):
        placed = replace(base, a=placement, b=placement, out=placement)
        yield placement, replace(placed, c="matrix", conjugated="c", beta=-2)
    for real, conjugated in (("a", "b"), ("b", ""), ("abc", "")):
        yield f"real-{real}", replace(base, real=real, conjugated=conjugated, c="bias", alpha=2)
    yield "overlap", replace(base, shape=(21, 17, 17), c="a", alpha=1j)
    yield "batch", replace(base, shape=(9, 7, 12), a_batch=(2, 1, 3), b_batch=(2, 1), c="bias")
    for m, n, k in ((1, 1, 1), (0, 5, 7), (5, 7, 0)):
        yield f"{m}x{n}x{k}", replace(base, shape=(m, n, k), c="matrix", beta=1 - 2j)


def checks(device: Device) -> Iterator[tuple[str, Op | Conv2dOp, Callable[[bool], None]]]:
    for dtype in COMPLEX:
        base = ComplexTrial(device, dtype)
        yield from ((f"{dtype}-{label}", each.op, each.run) for label, each in _trials(base))
        fixed = replace(
            base, small_values=False, reproducible=True, c="matrix", alpha=0.3, beta=1.7
        )
        check = partial(_bits_depend_on_the_row_and_column_alone, fixed)
        yield f"{dtype}-reproducible", fixed.op, check
