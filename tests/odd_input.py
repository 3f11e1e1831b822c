"""Text and objects that no parser expects."""

import itertools
from fractions import Fraction

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

QUICK = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
_DIGITS = "9" * 5000  # more than int() will read
# Each is tried on every parser, since chance would rarely bring the two together.
TEXTS = [
    *("", " ", "\0", "\ud800", "\udcff", "{0}%s", "[/red]", "x" * 100_000, _DIGITS, "9" * 400),
    *(f"{start}{_DIGITS}" for start in ("1x", "1x1x", "m1n1k", "sm_", "gfx", "cpu:", "f")),
    *("\u0663x\u0663x\u0663", "1x\u00b2", "cpu:\u0663", "sm_\uff19\uff10", "f\uff11\uff16"),
    *("f16\0", "T4\0", "\u0130", "emulated:", "emulated:cpu", "emulated:emulated:T4", ",", "1x1"),
    *("9" * 19 + "x1x1", "x".join(["9" * 18] * 3), "0x0x0", "-1", "1" + "0" * 400 + "x1"),
]
_FRAGMENTS = "f16 bf e4m3 i8 m n k x , : . ( ) 0 16 sm_ gfx T4 cpu emulated mma row relu \0 \u0663"
texts = st.text() | st.lists(st.sampled_from(_FRAGMENTS.split(" ")), max_size=6).map("".join)


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no words")


_HUGE = 10**5000
OBJECTS = [
    *(None, True, -1, 2**64, _HUGE, 1.5, float("nan"), float("inf"), 1j, Fraction(_HUGE), ...),
    *(b"f16", bytearray(b"abc"), (), [], {}, {1, 2, 3}, object(), object, len, Unprintable()),
    *((_HUGE,) * n for n in (2, 3, 4)),
    *((2**200,) * n for n in (2, 3, 4)),
    *((-_HUGE, 1, 1), ([], []), (None, None), ("f16", _HUGE), [0] * 100_000, (Unprintable(),) * 2),
    *(range(10**18), itertools.count(), np.dtype("U3"), np.dtype([("a", "f4")]), np.floating),
    *(np.array(1.5), np.ones(3), np.ones((2, 2), int), np.array(["row", "col"]), np.array([])),
]
objects = st.recursive(
    st.none() | st.integers() | st.floats() | st.binary() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.lists(inner, max_size=4).map(tuple),
    max_leaves=4,
)
