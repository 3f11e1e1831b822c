"""What a matrix builtin does, from its name and its target alone.

Nothing here reads the capability table, so a mistake there cannot cancel out in the simulation.
"""

import re
from typing import NamedTuple

import numpy as np

BUILTIN = re.compile(
    r"__builtin_amdgcn_(mfma|wmma)_(?:scale_)?([a-z]+\d+)_(\d+)x(\d+)x(\d+)"
    r"_?(f8f6f4|[a-z]+\d+)(?:_(fp8|bf8))?\w*"
)
_BITS = {"f64": 64, "f32": 32, "xf32": 32, "i32": 32, "f16": 16, "bf16": 16}
_BITS |= {"e2m3": 6, "e3m2": 6, "e2m1": 4, "iu4": 4}
_SELECTED = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")  # by the numbers that f8f6f4 takes


class LaneMap(NamedTuple):
    format: str
    slot_bits: int
    rows: np.ndarray  # [lane, slot]
    columns: np.ndarray


class Form(NamedTuple):
    shape: tuple[int, int, int]
    a: LaneMap
    b: LaneMap
    d: LaneMap
    takes_sign_flags: bool


def lanes_of(target):
    return 64 if target.startswith("gfx9") else 32


def _format(word, target):
    """The same builtin means FNUZ on gfx942, and OCP's formats elsewhere."""
    eight_bits = {"fp8": "e4m3", "bf8": "e5m2"}.get(word)
    return eight_bits + "fnuz" * (target == "gfx942") if eight_bits else word.replace("iu", "i")


def _inputs(target, m, k, bits):
    """The row of A, and the value of K, in each slot."""
    lanes = lanes_of(target)
    slots = k if target.startswith("gfx11") else m * k // lanes
    lane, slot = np.indices((lanes, slots))
    if target.startswith("gfx11"):
        return lane % m, slot
    if target.startswith("gfx12") and bits == 16:
        return lane % m, slot // 4 * 8 + lane // m * 4 + slot % 4
    if slots == 32 and bits == 8:  # f8f6f4 gives a lane 16 values of fp8 from each half of K
        return lane % m, slot // 16 * (k // 2) + lane // m * 16 + slot % 16
    return lane % m, lane // m * slots + slot


def _sums(target, m, sums):
    lanes = lanes_of(target)
    lane, slot = np.indices((lanes, m * m // lanes))
    group, groups = lane // m, lanes // m
    if target.startswith("gfx11") or sums == "f64":
        return slot * groups + group, lane % m
    if target.startswith("gfx12"):
        return group * 8 + slot, lane % m
    return (slot // 4 * groups + group) * 4 + slot % 4, lane % m


def forms_of(builtin, target):
    """One, or one for each type that the call can select."""
    _, sums, *sizes, a, b = BUILTIN.fullmatch(builtin).groups()
    return [_form(target, sums, sizes, each, b) for each in (_SELECTED if a == "f8f6f4" else [a])]


def _form(target, sums, sizes, a, b):
    m, n, k = map(int, sizes)
    bits = _BITS.get(a, 8)
    lines, depths = _inputs(target, m, k, bits)
    sum_bits = 32 if target.startswith("gfx11") else _BITS[sums]
    return Form(
        (m, n, k),
        LaneMap(_format(a, target), bits, lines, depths),
        LaneMap(_format(b or a, target), bits, depths, lines),
        LaneMap(sums, sum_bits, *_sums(target, m, sums)),
        a.startswith("iu"),
    )
