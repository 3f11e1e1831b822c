"""Checking and timing the models suite's products, and the rivals' 4-bit kernels on its sizes."""

import importlib
import json
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch

from matrixcore._api.grouped_mma import grouped_mma
from matrixcore._api.mma import mma
from matrixcore._api.plan import plan, recipe_of
from matrixcore._arrays import Quantized
from matrixcore._errors import DeviceError, Unsupported
from matrixcore._gemm.lower import problem_of
from matrixcore._gemm.ops import Op
from matrixcore._planner.cost import estimate
from matrixcore._table.devices import Device
from matrixcore._tools.bench import graphs, torch_rig
from matrixcore._tools.bench.models_suite import uneven_ends
from matrixcore._tools.bench.results import Measurement
from matrixcore._tools.bench.suite import Item
from matrixcore._torch_private import vendor_gemm

_ROUNDS = 11
_SAMPLED_ROWS = 24  # of each group
_MOST_ERROR = 2**-8  # norm-wise: twice what rounding the result to bf16 can cost
_MOST_RIVAL_ERROR = 0.25  # against the unquantised product. Four bits cost about 0.1
_GROUP = 128
_HUMMING_FORMATS = {
    "int4": {"dtype": "int4", "group_size": _GROUP},
    "mxfp4": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"},
    "nvfp4": {
        "dtype": "float4e2m1", "group_size": 16, "scale_dtype": "float8e4m3",
        "scale_2_type": "tensor",
    },
}  # fmt: skip


class _Set(NamedTuple):
    x: Any
    floats: Any  # the peer's weights
    weights: Any


def _sets(device: Device, item: Item, prepare: Callable[[Any], Any]) -> list[_Set]:
    """Enough of them that even the weights of 4 bits do not stay in the cache."""
    gpu, (m, n, k) = torch_rig.claim_gpu(device), item.op.shape
    stack = [item.op.groups] if item.op.groups else []
    where = {"generator": torch.Generator(gpu).manual_seed(0), "device": gpu}
    count = graphs.set_count(2 * n * k * stack[0] if stack else n * k // 2)
    found = []
    for _ in range(count):
        x = torch.randn(m, k, dtype=torch.bfloat16, **where)
        floats = torch.randn(*stack, n, k, dtype=torch.bfloat16, **where).mul_(k**-0.5)
        found.append(_Set(x, floats, prepare(floats)))
    return found


def _error(found: Any, x: Any, weights: Any, ends: list[int]) -> float:
    """Against float64, on rows from all through each group."""
    missed = size = 0
    for matrix, (start, end) in zip(weights, pairwise([0, *ends]), strict=True):
        if start < end:
            rows = sorted({*np.linspace(start, end - 1, _SAMPLED_ROWS, dtype=int).tolist()})
            exact = x[rows].double() @ matrix.double().T
            size += exact.square().sum()
            missed += (exact - found[rows]).square().sum()
    return float((missed / size) ** 0.5)


def _dense_peer(each: _Set) -> Any:
    return torch.matmul(each.x, each.floats.T)


def _paired(
    device: Device, item: Item, calls: list[Any], sets: list[_Set]
) -> tuple[float, float, float]:
    """The first call's seconds, the second's, and the median of the second's over the first's."""
    recipe = recipe_of(plan(item.op, device, fallback=True))
    expected = estimate(device, problem_of(item.op, device), recipe).seconds
    ours, theirs = graphs.in_turns(calls, sets, _ROUNDS, expected)
    return median(ours), median(theirs), median(np.divide(theirs, ours).tolist())


def measure(device: Device, item: Item, fallback: bool) -> Measurement:
    op, planned = item.op, plan(item.op, device, fallback=fallback)
    options: dict[str, Any] = {"out_dtype": "bf16", "fallback": fallback}
    if op.groups:
        sets, ends = (
            _sets(device, item, lambda floats: floats.mT),
            uneven_ends(op.shape[0], op.groups),
        )
        offsets = torch.tensor(ends, dtype=torch.int32, device=sets[0].x.device)
        peer, decoded = "grouped_mm", sets[0].floats
        calls = [
            lambda each: grouped_mma(each.x, each.weights, offsets, **options),
            lambda each: vendor_gemm("grouped")(each.x, each.weights, offsets),
        ]
    else:
        sets = _sets(device, item, lambda floats: Quantized.from_float(floats, str(op.weights)).T)
        ends, peer = [op.shape[0]], torch_rig.TorchRig.peer
        decoded = sets[0].weights.T.dequantize("bf16")[None]
        calls = [lambda each: mma(each.x, each.weights, **options), _dense_peer]

    recipe, first = recipe_of(planned), sets[0]
    error = _error(calls[0](first), first.x, decoded, ends)
    if not error <= _MOST_ERROR:
        raise DeviceError(f"{op} by {recipe} erred by {error:.2g}. Please report this.")
    floats = first.floats if op.groups else first.floats[None]
    peer_error = _error(calls[1](first), first.x, floats, ends)
    seconds, peer_seconds, ratio = _paired(device, item, calls, sets)
    return Measurement(
        item.group, "bf16", op.shape, 1, op.layout, None, False,
        recipe.instruction.name if recipe.instruction else None, str(recipe),
        planned.workspace_bytes, seconds, error, None, peer, peer_seconds, peer_error, ratio, None,
        op.weights, op.groups,
    )  # fmt: skip


def _pytorchs_int4(floats: Any, op: Op) -> Callable[[Any], Any]:
    """Its weights are (code - 8) * scale + zero, and a byte's high half is the earlier code."""
    groups = floats.float().unflatten(1, (-1, _GROUP))
    scales = (groups.abs().amax(2, keepdim=True) / 7).to(floats.dtype)
    codes = (groups / scales).round_().add_(8).clamp_(0, 15).flatten(1).to(torch.uint8)
    packed = vendor_gemm("int4 packing")(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    scales_and_zeros = torch.cat([scales, torch.zeros_like(scales)], 2).transpose(0, 1).contiguous()
    multiply = vendor_gemm("int4")
    return lambda x: multiply(x, packed, _GROUP, scales_and_zeros)


def _humming(floats: Any, op: Op) -> Callable[[Any], Any]:
    """With its own choice of kernel. It would otherwise compile those for every other M too."""
    kind = importlib.import_module("humming.layer").HummingLayer
    m, n, k = op.shape
    layer = kind(n, k, dict(_HUMMING_FORMATS[str(op.weights)]), torch_dtype=floats.dtype)
    layer.to(floats.device).load_from_unquantized(floats)
    layer.transform()
    choices = importlib.import_module("humming.tune").get_heuristics_config(layer.humming_config)
    return partial(layer, tuning_config=json.dumps([x for x in choices if x[0] <= m <= x[1]]))


_RIVALS = {"PyTorch": _pytorchs_int4, "Humming": _humming}


def measure_rival(device: Device, item: Item, name: str) -> float:
    """The peer's time over the rival's."""
    sets = _sets(device, item, lambda floats: _RIVALS[name](floats, item.op))
    x, floats, multiply = sets[0]
    error = _error(multiply(x), x, floats[None], [len(x)])
    if not error <= _MOST_RIVAL_ERROR:
        raise Unsupported(f"{name} erred by {error:.2g}, so it may not take these weights.")
    return _paired(device, item, [lambda each: each.weights(each.x), _dense_peer], sets)[2]
