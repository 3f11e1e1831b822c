"""Trains GPT-2 small's architecture twice from one seed: in plain PyTorch, and converted.

    python benchmarks/training.py > benchmarks/results/training-h200.json

Both run under bf16 autocast and take their steps in turn, so that they see the same clocks.
"""

import argparse
import copy
import json
import platform
import statistics
import time

import torch
from torch import nn
from torch.nn import functional

import matrixcore as mc
from matrixcore.torch import convert

WARMUP_STEPS = 3  # these compile kernels and fill the allocator, and are not timed
WORDS = 512


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        parts = self.qkv(self.before_attention(x)).chunk(3, -1)
        q, k, v = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.before_mlp(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, vocabulary, length, width, heads, layers):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.tokens.weight
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                joins_residual = name.endswith(("mix.weight", "down.weight"))
                nn.init.normal_(parameter, std=0.02 / (2 * layers) ** (0.5 * joins_residual))
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.tokens(tokens) + self.places.weight)))


def synthetic_text(steps, batch, length, vocabulary):
    """Walks over a few words, each of which has two that may follow. The best loss is ln 2."""
    words = torch.randperm(vocabulary)[:WORDS]
    following = torch.randint(len(words), (len(words), 2))
    walk = [torch.randint(len(words), (steps, batch))]
    for turn in torch.randint(2, (length, steps, batch)):
        walk.append(following[walk[-1], turn])
    return words[torch.stack(walk, -1)]


class Run:
    def __init__(self, model, rate):
        self.model, self.rate = model, rate
        self.optimizer = torch.optim.AdamW(model.parameters(), rate, (0.9, 0.95), fused=True)
        self.losses, self.seconds = [], []

    def step(self, tokens):
        self.optimizer.param_groups[0]["lr"] = self.rate * min(1, (len(self.losses) + 1) / 10)
        start = time.perf_counter()
        with torch.autocast(tokens.device.type, torch.bfloat16):
            logits = self.model(tokens[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.append(loss.item())  # this waits for the whole step
        self.seconds.append(time.perf_counter() - start)

    def summary(self):
        return {
            "median_step_ms": round(1e3 * statistics.median(self.seconds[WARMUP_STEPS:]), 3),
            "first_step_seconds": round(self.seconds[0], 2),
            "losses": [round(each, 5) for each in self.losses],
        }


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    sizes = {"steps": 50, "batch": 8, "length": 1024, "vocabulary": 50257}
    for name, default in {**sizes, "width": 768, "heads": 12, "layers": 12, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--rate", type=float, default=3e-4)
    parser.add_argument("--dtype", default="bf16", help="what to convert the layers to")
    parser.add_argument("--device", default="cuda", help="PyTorch's device")
    options = parser.parse_args(arguments)
    if options.steps <= WARMUP_STEPS:
        parser.error(f"the first {WARMUP_STEPS} steps are not timed; ask for more")
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; pass --device cpu, with small sizes")
    return options


def main(arguments=None):
    options = parse(arguments)
    torch.manual_seed(options.seed)
    text = synthetic_text(options.steps, options.batch, options.length, options.vocabulary)
    with torch.device(options.device):
        model = GPT2(
            options.vocabulary, options.length, options.width, options.heads, options.layers
        )
    twin = copy.deepcopy(model)
    with mc.use(options.device) as device:
        report = convert(twin, options.dtype)
        plain, converted = runs = Run(model, options.rate), Run(twin, options.rate)
        for step, tokens in enumerate(text.to(options.device)):
            for run in runs[:: 1 if step % 2 else -1]:
                run.step(tokens)

    gaps = [abs(p - q) for p, q in zip(plain.losses, converted.losses, strict=True)]
    theirs, ours = plain.summary(), converted.summary()
    versions = {"python": platform.python_version(), "matrixcore": mc.__version__}
    result = {
        "device": device.name,
        "versions": {**versions, "torch": torch.__version__, "cuda": torch.version.cuda},
        "options": vars(options),
        "converted_layers": len(report.replaced),
        "largest_loss_difference": round(float(torch.tensor(gaps).max()), 5),  # NaN shows
        "speedup": round(theirs["median_step_ms"] / ours["median_step_ms"], 3),
        "pytorch": theirs,
        "matrixcore": ours,
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
