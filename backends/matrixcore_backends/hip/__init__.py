"""AMD matrix cores: our own kernels, compiled by hiprtc and launched through the HIP runtime."""

from collections.abc import Sequence
from pathlib import Path

from matrixcore import DeviceUnavailable
from matrixcore.backend import Backend, Device, Kernel, KernelCode, Runtime, hookimpl
from matrixcore.backend._toolkit import Compiler, Fixup, GpuBackend, Grouped
from matrixcore_backends.hip import binaries, discovery, hiprtc, offline, rocm
from matrixcore_backends.hip.atoms import PORTABLE
from matrixcore_backends.hip.block_format import HipBlockFormats
from matrixcore_backends.hip.runtime import HipRuntime


class HipBackend(GpuBackend):
    name = "hip"
    elsewhere = "compiled and simulated"
    portable, folder = PORTABLE, PORTABLE.folder
    families = (PORTABLE, Grouped(PORTABLE), HipBlockFormats(PORTABLE))
    fixup = Fixup(PORTABLE)

    def devices(self) -> Sequence[Device]:
        return discovery.inventory().devices

    def missing(self, device: Device) -> str | None:
        return hiprtc.missing(discovery.inventory(), device.arch)

    def software(self, device: Device) -> str:
        found = discovery.inventory()
        return "ROCm {}.{} from {}".format(*found.release, found.installation.runtime.parent)

    def compiler(self, device: Device) -> Compiler:
        return hiprtc.ahead_of_time(device)

    def disassemble(self, device: Device, kernel: Kernel) -> str:
        return offline.assembly(kernel, device.arch)

    def count_opcodes(self, assembly: str) -> dict[str, int]:
        return offline.count_opcodes(assembly)

    def read_binary(self, path: Path, arch: str | None) -> Sequence[KernelCode]:
        return binaries.read(path, arch)

    def runtime(self, device: Device) -> Runtime:
        if lacking := self.missing(device):
            raise DeviceUnavailable(f"{device} cannot compute: {lacking}.")
        compiler = discovery.inventory().installation.compiler
        assert compiler
        # Found anew, since a framework may have loaded its own copy since discovery.
        return HipRuntime(device, rocm.find().runtime, compiler)


@hookimpl
def matrixcore_backend() -> Backend:
    return HipBackend()
