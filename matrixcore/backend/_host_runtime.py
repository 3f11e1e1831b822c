"""Runtimes for backends that compute in host memory."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore._dtypes import DType
from matrixcore._errors import OutOfMemory
from matrixcore._gemm.complex_product import ComplexPass
from matrixcore._gemm.places import HOST
from matrixcore._gemm.problem import Operand, Problem, Scale
from matrixcore._gemm.quantized_parts import factors_apart
from matrixcore._gemm.recipe import Recipe, Schedule
from matrixcore._gemm.slots import Addresses
from matrixcore._gemm.views import View
from matrixcore._numerics.complex_pass import run_complex_pass
from matrixcore._numerics.host import converted, empty, host_array, values_of, without_repeats
from matrixcore._numerics.reference import HostInputs, unfolded
from matrixcore._numerics.rounding import convert
from matrixcore._runtime.protocol import Allocation, Program, Runtime
from matrixcore._util import replace


def _elements(problem: Problem, operand: Operand, addresses: Addresses) -> NDArray[Any]:
    shape = (*problem.batch, operand.rows, operand.columns)
    strides = (*operand.batch_strides, operand.row_stride, operand.column_stride)
    view = View(operand.dtype, shape, strides, HOST, True, operand.encoding, operand.quantized)
    return values_of(view, getattr(addresses, operand.buffer) + operand.offset)


def _multiplicands(problem: Problem, addresses: Addresses) -> list[NDArray[Any]]:
    a, b, types = problem.a, problem.b, problem.types
    if problem.needs_block_format:  # their scales are in the f32 values
        return [_elements(problem, each, addresses) for each in (a, b)]
    if not (convolution := problem.convolution):
        sides = ((a, types.a), (b, types.b))
        return [converted(_elements(problem, each, addresses), dtype) for each, dtype in sides]
    x = convert(host_array(addresses.a, a.dtype, *convolution.images), types.a)
    w = convert(host_array(addresses.b, b.dtype, *convolution.filters), types.b)
    pixels, filters = unfolded(convolution, x, w)
    batch, m, n, k = problem.batch, problem.m, problem.n, problem.k
    return [pixels.reshape(*batch, m, k), np.broadcast_to(filters, (*batch, k, n))]


def _inputs(problem: Problem, addresses: Addresses, alpha: float, beta: float) -> HostInputs:
    def for_epilogue(operand: Operand) -> NDArray[Any]:
        return converted(_elements(problem, operand, addresses), problem.epilogue)

    def by_line(scale: Scale, lines: int) -> NDArray[Any]:
        return for_epilogue(scale.values)[..., np.arange(lines) // scale.lines, :]

    a, b = _multiplicands(problem, addresses)
    c = for_epilogue(problem.c) if problem.c else None
    scale_a = by_line(problem.scale_a, problem.m) if problem.scale_a else None
    scale_b = by_line(problem.scale_b, problem.n).swapaxes(-1, -2) if problem.scale_b else None
    return HostInputs(a, b, c, alpha, beta, scale_a, scale_b)


def _in_stored_order(
    problem: Problem, addresses: Addresses, inputs: HostInputs
) -> tuple[Problem, HostInputs]:
    """With K as B's reordered weights have it, padding included."""
    layout = problem.b.quantized
    assert layout
    k, start = layout.reordered_k, problem.b.offset + layout.sections["columns"].offset
    order = host_array(addresses.b + start, DType.I32, (k,), (1,))
    a, b = inputs.a[..., order], inputs.b[..., order, :]
    a[..., order < 0], b[..., order < 0, :] = 0, 0
    sides = replace(problem.a, columns=k), replace(problem.b, rows=k)
    return replace(problem, a=sides[0], b=sides[1]), inputs._replace(a=a, b=b)


class HostMemory(Runtime):
    """The runtime of a device that works in host memory. Subclasses implement `load`.

    >>> from matrixcore.backend import HostMemory
    >>> sorted(HostMemory.__abstractmethods__)
    ['load']
    """

    def elements(self, problem: Problem, operand: Operand, addresses: Addresses) -> NDArray[Any]:
        """An operand's matrices, with the batch's axes first. A plain one's are a view."""
        return _elements(problem, operand, addresses)

    def complex_program(self, passes: Sequence[ComplexPass]) -> Program:
        def run(addresses: Addresses, workspace: int, alpha: float, beta: float, _: int) -> None:
            try:
                for each in passes:
                    run_complex_pass(each, addresses, workspace, alpha, beta)
            except MemoryError as error:
                raise OutOfMemory(f"{error}. Multiply it in smaller blocks.") from None

        return run

    def allocate(self, size: int) -> Allocation:
        memory = empty((size,), DType.U8)
        return Allocation(memory, memory.ctypes.data)

    def upload(self, address: int, data: NDArray[Any]) -> None:
        host_array(address, DType.U8, (data.nbytes,), (1,))[:] = data.reshape(-1).view(np.uint8)

    def download(self, data: NDArray[Any], address: int) -> None:
        data.reshape(-1).view(np.uint8)[:] = host_array(address, DType.U8, (data.nbytes,), (1,))

    def synchronize(self, stream: int) -> None:
        """Host work is done when its call returns."""


class HostRuntime(HostMemory):
    """Subclasses implement `compute`. Packed, sparse, quantised and convolved operands reach it as
    plain matrices, and each group of a grouped GEMM as a problem of its own.

    >>> from matrixcore.backend import HostRuntime, apply_epilogue
    >>> class Mine(HostRuntime):
    ...     def compute(self, problem, recipe, inputs):
    ...         return apply_epilogue(problem, inputs.a @ inputs.b, inputs)
    >>> Mine().allocate(64).owner.nbytes
    64
    """

    @abstractmethod
    def compute(self, problem: Problem, recipe: Recipe, inputs: HostInputs) -> NDArray[Any]:
        """The result, in `problem.epilogue`'s type."""

    def load(self, problem: Problem, recipe: Recipe, schedule: Schedule) -> Program:
        def run(addresses: Addresses, workspace: int, alpha: float, beta: float, _: int) -> None:
            try:
                compute = self._compute_groups if problem.groups else self._compute_whole
                result = compute(problem, recipe, addresses, alpha, beta)
                out = without_repeats(_elements(problem, problem.out, addresses))
                out[...] = convert(result, problem.out.dtype)
            except MemoryError as error:
                raise OutOfMemory(f"{error}. Multiply it in smaller blocks.") from None

        return run

    def _compute_whole(
        self, problem: Problem, recipe: Recipe, addresses: Addresses, alpha: float, beta: float
    ) -> NDArray[Any]:
        if problem.defers_factors:
            weights, factors = factors_apart(problem.b)
            problem = replace(problem, b=weights, scale_b=factors)
        inputs = _inputs(problem, addresses, alpha, beta)
        if "gather" in (recipe.a.preparation, recipe.b.preparation):
            problem, inputs = _in_stored_order(problem, addresses, inputs)
        return self.compute(problem, recipe, inputs)

    def _compute_groups(
        self, problem: Problem, recipe: Recipe, addresses: Addresses, alpha: float, beta: float
    ) -> NDArray[Any]:
        groups, out = problem.groups, problem.out
        assert groups
        ends = host_array(
            addresses.offsets, groups.ends.dtype, (groups.count,), (groups.ends.column_stride,)
        )
        ends = np.maximum.accumulate(np.clip(np.append(0, ends), 0, getattr(problem, groups.axis)))
        result = np.zeros(
            (out.stored_matrices(problem.batch), out.rows, out.columns), problem.epilogue.numpy
        )
        for index, (start, end) in enumerate(pairwise(ends.tolist())):
            group = problem.group(index, range(start, end))
            room = result[0, start:end] if groups.axis == "m" else result[index]
            if room.size:
                room[...] = self._compute_whole(group, recipe, addresses, alpha, beta)
        return result
