"""A ROCm installation made of test doubles, with simulated GPUs."""

import ctypes
import shutil
import traceback
from contextlib import contextmanager
from unittest import mock

import pytest

from matrixcore import _table
from matrixcore._api import call
from matrixcore._planner import offers, search, self_test
from matrixcore._runtime import registry
from matrixcore_backends.hip import rocm
from tests.hip.host_build import build_kernel

_Build = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)


class SimulatedRocm:
    def __init__(self, libraries, cache, folder, targets, version=60342134, units=8):
        self.folder = folder
        self._cache = cache
        self.targets = targets
        shutil.copytree(libraries, folder / "lib")
        known = [_table.architecture(target) for target in targets]
        gpus = [
            f"{target}:sramecc+:xnack- {arch.shared_bytes if arch else 0}"
            for target, arch in zip(targets, known, strict=True)
        ]
        (folder / "lib" / "machine").write_text("\n".join([f"{version} {units}", *gpus]))
        self.runtime_path = folder / "lib" / "libamdhip64.so"
        self.tamper = lambda source: source  # what a test does to each kernel before it is built
        self._paths = []
        self._build = _Build(self._build_image)
        self._runtimes, self._tested = {}, set()

    def _build_image(self, image):
        target, _, source = image.decode().partition("\n")
        path = self.folder / f"kernel{len(self._paths)}.so"
        try:
            build_kernel(path, self.tamper(source), target, self.runtime_path)
        except Exception:  # which cannot pass through C; the load fails instead
            traceback.print_exc()
            return None
        self._paths.append(ctypes.create_string_buffer(bytes(path)))
        return ctypes.addressof(self._paths[-1])

    def spec(self, target):
        return f"hip:{self.targets.index(target)}"

    def variable(self, name):
        """One of the double's counters or records, as an integer."""
        return ctypes.c_long.in_dll(self.library, f"double_{name}").value

    @contextmanager
    def installed(self):
        """Within the block this is the machine's ROCm, and no other test sees its GPUs."""
        self.library = ctypes.CDLL(str(self.runtime_path))
        hook = ctypes.c_void_p.in_dll(self.library, "double_build")
        hook.value = ctypes.cast(self._build, ctypes.c_void_p).value
        with (
            pytest.MonkeyPatch.context() as patch,
            mock.patch.object(registry, "_runtimes", self._runtimes),
            mock.patch.object(self_test, "_passed", self._tested),
            mock.patch.object(offers, "_withdrawn", set()) as withdrawn,
        ):
            patch.setenv(rocm.OVERRIDE, str(self.folder))
            patch.setenv("MATRIXCORE_CACHE_DIR", str(self._cache))
            call.checked_call.cache_clear()
            try:
                yield self
            finally:
                call.checked_call.cache_clear()
                if withdrawn:
                    search.decide.cache_clear()
