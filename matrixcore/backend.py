"""What a backend plugin builds on."""

from matrixcore._binaries import KernelCode
from matrixcore._dtypes import DType
from matrixcore._hardware import NO_UNIT_ARCH, REFERENCE_ARCH, Device
from matrixcore._host_runtime import HostRuntime
from matrixcore._kernel_cache import cached_build
from matrixcore._problem import Feature, Operand, Problem, Scale, Types
from matrixcore._protocol import (
    PROTOCOL_VERSION,
    Addresses,
    Allocation,
    Backend,
    Program,
    Runtime,
    Verification,
    hookimpl,
)
from matrixcore._recipe import Feed, Kernel, Recipe, Refusal, Route, Schedule, Step, Tile
from matrixcore._reference import HostInputs, apply_epilogue, reference_product, reference_sums
from matrixcore._rounding import convert
from matrixcore._table import Instruction

__all__ = [
    "NO_UNIT_ARCH",
    "PROTOCOL_VERSION",
    "REFERENCE_ARCH",
    "Addresses",
    "Allocation",
    "Backend",
    "DType",
    "Device",
    "Feature",
    "Feed",
    "HostInputs",
    "HostRuntime",
    "Instruction",
    "Kernel",
    "KernelCode",
    "Operand",
    "Problem",
    "Program",
    "Recipe",
    "Refusal",
    "Route",
    "Runtime",
    "Scale",
    "Schedule",
    "Step",
    "Tile",
    "Types",
    "Verification",
    "apply_epilogue",
    "cached_build",
    "convert",
    "hookimpl",
    "reference_product",
    "reference_sums",
]
