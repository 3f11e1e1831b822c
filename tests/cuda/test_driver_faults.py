"""What the backend makes of a driver that fails, played by a double. These need no GPU."""

import contextlib
import gc
import importlib.util
import json
import os
import signal
import subprocess
import weakref
from functools import lru_cache
from unittest import mock

import numpy as np
import pytest

import matrixcore as mc
from matrixcore_backends.cuda import discovery, driver, launching, nvrtc, query

ONES = np.ones((8, 8), np.float16)


def child_says(report, code=0):
    output = json.dumps(report).encode() if report else b""
    return subprocess.CompletedProcess([], code, output)


AN_H100 = child_says({"devices": [["NVIDIA H100 80GB HBM3", "sm_90", 132]]})


@pytest.fixture
def library(monkeypatch):
    """A driver that nobody has started."""
    double = mock.Mock()
    double.cuDeviceGetCount.return_value = query.NOT_INITIALIZED
    monkeypatch.setattr(query, "open_driver", lambda *mode: double)
    monkeypatch.setattr(driver, "driver", lambda: double)
    monkeypatch.setattr(discovery, "_devices", lru_cache(discovery._devices.__wrapped__))
    for flag in ("_had_started", "_is_forked"):
        monkeypatch.setattr(driver, flag, False)
    return double


@pytest.fixture
def child(library):
    """The process that asks the driver."""
    with mock.patch.object(discovery, "subprocess", wraps=subprocess) as module:
        module.TimeoutExpired = subprocess.TimeoutExpired
        module.run = mock.Mock(return_value=AN_H100)
        yield module.run


@pytest.mark.parametrize("value", ["", "-1", "0,0", "99", "GPU-0000", "$(toaster)\udcff"])
def test_a_setting_that_hides_the_gpu_is_named_and_can_be_undone(child, monkeypatch, value):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    child.side_effect = [child_says({"error": "no device"}), AN_H100]
    with pytest.raises(mc.DeviceUnavailable) as raised:
        mc.mma(ONES, ONES, device="cuda")
    assert f"CUDA_VISIBLE_DEVICES={value!r}" in str(raised.value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert mc.device("cuda").arch == "sm_90"


def test_an_interrupted_search_is_not_remembered(child):
    child.side_effect = [KeyboardInterrupt, AN_H100]
    with pytest.raises(KeyboardInterrupt):
        mc.device("cuda")
    assert mc.device("cuda").arch == "sm_90"


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        (child_says(None, -signal.SIGSEGV), "died of signal 11"),
        (subprocess.TimeoutExpired("python", 120), "nothing, for 120 seconds"),
    ],
)
def test_a_driver_that_crashes_or_hangs_is_not_started_in_the_caller(
    child, library, outcome, words
):
    child.side_effect = [outcome]
    with pytest.raises(mc.DeviceUnavailable, match=words):
        mc.device("cuda")
    library.cuInit.assert_not_called()


@pytest.mark.parametrize(("has_cupy", "words"), [(False, "CuPy"), (True, "NVRTC")])
def test_a_missing_package_is_named_with_its_extra(child, monkeypatch, has_cupy, words):
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: (has_cupy and name == "cupy") or None
    )
    monkeypatch.setattr(nvrtc, "_libraries", tuple)
    answer = mc.supports("f16")
    assert (answer.status, answer.device.backend) == ("unavailable", "cuda")
    with pytest.raises(mc.DeviceUnavailable, match=f"{words} is not installed.*cuda1[23].*cpu"):
        mc.mma(ONES, ONES)


def test_a_full_gpu_is_a_memory_error(library):
    with pytest.raises(mc.OutOfMemory, match=r"opening cuda:0.*Free some"):
        driver.check(driver.OUT_OF_MEMORY, "opening cuda:0")


def test_a_dropped_program_is_freed_without_the_garbage_collector(library, monkeypatch):
    monkeypatch.setattr(launching, "driver", lambda: library)
    gc.disable()
    try:
        program = weakref.ref(launching.CudaProgram([], False, contextlib.nullcontext))
        assert program() is None
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("has_started", [False, True])
def test_a_forked_child_says_no_only_if_cuda_had_started(child, library, monkeypatch, has_started):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "cupy" or None)
    monkeypatch.setattr(nvrtc, "missing", lambda arch: None)
    assert mc.supports("f16", device="cuda")
    if has_started:
        library.cuDeviceGetCount.return_value = 0
    reader, writer = os.pipe()
    if (forked := os.fork()) == 0:
        try:
            os.write(writer, str(mc.supports("f16", device="cuda")).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        said = pipe.read()
    os.waitpid(forked, 0)
    assert said.startswith("no: " if has_started else "yes: ")
    assert ("'spawn'" in said) == has_started
    assert mc.supports("f16", device="cuda")
