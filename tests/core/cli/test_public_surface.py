"""The names, signatures, flags and JSON keys that programs may rely on.

public_surface.txt lists them. Add a line for anything new. A line that has been released is never
changed or removed, but for a signature that gains optional arguments.
"""

import dataclasses
import inspect
import json
import shlex
import sys
from pathlib import Path

import pytest
import typer

import matrixcore as mc
from matrixcore import _cli
from matrixcore._api import audit
from matrixcore._cli import probe
from matrixcore._runtime.registry import registry
from matrixcore.backend import KernelCode
from tests.core.cli.test_audit import MadeUp
from tests.core.cli.test_probe import F16, SoftwareWarp
from tests.documented import DOCS, code_blocks

PINNED = Path(__file__).with_name("public_surface.txt").read_text(encoding="utf-8").splitlines()
RESULTS = DOCS.parent / "benchmarks" / "results" / "main-h200.json"
# Users get these from the library, and never make one.
RETURNED = {"Array", "AuditReport", "Instruction", "Plan", "Report", "Support", "Prediction"}
RETURNED |= {"Precompiled", "Quantization", "TileSchedule"}
INTERNAL = {"OutOfMemory.of", "Instruction.fragment", "Instruction.why_no_layout"}
# These give private types, or serve only the built-in kernels.
INTERNAL |= {"Epilogue.function", "Recipe.decomposition", "TileSchedule.prepared"}
INTERNAL |= {"TileSchedule.cluster_grid", "TileSchedule.k_blocks_per_split"}
INTERNAL |= {
    "TileSchedule.raster_group",
    "TileSchedule.resident_clusters",
    "TileSchedule.stream_k_room",
}
# Mappings whose keys are data, such as opcodes or packages' names.
KEYED_BY_DATA = {
    "instructions",
    "opcodes",
    "versions",
    "environment",
    "without_devices",
    "failed_plugins",
}
RUNS = {
    "info": ["info", "info H100"],
    "supports": ["supports bf16 64x64x64 -d H100"],
    "explain": ["explain bf16 64x64x64 -d H100 --source"],
    "check": ["check cpu --size 8"],
    "precompile": ["precompile f64 -d A100 --dry-run"],
    "bench": [f"bench --show {RESULTS}"],
    "accuracy": ["accuracy 8x8x8 -d T4"],
    "header": ["header f16 -d A100"],
    "compare": ["compare A100 H100 --explain --shape 64x64x64"],
    "roofline": [f"roofline H100 --results {RESULTS}"],
    "layout": ["layout f16 -d A100"],
    "inspect": [f"inspect {__file__}"],
    "probe": [f"probe {F16} -d A100"],
    "audit": [f"audit -- {sys.executable} -S -c pass"],
}


def pinned(prefix):
    return sorted(line for line in PINNED if line.startswith(prefix))


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def members_of(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("matrixcore")]
    names = {name for base in own for name in vars(base)}
    names |= (
        {each.name for each in dataclasses.fields(kind)}
        if dataclasses.is_dataclass(kind)
        else set()
    )
    for name in sorted(names):
        if not name.startswith("_") or name == "__call__":
            member = inspect.getattr_static(kind, name, None)
            yield name + (signature_of(member) if inspect.isfunction(member) else "")


def names_of(module):
    for name in module.__all__:
        thing, full = getattr(module, name), f"{module.__name__}:{name}"
        if inspect.isclass(thing) and issubclass(thing, BaseException):
            bases = (base.__name__ for base in thing.__mro__[1:] if base in CAUGHT_AS)
            yield f"{full} is {', '.join(bases)}"
        elif inspect.isclass(thing):
            is_made = name not in RETURNED and (name, module) != ("DType", mc.backend)
            yield full + (signature_of(thing) if is_made else "")
            members = (each for each in members_of(thing))
            yield from (
                f"{full}.{x}" for x in members if f"{name}.{x}".split("(")[0] not in INTERNAL
            )
        else:
            yield full + (signature_of(thing) if inspect.isfunction(thing) else "")


CAUGHT_AS = (mc.MatrixCoreError, MemoryError, AssertionError, UserWarning, Exception)


@pytest.mark.parametrize("name", ["", "backend", "testing", "torch"])
def test_names_and_signatures(name):
    if name == "torch":
        pytest.importorskip("torch")
    module = getattr(mc, name) if name else mc
    assert sorted(names_of(module)) == pinned(f"{module.__name__}:")
    exposed = {each for each in vars(module) if each.isidentifier() and each[0] != "_"}
    assert exposed <= {*module.__all__, "backend", "testing", "torch"}


def commands():
    return typer.main.get_command(_cli._application()).commands


def flags():
    for name, command in commands().items():
        arguments = [
            each.name.upper() for each in command.params if not each.opts[0].startswith("-")
        ]
        yield " ".join(["flag", name, *arguments])
        options = (each.opts + each.secondary_opts for each in command.params)
        yield from (f"flag {name} {' '.join(each)}" for each in options if each[0].startswith("-"))


def test_commands_and_flags():
    assert sorted(flags()) == pinned("flag ")


def keys_of(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from keys_of(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            if key not in KEYED_BY_DATA or not isinstance(each, dict):
                yield from keys_of(each, f"{path}.{key}")


@pytest.fixture
def _without_a_gpu(monkeypatch):
    """Stand-ins for what `probe`, `audit` and `inspect` read."""
    kernels = [KernelCode("sm_90", "gemm", {"HMMA.16816.F32": 2})]
    monkeypatch.setattr(registry().backends["cpu"], "read_binary", lambda *_: kernels)
    monkeypatch.setattr(audit, "_auditor", MadeUp)
    monkeypatch.setattr(probe, "_prober_of", lambda device: SoftwareWarp())


def json_keys(cli, name):
    found = set()
    for line in RUNS[name]:
        _, *words = shlex.split(line)
        found |= {
            f"json {name} {key}" for key in keys_of(json.loads(cli(name, "--json", *words).out))
        }
    return sorted(found)


@pytest.mark.usefixtures("_without_a_gpu")
@pytest.mark.parametrize("name", _cli._COMMANDS)
def test_json_keys(cli, name):
    assert json_keys(cli, name) == pinned(f"json {name} ")


@pytest.mark.parametrize("page", ["audit.md", "probe.md", "performance.md"])
def test_the_manuals_commands_that_need_a_gpu_are_understood(page):
    for line in "".join(code_blocks(page, "sh")).splitlines():
        _, name, *words = shlex.split(line.partition(">")[0], comments=True)
        assert commands()[name].make_context(name, words).params


@pytest.mark.usefixtures("_without_a_gpu")
def test_the_audit_pages_example_runs(capsys):
    (code,) = code_blocks("audit.md", "py")
    with pytest.raises(mc.AuditFailed, match=r"under 80\.0%"):
        exec(code, {"mc": mc, "model": len, "batch": []})
    assert "60.0%" in capsys.readouterr().out
