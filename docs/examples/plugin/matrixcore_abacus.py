"""The Abacus: a made-up matrix unit that multiplies f16, bf16 and i8, one product at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixcore.backend import (
    Backend,
    Device,
    HostInputs,
    HostRuntime,
    Problem,
    Recipe,
    Refusal,
    Route,
    Runtime,
    Verification,
    apply_epilogue,
    hookimpl,
)

ROWS = """
schema = 1

[architectures.abacus1]
vendor = "example"
generation = "Soroban"
backend = "abacus"
lanes = 1
shared_bytes = 1024
typical = "Abacus One"
full_rate = ["beads"]
sources = ["this example"]

[[instructions.beads]]
family = "mma"
spelling = "slide_{a}"
shapes = ["4x4x1"]
types = ["f16", "bf16", "i8"]
sources = ["this example"]

[[products]]
name = "Abacus One"
arch = "abacus1"
sources = ["this example"]
"""


class AbacusRuntime(HostRuntime):
    def compute(self, problem: Problem, recipe: Recipe, inputs: HostInputs) -> NDArray[Any]:
        assert recipe.instruction
        acc = recipe.instruction.acc.numpy
        a, b = inputs.a.astype(acc), inputs.b.astype(acc)
        sums = np.zeros((*problem.batch, problem.m, problem.n), acc)
        with np.errstate(all="ignore"):
            for k in range(problem.k):  # one order for all sizes, so always reproducible
                sums += a[..., :, k, None] * b[..., None, k, :]
        return apply_epilogue(problem, sums, inputs)


class AbacusBackend(Backend):
    name = "abacus"
    protocol = 1
    capabilities = ROWS
    uses_host_memory = True
    features = frozenset({"scales", "activations"})  # apply_epilogue sees to these

    def devices(self) -> Sequence[Device]:
        return [Device("Abacus One", "present", "example", "abacus1", self.name)]

    def verification(self, arch: str) -> Verification:
        return "compiled and simulated"

    def plans(self, device: Device, problem: Problem, route: Route) -> Sequence[Recipe] | Refusal:
        if route.kind not in ("native", "widened"):
            return Refusal("the abacus runs its own instructions and nothing else")
        return [Recipe("beads", route)]

    def runtime(self, device: Device) -> Runtime:
        return AbacusRuntime()


@hookimpl
def matrixcore_backend() -> Backend:
    return AbacusBackend()
