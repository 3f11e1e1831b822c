"""What the CUDA and HIP backends have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from matrixcore._gemm.complex_product import ComplexPass
from matrixcore._gemm.formats import FEATURES
from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.quantization import Quantization
from matrixcore._gemm.recipe import Kernel, Recipe, Refusal, Route, Schedule, Step
from matrixcore._gemm.residue_product import as_residues, beyond_rounds, int8_gemm
from matrixcore._kernels.complex_pass import complex_step
from matrixcore._kernels.direct import Fixup
from matrixcore._kernels.family import KernelFamilies
from matrixcore._kernels.headers import header_source
from matrixcore._kernels.limits import beyond_limits
from matrixcore._kernels.portable import Portable
from matrixcore._kernels.quantize import quantize_schedule
from matrixcore._kernels.residues import residue_kernels, residue_schedule
from matrixcore._runtime.capture import GraphRuntime
from matrixcore._runtime.protocol import Backend, Program, Verification
from matrixcore._table import Architecture, Instruction, architecture
from matrixcore._table.devices import Device, architecture_of


class GpuBackend(KernelFamilies, Backend):
    """A backend that compiles the shared kernels."""

    features = frozenset(FEATURES)
    portable: Portable
    fixup: ClassVar[Fixup]
    run_on: tuple[str, ...] = ()  # the architectures whose hardware has run the tests
    elsewhere: Verification

    def verification(self, arch: str) -> Verification:
        if (known := architecture(arch)) and not known.has_kernels:
            return "not compiled"
        return "run on hardware" if arch in self.run_on else self.elsewhere

    def plans(self, device: Device, problem: Problem, route: Route) -> Sequence[Recipe] | Refusal:
        if not problem.via:
            return super().plans(device, problem, route)
        refusal = beyond_limits(problem) or beyond_rounds(problem)
        return refusal or super().plans(device, int8_gemm(problem), route)

    def schedule(self, device: Device, problem: Problem, recipe: Recipe) -> Schedule:
        if not problem.via:
            return super().schedule(device, problem, recipe)
        product, arch = as_residues(problem), architecture_of(device)
        gemm = super().schedule(device, product.gemm, recipe)
        return residue_schedule(self.fixup, arch, machine_of(device).units, product, gemm)

    def kernels(self, arch: Architecture) -> Iterator[tuple[Kernel, Instruction | None]]:
        yield from super().kernels(arch)
        yield from residue_kernels(self.fixup, arch)

    def complex_step(self, device: Device, job: ComplexPass) -> Step:
        return complex_step(self.folder, job)

    def header(self, device: Device, instruction: Instruction) -> str | Refusal:
        return header_source(self.portable, architecture_of(device), instruction)


class GpuRuntime(GraphRuntime):
    """A runtime that launches the shared kernels."""

    folder: Path  # of its backend's own kernel files

    @abstractmethod
    def program(self, steps: Sequence[Step]) -> Program:
        """Compile and load the steps' kernels."""

    def load(self, problem: Problem, recipe: Recipe, schedule: Schedule) -> Program:
        return self.program(schedule.steps)

    def complex_program(self, passes: Sequence[ComplexPass]) -> Program:
        return self.program([complex_step(self.folder, each) for each in passes])

    def quantizer(self, job: Quantization) -> tuple[Program, int]:
        schedule = quantize_schedule(self.folder, job)
        return self.program(schedule.steps), schedule.workspace_bytes
