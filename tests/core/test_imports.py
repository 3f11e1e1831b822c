"""What importing matrixcore costs, and what it exposes."""

import json
import pkgutil
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version

import pytest

import matrixcore as mc
from tests.processes import environment

HEAVY = {"cupy", "torch", "jax", "pyopencl", "numba", "matplotlib", "typer", "rich"}
HEAVY |= {"cuda.pathfinder", "cuda.bindings", "pytest"}
QUESTIONS = """
import json, sys
opened = []
sys.addaudithook(
    lambda event, what: event in ("ctypes.dlopen", "subprocess.Popen") and opened.append(what[0])
)
import matrixcore as mc
mc.supports("f16", device="emulated:T4")
for device in ("H100", "MI300X"):
    assert mc.supports("f16", (64, 64, 64), device=device) and mc.instructions(device)
    assert str(mc.plan(mc.Op((64, 64, 64), "f16"), device))
assert mc.find_devices("bf16") and not mc.supports("bf16", device="T4")
assert mc.mma([[2.0]], [[3.0]], device="cpu") == 6
print(json.dumps([list(sys.modules), [str(each) for each in opened if each]]))
"""


def test_described_devices_and_the_reference_load_no_gpu_library():
    done = subprocess.run(
        [sys.executable, "-c", QUESTIONS], env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    modules, opened = json.loads(done.stdout)
    assert not HEAVY & set(modules)
    assert opened == []


def test_only_the_documented_submodules_are_public():
    names = {module.name for module in pkgutil.iter_modules(mc.__path__)}
    assert {name for name in names if not name.startswith("_")} == {"backend", "testing", "torch"}


def test_every_error_is_a_matrixcore_error():
    public = [getattr(mc, name) for name in mc.__all__]
    errors = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    errors = [each for each in errors if not issubclass(each, Warning)]
    assert len(errors) > 1
    assert all(issubclass(each, mc.MatrixCoreError) for each in errors)


def test_the_version_is_the_distributions():
    try:
        assert mc.__version__ == version("matrixcore")
    except PackageNotFoundError:
        pytest.skip("matrixcore is not installed")
