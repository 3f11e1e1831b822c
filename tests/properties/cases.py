"""A random call as plain data. Its `repr` is the code that makes it again."""

from dataclasses import MISSING, dataclass, fields

import numpy as np

import matrixcore as mc


class _Brief:
    def __repr__(self):
        given = (
            f"{each.name}={getattr(self, each.name)!r}"
            for each in fields(self)
            if each.default is MISSING or repr(getattr(self, each.name)) != repr(each.default)
        )
        return f"{type(self).__name__}({', '.join(given)})"


@dataclass(frozen=True, repr=False)
class Slot(_Brief):
    """An array in memory. For packed and sparse ones, strides and offset count bytes."""

    dtype: str
    shape: tuple
    strides: tuple
    offset: int = 0  # of its lowest element, from an aligned address
    packed_axis: int | None = None
    sparse: bool = False
    block: tuple | None = None  # makes it a BlockScale


@dataclass(frozen=True, repr=False)
class Case(_Brief):
    """A call of `mma`, or with a `window` of `conv2d`."""

    types: tuple  # fed as A, fed as B, and summed
    a: Slot
    b: Slot
    out: Slot
    c: Slot | None = None
    scale_a: Slot | None = None
    scale_b: Slot | None = None
    window: tuple | None = None  # stride, padding and dilation
    target: str = "own"  # `out` is "own", "made" by the call, "c" itself, or "over a" and the like
    alpha: float = 1
    beta: float = 1
    activation: str | None = None
    instruction: str | None = None
    reproducible: bool = False
    fast_accum: bool = False
    fallback: bool = False
    values: str = "small"  # or "normal", or "wide" in their exponents
    specials: tuple = ()
    seed: int = 0
    rank: int = 0  # of the recipe to run, by the cost model
    units: int | None = None  # the device is planned as if it had so few, so blocks take many tiles

    @property
    def inputs(self):
        slots = {name: getattr(self, name) for name in ("a", "b", "c", "scale_a", "scale_b")}
        return {name: slot for name, slot in slots.items() if slot}

    @property
    def options(self):
        """What the call and its op have in common."""
        window = zip(("stride", "padding", "dilation"), self.window or (), strict=False)
        names = ("activation", "reproducible", "fast_accum")
        given = {name: getattr(self, name) for name in names}
        return given | dict(window) | {"dtype": self.types[:2], "acc": self.types[2]}

    @property
    def op(self):
        a, b = self.a.shape, self.b.shape
        if self.window:
            return mc.Conv2dOp(a, b, **self.options)

        def scaling(slot, line):
            return slot and (slot.block or (line if slot.shape else "tensor"))

        return mc.Op(
            (a[-2] if len(a) > 1 else 1, b[-1] if len(b) > 1 else 1, a[-1]),
            batch=int(np.prod(np.broadcast_shapes(a[:-2], b[:-2]))),
            sparse=self.a.sparse,
            packed=(self.a.packed_axis, self.b.packed_axis) != (None, None),
            scale_a=scaling(self.scale_a, "row"),
            scale_b=scaling(self.scale_b, "column"),
            **self.options,
        )
