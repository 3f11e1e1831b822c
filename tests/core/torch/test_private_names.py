"""PyTorch's private names stand in one file, and the loss of any one of them is safe."""

import ast
import importlib
import re
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest

import matrixcore as mc
from matrixcore import _arrays, _torch_private
from tests.core.torch.support import TRACERS, needs_compiler, torch, whole

ROOT = Path(__file__).parents[3]
HOME = ROOT / "matrixcore" / "_torch_private.py"  # the module itself may come from a wheel
NAMES = sorted(set(re.findall(r'_find\("([\w.]*(?<!\w)_[\w.]+)"\)', HOME.read_text())))
PRIVATE = re.compile(r"_(?!_)\w+")


def private_names(source):
    """Private names reached from PyTorch's modules, and those of its tensors' and modules'."""
    tree = ast.parse(source)
    roots, paths = {"torch"}, []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for each in node.names:
                path = ".".join(filter(None, [getattr(node, "module", None), each.name]))
                if path.partition(".")[0] == "torch":
                    roots.add(each.asname or each.name)
                    paths.append(path)
    members = {*dir(torch.Tensor), *dir(torch.nn.Module()), "_dynamo_marked_constant"}
    members = members if "torch" in source.lower() else set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            path = ast.unparse(node)
            if path.partition(".")[0] in roots:
                paths.append(path)
            elif node.attr in members and not path.startswith("self."):
                paths.append(node.attr)
        elif isinstance(node, ast.FunctionDef) and node.name in members:
            paths.append(node.name)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"torch\.[\w.]+", str(node.value)):
            paths.append(node.value)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            owner, name = ast.unparse(node.args[0]), getattr(node.args[1], "value", None)
            if isinstance(name, str) and (owner.partition(".")[0] in roots or name in members):
                paths.append(name)
    return {part for path in paths for part in path.split(".") if PRIVATE.fullmatch(part)}


@pytest.mark.parametrize(
    "line",
    [
        "torch._C.x",
        "from torch._dynamo import x",
        "from torch import fx; getattr(fx, '_symbolic_trace')",
        "import torch; weight._version",
        "'torch._dynamo' in modules",
        "class Layer(torch.nn.Module):\n def _apply(self): pass",
    ],
)
def test_the_search_finds_private_names(line):
    assert len(private_names(line)) == 1


def test_no_other_file_has_one():
    files = [x for top in ("matrixcore", "backends") for x in (ROOT / top).rglob("*.py")]
    assert HOME in files
    found = {str(x): private_names(x.read_text()) for x in files if x != HOME}
    assert {name: names for name, names in found.items() if names} == {}


class Lacking:
    """`torch`, as it looks without one name. PyTorch's own code still needs the real one."""

    def __init__(self, real, path):
        self.__dict__.update(real=real, path=path)

    def __getattr__(self, name):
        if [name] == self.path:
            raise AttributeError(name)
        found = getattr(self.real, name)
        return Lacking(found, self.path[1:]) if name == self.path[0] else found


@contextmanager
def without(name, monkeypatch):
    """The modules that look names up when they load, loaded again with this one missing."""
    paths = ("_arrays.torch_modes", "_arrays.torch_arrays", "torch._eager", "torch._weight_cache")
    modules = [importlib.import_module(f"matrixcore.{each}") for each in paths]
    before = [dict(vars(each)) for each in modules]
    monkeypatch.setattr(
        _torch_private, "sys", mock.Mock(modules={"torch": Lacking(torch, name.split("."))})
    )
    try:
        for each in modules:
            importlib.reload(each)
        _arrays._adapter.cache_clear()
        _arrays._library_of.cache_clear()
        yield
    finally:
        for each, names in zip(modules, before, strict=True):
            vars(each).update(names)
        _arrays._adapter.cache_clear()
        _arrays._library_of.cache_clear()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", NAMES)
def test_without_a_name_results_are_right_and_tracers_are_refused(name, monkeypatch):
    importlib.import_module("torch.fx.experimental.proxy_tensor")  # while it has every name
    x, out, forward_ad = whole(4, 4, grad=False), torch.zeros(4, 4), torch.autograd.forward_ad
    with without(name, monkeypatch):
        assert torch.equal(mc.mma(x, x, out=out), x @ x)
        assert out._version == 1
        weight = whole(4, 4)
        mc.mma(x, weight).sum().backward()
        assert torch.equal(weight.grad, x.T @ torch.ones(4, 4))
        with suppress(mc.MatrixCoreError):
            assert not mc.mma(x, torch._efficientzerotensor(4, 4)).any()

        layer = mc.torch.Linear(4, 4, False, compute_dtype="bf16", cache_weights=True)
        for sign in (1, -1):
            layer.requires_grad_(False).weight.copy_(sign * x)
            assert torch.equal(layer(x), sign * x @ x.T)

        for trace in TRACERS.values():
            with pytest.raises(mc.Unsupported, match="cannot see"):
                trace(lambda x: mc.mma(x, x), x)
        with forward_ad.dual_level(), pytest.raises(mc.Unsupported, match="tangent"):
            mc.mma(forward_ad.make_dual(x, x), x)


def test_without_the_raw_stream_the_public_one_is_read(monkeypatch):
    monkeypatch.delattr(torch._C, "_cuda_getCurrentRawStream", raising=False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda gpu: mock.Mock(cuda_stream=40 + gpu))
    assert _torch_private.stream_reader()(2) == 42


def test_without_a_version_counter_no_weight_is_cached(monkeypatch):
    layer = mc.torch.Linear(4, 4, compute_dtype="bf16", cache_weights=True).requires_grad_(False)
    monkeypatch.setattr(torch.nn.Parameter, "_version", property(), raising=False)
    layer(torch.ones(4))
    assert layer._cached is None


def test_without_the_modules_hook_a_converted_weight_is_still_seen(monkeypatch):
    monkeypatch.delattr(_torch_private.ModuleOverrides, "_apply")
    monkeypatch.delattr(_torch_private.ModuleOverrides, "_get_name")
    layer = mc.torch.Linear(1, 1, False, compute_dtype="f32", cache_weights=True)
    layer.requires_grad_(False).weight.fill_(2049)
    assert layer(torch.ones(1)) == 2049
    assert layer.half()(torch.ones(1)) == 2048
    assert "in_features=1" in repr(layer)


def test_without_the_frame_callback_the_compiler_is_taken_to_watch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", Lacking(torch, ["_C", "_dynamo"]))
    assert _torch_private.is_watched()


def test_without_the_compilers_module_it_is_taken_to_be_loaded(monkeypatch):
    monkeypatch.setattr(_torch_private, "_compiler", "torch._renamed")
    _torch_private.locate_compiler()
    assert _torch_private.has_compiler()


@needs_compiler
def test_without_the_constant_mark_the_compiler_gives_the_same_result(monkeypatch):
    monkeypatch.delattr(_torch_private.has_compiler, "_dynamo_marked_constant")
    importlib.import_module("matrixcore.torch._compiled")
    torch.compiler.reset()
    x = whole(4, 4, grad=False)
    assert torch.equal(torch.compile(lambda x: mc.mma(x, x), backend="eager")(x), x @ x)


@pytest.mark.parametrize(("kind", "name"), [("int8", "_int_mm"), ("fp8", "_scaled_mm")])
def test_without_a_vendors_product_the_benchmark_has_no_peer(kind, name, monkeypatch):
    monkeypatch.delattr(torch, name)
    with pytest.raises(RuntimeError, match=f"no {kind} product"):  # which the rig takes for that
        _torch_private.vendor_gemm(kind)()
