"""NVIDIA tensor cores: our own kernels, compiled by NVRTC and loaded through CuPy."""

from collections.abc import Sequence
from pathlib import Path

import matrixcore.backend as api
from matrixcore.backend._toolkit import (
    Compiler,
    Direct,
    Fixup,
    GpuBackend,
    Grouped,
    Place,
    Tiny,
    architecture_of,
    device_at,
)
from matrixcore_backends.cuda import binaries, disassembly, discovery, driver, nvrtc
from matrixcore_backends.cuda.atoms import PORTABLE
from matrixcore_backends.cuda.blackwell import Blackwell
from matrixcore_backends.cuda.block_format import CudaBlockFormats
from matrixcore_backends.cuda.hopper import Hopper
from matrixcore_backends.cuda.hopper.decoding import HopperDecoding
from matrixcore_backends.cuda.hopper.grouped import HopperGrouped
from matrixcore_backends.cuda.installation import cupy_version, missing_cupy
from matrixcore_backends.cuda.skinny import Skinny

_SIMULATED = ("sm_100", "sm_103", "sm_110")  # their tcgen05 kernels


class CudaBackend(GpuBackend):
    name = "cuda"
    run_on = ("sm_90",)
    elsewhere = "compiled only"
    portable, folder = PORTABLE, PORTABLE.folder
    families = (
        Hopper(),
        HopperGrouped(),
        HopperDecoding(),
        Blackwell(),
        PORTABLE,
        Tiny(PORTABLE),
        Direct(PORTABLE),
        Grouped(PORTABLE),
        Skinny(),
        CudaBlockFormats(PORTABLE),
    )
    fixup = Fixup(PORTABLE)

    def verification(self, arch: str) -> api.Verification:
        return "compiled and simulated" if arch in _SIMULATED else super().verification(arch)

    def devices(self) -> Sequence[api.Device]:
        return discovery.devices()

    def missing(self, device: api.Device) -> str | None:
        return missing_cupy(device.arch) or driver.lost_to_fork() or nvrtc.missing(device.arch)

    def software(self, device: api.Device) -> str:
        release = driver.cuda_release()
        of_driver = "a driver for CUDA {}.{}".format(*release) if release else None
        parts = of_driver, nvrtc.version_for(device.arch), cupy_version()
        return ", ".join(filter(None, parts))

    def plans(
        self, device: api.Device, problem: api.Problem, route: api.Route
    ) -> Sequence[api.Recipe] | api.Refusal:
        return nvrtc.too_old_for(device, route.instruction) or super().plans(device, problem, route)

    def compiler(self, device: api.Device) -> Compiler:
        return nvrtc.ahead_of_time(architecture_of(device))

    def disassemble(self, device: api.Device, kernel: api.Kernel) -> str:
        return disassembly.disassemble(nvrtc.cubin(kernel, architecture_of(device)))

    def count_opcodes(self, assembly: str) -> dict[str, int]:
        return disassembly.count_opcodes(assembly)

    def read_binary(self, path: Path, arch: str | None) -> Sequence[api.KernelCode]:
        return binaries.read(path, arch)

    def prober(self, device: api.Device) -> api.Prober:
        from matrixcore_backends.cuda.probing import CudaProber
        from matrixcore_backends.cuda.runtime import CudaRuntime  # imports CuPy

        return CudaProber(CudaRuntime(device))

    def auditor(self) -> api.Auditor:
        from matrixcore_backends.cuda.audit import CudaAuditor

        return CudaAuditor()

    def runtime(self, device: api.Device) -> api.Runtime:
        from matrixcore_backends.cuda.runtime import CudaRuntime  # imports CuPy

        return CudaRuntime(device_at(Place(self.name, device.index)))


@api.hookimpl
def matrixcore_backend() -> api.Backend:
    return CudaBackend()
