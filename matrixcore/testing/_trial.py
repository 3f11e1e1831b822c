"""One GEMM in guarded memory, held against float64 element by element."""

import math
import zlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from matrixcore._api.mma import mma
from matrixcore._api.plan import explain, recipe_of
from matrixcore._arrays import BlockScale
from matrixcore._dtypes import DType
from matrixcore._gemm.epilogue import Activation
from matrixcore._gemm.ops import Op, Scaling
from matrixcore._gemm.problem import Types
from matrixcore._gemm.recipe import Recipe
from matrixcore._numerics.error_bounds import expected_and_bound
from matrixcore._numerics.rounding import convert
from matrixcore._parsing import Shape
from matrixcore._table.devices import Device
from matrixcore._table.numerics import Model
from matrixcore.testing._guarded import Guarded, Placement
from matrixcore.testing._samples import drawn, scale_for, two_of_four

# A trial's fields that `mma` and `conv2d` take as they are.
SHARED_OPTIONS = ("activation", "device", "instruction", "fallback", "reproducible", "fast_accum")


@dataclass(frozen=True)
class Trial:
    device: Device
    types: Types
    shape: Shape
    a: Placement = "padded_row"
    b: Placement = "padded_col"
    out: Placement = "padded_row"
    a_batch: tuple[int, ...] = ()
    b_batch: tuple[int, ...] = ()
    c: Literal["matrix", "bias", "column", "out"] | None = None
    stored: DType | None = None  # the type of the arrays `a` and `b`, if they need converting
    c_type: DType | None = None
    out_type: DType | None = None
    alpha: float = 1
    beta: float = 1
    # Small whole numbers make every sum exact, so that one wrong term cannot hide in rounding.
    small_values: bool = True
    instruction: str | None = None
    fallback: bool = False
    reproducible: bool = False
    fast_accum: bool = False
    scale_a: Scaling | None = None
    scale_b: Scaling | None = None
    scales: Placement = "row"
    scale_type: DType = DType.F32
    activation: Activation | None = None
    packed: bool = False  # `a` and `b` are of a type under 8 bits, and share bytes
    sparse: bool = False
    via: DType | None = None

    @property
    def op(self) -> Op:
        """What `supports` would be asked."""
        return Op(
            self.shape,
            self.types[:2],
            acc=self.types.acc,
            batch=math.prod(np.broadcast_shapes(self.a_batch, self.b_batch)),
            sparse=self.sparse,
            packed=self.packed,
            scale_a=self.scale_a,
            scale_b=self.scale_b,
            activation=self.activation,
            reproducible=self.reproducible,
            fast_accum=self.fast_accum,
            via=self.via,
        )

    def _random(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(repr(self.shape).encode()), seed])

    def _values(self, shape: tuple[int, ...], fed: DType, stored: DType, seed: int) -> NDArray[Any]:
        return drawn(self._random(seed), shape, fed, stored, small=self.small_values)

    def _scales(
        self, inputs: dict[str, Guarded], shapes: dict[str, tuple[int, ...]]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The scales as `mma` takes them, and spread over their operands. They join `inputs`."""
        arguments, spread = {}, {}
        for seed, (name, shape) in enumerate(shapes.items(), 5):
            if scaling := getattr(self, name):
                random = self._random(seed)
                values, spread[name] = scale_for(random, scaling, shape, self.scale_type)
                inputs[name] = Guarded(values, self.scale_type, self.scales, self.device)
                array = inputs[name].array
                arguments[name] = array if isinstance(scaling, str) else BlockScale(array, scaling)
        return arguments, spread

    def run(self) -> None:
        (m, n, k), types = self.shape, self.types
        shape = (*np.broadcast_shapes(self.a_batch, self.b_batch), m, n)
        a_type, b_type = (self.stored or each.stored_as for each in types[:2])
        makes_floats = self.scale_a or self.scale_b or self.activation not in (None, "relu")
        usual = DType.F32 if makes_floats and not types.acc.is_float else types.acc
        out_type = self.out_type or usual
        a = self._values((*self.a_batch, m, k), types.a, a_type, 1)
        a = two_of_four(self._random(4), a) if self.sparse else a
        b = self._values((*self.b_batch, k, n), types.b, b_type, 2)
        dense = Guarded.packed if self.packed else Guarded
        inputs = {
            "a": (Guarded.sparse if self.sparse else dense)(a, a_type, self.a, self.device),
            "b": dense(b, b_type, self.b, self.device),
        }
        c, c_type = None, self.c_type or out_type
        if self.c:
            c = self._values({"bias": (n,), "column": (m, 1)}.get(self.c, shape), c_type, c_type, 3)
            if self.c != "out":
                inputs["c"] = Guarded(c, c_type, self.out, self.device)
        before = c if self.c == "out" and c is not None else convert(np.full(shape, 101), out_type)
        out = Guarded(before, out_type, self.out, self.device)

        arrays = [each.array for each in inputs.values()] + [out.array] * (self.c == "out")
        scales, spread = self._scales(inputs, {"scale_a": a.shape, "scale_b": b.shape})
        options: dict[str, Any] = scales | {"dtype": types[:2], "acc": types.acc, "via": self.via}
        options |= {name: getattr(self, name) for name in ("alpha", "beta", *SHARED_OPTIONS)}
        mma(*arrays, out=out.array, **options)
        found = out.read().astype(np.float64)
        for name, each in inputs.items():
            each.check_unchanged(name)

        recipe = recipe_of(explain(*arrays, out=out.array, **options))
        expected, bound = expected_and_bound(
            *(recipe, types, a, b, c, self.alpha, self.beta, out_type),
            exact_sums=self.small_values and sums_small_values_exactly(recipe),
            activation=self.activation,
            **spread,
        )
        compare(found, expected, bound, f"{self}\nby {recipe.instruction}: {recipe}")


def sums_small_values_exactly(recipe: Recipe) -> bool:
    return not (recipe.instruction and recipe.instruction.numerics.model is Model.RDNA3)


def compare(found: NDArray[Any], expected: NDArray[Any], bound: Any, context: str) -> None:
    """Every element must be within its bound, or be the same infinity or a NaN too."""
    if found.shape != expected.shape:
        raise AssertionError(f"the shape is {found.shape}, not {expected.shape}\n{context}")
    with np.errstate(invalid="ignore"):
        right = (np.abs(found - expected) <= bound) & np.isfinite(expected) | (found == expected)
    wrong = np.argwhere(~(right | (np.isnan(found) & np.isnan(expected))))
    if len(wrong):
        first, last = tuple(wrong[0].tolist()), tuple(wrong[-1].tolist())
        raise AssertionError(
            f"{len(wrong)} of {found.size} elements are wrong, from {first} to {last}. The first "
            f"is {found[first]}, not {expected[first]}\n{context}"
        )
