"""Trying a kernel on a known product before its first use, where it never ran on such hardware."""

import platform
import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore._dtypes import DType
from matrixcore._error_bounds import sum_bound
from matrixcore._errors import DeviceError
from matrixcore._hardware import Device
from matrixcore._planner import Decision
from matrixcore._problem import FULL_ALIGNMENT, Buffer, Operand, Problem, round_up
from matrixcore._protocol import Addresses
from matrixcore._recipe import Recipe, Schedule
from matrixcore._registry import backend_of, runtime_of
from matrixcore._rounding import convert
from matrixcore._table.numerics import Model

_MOST_PARTS = 2  # of a split K
_RESULT_TYPES = (DType.F64, DType.F32, DType.F16, DType.BF16, DType.I32)
_LOW_PIECE = 2.0**-12  # beyond an f16's bits
# RDNA3 errs in the last bits even on small integers. A wrong term moves a sum by 1 or more.
_RDNA3_ALLOWANCE = 0.125
_UNWRITTEN = 0x7F  # as every byte of a result, NaN or far beyond any sum

_lock = threading.RLock()
# For each device: the kernels that passed, and the trials that need not be planned again.
_passed: set[tuple[str, object]] = set()


def self_test(decision: Decision) -> None:
    """Raise `DeviceError` if the decision's kernels get a known product wrong on its device."""
    device, recipe = decision.device, decision.recipe
    backend = backend_of(device)
    if (
        device.kind != "present"
        or recipe.tile is None
        or decision.problem.k == 0
        or backend.uses_host_memory
        or backend.verification(device.arch) == "run on hardware"
    ):
        return
    recipe = replace(recipe, split_k=min(recipe.split_k, _MOST_PARTS))
    problem = _small_problem(decision.problem, recipe)
    trial = device.spec, (problem, recipe)
    with _lock:
        if trial in _passed:
            return
        schedule = backend.schedule(device, problem, recipe)
        kernels = {(device.spec, step.kernel) for step in schedule.steps if step.kernel}
        if not kernels or not kernels <= _passed:
            _check(device, problem, recipe, schedule)
        _passed.update(kernels, [trial])


def _small_problem(real: Problem, recipe: Recipe) -> Problem:
    """Several ragged tiles and stages, in the types and layouts that the recipe was made for."""
    tile = recipe.tile
    assert tile
    given = real.transposed() if recipe.swapped else real

    def ragged(size: int, *along: Operand) -> int:
        """A kernel may need the contiguous axis to be whole chunks long."""
        return round_up(size, max(FULL_ALIGNMENT // each.dtype.itemsize for each in along))

    m, n = tile.m * recipe.cluster[0] + 19, tile.n * recipe.cluster[1] + 5
    k = tile.k * (tile.stages + 1) + 1
    if tile.is_whole_product:
        m, n, k = tile.m - 3, tile.n - 5, tile.k
    m = m if recipe.a.k_major else ragged(m, given.a)
    n = n if recipe.b.k_major else ragged(n, given.b)
    k = ragged(k, given.a, given.b)
    result = given.out.dtype if given.out.dtype in _RESULT_TYPES else given.epilogue
    result = given.epilogue if recipe.pieces > 1 else result  # or the low pieces would not show
    small = replace(
        given,
        batch=(),
        a=_matrix(given.a.buffer, given.a.dtype, m, k, recipe.a.k_major),
        b=_matrix(given.b.buffer, given.b.dtype, k, n, not recipe.b.k_major),
        c=None,
        out=_matrix("out", result, m, n, not given.out.is_column_major),
        out_overlaps=False,
    )
    return small.transposed() if recipe.swapped else small


def _matrix(buffer: Buffer, dtype: DType, rows: int, columns: int, by_rows: bool) -> Operand:
    if not by_rows:
        return _matrix(buffer, dtype, columns, rows, by_rows=True).transposed()
    pitch = round_up(columns, FULL_ALIGNMENT // dtype.itemsize)
    return Operand(buffer, dtype, rows, columns, pitch, 1, ())


def _memory(operand: Operand) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Bytes for the operand, and its elements within them."""
    size, shape = operand.dtype.itemsize, (operand.rows, operand.columns)
    strides = (operand.row_stride * size, operand.column_stride * size)
    length = max(count * stride for count, stride in zip(shape, strides, strict=True))
    memory = np.full(length, _UNWRITTEN, np.uint8)
    return memory, np.ndarray(shape, operand.dtype.numpy, memory, 0, strides)


def _values(operand: Operand, fed: DType, recipe: Recipe, seed: int) -> NDArray[np.float64]:
    """Whole numbers so small that even a bf16 holds every sum, and low pieces for split f32."""
    random, shape = np.random.default_rng(seed), (operand.rows, operand.columns)
    is_signed = max(operand.dtype.number_format.lowest, fed.number_format.lowest) < 0
    # RDNA3's error comes from mixed signs, and in 16-bit sums it would grow to hide a wrong term.
    has_short_sums = recipe.instruction is not None and recipe.instruction.acc.bits == 16
    values = random.choice(
        [-1.0, 0.0, 1.0] if is_signed and not has_short_sums else [0.0, 0.0, 1.0], shape
    )
    if recipe.pieces > 1 and operand.dtype.holds(DType.F32):
        values *= 1 + _LOW_PIECE * random.integers(0, 2, shape)
    return values


def _multiply(
    device: Device, problem: Problem, recipe: Recipe, schedule: Schedule, *inputs: NDArray[Any]
) -> NDArray[np.float64]:
    runtime = runtime_of(device)
    program = runtime.load(problem, recipe, schedule)
    allocations = []
    for operand, values in zip((problem.a, problem.b, problem.out), (*inputs, None), strict=True):
        memory, elements = _memory(operand)
        if values is not None:
            elements[...] = convert(values, operand.dtype)
        allocations.append(runtime.allocate(memory.size))
        runtime.upload(allocations[-1].address, memory)
    a, b, out = (each.address for each in allocations)
    workspace = runtime.allocate(max(schedule.workspace_bytes, 1))
    program(Addresses(a, b, 0, out), workspace.address, 1, 0, 0)
    runtime.download(memory, out)
    return elements.astype(np.float64)


def _check(device: Device, problem: Problem, recipe: Recipe, schedule: Schedule) -> None:
    a = _values(problem.a, problem.types.a, recipe, seed=1)
    b = _values(problem.b, problem.types.b, recipe, seed=2)
    expected = a @ b
    allowance: Any = 0
    if recipe.pieces > 1:
        allowance = sum_bound(recipe, problem.types, problem.k) * (np.abs(a) @ np.abs(b))
    elif recipe.instruction and recipe.instruction.numerics.model is Model.RDNA3:
        allowance = _RDNA3_ALLOWANCE
    found = _multiply(device, problem, recipe, schedule, a, b)
    wrong = np.argwhere(~(np.abs(found - expected) <= allowance))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        rows, columns = (f"{axis.min()} to {axis.max()}" for axis in wrong.T)
        outcome = (
            f"{len(wrong)} of {found.size} elements are wrong, in rows {rows} and columns "
            f"{columns}; {first} is {found[first]}, not {expected[first]}"
        )
        raise DeviceError(_report(device, problem, recipe, schedule, outcome))


def _report(
    device: Device, problem: Problem, recipe: Recipe, schedule: Schedule, outcome: str
) -> str:
    from importlib import metadata  # slow to import, and needed only here

    version = next((each.version for each in metadata.distributions(name="matrixcore")), "checkout")
    a, b, out = (
        f"{each.dtype} by {'columns' if each.is_column_major else 'rows'}"
        for each in (problem.a, problem.b, problem.out)
    )
    facts = {
        "device": f"{device}, {backend_of(device).verification(device.arch)}",
        "instruction": recipe.instruction or "none, ordinary cores",
        "recipe": recipe,
        "kernels": ", ".join(step.kernel.name for step in schedule.steps if step.kernel),
        "product": f"{problem.m}×{problem.n}×{problem.k}; a is {a}, b {b}, out {out}",
        "outcome": outcome,
        "software": f"matrixcore {version}, Python {platform.python_version()}",
        "system": platform.platform(),
    }
    return (
        f"A kernel failed its self-test on {device}, so your product was not computed. Use "
        'another `instruction` or device="cpu", and please report this with the driver\'s version:'
        + "".join(f"\n  {name:<12} {value}" for name, value in facts.items())
    )
