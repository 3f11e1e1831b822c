"""What the portable kernel and its variants are launched with."""

from dataclasses import dataclass
from typing import Annotated

from matrixcore._codegen.arguments import BlockFactors, Epilogue, Strided, Taps, Tiling
from matrixcore._codegen.structs import I32, I64
from matrixcore._problem import Problem
from matrixcore._recipe import Recipe


@dataclass(frozen=True)
class PortableArguments:
    a: Strided  # lines × K
    b: Strided
    epilogue: Epilogue
    tiling: Tiling
    k: I32


@dataclass(frozen=True)
class ScalingArguments(PortableArguments):
    factors: Annotated[tuple[BlockFactors, ...], 2]


@dataclass(frozen=True)
class ConvolvingArguments(PortableArguments):
    taps: Taps
    size: Annotated[tuple[I32, ...], 2]  # of an image
    strides: Annotated[tuple[I64, ...], 3]  # in bytes: to the next image, row and column


def arguments_type(recipe: Recipe) -> type:
    if recipe.channel_step:
        return ConvolvingArguments
    return ScalingArguments if recipe.block_scaled else PortableArguments


def arguments_of(ready: Problem, epilogue: Epilogue, tiling: Tiling, recipe: Recipe) -> object:
    assert recipe.tile
    values = [Strided.of(ready.a), Strided.of(ready.b.transposed()), epilogue, tiling, ready.k]
    if convolution := ready.convolution:
        image, _, row, column = (x * ready.a.dtype.itemsize for x in convolution.images.strides)
        values += [
            Taps.of(convolution, ready.k),
            convolution.images.shape[2:],
            (image, row, column),
        ]
    elif recipe.block_scaled:
        values += [tuple(BlockFactors.of(x, recipe.tile.k) for x in (ready.scale_a, ready.scale_b))]
    return arguments_type(recipe)(*values)
