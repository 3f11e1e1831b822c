"""The search for a problem's recipes, and what the sizes of one layer share of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from weakref import ref

from matrixcore.backend import Device, Operand, Problem, Recipe, Refusal, Route
from matrixcore.backend._toolkit import (
    FEW_ROWS,
    Machine,
    Workload,
    lacks_variant,
    machine_of,
    replace,
    round_up,
    shortlist_length,
)
from matrixcore_backends.cuda import tma
from matrixcore_backends.cuda.hopper.recipes import NAME, oriented_tiles, tile_schedule
from matrixcore_backends.cuda.hopper.shortlist import Tiles, shortlist

_LAYER_ROWS = 128
_TILE_STEP = 8  # divides every tile's sides, so sizes that round up alike need as many of each
_MOST_LAYERS, _MOST_PICKS = 256, 8192


@dataclass(frozen=True, eq=False)
class _Search:
    machine: Machine
    problem: Problem
    sides: list[tuple[Workload, Tiles]]
    stages_result: bool

    @classmethod
    def of(cls, device: Device, problem: Problem, sides: Sequence[Tiles]) -> "_Search":
        machine = machine_of(device)
        schedules = [tile_schedule(problem, each.recipes[0], machine.units) for each in sides]
        priced = [(Workload.of(machine, x), y) for x, y in zip(schedules, sides, strict=True)]
        return cls(machine, problem, priced, any(each.prepared.after for each in schedules))

    def cheapest(self, m: int, count: int | None) -> list[Recipe]:
        """As if the problem had `m` rows."""
        sides: list[tuple[Workload, Tiles]] = []
        share = m / self.problem.m
        for w, tiles in self.sides:
            if tiles.recipes[0].swapped:
                workload = w._replace(n=float(m), b_bytes=w.b_bytes * share)
            else:
                workload = w._replace(m=float(m), a_bytes=w.a_bytes * share)
            # A direct store is slow along columns, which only a few rows make up for.
            if not (sides and workload.stores_directly and workload.n >= FEW_ROWS):
                sides.append((workload, tiles))
        return shortlist(self.machine, self.problem, sides, count)


def _is_layer(problem: Problem) -> bool:
    """Whether M only counts rows, so that no stride, alignment or way of storing depends on it."""
    c, out = problem.c, problem.out
    return (
        min(problem.m, problem.n, problem.k) > 1
        and not (problem.batch or problem.convolution or problem.is_sparse)
        and not (problem.a.is_column_major or out.is_column_major)
        and (c is None or c.row_stride == 0 or (c.dtype is out.dtype and not c.is_column_major))
    )


def _with_layer_rows(operand: Operand) -> Operand:
    has_rows = operand.buffer in ("a", "c", "out", "scale_a")
    return replace(operand, rows=_LAYER_ROWS) if has_rows else operand


@lru_cache(maxsize=_MOST_LAYERS)
def _layer(device: Device, problem: Problem, route: Route) -> _Search | None:
    if isinstance(sides := oriented_tiles(device, problem, route), Refusal):
        return None
    search = _Search.of(device, problem, sides)
    return None if search.stages_result else search  # swapped, that has rows of M elements


@lru_cache(maxsize=_MOST_PICKS)
def _pick(layer: "ref[_Search]", m: int) -> Recipe:
    """The reference is weak, or each pick would keep its search, which is far larger."""
    search = layer()
    assert search
    return search.cheapest(m, 1)[0]


def plans(device: Device, problem: Problem, route: Route) -> list[Recipe] | Refusal:
    if not route.instruction or route.instruction.family != NAME:
        return []
    if refusal := lacks_variant(problem, route):
        return refusal
    if problem.convolution and not tma.walks(problem.convolution):
        return Refusal("wgmma's convolutions take strides up to 8, and padding and spans under 128")
    m, count = problem.m, shortlist_length.get()
    is_shared = count == 1 and _is_layer(problem)
    if is_shared and (layer := _layer(device, problem.map_operands(_with_layer_rows), route)):
        return [_pick(ref(layer), m if m <= FEW_ROWS else round_up(m, _TILE_STEP))]
    if isinstance(sides := oriented_tiles(device, problem, route), Refusal):
        return sides
    if problem.is_empty or not problem.k:  # no mainloop will run
        return [sides[0].recipes[0]]
    return _Search.of(device, problem, sides).cheapest(m, count)
