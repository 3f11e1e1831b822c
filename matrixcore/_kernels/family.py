"""`KernelFamily`, and the backend that is a tuple of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.recipe import Kernel, Recipe, Refusal, Route, Schedule, Step
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._kernels import passes
from matrixcore._kernels.limits import beyond_limits, countable
from matrixcore._kernels.params import EpilogueParams
from matrixcore._table import Architecture, Instruction
from matrixcore._table.devices import Device, architecture_of


class KernelFamily(ABC):
    """The GEMM kernels that one source file makes."""

    name: ClassVar[str]  # as `Recipe.kernel` has it
    takes_groups: ClassVar[bool] = False
    takes_block_formats: ClassVar[bool] = False  # routes whose MMA is to apply block scales

    @abstractmethod
    def plans(self, device: Device, problem: Problem, route: Route) -> list[Recipe] | Refusal:
        """An empty list leaves the route to the other families."""

    def tile_schedule(self, problem: Problem, recipe: Recipe, sms: int) -> TileSchedule:
        return TileSchedule.of(problem, recipe, sms)

    @abstractmethod
    def launch(self, arch: Architecture, tiles: TileSchedule, epilogue: EpilogueParams) -> Step: ...

    def for_self_test(self, step: Step) -> Step:
        """Any step of its schedules, as the self-test launches it."""
        return step

    @abstractmethod
    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        """All that `launch` can ask for, each with the matrix instruction that it must hold."""


class KernelFamilies:
    """A `Backend`'s planning and scheduling, from its families."""

    folder: ClassVar[Path]  # of its own kernel files
    families: ClassVar[tuple[KernelFamily, ...]]
    fixup: ClassVar[passes.FixupKernel]

    @cached_property
    def _by_name(self) -> dict[str, KernelFamily]:
        return {family.name: family for family in self.families}

    def _family(self, recipe: Recipe) -> KernelFamily:
        return self._by_name[recipe.kernel]

    def plans(self, device: Device, problem: Problem, route: Route) -> Sequence[Recipe] | Refusal:
        if refusal := beyond_limits(problem):
            return refusal
        recipes: list[Recipe] = []
        for family in self.families:
            if problem.groups and not family.takes_groups:
                continue
            if route.block_format and not family.takes_block_formats:
                continue
            if not isinstance(answer := family.plans(device, problem, route), Refusal):
                recipes += answer
            elif not recipes:
                return answer
        return countable(recipes, problem, partial(self.schedule, device, problem))

    def tile_schedule(self, device: Device, problem: Problem, recipe: Recipe) -> TileSchedule:
        return self._family(recipe).tile_schedule(problem, recipe, machine_of(device).units)

    def schedule(self, device: Device, problem: Problem, recipe: Recipe) -> Schedule:
        tiles = self.tile_schedule(device, problem, recipe)
        gemm_step = partial(self._family(recipe).launch, architecture_of(device), tiles)
        fixup_step = partial(self.fixup.launch, architecture_of(device), tiles)
        return passes.launches(self.folder, tiles, gemm_step, fixup_step)

    def for_self_test(self, recipe: Recipe, schedule: Schedule) -> Schedule:
        steps = map(self._family(recipe).for_self_test, schedule.steps)
        return replace(schedule, steps=tuple(steps))

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        """Every kernel that the backend can ask for, so that all can be compiled and checked."""
        for family in self.families:
            yield from family.kernels(arch)
        yield from self.fixup.kernels(arch)
        yield from ((kernel, None) for kernel in passes.companion_kernels(self.folder))
