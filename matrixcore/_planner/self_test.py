"""Trying a kernel on a known GEMM before its first use, where it never ran on such hardware."""

import math
import platform
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matrixcore._dtypes import DType
from matrixcore._errors import DeviceError
from matrixcore._gemm.conv import Convolution, Grid
from matrixcore._gemm.conv_request import CHANNELS_LAST
from matrixcore._gemm.places import HOST
from matrixcore._gemm.problem import FULL_ALIGNMENT, Operand, Problem, Scale
from matrixcore._gemm.quantized_format import QuantizedLayout, encode
from matrixcore._gemm.recipe import Kernel, Recipe, Schedule
from matrixcore._gemm.slots import SLOTS, addresses_of
from matrixcore._gemm.views import View
from matrixcore._kernels.family import KernelFamilies
from matrixcore._numerics.error_bounds import sum_bound
from matrixcore._numerics.host import compressed, packed_rows
from matrixcore._numerics.reference import unfolded
from matrixcore._numerics.rounding import convert
from matrixcore._planner.search import Decision
from matrixcore._runtime.capture import GraphRuntime
from matrixcore._runtime.registry import backend_of, runtime_of
from matrixcore._table.devices import Device
from matrixcore._table.numerics import Model
from matrixcore._util import ceil_div, fork_safe_lock, round_up

_RESULT_TYPES = (DType.F64, DType.F32, DType.F16, DType.BF16, DType.I32)
_LOW_SLICE = 2.0**-12  # beyond an f16's bits
_UNWRITTEN = 0x7F  # as every byte of a result, NaN or far beyond any sum
_IMAGES, _OUTPUT_COLUMNS, _FILTER = 2, 7, (2, 3)
_MOST_SPLIT_K = 2
# A trial has at least 4 cluster tiles of 5 K blocks. So no cluster's range is empty, one crosses
# from tile to tile, and whole tiles follow.
_MOST_STREAMED_TILES, _MOST_STREAMING_CLUSTERS = 2, 5
_MOST_TRIALS = 1024  # the blocks of scales come in any size
# RDNA3 errs in the last bits even on small integers. A wrong term moves a sum by 1 or more.
_RDNA3_ALLOWANCE = 0.125

_lock = fork_safe_lock()
# For each device: the kernels that passed, and the trials that need not be planned again.
_passed: set[tuple[object, ...]] = set()


class WrongResultError(DeviceError):
    @property
    def facts(self) -> str:
        """The lines after the first."""
        return str(self)[str(self).index("\n") :]


class Known(NamedTuple):
    memory: dict[str, NDArray[Any]]  # of each input's buffer
    a: NDArray[np.float64]  # with its scale applied, so that the result is `a @ b`
    b: NDArray[np.float64]


def _chunk(*operands: Operand) -> int:
    """The fewest elements that fill whole chunks of 16 bytes."""
    bits = 8 * FULL_ALIGNMENT
    return max(bits // math.gcd(bits, each.element_bits) for each in operands)


def small_recipe(real: Recipe) -> Recipe:
    """The same kernel and cluster, with no more parts of K than `small_problem` has room for."""
    tiles, clusters = real.stream_k
    stream_k = min(tiles, _MOST_STREAMED_TILES), min(clusters, _MOST_STREAMING_CLUSTERS)
    return replace(real, split_k=min(real.split_k, _MOST_SPLIT_K), stream_k=stream_k)


def small_problem(real: Problem, recipe: Recipe) -> Problem:
    """Several ragged tiles and stages, in the types and layouts that the recipe was made for."""
    tile = recipe.tile
    assert tile
    given = real.transposed() if recipe.swapped else real
    m, n = tile.m * recipe.cluster[0] + 19, tile.n * recipe.cluster[1] + 5
    k = tile.k * (tile.stages + tile.warps_k) + 1
    if tile.is_whole_product:
        m, n, k = tile.m - 3, tile.n - 5, tile.k
    # A kernel may need the contiguous axis to be whole chunks long.
    m = m if recipe.a.k_major else round_up(m, _chunk(given.a))
    n = n if recipe.b.k_major else round_up(n, _chunk(given.b))
    k = round_up(k, _chunk(given.a, given.b))
    convolution = given.convolution and _convolution(m, n, k, _chunk(given.a, given.b))
    if convolution:
        m, k = _IMAGES * math.prod(convolution.output), convolution.taps * convolution.channels

    def scale(own: Scale | None, lines: int) -> Scale | None:
        if own is None:
            return None
        depth = own.depth and (recipe.promote_every or own.depth)
        grid = ceil_div(lines, own.lines), ceil_div(k, depth or k)
        values = _matrix(replace(own.values, dtype=given.epilogue), *grid, by_rows=False)
        return Scale(values, own.lines, depth)

    # A narrow result would hide the low slices of split f32, and round the long sums of b1.
    needs_wide = recipe.decomposition or given.types.a.bits < 8
    is_kept = given.out.dtype in _RESULT_TYPES and not needs_wide
    out = given.out if is_kept else replace(given.out, dtype=given.epilogue)
    small = replace(
        given,
        batch=(),
        a=_matrix(given.a, m, k, recipe.a.k_major),
        b=_matrix(given.b, k, n, not recipe.b.k_major),
        c=None,
        out=_matrix(out, m, n, not given.out.is_column_major),
        out_overlaps=False,
        scale_a=scale(given.scale_a, m),
        scale_b=scale(given.scale_b, n),
        activation=None,  # which would hide the negative sums
        convolution=convolution,
        gate=None,  # like groups, it asks nothing more of the hardware
        groups=None,
    )
    return small.transposed() if recipe.swapped else small


def _convolution(pixels: int, filters: int, k: int, chunk: int) -> Convolution:
    """One of at least these sizes, with a stride, a dilation and padding."""
    channels = round_up(ceil_div(k, math.prod(_FILTER)), chunk)
    height = 2 * ceil_div(pixels, _IMAGES * _OUTPUT_COLUMNS)
    shapes = (_IMAGES, channels, height, _OUTPUT_COLUMNS + 2), (filters, channels, *_FILTER)
    x, w = (Grid(s, View.compact(DType.U8, s, HOST, CHANNELS_LAST).strides) for s in shapes)
    return Convolution(x, w, stride=(2, 1), dilation=(1, 2), before=(1, 1), after=(1, 1))


def _matrix(like: Operand, rows: int, columns: int, by_rows: bool) -> Operand:
    if not by_rows:
        return _matrix(like, columns, rows, by_rows=True).transposed()
    if layout := like.quantized:
        layout = layout._replace(n=rows, k=columns, reordered_k=layout.reordered_k and columns)
        return View.of_quantized(layout, (), HOST).operand(like.buffer, (rows, columns))
    step = 0 if like.encoding == "sparse" else like.element_bits // like.stride_bits
    # Kernels walk a scale's lone row or column as if it repeated, so its stride must be 0.
    strides = round_up(columns, _chunk(like)) * step * (rows > 1), step * (columns > 1)
    return Operand(like.buffer, like.dtype, rows, columns, *strides, (), encoding=like.encoding)


def unwritten(operand: Operand) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Bytes for a plain operand, and its elements within them."""
    size, shape = operand.dtype.itemsize, (operand.rows, operand.columns)
    strides = (operand.row_stride * size, operand.column_stride * size)
    length = max(size, *(count * stride for count, stride in zip(shape, strides, strict=True)))
    memory = np.full(length, _UNWRITTEN, np.uint8)
    return memory, np.ndarray(shape, operand.dtype.numpy, memory, 0, strides)


def _quantized(layout: QuantizedLayout, values: NDArray[np.float64]) -> NDArray[Any]:
    """With scales of one and of a half, and zero points and factors that differ, if any."""
    random, grid = np.random.default_rng(2), (layout.n, layout.groups)
    scales = random.choice([0.5, 1], grid)
    zeros = layout.default_zero + random.integers(-3, 3, grid) * layout.has_zeros
    groups = np.arange(layout.k) // (layout.group or layout.k)
    order = random.permutation(layout.k) if layout.reordered_k else np.arange(layout.k)
    factors = random.choice([-1.0, 1.0] if layout.has_factors else [1.0], (layout.n, 1))
    codes = convert(values[:, order] / factors / scales[:, groups] + zeros[:, groups], layout.code)
    return encode(
        layout,
        {"codes": codes, "scales": scales, "zeros": zeros, "factors": factors, "columns": order},
    )


def _stored(operand: Operand, values: NDArray[np.float64]) -> NDArray[Any]:
    if operand.quantized:
        return _quantized(operand.quantized, values.T if operand.is_column_major else values)
    typed = convert(values, operand.dtype)
    if operand.encoding == "sparse":
        return compressed(typed, operand.dtype)
    if operand.encoding == "packed":
        rows = typed.T if operand.is_column_major else typed
        padded = np.zeros((len(rows), round_up(rows.shape[1], _chunk(operand))), rows.dtype)
        padded[:, : rows.shape[1]] = rows
        return packed_rows(padded, operand.dtype)
    memory, elements = unwritten(operand)
    elements[...] = typed
    return memory


def known_inputs(problem: Problem, recipe: Recipe) -> Known:
    """Whole numbers so small that even a bf16 holds every sum, and low slices for split f32."""
    random = np.random.default_rng(1)
    # RDNA3's error comes from mixed signs, and in 16-bit accumulators could hide a wrong term.
    has_reduced_accumulator = recipe.instruction is not None and recipe.instruction.acc.bits == 16

    def draw(operand: Operand, fed: DType, shape: tuple[int, ...]) -> NDArray[np.float64]:
        stored = fed if operand.quantized else operand.dtype
        is_signed = max(stored.number_format.lowest, fed.number_format.lowest) < 0
        lowest = -1.0 if is_signed and not has_reduced_accumulator else 0.0
        values = random.choice([lowest, 0.0, 1.0], shape)
        if recipe.decomposition and operand.dtype.holds(DType.F32):
            values *= 1 + _LOW_SLICE * random.integers(0, 2, shape)
        return values

    if convolution := problem.convolution:
        x = draw(problem.a, problem.types.a, convolution.images.shape)
        w = draw(problem.b, problem.types.b, convolution.filters.shape)
        grids: dict[str, NDArray[Any]] = {
            each.buffer: convert(values.transpose(CHANNELS_LAST).reshape(-1), each.dtype)
            for each, values in ((problem.a, x), (problem.b, w))
        }
        return Known(grids, *unfolded(convolution, x, w))

    m, n, k = problem.m, problem.n, problem.k
    a, b = draw(problem.a, problem.types.a, (m, k)), draw(problem.b, problem.types.b, (k, n))
    if problem.is_sparse:
        kept = random.permuted(np.resize([True, True, False, False], (m, k // 4, 4)), axis=2)
        a = np.where(kept.reshape(m, k), a, 0)
    memory = {"a": _stored(problem.a, a), "b": _stored(problem.b, b)}
    for scale, lines in ((problem.scale_a, a), (problem.scale_b, b.T)):
        if scale:  # signs alone, which keep the sums small
            signs = random.choice([-1.0, 1.0], (scale.values.rows, scale.values.columns))
            memory[scale.values.buffer] = _stored(scale.values, signs)
            blocks = np.arange(len(lines)) // scale.lines, np.arange(k) // (scale.depth or k)
            lines *= signs[np.ix_(*blocks)]
    return Known(memory, a, b)


def self_test(decision: Decision, stream: int = 0) -> None:
    """Raise `DeviceError` if the decision's kernels get a known GEMM wrong on its device.

    The test runs on the default stream. `stream` is the caller's, which may be in a capture.
    """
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
    recipe = small_recipe(recipe)
    problem = small_problem(decision.problem, recipe)
    trial = device.spec, (problem, recipe)
    with _lock:
        if trial in _passed:
            return
        schedule = backend.schedule(device, problem, recipe)
        if isinstance(backend, KernelFamilies):
            schedule = backend.for_self_test(recipe, schedule)
        # Stream-K runs code that a kernel's other recipes skip, and tcgen05's types are parameters.
        # So are the kind of scales and the tile, where weights are decoded. Block scales of one
        # would pass in any lane, so they vouch for no others.
        layout = problem.a.quantized or problem.b.quantized
        scales = layout and (layout.scale, layout.group, layout.has_zeros, recipe.tile)
        row = recipe.kernel == "tcgen05" and recipe.instruction
        use = any(recipe.stream_k), row, scales, problem.needs_block_format
        kernels = {(device.spec, step.kernel, use) for step in schedule.steps if step.kernel}
        if not kernels or not kernels <= _passed:
            runtime = runtime_of(device)
            graphs = runtime if isinstance(runtime, GraphRuntime) else None
            with graphs.beside_capture() if graphs and graphs.capture(stream) else nullcontext():
                _check(device, problem, recipe, schedule)
        trials = {each for each in _passed if not isinstance(each[1], Kernel)}
        if len(trials) >= _MOST_TRIALS:
            _passed.difference_update(trials)
        _passed.update(kernels, [trial])


def _multiply(
    device: Device, problem: Problem, recipe: Recipe, schedule: Schedule, known: Known
) -> NDArray[np.float64]:
    runtime = runtime_of(device)
    program = runtime.load(problem, recipe, schedule)
    result, elements = unwritten(problem.out)
    allocations = {}
    for buffer, memory in (known.memory | {"out": result}).items():
        allocations[buffer] = runtime.allocate(memory.nbytes)
        runtime.upload(allocations[buffer].address, memory)
    at = addresses_of(allocations[x].address if x in allocations else 0 for x in SLOTS)
    workspace = runtime.allocate(max(schedule.workspace_bytes, 1))
    # It may be memory in which an earlier trial left the right partials.
    runtime.upload(
        workspace.address, np.full(max(schedule.workspace_bytes, 1), _UNWRITTEN, np.uint8)
    )
    program(at, workspace.address, 1, 0, 0)
    runtime.download(result, at.out)
    return elements.astype(np.float64)


def _check(device: Device, problem: Problem, recipe: Recipe, schedule: Schedule) -> None:
    known = known_inputs(problem, recipe)
    expected = known.a @ known.b
    allowance: Any = 0
    if recipe.decomposition:
        allowance = sum_bound(recipe, problem.types, problem.k) * (abs(known.a) @ abs(known.b))
    elif recipe.instruction and recipe.instruction.numerics.model is Model.RDNA3:
        allowance = _RDNA3_ALLOWANCE
    found = _multiply(device, problem, recipe, schedule, known)
    wrong = np.argwhere(~(np.abs(found - expected) <= allowance))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        rows, columns = (f"{axis.min()} to {axis.max()}" for axis in wrong.T)
        outcome = (
            f"{len(wrong)} of {found.size} elements are wrong, in rows {rows} and columns "
            f"{columns}; {first} is {found[first]}, not {expected[first]}"
        )
        raise WrongResultError(_report(device, problem, recipe, schedule, outcome))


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
        "features": ", ".join(problem.features) or "none",
        "outcome": outcome,
        "software": f"matrixcore {version}, Python {platform.python_version()}",
        "system": platform.platform(),
    }
    return (
        f"A kernel failed its self-test on {device}, so your product was not computed. Use "
        'another `instruction` or device="cpu", and please report this with the driver\'s version:'
        + "".join(f"\n  {name:<12} {value}" for name, value in facts.items())
    )
