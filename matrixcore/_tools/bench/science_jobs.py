"""Checking and timing the science suite's jobs."""

import importlib
import math
import os
from statistics import median
from typing import Any

import numpy as np
import torch

from matrixcore._api.contract import contract
from matrixcore._api.einsum import einsum
from matrixcore._api.mma import mma
from matrixcore._api.plan import Plan, explain, recipe_of
from matrixcore._arrays.torch_arrays import torch_type
from matrixcore._errors import DeviceError, Unsupported
from matrixcore._gemm.ops import Op
from matrixcore._parsing import parse_exact_type
from matrixcore._table.devices import Device
from matrixcore._tools.bench import graphs, torch_rig
from matrixcore._tools.bench.model_jobs import by_the_clock
from matrixcore._tools.bench.results import Measurement
from matrixcore._tools.bench.science_suite import PEERS, Job

_ROUNDS = 11
_TURN_SECONDS = 0.02  # of work between two waits, where the host's clock is the timer
_MOST_ERRORS = {"bf16": 2**-8, "f32": 2**-17, "f64": 2**-44}  # norm-wise, on normal data
_MOST_ERRORS |= {"c64": _MOST_ERRORS["f32"], "c128": _MOST_ERRORS["f64"]}


def _sets(device: Device, job: Job, shapes: Any) -> list[Any]:
    gpu, dtype = torch_rig.claim_gpu(device), parse_exact_type(job.op.out_dtype)
    where = {"generator": torch.Generator(gpu).manual_seed(0), "device": gpu}
    count = graphs.set_count(sum(map(math.prod, shapes)) * dtype.itemsize)
    return [
        [torch.randn(x, dtype=torch_type(dtype), **where) for x in shapes] for _ in range(count)
    ]


def _errors(job: Job, exact: Any, ours: Any, theirs: Any) -> tuple[float, float]:
    error, peer_error = (float((exact - each).norm() / exact.norm()) for each in (ours, theirs))
    if not error <= _MOST_ERRORS[str(job.op.out_dtype)]:
        raise DeviceError(f"{job.subscripts or job.op} erred by {error:.2g}. Please report this.")
    return error, peer_error


def _expected_seconds(planned: Plan) -> float:
    return planned._decision.priced[0].estimate.seconds


def _measurement(
    job: Job, planned: Plan, errors: tuple[float, float], peer: str, times: list[list[float]]
) -> Measurement:
    op, recipe, (ours, theirs) = planned.op, recipe_of(planned), times
    assert isinstance(op, Op)
    return Measurement(
        job.group, str(job.op.out_dtype), op.shape, op.batch, op.layout, None, False,
        recipe.instruction.name if recipe.instruction else None, str(recipe),
        planned.workspace_bytes, median(ours), errors[0], None, peer, median(theirs), errors[1],
        median(np.divide(theirs, ours).tolist()), None, subscripts=job.subscripts or None,
    )  # fmt: skip


def measure_contraction(device: Device, job: Job, fallback: bool) -> Measurement:
    sets, plans = _sets(device, job, job.shapes), []
    options: dict[str, Any] = {"out_dtype": job.op.out_dtype, "fallback": fallback}
    options["via"] = job.op.via

    def explained(a: Any, b: Any, **given: Any) -> Any:
        plans.append(explain(a, b, **given))
        return mma(a, b, **given)

    contract(("subscripts", job.subscripts), sets[0], None, True, options, explained)
    calls: list[graphs.Call] = [
        lambda each: einsum(job.subscripts, *each, **options),
        lambda each: torch.einsum(job.subscripts, *each),
    ]
    exact = torch.einsum(
        job.subscripts, *(x.cdouble() if x.is_complex() else x.double() for x in sets[0])
    )
    errors = _errors(job, exact, *(call(sets[0]) for call in calls))
    del exact
    times = graphs.in_turns(calls, sets, _ROUNDS, _expected_seconds(plans[-1]))
    return _measurement(job, plans[-1], errors, PEERS["einsum"], times)


def measure_in_jax(device: Device, job: Job, fallback: bool) -> Measurement:
    """XLA has its own stream and graphs, so both sides are timed by the host's clock."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too
    jax = importlib.import_module("jax")
    m, n, k = job.op.shape
    sets = _sets(device, job, [(m, k), (n, k)])
    if sets[0][0].is_cuda and jax.default_backend() != "gpu":
        raise Unsupported("This JAX cannot use the GPU. Install it as jax[cuda12] or jax[cuda13].")
    torch.cuda.synchronize()
    shared = jax.tree.map(jax.dlpack.from_dlpack, sets)
    options: dict[str, Any] = {"out_dtype": job.op.out_dtype, "fallback": fallback}

    def products(given: Any) -> list[Any]:
        return [mma(x, w.T, **options) for x, w in given]

    jitted, (x, w) = jax.jit(products), sets[0]
    found = torch.from_dlpack(jitted(shared)[0].block_until_ready())
    errors = _errors(job, x.double() @ w.double().T, found, products(sets)[0])
    planned = explain(x, w.T, **options)
    repeats = min(math.ceil(_TURN_SECONDS / len(sets) / _expected_seconds(planned)), 64)

    def turn(function: Any, given: Any) -> Any:
        for _ in range(repeats):
            last = function(given)
        return last

    times = by_the_clock(
        [lambda: jax.block_until_ready(turn(jitted, shared)), lambda: turn(products, sets)]
    )
    times = [[seconds / repeats / len(sets) for seconds in each] for each in times]
    return _measurement(job, planned, errors, PEERS["jax"], times)
