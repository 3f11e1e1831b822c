"""Launching a schedule through cuLaunchKernelEx, with parameters that are packed once."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from matrixcore.backend import Step
from matrixcore.backend._toolkit import Bindings, BoundLaunches, Packer
from matrixcore_backends.cuda.driver import check, driver

_CLUSTER_DIMENSION, _PROGRAMMATIC_SERIALIZATION = 4, 6  # CUlaunchAttributeID
_ATTRIBUTE = struct.Struct("I4x3I52x")
_CONFIG = struct.Struct("7IPPI4x")


class _Launch:
    def __init__(self, step: Step, function: int, uses_pdl: bool) -> None:
        self._step = step
        self._function = ctypes.c_void_p.from_param(function)
        self._packer = Packer(step.arguments)
        attributes = [_ATTRIBUTE.pack(_CLUSTER_DIMENSION, step.cluster, 1, 1)] * (step.cluster > 1)
        # PDL: it may start while the kernel before it ends, and waits before it touches memory.
        attributes += [_ATTRIBUTE.pack(_PROGRAMMATIC_SERIALIZATION, 1, 0, 0)] * uses_pdl
        self._attribute_count = len(attributes)
        self._attributes = ctypes.create_string_buffer(b"".join(attributes))

    def bind(self, bindings: Bindings, stream: int) -> tuple[Any, ...]:
        """cuLaunchKernelEx's arguments. They never change, so threads can share them."""
        step = self._step
        config = _CONFIG.pack(
            *(step.blocks, 1, 1, step.threads, 1, 1, step.shared_bytes, stream),
            *(ctypes.addressof(self._attributes), self._attribute_count),
        )
        parameters = (ctypes.c_char_p * 1)(bytes(self._packer.pack(bindings)))
        # Converted here, or ctypes would do it on every launch. Each keeps its memory alive.
        return ctypes.c_char_p.from_param(config), self._function, ctypes.byref(parameters), None


class _Binder:
    """Apart from the program, since a reference cycle would keep an evicted plan's memory."""

    def __init__(
        self, launches: list[_Launch], activated: Callable[[], AbstractContextManager[bool]]
    ) -> None:
        self._launches, self.activated = launches, activated
        self.switches_context = False

    def __call__(self, bindings: Bindings, stream: int) -> list[tuple[Any, ...]]:
        with self.activated() as switched:
            self.switches_context |= switched
            return [each.bind(bindings, stream) for each in self._launches]


class CudaProgram:
    def __init__(
        self,
        steps: Sequence[tuple[Step, int]],
        uses_pdl: bool,
        activated: Callable[[], AbstractContextManager[bool]],
    ) -> None:
        launches = [_Launch(step, function, uses_pdl) for step, function in steps]
        self._binder = _Binder(launches, activated)
        self._launch = driver().cuLaunchKernelEx
        self._bound = BoundLaunches(self._binder)

    def launch(self, *call: Any) -> None:
        """The `Program`. A bound method is quicker to call than an object."""
        for arguments in self._bound[call]:
            # Asking for the context before every launch would cost a tenth of the launch. Should
            # it change after the first call, the driver refuses, and the launch is tried again.
            if self._binder.switches_context or self._launch(*arguments):
                with self._binder.activated() as switched:
                    self._binder.switches_context |= switched
                    check(self._launch(*arguments), "launching a kernel")
