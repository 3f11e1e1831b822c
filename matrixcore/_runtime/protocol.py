"""What a backend implements."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import pluggy
from numpy.typing import NDArray

from matrixcore._errors import Unsupported
from matrixcore._gemm.complex_product import ComplexPass
from matrixcore._gemm.formats import AnyFeature
from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.quantization import Quantization
from matrixcore._gemm.recipe import Kernel, Recipe, Refusal, Route, Schedule, Step
from matrixcore._gemm.schedule import TileSchedule
from matrixcore._gemm.slots import Addresses
from matrixcore._runtime.binaries import KernelCode
from matrixcore._table import Instruction
from matrixcore._table.devices import Device


@dataclass(frozen=True)
class AuditedKernel:
    """All the launches of one kernel, and what its machine code holds.

    >>> import matrixcore as mc
    >>> mc.AuditedKernel("gemm", launches=2, seconds=0.5, unit="matrix").unit
    'matrix'
    """

    name: str
    launches: int
    seconds: float
    unit: Literal["matrix", "ordinary", "unknown"]
    types: tuple[str, ...] = ()  # that its matrix instructions multiply
    instructions: Mapping[str, int] = field(default_factory=dict)  # matrix ones, in its code
    hint: str | None = None  # the likely cause of a slow route, or why the unit is unknown


class Recording(NamedTuple):
    """What an `Auditor` has read back.

    >>> import matrixcore as mc
    >>> from matrixcore.backend import Recording
    >>> gemm = mc.AuditedKernel("gemm", launches=2, seconds=0.5, unit="matrix")
    >>> Recording((gemm,)).kernels[0].launches
    2
    """

    kernels: tuple[AuditedKernel, ...]
    gaps: tuple[str, ...] = ()  # a sentence for each reason why kernels may be missing


class Auditor(ABC):
    """Records kernels in a folder, and reads them back.

    >>> from matrixcore.backend import Auditor
    >>> sorted(Auditor.__abstractmethods__)
    ['environment', 'read', 'recording']
    """

    @abstractmethod
    def recording(self, folder: Path) -> AbstractContextManager[None]:
        """Records this process. On leaving, it waits for the kernels that are under way."""

    @abstractmethod
    def environment(self, folder: Path) -> Mapping[str, str]:
        """The variables to add for a command to record itself."""

    @abstractmethod
    def read(self, folder: Path) -> Recording:
        """All that was recorded in the folder."""


class Loop(NamedTuple):
    """A repeated step: at most one matrix instruction, and then multiply-adds on SIMT cores.

    >>> from matrixcore.backend import Loop
    >>> Loop(dependent=True)  # measures an instruction's latency
    Loop(dependent=True, multiplies=True, fmas=0)
    """

    dependent: bool = False  # each instruction waits for the last; else the pipeline is kept full
    multiplies: bool = True
    fmas: int = 0


class Prober(ABC):
    """Runs bare instructions on one device.

    >>> from matrixcore.backend import Prober
    >>> sorted(Prober.__abstractmethods__)
    ['cycles', 'multiply', 'refusal']
    """

    @abstractmethod
    def refusal(self, instruction: Instruction) -> str | None:
        """Why this instruction cannot be probed, as a phrase."""

    @abstractmethod
    def cycles(self, instruction: Instruction, loop: Loop) -> float:
        """What one step of the loop costs one of an SM's four schedulers."""

    @abstractmethod
    def multiply(
        self, instruction: Instruction, a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]
    ) -> NDArray[Any]:
        """The instruction's result. All are indexed [trial, lane, slot], in their own types.

        Where B is read from memory, its lanes are its columns and its slots run along K.
        """


class Compiler(NamedTuple):
    """Fills the cache on disk for one device, without using it, under the keys of its runtime.

    >>> from matrixcore.backend import Compiler, cached_build
    >>> def build(kernel):
    ...     return cached_build("cc 1.0", kernel.source, build=kernel.source.encode)
    >>> Compiler("cc 1.0", build).is_needed_to_load
    True
    """

    name: str
    build: Callable[[Kernel], object]  # any thread may call it
    can_build: Callable[[Route], bool] | None = None  # an old one lacks some instructions
    is_needed_to_load: bool = True  # the cache's keys name it, so a run must find the same one


PROTOCOL_VERSION = 1
Verification: TypeAlias = Literal[
    "run on hardware", "compiled and simulated", "compiled only", "not compiled"
]
hookimpl = pluggy.HookimplMarker("matrixcore")


class Program(Protocol):
    """A loaded schedule. It queues its work on `stream`, and any thread may call it.

    >>> from matrixcore.backend import Addresses, Program
    >>> program: Program = lambda addresses, workspace, alpha, beta, stream: print(addresses.out)
    >>> program(Addresses(256, 512, 0, 768), 0, 1, 0, 0)
    768
    """

    def __call__(
        self, addresses: Addresses, workspace: int, alpha: float, beta: float, stream: int, /
    ) -> None: ...


class Allocation(NamedTuple):
    """Memory that a runtime has allocated.

    >>> import numpy as np
    >>> from matrixcore.backend import Allocation
    >>> memory = np.empty(64, "u1")
    >>> Allocation(memory, memory.ctypes.data).owner is memory
    True
    """

    owner: Any  # the memory lives as long as this object
    address: int


class Runtime(ABC):
    """One device's driver. Addresses and streams are integers, and stream 0 is the default.

    >>> from matrixcore.backend import Runtime
    >>> sorted(Runtime.__abstractmethods__)
    ['allocate', 'download', 'load', 'synchronize', 'upload']
    """

    @abstractmethod
    def load(self, problem: Problem, recipe: Recipe, schedule: Schedule) -> Program:
        """Compile and load a schedule's kernels."""

    @abstractmethod
    def allocate(self, size: int) -> Allocation:
        """`size` bytes for use on the default stream, aligned to 16 bytes or more."""

    @abstractmethod
    def upload(self, address: int, data: NDArray[Any]) -> None:
        """Copy a C-contiguous array to the device, in the default stream's order."""

    @abstractmethod
    def download(self, data: NDArray[Any], address: int) -> None:
        """Fill a C-contiguous array from the device, after the default stream's work."""

    @abstractmethod
    def synchronize(self, stream: int) -> None:
        """Wait for all the work on `stream`."""

    def quantizer(self, job: Quantization) -> tuple[Program, int] | None:
        """A program for `mc.quantize`, and its workspace's bytes; or None to go through the host.

        It reads the address `a`, and writes the values to `out` and the scales to `scale_a`.
        """
        return None

    def complex_program(self, passes: Sequence[ComplexPass]) -> Program:
        """A program that runs these in order, for a backend that declares "complex types"."""
        raise Unsupported(f"{type(self).__name__} has no passes for complex products.")

    def time(self, run: Callable[[], object]) -> float:
        """The seconds that `run`'s work on the default stream takes."""
        self.synchronize(0)
        start = time.perf_counter()
        run()
        self.synchronize(0)
        return time.perf_counter() - start


class Backend(ABC):
    """A kind of device. Only `devices`, `missing`, `software` and `runtime` look at the machine.

    >>> from matrixcore.backend import Backend
    >>> sorted(Backend.__abstractmethods__)
    ['devices', 'plans', 'runtime']
    """

    name: ClassVar[str]
    protocol: ClassVar[int] = PROTOCOL_VERSION
    capabilities: ClassVar[str] = ""  # rows of its own for the capability table, as TOML
    uses_host_memory: ClassVar[bool] = False  # its devices compute on host arrays as they lie
    features: ClassVar[frozenset[AnyFeature]] = frozenset()  # the core refuses it the others

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """Those present, in index order. Raise `DeviceUnavailable` to say why there are none."""

    def missing(self, device: Device) -> str | None:
        """What must be installed before a present device can compute, as a phrase."""
        return None

    def software(self, device: Device) -> str | None:
        """The versions of a usable device's driver and compiler, as a phrase, for bug reports."""
        return None

    def verification(self, arch: str) -> Verification:
        """The strongest check that this backend's kernels for an architecture have passed."""
        return "compiled only"

    @abstractmethod
    def plans(self, device: Device, problem: Problem, route: Route) -> Sequence[Recipe] | Refusal:
        """The ways to compute `problem` by `route`. The core picks the cheapest."""

    def tile_schedule(self, device: Device, problem: Problem, recipe: Recipe) -> TileSchedule:
        """How a recipe that has a tile cuts the problem, for the cost model and the emulator."""
        return TileSchedule.of(problem, recipe, machine_of(device).units)

    def schedule(self, device: Device, problem: Problem, recipe: Recipe) -> Schedule:
        """The steps that carry out one of this backend's recipes."""
        return Schedule((Step(f"multiply: {recipe}"),))

    def complex_step(self, device: Device, job: ComplexPass) -> Step:
        """What a plan shows of a pass. The other methods see only the real GEMM."""
        return Step(job.label)

    def compiler(self, device: Device) -> Compiler | None:
        """What compiles ahead for a present or described device. It raises if that is missing."""
        return None

    def fixed_kernels(self, device: Device) -> Sequence[Kernel]:
        """Kernels that serve every call on the device, for `mc.precompile` to give `compiler`."""
        return ()

    def disassemble(self, device: Device, kernel: Kernel) -> str:
        """A kernel's machine code, as text."""
        raise Unsupported(f"The {self.name} backend cannot show its machine code.")

    def count_opcodes(self, assembly: str) -> dict[str, int]:
        """How often each matrix opcode stands in the result of `disassemble`."""
        return {}

    def read_binary(self, path: Path, arch: str | None) -> Sequence[KernelCode]:
        """Its own kernels in any file. With `arch`, other architectures' need not be decoded."""
        return ()

    def header(self, device: Device, instruction: Instruction) -> str | Refusal:
        """The text of `mc.header` for one of the device's instructions."""
        return Refusal(f"the {self.name} backend writes none")

    def prober(self, device: Device) -> Prober | None:
        """What `matrixcore probe` measures a present device with."""
        return None

    def auditor(self) -> Auditor | None:
        """What `mc.audit` records this backend's devices with."""
        return None

    @abstractmethod
    def runtime(self, device: Device) -> Runtime:
        """Called once for each device, when it first computes."""


def undeclared_features(backend: Backend, problem: Problem) -> Refusal | None:
    absent = " or ".join(each for each in problem.features if each not in backend.features)
    return Refusal(f"the {backend.name} backend has none for {absent}") if absent else None
