"""A whole call on an emulated device: each matrix's mainloop, then the kernels' epilogue."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore.backend import (
    Device,
    HostInputs,
    HostRuntime,
    Problem,
    Recipe,
    Tile,
    TileSchedule,
    apply_epilogue,
    reference_product,
)
from matrixcore.backend._toolkit import (
    Numerics,
    architecture_of,
    backend_of,
    column_order,
    fma,
    regions,
    scales_at,
    warn_once,
)
from matrixcore_backends.emulated.mainloop import mainloop_accumulators, simt_numerics
from matrixcore_backends.emulated.residues import residue_sums
from matrixcore_backends.emulated.split_f32 import split_sums


class EmulatedRuntime(HostRuntime):
    def __init__(self, device: Device) -> None:
        self._device = device

    def compute(self, problem: Problem, recipe: Recipe, inputs: HostInputs) -> NDArray[Any]:
        if problem.via:
            return apply_epilogue(problem, residue_sums(problem, inputs), inputs, fma=fma)
        row = recipe.instruction
        if row and not row.numerics.exact:
            if row.acc.is_float:  # integer accumulators are the same in any order
                warn_once(self._device, row)
            as_summed = replace(problem, types=problem.types._replace(acc=row.acc))
            return apply_epilogue(problem, reference_product(as_summed, inputs), inputs)

        sums = np.zeros((*problem.batch, problem.m, problem.n), problem.epilogue.numpy)
        # A plugin's recipe may have no tile, and then its stages are single MMAs.
        tiled = replace(recipe, tile=recipe.tile or Tile(1, 1, _mma(problem, recipe).k, 2, 1, 1))
        tiles = backend_of(self._device).tile_schedule(self._device, problem, tiled)
        with np.errstate(all="ignore"):  # infinities and NaNs are ordinary data here
            for matrix, index in enumerate(np.ndindex(problem.batch)) if problem.k else ():
                matrices = (x[index] if isinstance(x, np.ndarray) else x for x in inputs)
                sums[index] = _sums(
                    self._device, problem, tiles, matrix, HostInputs._make(matrices)
                )
        return apply_epilogue(problem, sums, inputs, fma=fma)


def _mma(problem: Problem, recipe: Recipe) -> Numerics:
    return recipe.instruction.numerics if recipe.instruction else simt_numerics(problem.types)


def _sums(
    device: Device, problem: Problem, tiles: TileSchedule, matrix: int, inputs: HostInputs
) -> NDArray[Any]:
    a, b, recipe = inputs.a, inputs.b, tiles.recipe
    if problem.convolution:
        taps, k = problem.convolution.taps, recipe.padded_k(problem)
        a, b = _with_padded_channels(a, taps, k), _with_padded_channels(b.T, taps, k).T
    if recipe.swapped:
        a, b = b.T, a.T
    if order := column_order(tiles):
        padding = (0, 0), (0, len(order) - len(b))
        a, b = np.pad(a, padding)[:, order], np.pad(b.T, padding).T[order]

    def factors(k: int) -> NDArray[Any]:
        found = scales_at(problem, inputs, k)
        return found.T if recipe.swapped else found

    if recipe.decomposition:
        sums = split_sums(architecture_of(device), tiles, recipe.decomposition, a, b, matrix)
    else:
        walk = (_mma(problem, recipe), regions(tiles, matrix), tiles.tile.k, recipe.promote_every)
        sums = mainloop_accumulators(*walk, a, b, factors if recipe.block_scaled else None)
    return sums.T if recipe.swapped else sums


def _with_padded_channels(lines: NDArray[Any], taps: int, k: int) -> NDArray[Any]:
    padded = np.zeros((len(lines), taps, k // taps), lines.dtype)
    padded[:, :, : lines.shape[1] // taps] = lines.reshape(len(lines), taps, -1)
    return padded.reshape(len(lines), k)
