"""Compiling with NVRTC. CuPy's own path would add -ftz=true, and it needs a GPU."""

import contextlib
import ctypes
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from matrixcore import CompileError, DeviceUnavailable
from matrixcore.backend import Device, DType, Instruction, Kernel, Refusal, Route, cached_build
from matrixcore.backend._toolkit import Architecture, Compiler, architecture
from matrixcore_backends.cuda import driver, installation

INSTALL_ADVICE = "install the extra that `matrixcore info` names, cuda12 or cuda13"
_UPGRADE_ADVICE = "upgrade NVRTC, or PyTorch if it brought this one"
OLDEST_RELEASE = (12, 4)
# Without contraction, the source alone decides where rounding happens.
_FLAGS = ("--std=c++17", "--fmad=false", "--diag-suppress=177")
_IN_WHEELS = ("*/lib/libnvrtc.so.[0-9][0-9]", "*/bin/**/nvrtc64_*_0.dll")


class _Compiler(NamedTuple):
    library: ctypes.CDLL
    release: tuple[int, int]
    capabilities: frozenset[int]

    @property
    def version(self) -> str:
        return "{}.{}".format(*self.release)


class Build(NamedTuple):
    """Machine code, and what the compiler said."""

    cubin: bytes
    log: str


@cache
def _libraries() -> tuple[str, ...]:
    """pathfinder knows the most places but gives one copy, whatever the driver and the chip."""
    found = []
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        found.append(load_nvidia_dynamic_lib("nvrtc").abs_path)
    found += installation.in_wheels(*_IN_WHEELS)
    return (*found, *(f"libnvrtc.so.{major}" for major in installation.MAJORS))


@lru_cache(maxsize=16)
def _load(path: str) -> _Compiler | None:
    major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    try:
        library = ctypes.CDLL(path)
        library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    except (OSError, AttributeError):
        return None
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    capabilities = (ctypes.c_int * count.value)()
    library.nvrtcGetSupportedArchs(capabilities)
    return _Compiler(library, (major.value, minor.value), frozenset(capabilities))


def _installed() -> Iterator[_Compiler]:
    return filter(None, map(_load, _libraries()))


def _target(compiler: _Compiler, arch: Architecture) -> str | None:
    known = (name for name in arch.targets if int(name[3:].rstrip("af")) in compiler.capabilities)
    return next(known, None)


def _compiles_for(compiler: _Compiler, arch: Architecture) -> bool:
    return compiler.release >= OLDEST_RELEASE and _target(compiler, arch) is not None


def _suits_driver(compiler: _Compiler) -> bool:
    """A driver loads machine code from any minor release of its own CUDA, and from older ones."""
    of_driver = driver.cuda_major()
    return of_driver is None or compiler.release[0] <= of_driver


def _compiler(arch: Architecture) -> _Compiler | None:
    """The first whose code the driver loads; failing that, one whose code can still be read."""
    loadable = (each for each in _installed() if _compiles_for(each, arch) and _suits_driver(each))
    readable = (each for each in _installed() if _compiles_for(each, arch))
    return next(loadable, None) or next(readable, None)


def version_for(arch_name: str) -> str | None:
    arch = architecture(arch_name)
    return f"NVRTC {compiler.version}" if arch and (compiler := _compiler(arch)) else None


def missing(arch_name: str) -> str | None:
    """Why no NVRTC here builds kernels that would run on this architecture, and the remedy."""
    arch = architecture(arch_name)
    if not any(_installed()):
        return f"NVRTC is not installed; {installation.advice(arch_name)}"
    if arch is None:
        return None
    if compiler := _compiler(arch):
        if _suits_driver(compiler):
            return None
        lack = f"the driver cannot load what NVRTC {compiler.version} builds"
        return f"{lack}; {installation.advice(arch_name)}"
    newest = max(_installed(), key=lambda each: each.release)
    if newest.release < OLDEST_RELEASE:
        oldest = "{}.{}".format(*OLDEST_RELEASE)
        return f"NVRTC {newest.version} is older than {oldest}; {_UPGRADE_ADVICE}"
    is_dropped = int(arch_name[3:]) < min(newest.capabilities)
    remedy = installation.advice(arch_name) if is_dropped else _UPGRADE_ADVICE
    return f"NVRTC {newest.version} does not know {arch_name}; {remedy}"


def first_release_with(instruction: Instruction) -> tuple[int, int]:
    """The oldest supported NVRTC that assembles it, by the notes of the PTX ISA."""
    if instruction.family == "tcgen05":
        return (12, 9) if instruction.block_scaled else (12, 8)
    if instruction.family != "mma":
        return OLDEST_RELEASE
    is_fp8 = instruction.a in (DType.E4M3, DType.E5M2)
    if is_fp8 and (instruction.acc is DType.F16 or instruction.shape[2] == 16):
        return (12, 8)
    return (12, 5) if instruction.sparse else OLDEST_RELEASE


def too_old_for(device: Device, instruction: Instruction | None) -> Refusal | None:
    """Why a present device's NVRTC, which builds its other kernels, cannot build this one."""
    arch = architecture(device.arch)
    if device.kind != "present" or instruction is None or arch is None:
        return None
    needed = first_release_with(instruction)
    compiler = _compiler(arch) if needed > OLDEST_RELEASE else None
    if compiler is None or compiler.release >= needed:
        return None
    return Refusal(
        f"{instruction} needs NVRTC {needed[0]}.{needed[1]}, and this is {compiler.version}; "
        + _UPGRADE_ADVICE
    )


def _ready(arch: Architecture) -> tuple[_Compiler, tuple[str, ...]]:
    if (compiler := _compiler(arch)) is None:
        raise DeviceUnavailable(f"Cannot compile for {arch}: {missing(arch.name)}.")
    return compiler, (f"--gpu-architecture={_target(compiler, arch)}", *_FLAGS)


def build(kernel: Kernel, arch: Architecture, *extra_flags: str) -> Build:
    """Compiles a kernel, with no cache."""
    compiler, flags = _ready(arch)
    library, program = compiler.library, ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{what}")(program, content)
        return content.raw

    file = f"{kernel.name}.cu".encode()
    options = [flag.encode() for flag in (*flags, *extra_flags)]
    library.nvrtcCreateProgram(ctypes.byref(program), kernel.source.encode(), file, 0, None, None)
    try:
        array = (ctypes.c_char_p * len(options))(*options)
        failed = library.nvrtcCompileProgram(program, len(options), array)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if failed:
            raise CompileError(
                f"NVRTC {compiler.version} could not compile {kernel.name} for {arch}. Try a newer "
                f"NVRTC, or report this; `plan.source` has the code.\n{log[:4000]}"
            )
        return Build(fetch("CUBIN"), log)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def cubin(kernel: Kernel, arch: Architecture) -> bytes:
    """A kernel's machine code, from the cache on disk if it is there."""
    compiler, flags = _ready(arch)
    key = (f"nvrtc {compiler.version}", *flags, kernel.source)
    return cached_build(*key, build=lambda: build(kernel, arch).cubin)


def ahead_of_time(arch: Architecture) -> Compiler:
    """What `too_old_for` would refuse on a present device is left out."""
    compiler, _ = _ready(arch)

    def can_build(route: Route) -> bool:
        return not route.instruction or compiler.release >= first_release_with(route.instruction)

    return Compiler(f"NVRTC {compiler.version}", lambda kernel: cubin(kernel, arch), can_build)
