"""One GEMM with quantised weights, groups or a gate, held against float64 element by element."""

import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from matrixcore._api.grouped_mma import grouped_mma
from matrixcore._api.mma import mma
from matrixcore._api.plan import explain, recipe_of
from matrixcore._arrays import Quantized
from matrixcore._dtypes import DType
from matrixcore._gemm.epilogue import GATES, Activation, Gate, ungated
from matrixcore._gemm.ops import Op
from matrixcore._gemm.problem import Types
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS, WeightFormat
from matrixcore._numerics.error_bounds import expected_and_bound
from matrixcore._numerics.rounding import convert
from matrixcore._parsing import Shape
from matrixcore._table.devices import Device
from matrixcore._util import ceil_div
from matrixcore.testing._guarded import Guarded, Placement
from matrixcore.testing._samples import drawn
from matrixcore.testing._trial import SHARED_OPTIONS, compare


@dataclass(frozen=True)
class Weights:
    """How B is quantised."""

    format: WeightFormat
    group: int | None = None  # None is the format's default
    scale: DType = DType.F32  # where the format leaves it open
    has_zeros: bool = False
    has_tensor_scale: bool = False
    is_shuffled: bool = False  # as by GPTQ's act-order

    def drawn(
        self, random: np.random.Generator, shape: tuple[int, ...]
    ) -> tuple[Quantized, NDArray[np.float32], NDArray[np.float32]]:
        """Every finite code, with scales that make weights near one. Beside it are the weights
        before the tensor scale, and that for each row."""
        code, usual_group, scale_type, _ = WEIGHT_FORMATS[self.format]
        *rows, k = shape
        group = self.group or usual_group
        grid, largest = (*rows, ceil_div(k, group) if group else 1), code.number_format.largest
        every = np.arange(1 << code.bits, dtype=np.uint8).view(code.numpy)
        codes = random.choice(every[np.isfinite(every.astype(np.float32))], shape)
        scale = convert(random.uniform(1, 4, grid) / largest, scale_type or self.scale)
        zero = random.integers(0, int(largest) + 2, grid) if self.has_zeros else None
        factor = random.uniform(0.5, 2, rows).astype(np.float32) if self.has_tensor_scale else None
        groups_of = np.arange(k) // (group or max(k, 1))
        groups_of = random.permutation(groups_of) if self.is_shuffled else groups_of

        weights = codes.astype(np.float32)
        weights -= 0 if zero is None else zero[..., groups_of].astype(np.float32)
        if zero is None and not code.is_float:  # signed codes
            weights -= (largest + 1) / 2
            codes = weights.astype(np.int8)
        weights *= scale[..., groups_of].astype(np.float32)
        factors = np.ones((*rows, 1), np.float32) if factor is None else factor[..., None]
        parts = {"zero": zero, "tensor_scale": None if factor is None else factors}
        parts["groups_of"] = groups_of if self.is_shuffled else None
        return Quantized(codes, scale, self.format, group=group or "row", **parts), weights, factors


@dataclass(frozen=True)
class LayerTrial:
    device: Device
    types: Types
    shape: Shape
    weights: Weights | None = None
    # `mma(x, q.T)`, as a layer has it; `mma(x, q)`, as its input's gradient; or `mma(q, x)`.
    quantized: Literal["b.T", "b", "a"] = "b.T"
    ends: tuple[int, ...] | None = None
    axis: Literal["m", "k"] = "m"
    batch: tuple[int, ...] = ()  # of `b`, without groups
    a: Placement = "padded_row"
    b: Placement = "padded_col"
    out: Placement = "padded_row"
    c: Literal["matrix", "bias", "each"] | None = None  # "each" is a bias for each group
    is_scaled: bool = False
    out_type: DType = DType.F32
    alpha: float = 1
    activation: Activation | Gate | None = None
    instruction: str | None = None
    fallback: bool = False
    reproducible: bool = False
    fast_accum: bool = False

    @property
    def op(self) -> Op:
        """What `supports` would be asked."""
        return Op(
            self.shape,
            self.types[:2],
            acc=self.types.acc,
            scale_a="row" if self.is_scaled else None,
            activation=self.activation,
            reproducible=self.reproducible,
            weights=self.weights.format if self.weights else None,
            groups=None if self.ends is None else len(self.ends),
        )

    def _operand(
        self, random: np.random.Generator, name: Literal["a", "b"], shape: tuple[int, ...]
    ) -> tuple[Guarded, dict[str, NDArray[Any]]]:
        """With its values, and any scale that it brings to the sums."""
        fed, placement = getattr(self.types, name), getattr(self, name)
        if not (self.weights and self.quantized[0] == name):
            values = drawn(random, shape, fed, fed.stored_as, small=False)
            return Guarded(values, fed.stored_as, placement, self.device), {name: values}
        is_turned = self.quantized == "b.T"
        stored = (*shape[:-2], shape[-1], shape[-2]) if is_turned else shape
        q, weights, factors = self.weights.drawn(random, stored)
        parts: dict[str, NDArray[Any]] = {name: weights * factors}
        is_plain_layer = is_turned and self.types.acc.bits >= 32 and not self.is_scaled
        if is_plain_layer and self.weights.format == "nvfp4" and self.weights.has_tensor_scale:
            parts = {"b": weights, "scale_b": factors}
        if is_turned:
            q, parts = q.mT, {key: each.swapaxes(-1, -2) for key, each in parts.items()}
        return Guarded.quantized(q, placement, self.device), parts

    def run(self) -> NDArray[Any]:
        """The result, once it has passed."""
        (m, n, k), is_gated = self.shape, self.activation in GATES
        random = np.random.default_rng(zlib.crc32(repr(self.shape).encode()))
        stack = self.batch if self.ends is None else (len(self.ends),)
        along_m, along_k = (self.ends is not None and self.axis == x for x in "mk")
        inputs = {}
        inputs["a"], of_a = self._operand(random, "a", (m, k))
        inputs["b"], of_b = self._operand(random, "b", (*(() if along_k else stack), k, n))
        values = of_a | of_b
        shapes = (
            {"c": {"matrix": (m, n), "bias": (1, n), "each": (*stack, 1, n)}[self.c]}
            if self.c
            else {}
        )
        shapes |= {"scale_a": (m, 1), "scale_b": (*stack, 1, n)} if self.is_scaled else {}
        for name, shape in shapes.items():
            values[name] = random.uniform(-1.5, 1.5, shape).astype(np.float32)
            inputs[name] = Guarded(values[name], DType.F32, "row", self.device)
        if self.ends is not None:
            inputs["offsets"] = Guarded(np.array(self.ends), DType.I32, "stepped", self.device)
        before = np.full((*(() if along_m else stack), m, n // (1 + is_gated)), 101)
        out = Guarded(convert(before, self.out_type), self.out_type, self.out, self.device)

        options: dict[str, Any] = {name: each.array for name, each in inputs.items()}
        options |= {name: getattr(self, name) for name in ("alpha", *SHARED_OPTIONS)}
        options |= {"dtype": self.types[:2], "acc": self.types.acc, "out": out.array}
        (mma if self.ends is None else grouped_mma)(**options)
        found = out.read()
        for name, each in inputs.items():
            each.check_unchanged(name)

        recipe = recipe_of(explain(**options))
        expected, bound = np.zeros(before.shape), np.zeros(before.shape)
        for place, part in self._parts(values):
            expected[place], bound[place] = expected_and_bound(
                *(recipe, self.types, part["a"], part["b"], part.get("c"), self.alpha, 1),
                self.out_type,
                scale_a=part.get("scale_a"),
                scale_b=part.get("scale_b"),
                activation=ungated(self.activation),
                is_gated=is_gated,
            )
        compare(found.astype(np.float64), expected, bound, f"{self}\nby {recipe}")
        return found

    def _parts(self, values: dict[str, NDArray[Any]]) -> list[tuple[Any, dict[str, NDArray[Any]]]]:
        """Each group's place in the result, and its arrays. The rest of the result is zero."""
        if self.ends is None:
            return [(..., values)]
        parts: list[tuple[Any, dict[str, NDArray[Any]]]] = []
        for group, (start, end) in enumerate(pairwise((0, *self.ends))):
            own = {name: x[group] if x.ndim == 3 else x for name, x in values.items()}
            if self.axis == "k":
                parts.append((group, own | {"a": own["a"][:, start:end], "b": own["b"][start:end]}))
                continue
            for name in {"a", "scale_a", *["c"] * (self.c == "matrix")} & own.keys():
                own[name] = own[name][start:end]
            parts.append((slice(start, end), own))
        return parts
