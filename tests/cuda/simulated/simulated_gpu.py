"""An H100 or a B200 whose own kernels, and the passes around them, run in the simulator."""

import ctypes
import struct
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

import matrixcore as mc
from matrixcore._api.call import checked_call
from matrixcore._planner import offers, search, self_test
from matrixcore._runtime import registry
from matrixcore.backend import HostRuntime, apply_epilogue, reference_product
from matrixcore.backend._toolkit import Bindings, Packer
from matrixcore_backends.cuda import CudaBackend, tma
from tests.cuda.simulated.host_build import build_kernel, build_simulator
from tests.cuda.simulated.wgmma_calls import with_wgmma_calls

# What the simulator can hold back: its engines, and then the kernel's warps.
LAGGARDS = ("loads", "tensor core", "stores", *(f"epilogue {n}" for n in range(8)))
LAGGARDS += ("producer of a", "producer of b", "issuer", *(f"gatherer {n}" for n in range(4)))
HOPPER_LAGGARDS = (
    *LAGGARDS[:3],
    *(f"{x} {n}" for x in ("producer", "first", "second") for n in range(4)),
)
_SIMULATED = ("wgmma", "tcgen05", "skinny")
_ELEMENT_BYTES = {0: 1, 1: 2, 2: 4, 11: 4}  # by CUtensorMapDataType
_SMS = {"B200": 3, "H100": 4}  # so that a CTA has several tiles


class _Driver:
    """It holds tensor maps to the rules in cuda.h."""

    def cuTensorMapEncodeTiled(self, to, data_type, rank, address, sizes, strides, box, *rest):  # noqa: N802
        steps, interleave, swizzle, _, fill = rest
        size, (columns, rows, *others) = _ELEMENT_BYTES[data_type], struct.unpack("4I", box)
        assert (rank, interleave, fill, others) == (4, 0, 0, [1, 1])
        assert struct.unpack("4I", steps) == (1, 1, 1, 1)
        assert address.value % 16 == 0
        assert all(0 < each <= 2**32 for each in struct.unpack("4Q", sizes))
        assert all(each % 16 == 0 and each < 2**40 for each in struct.unpack("3Q", strides))
        assert max(columns, rows) <= 256
        assert columns * size == 16 << swizzle if swizzle else columns * size % 16 == 0
        encoded = struct.pack("Q", address.value) + sizes + strides
        encoded += struct.pack("5I", columns, rows, size, swizzle, data_type == 11)
        ctypes.memmove(to, encoded, len(encoded))
        return 0


class _Runtime(HostRuntime):
    def __init__(self, gpu):
        self._gpu = gpu

    def compute(self, problem, recipe, inputs):
        """For the portable kernels, whose instructions the simulator lacks."""
        return apply_epilogue(problem, reference_product(problem, inputs), inputs)

    def load(self, problem, recipe, schedule):
        self._gpu.loaded.append(recipe)
        if not recipe.kernel.startswith(_SIMULATED):
            return super().load(problem, recipe, schedule)

        def run(at, workspace, alpha, beta, stream):
            for step in schedule.steps:
                self._gpu.launch(step, Bindings(at, workspace, alpha, beta))

        return run


class _Backend(CudaBackend):
    def __init__(self, gpu):
        self._gpu = gpu

    def devices(self):
        chip = self._gpu.chip
        return [replace(mc.device(chip), kind="present", index=0, units=_SMS[chip])]

    def missing(self, device):
        return None

    def runtime(self, device):
        return _Runtime(self._gpu)


class SimulatedGpu:
    def __init__(self, folder):
        self._folder, self._kernels = folder, {}
        build_simulator(folder / "libsm.so")
        self._sm = ctypes.CDLL(str(folder / "libsm.so"))
        self._sm.run_grid.restype = ctypes.c_char_p

    @contextmanager
    def installed(self, chip="B200"):
        """As "cuda", with nothing remembered from before."""
        self.chip, self.laggard, self.loaded = chip, "loads", []
        self.mistake = None  # some text of the GEMM kernel's source, and what takes its place
        with (
            mock.patch.dict(registry.registry().backends, cuda=_Backend(self)),
            mock.patch.object(registry, "_runtimes", {}),
            mock.patch.object(self_test, "_passed", set()),
            mock.patch.object(offers, "_withdrawn", set()),
            mock.patch.object(tma, "driver", _Driver),
            mock.patch.object(tma, "_driver_version", return_value=13020),
        ):
            try:
                yield self
            finally:
                for cached in (checked_call, search.decide, tma._encode):
                    cached.cache_clear()

    def _entry(self, source):
        if source not in self._kernels:
            path = self._folder / f"kernel{len(self._kernels)}.so"
            build_kernel(path, with_wgmma_calls(source), self._folder / "libsm.so")
            self._kernels[source] = ctypes.CDLL(str(path)).run
        return self._kernels[source]

    def launch(self, step, bindings):
        source = step.kernel.source
        if any(each in step.kernel.name for each in _SIMULATED):
            ctypes.c_uint.in_dll(self._sm, "issued_count").value = 0
            if self.mistake:
                assert source.count(self.mistake[0]) == 1, "the kernel's source has changed"
                source = source.replace(*self.mistake)
        packed = Packer(step.arguments).pack(bindings)
        room = np.zeros(len(packed) + 64, np.uint8)
        aligned = room[-room.ctypes.data % 64 :][: len(packed)]
        aligned[:] = packed
        laggard = (LAGGARDS if self.chip == "B200" else HOPPER_LAGGARDS).index(self.laggard)
        grid = step.blocks, step.threads, step.shared_bytes, step.cluster, laggard
        if fault := self._sm.run_grid(self._entry(source), aligned.ctypes, *grid):
            raise SimulatedFaultError(f"{step.kernel.name}: {fault.decode()}")

    @property
    def issued(self):
        """The first MMAs and copies of the last GEMM, each as the fields of `Mma`."""
        count = ctypes.c_uint.in_dll(self._sm, "issued_count").value
        return [tuple(each) for each in (ctypes.c_uint64 * 8 * count).in_dll(self._sm, "issued")]


class SimulatedFaultError(Exception):
    """A kernel broke a rule of the hardware's."""
