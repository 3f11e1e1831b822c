"""Intel's AMX: the matrix unit in each core of a Xeon, from Sapphire Rapids on."""

from collections.abc import Sequence

import matrixcore
from matrixcore import DeviceUnavailable
from matrixcore.backend import (
    Backend,
    Compiler,
    Device,
    Kernel,
    Problem,
    Recipe,
    Refusal,
    Route,
    Runtime,
    Schedule,
    Step,
    Verification,
    hookimpl,
)
from matrixcore_backends.amx import compiling, processor
from matrixcore_backends.amx.blocking import Blocking

_OPCODES = ("tdpbf16ps", "tdpfp16ps", "tdpbssd", "tdpbsud", "tdpbusd", "tdpbuud")
_SIZE_LIMIT = 2**31


def _has_microkernel(device: object) -> bool:
    return any(each.opcode in _OPCODES for each in matrixcore.instructions(device))


class AmxBackend(Backend):
    name = "amx"
    uses_host_memory = True
    features = frozenset({"scales", "activations", "packed operands"})

    def __init__(self) -> None:
        self.blocking = Blocking()
        self._has_kernel = False

    def devices(self) -> Sequence[Device]:
        found = processor.find()
        if isinstance(found, str):
            raise DeviceUnavailable(found)
        return [Device(found.name, "present", "intel", found.arch, self.name)]

    def missing(self, device: Device) -> str | None:
        self._has_kernel = self._has_kernel or compiling.is_obtainable()
        return None if self._has_kernel else compiling.NO_COMPILER

    def verification(self, arch: str) -> Verification:
        if arch == "emeraldrapids":
            return "run on hardware"
        return "compiled and simulated" if _has_microkernel(arch) else "not compiled"

    def plans(self, device: Device, problem: Problem, route: Route) -> Sequence[Recipe] | Refusal:
        if route.instruction is None:
            return Refusal("the amx backend runs nothing on a CPU's vector units")
        if route.kind == "split":
            return Refusal("the amx backend does not build f32 from f16")
        if route.instruction.opcode not in _OPCODES:
            return Refusal(f"none is written for {route.instruction}")
        if max(problem.m, problem.n, problem.k, problem.count) >= _SIZE_LIMIT:
            return Refusal("M, N, K and the batch must each be under 2**31")
        return [Recipe("amx", route)]

    def schedule(self, device: Device, problem: Problem, recipe: Recipe) -> Schedule:
        assert recipe.instruction
        how = f"pack into tiles, multiply by {recipe.instruction}, and store {problem.fusion}"
        step = Step(how, compiling.kernel_for(recipe.instruction.name), arguments=self.blocking)
        if not problem.out_overlaps:
            return Schedule((step,))
        staged_bytes = problem.count * problem.m * problem.n * problem.out.dtype.itemsize
        return Schedule(
            (step, Step("copy the result to out, which overlaps an input")), staged_bytes
        )

    def fixed_kernels(self, device: Device) -> Sequence[Kernel]:
        return [compiling.kernel_for("gemm")] if _has_microkernel(device) else []

    def compiler(self, device: Device) -> Compiler:
        return Compiler(
            "ziglang",
            lambda kernel: compiling.shared_object(kernel.source),
            is_needed_to_load=False,
        )

    def disassemble(self, device: Device, kernel: Kernel) -> str:
        return compiling.listing_of(kernel)

    def count_opcodes(self, assembly: str) -> dict[str, int]:
        return compiling.count_opcodes(assembly)

    def runtime(self, device: Device) -> Runtime:
        from matrixcore_backends.amx.runtime import AmxRuntime  # which only Linux can import

        return AmxRuntime(device)


@hookimpl
def matrixcore_backend() -> Backend:
    return AmxBackend()
