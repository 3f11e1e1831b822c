"""CuPy, PyTorch, JAX and NumPy arrays on the GPU: streams, graphs, threads and processes."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import matrixcore as mc
from matrixcore_backends.cuda.driver import driver
from tests.processes import environment


def whole(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float16)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def on_gpu(torch, *arrays):
    return [torch.from_numpy(each).cuda() for each in arrays]


def test_host_arrays_go_to_the_gpu_and_come_back(gpu):
    a, b, c = whole(3, 70, 40)[:, ::-1], whole(50, 40, seed=1).T, whole(50)
    assert mc.current_device() == gpu
    result = mc.mma(a, b, c)
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, exact(a, b) + c)


def test_repeated_torch_calls_follow_their_arguments(torch):
    """From the third on, these take the short path."""
    for seed in range(5):
        a, b, c = whole(64, 48, seed=seed), whole(48, 72, seed=seed + 9), whole(72, seed=seed)
        result = mc.mma(*on_gpu(torch, a, b, c), alpha=seed + 0.5, beta=2)
        assert result.is_cuda
        np.testing.assert_array_equal(result.cpu().numpy(), (seed + 0.5) * exact(a, b) + 2 * c)


def test_the_short_path_notices_alignment_and_overlap(torch):
    a = whole(64, 64)
    (room,) = on_gpu(torch, np.zeros(3 * 4096, np.float16))
    for a_at, out_at in [(0, 8192), (0, 8192), (0, 8192), (1, 8192), (0, 4099), (0, 0), (8, 64)]:
        x, out = room[a_at : a_at + 4096].view(64, 64), room[out_at : out_at + 4096].view(64, 64)
        x.copy_(torch.from_numpy(a))
        assert mc.mma(x, x, out=out) is out
        np.testing.assert_array_equal(out.cpu().numpy(), exact(a, a))


def test_torch_fp8_and_negated_views(torch):
    a, b = whole(33, 50), whole(50, 21, seed=1)
    x, y = on_gpu(torch, a, b)
    result = mc.mma(x.to(torch.float8_e4m3fn), y.to(torch.float8_e5m2), fallback=True)
    np.testing.assert_array_equal(result.cpu().numpy(), exact(a, b))
    negated = torch.tensor([[1 + 2j]], device="cuda").conj().imag
    for _ in range(3):
        assert mc.mma(negated, torch.ones(1, 1, device="cuda")).item() == -2


def test_writing_out_is_seen_by_autograd(torch):
    x, out = on_gpu(torch, whole(8, 8), whole(8, 8))
    for _ in range(3):
        before = out._version
        mc.mma(x, x, out=out)
        assert out._version > before


@pytest.mark.parametrize("k", [256, 255])
def test_torch_calls_run_on_the_callers_stream(torch, k):
    a, b = torch.zeros(128, k, device="cuda").half(), torch.ones(k, 64, device="cuda").half()
    mc.mma(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(1_000_000_000)
        a.fill_(1)
        result = mc.mma(a, b)
        assert not stream.query(), "mma waited for the stream"
    stream.synchronize()
    assert (result == k).all()


def test_cupy_calls_run_on_the_callers_stream(cupy):
    a, b = cupy.zeros((128, 256), "float16"), cupy.ones((256, 64), "float16")
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 1e8;); }',
        "spin",
    )
    mc.mma(a, b)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        spin((1,), (1,), ())
        a.fill(1)
        result = mc.mma(a, b)
        stream.synchronize()
    assert isinstance(result, cupy.ndarray)
    assert (result == 256).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_call_can_be_captured_in_a_graph(torch, dtype):
    a, b = (x.to(getattr(torch, dtype)) for x in on_gpu(torch, whole(65, 999), whole(999, 31)))
    mc.mma(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = mc.mma(a, b)
    a.neg_()
    graph.replay()
    np.testing.assert_array_equal(result.cpu().numpy(), -exact(whole(65, 999), whole(999, 31)))


def test_chained_calls_see_each_others_results(torch):
    """Launches overlap, so each kernel must wait for the one before it."""
    shift = torch.eye(1024, device="cuda").roll(1, 0).half()
    (x,) = on_gpu(torch, whole(1024, 1023))
    current, other = x.clone(), torch.empty_like(x)
    mc.mma(shift, current, out=other)
    torch.cuda._sleep(100_000_000)
    for _ in range(200):
        current, other = mc.mma(shift, current, out=other), current
    assert torch.equal(current, x.roll(200, 0))


def test_packed_fp8_bytes_in_cupy(cupy):
    ones = mc.Packed(cupy.full((3, 5), 0x40, "uint8"), "e4m3")
    other = mc.Packed(cupy.full((5, 7), 0x40, "uint8"), "e4m3")
    for _ in range(3):
        assert (mc.mma(ones, other, fallback=True) == 20).all()
        narrow = mc.mma(ones, other, out_dtype="e4m3", fallback=True)
        assert narrow.dtype == "e4m3"
        assert (narrow.data == 0x5A).all()


def test_jax_arrays(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    a, b = whole(2, 33, 50), whole(50, 21, seed=1)
    result = mc.mma(jax.numpy.asarray(a, "bfloat16"), jax.numpy.asarray(b, "bfloat16"))
    assert isinstance(result, jax.Array)
    assert result.device.platform == "gpu"
    np.testing.assert_array_equal(np.asarray(result), exact(a, b))


def test_other_dlpack_producers_and_mixed_libraries(torch, cupy):
    class Foreign:
        def __init__(self, array):
            self.__dict__["array"] = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    a, b = whole(20, 30), whole(30, 10, seed=1)
    (x,), y = on_gpu(torch, a), cupy.asarray(b)
    result = mc.mma(Foreign(x), y)
    assert isinstance(result, mc.Array)
    np.testing.assert_array_equal(torch.from_dlpack(result).cpu().numpy(), exact(a, b))
    np.testing.assert_array_equal(mc.mma(x, y).cpu().numpy(), exact(a, b))


def test_arrays_in_two_places_are_refused_and_nothing_is_written(torch):
    x, out = on_gpu(torch, whole(8, 8), np.full((8, 8), 7, np.float32))
    with pytest.raises(ValueError, match="Move all the arrays"):
        mc.mma(x, whole(8, 8), out=out)
    for _ in range(3):
        mc.mma(x, x, out=torch.empty_like(out))
    with mc.use("cpu"), pytest.raises(ValueError, match="names cpu"):
        mc.mma(x, x, out=out)
    assert (out == 7).all()


def test_offsets_past_32_bits(torch):
    room = torch.empty(2**32 + 64, dtype=torch.int8, device="cuda")
    for stride in (2**31, 2**31 + 1):
        a = room.as_strided((3, 16), (stride, 1))
        a.copy_(torch.arange(48).view(3, 16))
        for family in ("wgmma", "mma") if mc.current_device().arch == "sm_90" else (None,):
            sums = mc.mma(a, torch.ones(16, 1, dtype=torch.int8, device="cuda"), instruction=family)
            assert sums.flatten().tolist() == [120, 376, 632]


def test_a_result_too_large_is_a_clear_error(torch):
    column = torch.ones(1, 1, device="cuda").half().expand(90_000, 1)
    free = torch.cuda.mem_get_info()[1]
    if free > 90_000**2 * 8 * 0.9:
        column = column.expand(4, 90_000, 1)
    with pytest.raises((mc.OutOfMemory, mc.Unsupported), match=r"does not fit|more than"):
        mc.mma(column, column.mT, out_dtype="f64")
    assert mc.mma(column[..., :2, :], column.mT[..., :2]).min() == 1


def test_threads_with_their_own_streams(torch):
    def work(seed):
        a = whole(96, 80 + seed, seed=seed)
        with torch.cuda.stream(torch.cuda.Stream()):
            (x,) = on_gpu(torch, a)
            return all((mc.mma(x, x.T).cpu().numpy() == exact(a, a.T)).all() for _ in range(30))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_options_that_equal_none_are_not_taken_for_it(torch):
    x = torch.ones(8, 8, device="cuda")
    for _ in range(4):
        assert mc.mma(x, x, fallback=True).dtype == torch.float32
    assert mc.mma(x, x, dtype=np.dtype("float64"), fallback=True).dtype == torch.float64


def test_a_view_of_freed_storage_is_refused(torch):
    flat = torch.ones(64, device="cuda").half()
    x = flat[16:32].view(4, 4)
    for _ in range(4):
        mc.mma(x, x)
    flat.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory"):
        mc.mma(x, x)


def test_a_call_works_while_another_context_is_current(torch):
    """As when the thread's current GPU is not the one that holds the arrays."""
    a = whole(40, 40)
    x, out = on_gpu(torch, a, np.zeros((40, 40), np.float32))
    for _ in range(3):
        mc.mma(x, x, out=out)
    out.zero_()
    torch.cuda.synchronize()
    other = ctypes.c_void_p()
    assert driver().cuCtxCreate_v2(ctypes.byref(other), 0, 0) == 0
    try:
        mc.mma(x, x, out=out)
    finally:
        assert driver().cuCtxDestroy_v2(other) == 0
    np.testing.assert_array_equal(out.cpu().numpy(), exact(a, a))


def test_a_copy_of_more_than_two_billion_pieces(torch):
    if torch.cuda.mem_get_info()[0] < 42e9:
        pytest.skip("needs 42 GB of free GPU memory")
    m, k = 66_000, 66_001
    a = torch.arange(m, device="cuda", dtype=torch.float64)[:, None].expand(m, k)
    sums = mc.mma(a, torch.ones(k, device="cuda", dtype=torch.float64), fallback=True)
    assert torch.equal(sums, a[:, 0] * k)
    torch.cuda.empty_cache()


def test_a_query_leaves_the_process_forkable(gpu):
    script = """
import os, sys, numpy, matrixcore as mc
assert mc.supports("f16").status == "native"
assert "cupy" not in sys.modules
if os.fork() == 0:
    ones = numpy.ones((4, 4), "float16")
    os._exit(int((mc.mma(ones, ones, device="cuda") != 4).any()))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=environment(), timeout=120)


def test_fp8_on_hopper_is_always_wgmma(hopper):
    for shape in ((1, 1, 1), (16, 16, 16), (1, 4096, 4096), (4096, 4096, 4096)):
        assert set(mc.plan(mc.Op(shape, "e4m3")).opcodes) == {"QGMMA"}
