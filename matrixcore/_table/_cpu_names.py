"""Reads a CPU's name. Its model number gives the architecture, so no CPU has a product's row."""

import re

from matrixcore._table._rows import built_in
from matrixcore._table._variants import AmbiguousName

# What stands around the model in /proc/cpuinfo, lscpu and catalogues.
_SURROUNDINGS = (
    r"(?:@|[0-9.]+m cache,(?: up to)?) ?[0-9.]+ ?ghz"
    r"|\b(?:bios|genuine|intel|cpu|processor|scalable|chip|virtual)\b"
)


def _model(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9+]+", re.sub(_SURROUNDINGS, " ", text.replace("_", " "))))


def _architecture(model: str) -> str | None:
    for arch, patterns in built_in("names")["cpus"].items():
        if any(re.fullmatch(pattern, model) for pattern in patterns):
            return str(arch)
    return None


def cpu_architecture(text: str) -> str | None:
    """The architecture of the CPU that folded, unwrapped text names."""
    model = _model(text)
    if model in ("xeon", "xeon 6"):
        raise AmbiguousName(
            "has no model number, and only some Xeons have AMX. Write the model or the "
            "generation, such as 'Sapphire Rapids'; or, on that machine, run `matrixcore info`"
        )
    if arch := _architecture(model):
        return arch
    # Clouds put the generation after the model, as in "Xeon 8375C (Ice Lake)".
    name, _, remark = text.partition("(")
    arch = _architecture(_model(name))
    return arch if arch == _architecture(_model(remark)) else None
