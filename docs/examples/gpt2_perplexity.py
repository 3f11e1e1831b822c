"""GPT-2's perplexity on a short passage, with its linear layers on emulated matrix units.

It needs transformers and matrixcore[emulate], and downloads the model. It needs no GPU.
"""

import copy

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import matrixcore as mc
from matrixcore.torch import convert

MODEL = "openai-community/gpt2"
PASSAGE = (
    "The ferry leaves the harbour at seven every morning, and it takes about an hour to reach the "
    "island. In winter there are only a few passengers: the teacher, the doctor, and a man who "
    "brings the mail. In summer the deck is full of families with bicycles and dogs. The captain "
    "has made the same trip for more than thirty years, and she says that the sea has never "
    "looked the same on two days in a row."
)
CASES = [
    ("emulated:H100", "bf16"),
    ("emulated:H100", "fp8"),
    ("emulated:H100", "int8"),
    ("emulated:MI300X", "fp8"),
]


@torch.no_grad()
def row(model, tokens, original):
    """The perplexity, and how often the likeliest next token is the original's."""
    found = model(tokens, labels=tokens)
    same = (found.logits.argmax(-1) == original.argmax(-1)).float().mean()
    return f"{found.loss.exp():.2f} | {same:.0%}"


def main():
    tokens = AutoTokenizer.from_pretrained(MODEL)(PASSAGE, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval().requires_grad_(False)
    original = model(tokens).logits
    print(f"{tokens.numel()} tokens\n")
    print("| Device | Type | Layers converted | Perplexity | Same first choice |")
    print("|---|---|---:|---:|---:|")
    print(f"| PyTorch on the CPU | f32 | 0 | {row(model, tokens, original)} |")
    for skip in ([], ["lm_head"]):
        for device, dtype in CASES:
            twin = copy.deepcopy(model)
            with mc.use(device):
                count = len(convert(twin, dtype, skip=skip).replaced)
                print(f"| {device} | {dtype} | {count} | {row(twin, tokens, original)} |")


if __name__ == "__main__":
    main()
