"""Hopper's kernel for quantised weights, which decodes them into `wgmma`'s registers."""

from collections.abc import Iterator

from matrixcore.backend import Instruction, Kernel
from matrixcore.backend._toolkit import CODE_TYPES, Architecture, KernelFamily
from matrixcore_backends.cuda.hopper.decoding import launches, recipes, sources


class HopperDecoding(KernelFamily):
    name = recipes.NAME
    takes_groups = True
    plans = staticmethod(recipes.plans)
    tile_schedule = staticmethod(recipes.tile_schedule)
    launch = staticmethod(launches.launch)

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        for row in filter(recipes.serves, arch.instructions):
            for code in CODE_TYPES:
                for each in map(row.with_width, sources.widths_for(code)):
                    yield sources.kernel(each, code), each
