"""Whole transformers models with random weights, converted, beside PyTorch's own."""

import copy
import importlib
import math
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch

from matrixcore._errors import DeviceError
from matrixcore._table.devices import Device
from matrixcore._tools.bench import graphs, models_suite, torch_rig
from matrixcore._tools.bench.models_suite import Llama
from matrixcore._tools.bench.results import JobResult

_TURNS = 5
_TRAINING_TURNS, _TRAINING_WARMUP = 31, 10  # PyTorch's allocator takes some steps to settle
_CACHED_TOKENS = 256
_ROUGH_STEP_SECONDS = 2e-3


def _model(sizes: Llama, gpu: Any, dtype: Any) -> Any:
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(**sizes._asdict())
    torch.manual_seed(0)
    with gpu:
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def by_the_clock(
    steps: list[Callable[[], object]], turns: int = _TURNS, warmup: int = 1
) -> list[list[float]]:
    """Each step's seconds in each turn, the host's time included."""
    found: list[list[float]] = [[] for _ in steps]
    for turn in range(warmup + turns):
        for index in range(len(steps))[:: 1 if turn % 2 else -1]:
            torch.cuda.synchronize()
            start = time.perf_counter()
            steps[index]()
            torch.cuda.synchronize()
            found[index].append(time.perf_counter() - start)
    return [each[warmup:] for each in found]


def _generation(model: Any, prompt: Any) -> Callable[[], object]:
    count = models_suite.NEW_TOKENS
    options = {"attention_mask": torch.ones_like(prompt), "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompt, min_new_tokens=count, max_new_tokens=count, **options)


def _training_step(model: Any, tokens: Any) -> Callable[[], object]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        with torch.autocast(tokens.device.type, torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


class _LayerCache:
    """One layer's keys and values. It takes no index, so one compiled graph serves every layer."""

    def __init__(self, stored: Any, position: Any) -> None:
        self._keys, self._values, self._position = stored.clone(), stored.clone(), position

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        return (
            self._keys.index_copy_(2, self._position, keys),
            self._values.index_copy_(2, self._position, values),
        )


def _layer(layer: Any, hidden: Any, mask: Any, angles: Any, cache: _LayerCache) -> Any:
    return layer(hidden, attention_mask=mask, position_embeddings=angles, past_key_values=cache)


def _decoding_step(model: Any, token: Any) -> Callable[[Any], object]:
    """One token of one sequence, half-way through its cache. Compiling a whole model of 7 billion
    parameters takes minutes, so its layers are compiled as regions."""
    body, config, gpu = model.model, model.config, token.device
    position = torch.tensor([_CACHED_TOKENS // 2], device=gpu)
    mask = (torch.arange(_CACHED_TOKENS, device=gpu) <= position).view(1, 1, 1, -1)
    shape = 1, config.num_key_value_heads, _CACHED_TOKENS, config.head_dim
    stored = torch.zeros(shape, dtype=torch.bfloat16, device=gpu)
    caches, token = [_LayerCache(stored, position) for _ in body.layers], token.clone()
    for layer in body.layers:
        layer.self_attn.layer_idx = 0
    compiled = torch.compile(_layer, fullgraph=True, dynamic=False)

    def step(_: Any) -> object:
        hidden = body.embed_tokens(token)
        angles = body.rotary_emb(hidden, position[None])
        for layer, cache in zip(body.layers, caches, strict=True):
            hidden = compiled(layer, hidden, mask, angles, cache)
        return token.copy_(model.lm_head(body.norm(hidden)).argmax(-1))

    step(None)
    return step


def _difference(converted: Any, original: Any, tokens: Any) -> float:
    with torch.no_grad():
        ours, theirs = (each(tokens).logits.float() for each in (converted, original))
    return float((ours - theirs).norm() / theirs.norm())


def run_job(device: Device, name: str, convert: Callable[..., Any], fallback: bool) -> JobResult:
    """`convert` is handed in, since the tools do not import the front ends."""
    how, sizes, conversion, _, _ = models_suite.JOBS[name]
    gpu, trains = torch_rig.claim_gpu(device), how == "training"
    original = _model(sizes, gpu, torch.float32 if trains else torch.bfloat16)
    original.train(trains).requires_grad_(trains)
    shared = {} if trains else {id(each): each for each in original.parameters()}
    converted = copy.deepcopy(original, shared)
    report = convert(converted, fallback=fallback, **conversion)
    shapes = {"training": models_suite.TRAINING_BATCH, "eager": (1, models_suite.PROMPT_TOKENS)}
    tokens = torch.randint(sizes.vocab_size, shapes.get(how, (1, 1)), device=gpu)
    if not math.isfinite(difference := _difference(converted, original, tokens)):
        raise DeviceError(f"The logits of {name} are not finite. Please report this.")

    models, count = (converted, original), tokens.numel()
    if trains:
        updates = [_training_step(each, tokens) for each in models]
        ours, theirs = by_the_clock(updates, _TRAINING_TURNS, _TRAINING_WARMUP)
    elif how == "eager":
        ours, theirs = by_the_clock([_generation(each, tokens) for each in models])
        count = models_suite.NEW_TOKENS
    else:
        torch.compiler.reset()
        with torch.no_grad():
            steps = [_decoding_step(each, tokens) for each in models]
            ours, theirs = graphs.in_turns(steps, [None], 3 * _TURNS, _ROUGH_STEP_SECONDS)
    rates = count / median(ours), count / median(theirs)
    ratio = median(np.divide(theirs, ours).tolist())
    return JobResult(name, *rates, ratio, difference, report.bytes_after, report.bytes_before)
